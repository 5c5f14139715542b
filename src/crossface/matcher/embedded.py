"""A batch's templates as one array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from crossface.arrays import Floats, Mask
from crossface.errors import Failure
from crossface.model.template import Template


@dataclass(frozen=True, eq=False)
class Embedded:
    """A batch's templates as vectors. Those of failed images are zero.

    Attributes:
        failures: By row.
        views: The view that each image was taken to be in, or "" if it failed.
        qualities: Each image's, from 0 to 1. It is 0 for a failure, and for saved features.
    """

    templates: Floats
    failures: dict[int, Failure]
    views: list[str]
    qualities: Floats

    @classmethod
    def of(cls, outcomes: Sequence[Template | Failure], size: int, dtype: DTypeLike) -> Self:
        n_images = len(outcomes)
        made = cls(np.zeros((n_images, size), dtype), {}, [""] * n_images, np.zeros(n_images))
        for row, outcome in enumerate(outcomes):
            if isinstance(outcome, Failure):
                made.failures[row] = outcome
            else:
                made.templates[row], made.views[row] = outcome.vector, outcome.view
                made.qualities[row] = outcome.quality or 0
        return made

    @property
    def usable(self) -> Mask:
        """Which images gave a template."""
        return ~np.isin(np.arange(len(self.templates)), list(self.failures))
