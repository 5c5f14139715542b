"""A few test subjects' vectors, flattened to two dimensions, before and after projection."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from crossface.arrays import Floats, Indices, Labels
from crossface.learners.steps import unit_rows

_N_SUBJECTS = 40


@dataclass(frozen=True, eq=False)
class Scatter:
    """One probe and one gallery image of each of a few subjects.

    Attributes:
        before: (2, n_subjects, 2): the probes' points, then the gallery's. None where the views'
            features differ in width, and so share no space.
        after: The same, from the projected vectors.
    """

    before: Floats | None
    after: Floats

    @staticmethod
    def choose(probe_subjects: Labels, gallery_subjects: Labels) -> tuple[Indices, Indices]:
        """The positions of the images to draw. Pass the subjects of usable images only."""
        _, probes, gallery = np.intersect1d(probe_subjects, gallery_subjects, return_indices=True)
        spread = np.linspace(0, len(probes) - 1, min(len(probes), _N_SUBJECTS)).astype(np.intp)
        return probes[spread], gallery[spread]

    @classmethod
    def of(cls, before: tuple[Floats, Floats], after: tuple[Floats, Floats]) -> Self | None:
        """Flatten the (probe, gallery) vectors of the chosen images; None if they are too few."""
        if len(after[0]) < 2:
            return None
        comparable = before[0].shape == before[1].shape
        return cls(_principal_plane(*before) if comparable else None, _principal_plane(*after))


def _principal_plane(probes: Floats, gallery: Floats) -> Floats:
    """Both views on the first two principal components of their pooled directions."""
    vectors = unit_rows(np.concatenate([probes, gallery]).astype(np.float64))
    vectors -= vectors.mean(axis=0)
    variances, directions = np.linalg.eigh(vectors @ vectors.T)
    points: Floats = directions[:, :-3:-1] * np.sqrt(np.maximum(variances[:-3:-1], 0))
    return points.reshape(2, -1, 2)
