"""What a model makes of one image."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from crossface.arrays import Floats
from crossface.errors import Message
from crossface.features.quality import QUALITY
from crossface.model.origin import Origin
from crossface.vision.faces import Place


class Kind(NamedTuple):
    """What decides how two templates are compared."""

    view: str
    familiar: bool = True


@dataclass(frozen=True, eq=False)
class Template:
    """One face, ready to be compared.

    Attributes:
        vector: Its place in the learnt space.
        view: The view that it was taken to be in.
        embedding: The plain embedding, for the pairs that learning doesn't serve. It may be empty.
        traits: What is known of the image's condition. They are all 0 for a plain vector.
        familiar: Whether the image is like the model's training images of that view.
        name: What messages call the image.
        notes: What a user should know of how the image was taken.
        place: Where the face was found, if it came from an image.
        thumbnail: The aligned face as a JPEG file, if that was asked for.
        origin: What it was made of, if it is of a set, a scene or a video.
        sha256: The digest of its file, or of each file of a set.
    """

    vector: Floats = field(repr=False)
    view: str
    embedding: Floats = field(repr=False)
    traits: Floats = field(repr=False)
    familiar: bool = True
    name: str = ""
    notes: tuple[Message, ...] = ()
    place: Place | None = field(default=None, repr=False)
    thumbnail: bytes | None = field(default=None, repr=False)
    origin: Origin | None = None
    sha256: str | list[str] | None = None

    @property
    def quality(self) -> float | None:
        """From 0 to 1: the higher, the likelier to match its own subject. None without an image."""
        return float(self.traits[QUALITY]) or None

    @property
    def weight(self) -> float:
        """How much it counts among one person's templates."""
        return (self.origin.n_images if self.origin else 1) * (self.quality or 0.1) ** 2

    @property
    def kind(self) -> Kind:
        return Kind(self.view, self.familiar)

    @property
    def row(self) -> Floats:
        """All its numbers, as a gallery stores them."""
        return np.concatenate([self.vector, self.embedding, self.traits])
