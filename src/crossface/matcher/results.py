"""What a matcher returns."""

from dataclasses import dataclass

import numpy as np

from crossface.arrays import Floats, Mask
from crossface.errors import Failure
from crossface.model.calibration import Threshold


@dataclass(frozen=True)
class Decision:
    """The outcome of comparing two images. It is true if they match.

    Attributes:
        estimated_fmr: How often two different people are expected to score this high.
        probe_view: The view that the first image was taken to be in.
        gallery_view: That of the second.
    """

    match: bool
    score: float
    threshold: Threshold
    estimated_fmr: float
    probe_view: str
    gallery_view: str

    def __bool__(self) -> bool:
        return self.match


@dataclass(frozen=True, eq=False)
class Embedded:
    """A batch's templates as vectors. Those of failed images are zero.

    Attributes:
        failures: By row.
        views: The view that each image was taken to be in, or "" if it failed.
    """

    templates: Floats
    failures: dict[int, Failure]
    views: list[str]

    @property
    def usable(self) -> Mask:
        """Which images gave a template."""
        return ~np.isin(np.arange(len(self.templates)), list(self.failures))
