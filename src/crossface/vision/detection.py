"""What a face detector returns, and what a module must offer to be one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from crossface.arrays import Floats, Pixels
from crossface.vision.alignment import eye_distance, move_points

# Every detector scales its confidence so that these levels mean the same.
LEAST = 0.5  # Below this there is no face.
SURE = 0.8  # There is a face, though it may be upside down.
UPRIGHT = 0.915  # There is a face, and it is the right way up.


@dataclass(frozen=True, eq=False)
class Detection:
    """A possible face: five landmarks, and a confidence between 0 and 1."""

    landmarks: Floats
    confidence: float

    def moved(self, transform: Floats) -> "Detection":
        """The same face, after its image is moved by a 2 × 3 matrix."""
        return Detection(move_points(self.landmarks, transform), self.confidence)

    def overlaps(self, other: "Detection") -> bool:
        """Whether the two are too close together to be different faces."""
        apart = abs((self.landmarks - other.landmarks).mean(axis=0) @ (1, 1j))
        return bool(apart < 0.8 * max(eye_distance(self.landmarks), eye_distance(other.landmarks)))


class Detector(Protocol):
    """Finds faces that are roughly upright. Choosing among them is left to the caller."""

    def search(self, image: Pixels) -> Iterator[list[Detection]]:
        """The faces of the best attempt so far, after each attempt, until one is good enough."""

    def scan(self, image: Pixels) -> list[Detection]:
        """The possible faces of every size. A face may be listed once for each size tried."""

    def glance(self, image: Pixels, zoom: float) -> list[Detection]:
        """The possible faces in one pass, which suits eyes from 8 to 60 px apart once zoomed."""

    def check(self, image: Pixels, landmarks: Floats) -> Detection:
        """The face at these rough landmarks, from one quick close-up. They set which way is up."""

    def refine(self, image: Pixels, landmarks: Floats) -> Detection | None:
        """The face at these rough landmarks, placed precisely, or None if there is none."""
