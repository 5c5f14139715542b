"""How different people score against each other: measured on a cohort, or else assumed by rules.

People of one camera or population share part of their vectors, and so score high against each
other. That part is their mean. A cohort scores a pair by the cosine of what is left without it, and
has its own calibration of that cosine.

With no cohort, the rules estimate the shared part from the two images' traits. SFace responds to
blur, pencil strokes or glasses in much the same way for everybody. If two vectors share a part ρ,
their cosine is ρ + (1 − ρ) × the cosine of the rest. What a pair *shares* is −ln(1 − ρ), and
`discount` solves for the rest.

Traits come as (..., n, k) and (..., m, k), and give an answer for each pair, as (..., n, m).
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from crossface.arrays import Floats, Mask
from crossface.features.traits import (
    BLUR,
    CARTOON,
    DAMAGE,
    LOOK,
    LOOK_UNITS,
    PATTERN,
    SKETCH,
    STRANGENESS,
    shared_pattern,
)
from crossface.learners.projection import unit_rows
from crossface.model.calibration import Calibration

FEWEST_PEOPLE = 10

ALLOWANCE = 0.2
"""A cohort vouches for a pair that shares up to this much more than its own pairs do."""

# The distance up to which an image is like a population's.
_FURTHEST_LOOK = 2


@dataclass(frozen=True)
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
    look: Floats = field(compare=False)
    spread: Floats = field(compare=False)
    mean: Floats = field(compare=False)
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

    def nearness(self, vectors: Floats, traits: Floats) -> Floats:
        """Positive for a vector that is nearer these people's mean than the origin.

        It is −inf for an image that doesn't look like theirs. A mean that is shorter than its own
        sampling error is near to no vector.
        """
        error = self.mean @ self.mean - self.affinity
        near = vectors @ self.mean - max(self.affinity, float(error)) / 2
        return np.where(self.admits(traits), near, -np.inf)

    def centred(self, vectors: Floats) -> Floats:
        """Vectors less the mean, at unit length."""
        rest = vectors - self.mean
        return unit_rows(rest.reshape(-1, len(self.mean))).reshape(rest.shape)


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


@dataclass(frozen=True)
class Rules:
    """All that crossface assumes of impostors without having seen them.

    Attributes:
        calibration: Of SFace's cosine, on the hardest ordinary impostors available: photographs of
            one population in one studio.
        sharp: The blur up to which an image has lost no detail.
        loss_weight: What two images share for each unit of the lesser loss.
        usual_pattern: The covariance of patterns that faces reach with nothing on them.
        pattern_weight: What two images share for each unit of covariance beyond that.
        most_shared: The most that loss and pattern were found to make two images share.
        ordinary_loss: The loss up to which an image is an ordinary photograph.
        hopeless_damage: Two images with more than this are declined.
        usual_strangeness: The distance from its training images that a model allows for.
        strangeness_weight: What two images share in its learnt space for each unit beyond that.
    """

    calibration: Calibration
    sharp: float = 2.25
    loss_weight: float = 0.65
    usual_pattern: float = 1.3
    pattern_weight: float = 0.3
    most_shared: float = 0.8
    ordinary_loss: float = 0.35
    hopeless_damage: float = 1.6
    usual_strangeness: float = 0.8
    strangeness_weight: float = 0.17

    def loss(self, traits: Floats) -> Floats:
        """How much each image has lost, by SFace's own measure and by its blur."""
        lost: Floats = traits[..., DAMAGE] + np.maximum(traits[..., BLUR] - self.sharp, 0)
        return lost

    def is_ordinary(self, traits: Floats) -> bool:
        """Whether one image is a clear photograph."""
        return bool(self.loss(traits) <= self.ordinary_loss and not traits[[SKETCH, CARTOON]].any())

    def causes(self, first: Floats, second: Floats, usual_loss: float = 0) -> list[Floats]:
        """What pairs share by being poor, by showing one pattern, and by being drawn.

        Args:
            usual_loss: The loss that a calibration already allows for.
        """
        ours, theirs = self.loss(first), self.loss(second)
        lesser, greater = _lesser(ours, theirs), -_lesser(-ours, -theirs)
        damage = _lesser(first[..., DAMAGE], second[..., DAMAGE])
        # A soft image shares nothing with a far poorer one, and mustn't lose its rank for it.
        alike = np.clip(1 - 2 * (greater - 2 * lesser - self.ordinary_loss), 0, 1)
        loss = self.loss_weight * (damage + alike * (lesser - damage) - usual_loss)
        pattern = self.pattern_weight * (shared_pattern(first, second) - self.usual_pattern)
        drawn = np.maximum(*(_lesser(first[..., i], second[..., i]) for i in (SKETCH, CARTOON)))
        return [*np.clip([loss, pattern], 0, self.most_shared), -np.log1p(-drawn)]

    def shared(self, first: Floats, second: Floats, usual_loss: float = 0) -> Floats:
        """What pairs share in all."""
        poor, pattern, drawn = self.causes(first, second, usual_loss)
        shared: Floats = np.maximum(np.minimum(poor + pattern, self.most_shared), drawn)
        return shared

    def shared_strangeness(self, first: Floats, second: Floats) -> Floats:
        """What pairs share in a learnt space, by straying alike from its training images."""
        both = _lesser(first[..., STRANGENESS], second[..., STRANGENESS]) - self.usual_strangeness
        shared: Floats = self.strangeness_weight * np.maximum(both, 0)
        return shared

    def are_hopeless(self, first: Floats, second: Floats, usual_loss: float = 0) -> Mask:
        """Which pairs are too poor for any score to tell their people apart."""
        return _lesser(first[..., DAMAGE], second[..., DAMAGE]) - usual_loss >= self.hopeless_damage


RULES = Rules(
    Calibration((1, 0.5, 0.1, 0.01, 0.001), (-0.2, 0.12, 0.25, 0.36, 0.44), 0.035, 0, 0.001)
)


def discount(scores: Floats, shared: Floats, ceiling: float = 1) -> Floats:
    """Scores without what their pairs share. A pair that shares nothing keeps its score exactly.

    Args:
        ceiling: The score of an image against itself, which is never lowered.
    """
    lowered: Floats = scores - np.maximum(ceiling - scores, 0) * np.expm1(np.maximum(shared, 0))
    return lowered


def _lesser(first: Floats, second: Floats) -> Floats:
    lesser: Floats = np.minimum(first[..., :, None], second[..., None, :])
    return lesser
