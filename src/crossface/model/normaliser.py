"""Score normalisation: damp the templates that resemble everybody."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from crossface.arrays import Floats
from crossface.learners.steps import squared_lengths

_MOST_AXES = 96
# With an axis for each subject, the axes would span their templates, and match no better.
_SUBJECTS_AN_AXIS = 4
# With this many subjects, the spread that they show is trusted as much as the average one.
_EVEN_TRUST = 60


@dataclass(frozen=True, eq=False)
class Normaliser:
    """Divides a template by the root of its impostor scores' spread against the other view.

    Both sides are scaled so, which normalises the score and leaves it a dot product.

    Attributes:
        axes: The leading axes of the other view's training templates, scaled by their spread.
        floor: The variance outside those axes. An average template's total is 1.
    """

    axes: Floats
    floor: float

    @classmethod
    def fit(cls, own: Floats, other: Floats, n_subjects: int) -> Self:
        """From the training templates of the view to scale, and of the other."""
        n_axes = np.clip(n_subjects // _SUBJECTS_AN_AXIS, 1, _MOST_AXES)
        axes = other.T @ np.linalg.eigh(other @ other.T)[1][:, -n_axes:]
        total = max(float(np.square(own @ other.T).sum()) / len(own), 1e-12)
        axes *= (n_subjects / (n_subjects + _EVEN_TRUST) / total) ** 0.5
        return cls(axes, 1 - float(squared_lengths(own @ axes).mean()))

    def __call__(self, templates: Floats) -> Floats:
        return templates * (squared_lengths(templates @ self.axes) + self.floor)[:, None] ** -0.25
