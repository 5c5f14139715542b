"""How many times likelier a score is for one person than for two.

Scores are put on the scale on which impostors are standard normal. A logistic regression there,
between that density and the held-out genuine scores', gives a ratio that rises with the score. It
is then bounded, since a few hundred subjects can't support very large or very small ratios.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from crossface.arrays import Floats
from crossface.model.calibration import NORMAL, Calibration
from crossface.model.model import Model
from crossface.model.template import Kind
from crossface.odds import Bound

_DEVIATES = np.array(NORMAL.scores)
_N_STEPS = 40


@dataclass(frozen=True)
class LikelihoodRatio:
    """The likelihood ratio as a function of a score's rarity, −ln FMR.

    Attributes:
        lowest: The lower bound, 1 / (n + 1) for n subjects with a genuine pair.
        highest: The upper bound: one over the lowest FMR that was measured.
        one_sided: Whether the ratio is at least 1, as for unfamiliar images, which may score low
            even for one person.
    """

    slope: float
    offset: float
    lowest: float
    highest: float
    one_sided: bool = False

    @classmethod
    def of(cls, model: Model, calibration: Calibration, *kinds: Kind) -> "LikelihoodRatio | None":
        """The ratio for some kinds of template, or None if their calibration had no true pairs."""
        # An image and its own degraded copy are far more alike than two pictures of one person.
        if model.parameters.degrade or not calibration.genuine:
            return None
        return replace(_fitted(calibration), one_sided=not all(each.familiar for each in kinds))

    @classmethod
    def fit(cls, calibration: Calibration) -> Self:
        """From a calibration that has genuine scores."""
        quantiles = np.array(calibration.genuine)
        centres = _deviates(calibration.rarity((quantiles[1:] + quantiles[:-1]) / 2))
        # Smoothed by Scott's rule, so that a few well-separated subjects don't give a step.
        genuine = _density((_DEVIATES[:, None] - centres) * calibration.n_genuine**0.2).sum(axis=1)
        impostor = _density(_DEVIATES)
        slope, offset = _logistic(genuine / genuine.sum(), impostor / impostor.sum())
        bounds = 1 / (calibration.n_genuine + 1), 1 / calibration.lowest_measured
        # Genuine pairs that score no higher than impostors are no evidence either way.
        return cls(slope, offset, *bounds) if slope > 0 else cls(0, 0, *bounds)

    def __call__(self, rarities: ArrayLike) -> Floats:
        ratios = np.exp(self.slope * _deviates(rarities) + self.offset)
        # Each kind of pair is taken to hold a few that score like the other kind.
        low, high = self.lowest, 1 / self.highest
        bounded: Floats = (low + (1 - low) * ratios) / (1 - high + high * ratios)
        return np.clip(bounded, 1 if self.one_sided else self.lowest, self.highest)

    def bound(self, ratio: float) -> Bound:
        """Whether a ratio owes more to one of the bounds than to the score."""
        if 2 * ratio >= self.highest and ratio > 1:
            return "at least"
        return "under" if ratio <= 2 * self.lowest and ratio < 1 else None


_fitted = lru_cache(64)(LikelihoodRatio.fit)


def _deviates(rarities: ArrayLike) -> Floats:
    return np.clip(NORMAL.score_at(rarities), _DEVIATES[0], _DEVIATES[-1])


def _density(deviates: Floats) -> Floats:
    return np.exp(-(deviates**2) / 2)


def _logistic(genuine: Floats, impostor: Floats) -> tuple[float, float]:
    """Logistic regression of two distributions on `_DEVIATES`: the slope and the offset."""
    design, weights = np.column_stack([_DEVIATES, np.ones(len(_DEVIATES))]), np.zeros(2)
    mass = genuine + impostor
    for _ in range(_N_STEPS):
        share = (1 + np.tanh(design @ weights / 2)) / 2
        curvature = design.T * (mass * share * (1 - share)) @ design
        weights += np.linalg.solve(curvature, design.T @ (genuine - mass * share))
    return float(weights[0]), float(weights[1])
