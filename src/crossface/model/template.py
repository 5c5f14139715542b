"""What a model makes of one image."""

from dataclasses import dataclass, field

import numpy as np

from crossface.arrays import Floats


@dataclass(frozen=True, eq=False)
class Template:
    """One face, ready to be compared.

    Attributes:
        vector: Its place in the learnt space.
        view: The view that it was taken to be in.
        embedding: The plain embedding, for the pairs that learning doesn't serve. It may be empty.
        name: What messages call the image.
        landmarks: The face's five points in the upright image, if it came from one.
        thumbnail: The aligned face as a JPEG file, if that was asked for.
    """

    vector: Floats = field(repr=False)
    view: str
    embedding: Floats = field(repr=False)
    name: str = ""
    landmarks: Floats | None = field(default=None, repr=False)
    thumbnail: bytes | None = field(default=None, repr=False)

    @property
    def row(self) -> Floats:
        """All its numbers, as a gallery stores them."""
        return np.concatenate([self.vector, self.embedding])
