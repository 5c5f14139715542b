"""What a model makes of one face, and where that face came from."""

from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np

from crossface.arrays import Floats
from crossface.errors import Message
from crossface.features.traits import QUALITY
from crossface.vision.faces import Place
from crossface.vision.video import clock


@dataclass(frozen=True)
class Origin:
    """What a probe was made of: a set of images, a face of a scene, or a person in a video.

    Attributes:
        n_images: How many images or frames were pooled.
        box: The face's left, top, right and bottom, in the scene or in the best frame.
        first_time: When the person is first seen, in seconds from the video's start.
        last_time: When they are last seen.
        best_time: The time of their best frame.
        best_frame: Its number, counted from 0.
        thumbnails: The best few faces as JPEG files, best first, if they were asked for.
        scene: The photo or video that the face was picked out of.
        appearances: The first and last time of each stretch in which they are seen.
        camera: In a video of several tracks, that of the best frame, counted from 1.
    """

    n_images: int = 1
    box: tuple[int, int, int, int] | None = None
    first_time: float | None = None
    last_time: float | None = None
    best_time: float | None = None
    best_frame: int | None = None
    thumbnails: tuple[bytes, ...] = field(default=(), repr=False)
    scene: str | None = None
    appearances: tuple[tuple[float, float], ...] | None = None
    camera: int | None = None

    def is_seen_with(self, other: "Origin") -> bool:
        """Whether two faces of one scene show at once."""
        if not (self.appearances and other.appearances):
            return True
        if self.camera != other.camera:
            return False
        pairs = product(self.appearances, other.appearances)
        return any(min(a[1], b[1]) > max(a[0], b[0]) or a == b for a, b in pairs)

    def facts(self) -> dict[str, str]:
        """The fields that are set, as labelled text."""
        facts = {"camera": str(self.camera)} if self.camera else {}
        if self.appearances:
            facts["seen"] = ", ".join(f"{clock(a)} to {clock(b)}" for a, b in self.appearances)
        if self.best_time is not None:
            facts["best frame"] = f"{self.best_frame} at {clock(self.best_time)}"
        if self.box:
            facts["box"] = ", ".join(map(str, self.box))
        if self.n_images > 1:
            facts["pooled"] = f"{self.n_images:,} {'images' if self.box is None else 'frames'}"
        return facts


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
    def source(self) -> Origin:
        """Its origin, or that of a single portrait."""
        return self.origin or Origin(thumbnails=(self.thumbnail,) if self.thumbnail else ())

    @property
    def kind(self) -> Kind:
        return Kind(self.view, self.familiar)

    @property
    def row(self) -> Floats:
        """All its numbers, as a gallery stores them."""
        return np.concatenate([self.vector, self.embedding, self.traits])
