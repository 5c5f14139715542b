"""What a model keeps of a cohort: how its people look, and how they score against each other.

People of one camera or population share part of their vectors, and so score high against each
other. That part is their mean. A cohort scores a pair by the cosine of what is left without it, and
has its own calibration of that cosine.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from crossface.arrays import Floats, Mask
from crossface.features.quality import LOOK, LOOK_UNITS, PATTERN
from crossface.model.calibration import Calibration
from crossface.model.rules import RULES, discount

FEWEST_PEOPLE = 10

ALLOWANCE = 0.2
"""A cohort vouches for a pair that shares up to this much more than its own pairs do."""

# The distance up to which an image is like a population's.
_FURTHEST_LOOK = 2


@dataclass(frozen=True, eq=False)
class Population:
    """Statistics of ten or more people whose images look alike.

    Attributes:
        views: Those that their images were taken to be in, the commonest first.
        look: The images' mean look, or zeros if they had no pixels.
        spread: Its standard deviations.
        mean: Their mean vector.
        affinity: The mean product of two different people's vectors.
    """

    views: tuple[str, ...]
    n_people: int
    look: Floats
    spread: Floats
    mean: Floats
    affinity: float

    @classmethod
    def of(cls, views: Sequence[str], vectors: Floats, traits: Floats) -> Self:
        """From one image of each person, and its view."""
        n_people, mean, looks = len(vectors), vectors.mean(axis=0), traits[:, LOOK]
        affinity = (n_people * mean @ mean - np.square(vectors).sum() / n_people) / (n_people - 1)
        spread = np.hypot(looks.std(axis=0), LOOK_UNITS / 2)
        by_count = tuple(view for view, _ in Counter(views).most_common())
        return cls(by_count, n_people, looks.mean(axis=0), spread, mean, float(affinity))

    def distances(self, looks: Floats) -> Floats:
        """How far some looks are from these people's: the root mean square of their z-scores."""
        squares: Floats = np.square((looks - self.look) / self.spread).mean(axis=-1)
        return np.sqrt(squares)

    def admits(self, traits: Floats) -> Mask:
        """Which images look like these people's. Any does whose look, or theirs, is unknown."""
        is_known = traits[..., PATTERN].any(axis=-1) & self.look.any()
        admitted: Mask = (self.distances(traits[..., LOOK]) < _FURTHEST_LOOK) | ~is_known
        return admitted

    def nearness(self, vectors: Floats) -> Floats:
        """Positive for a vector that is nearer these people's mean than the origin.

        A mean that is no longer than its own sampling error attracts nobody.
        """
        error = self.mean @ self.mean - self.affinity
        near: Floats = vectors @ self.mean - max(self.affinity, float(error)) / 2
        return near

    def centred(self, vectors: Floats) -> Floats:
        """Vectors less the mean, at unit length."""
        rest = vectors - self.mean
        unit: Floats = rest / np.maximum(np.linalg.norm(rest, axis=-1, keepdims=True), 1e-9)
        return unit


@dataclass(frozen=True, eq=False)
class Cohort:
    """The impostors for pairs with an image from each of two populations, or both from one.

    Attributes:
        plain: Whether it compares plain embeddings, and not learnt vectors.
        calibration: Of its scores.
        usual: What few of its pairs share more than, as the rules estimate it.
    """

    sides: tuple[Population, Population]
    plain: bool
    calibration: Calibration
    usual: float

    def scores(self, first: Floats, second: Floats, traits: tuple[Floats, Floats]) -> Floats:
        """The scores (..., n, m) of vectors (..., n, d) and (..., m, d), in the order of `sides`.

        The cohort vouches only for what its own pairs share, so the rules discount any more.
        """
        cosines = self.sides[0].centred(first) @ self.sides[1].centred(second).mT
        return discount(cosines, RULES.shared(*traits) - self.usual - ALLOWANCE)
