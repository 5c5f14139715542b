"""From a score to its false match rate and likelihood ratio, for one pair of views.

The impostor scores' upper tail is measured as far as it goes, and modelled beyond. On the scale
−log(ceiling − score), impostors are close to a shifted gamma distribution, for cosines and for
negated squared distances alike. Its mean, deviation and skewness come from all of the scores, so
they are far steadier than anything read off the highest few.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from statistics import NormalDist
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from crossface.arrays import Floats, Indices
from crossface.errors import Message
from crossface.odds import Bound, check_fmr, one_in

Basis = Literal["measured", "extrapolated", "uncalibrated"]

ROUGH = Message.of(
    "rough-threshold", "the threshold isn't calibrated for such images, so the FMR is rough"
)

# A rate counts as measured once this many pairs of subjects are expected to match falsely.
_ENOUGH = 10
# The modelled tail is widened by the factor 1 + _CAUTION / n_subjects.
_CAUTION = 2.5
_N_GENUINE_KNOTS = 101
# No FMR is stated that is this many times below the lowest one measured.
_FURTHEST = 1000
_ROUND_NUMBERS = [digits * 10**zeros for zeros in range(9) for digits in range(10, 100)]

N_FOLDS = 5
_MOST_REPEATS = 10
# Enough, with a margin, to measure the usual false match rate of 0.1%.
_PAIRS_WANTED = 11_000
_N_MEASURED, _N_MODELLED = 48, 32
_LOWEST_MODELLED = 1e-12
_USUAL_SKEWNESS = 0.4
# At this many pairs, the measured skewness and the usual one get equal weight.
_EVEN_TRUST = 700
_CENTRED_SKEWNESS = 0.2
# Huber's estimate of spread: a normal distribution, clipped at 1.5, has this variance.
_CLIP, _CLIPPED_VARIANCE = 1.5, 0.7785
_N_STEPS = 40


class Threshold(float):
    """A score at or above which two images are called a match.

    Attributes:
        basis: Whether it was measured on held-out subjects, extrapolated from too few of them, or
            not calibrated for these views at all.
        note: What a user should know about it, or "".
        miss_rate: The share of true pairs expected to fall short of it, or None if training had
            none in these views. It allows for one unseen subject, so it is never 0.
    """

    basis: Basis
    note: str
    miss_rate: float | None

    def __new__(
        cls, score: float, basis: Basis = "measured", note: str = "", miss_rate: float | None = None
    ) -> Self:
        threshold = super().__new__(cls, score)
        threshold.basis, threshold.note, threshold.miss_rate = basis, note, miss_rate
        return threshold

    def describe(self) -> str:
        """Such as "measured; expected to miss 3% of true pairs"."""
        if self.miss_rate is None:
            return self.basis
        decimals = 1 if self.miss_rate < 0.02 else 0
        return f"{self.basis}; expected to miss {self.miss_rate:.{decimals}%} of true pairs"


@dataclass(frozen=True)
class Calibration:
    """The impostor scores' upper tail.

    Attributes:
        rates: Falling false match rates, from 1.
        scores: The rising score at each.
        decay: Past the last, the rise in score that divides the rate by e.
        n_subjects: How many subjects were measured. 0 marks a calibration made on other data.
        lowest_measured: The rates below this are modelled.
        genuine: Evenly spaced quantiles of the held-out genuine scores, if there were any.
        n_genuine: How many subjects those came from.
    """

    rates: tuple[float, ...]
    scores: tuple[float, ...]
    decay: float
    n_subjects: int
    lowest_measured: float
    genuine: tuple[float, ...] = ()
    n_genuine: int = 0

    def __post_init__(self) -> None:
        sound = (
            len(self.rates) == len(self.scores) > 1
            and (self.n_subjects == 0 or 1 < self.n_subjects < _ROUND_NUMBERS[-1])
            and (np.diff(self.rates) < 0).all()
            and (np.diff(self.scores) > 0).all()
            and min(self.rates[-1], self.decay, self.lowest_measured, self.n_genuine + 1) > 0
        )
        if not sound:
            raise ValueError("a calibration's rates must fall as its scores rise")

    @classmethod
    def fit(
        cls, scores: Floats, first: Indices, second: Indices, ceiling: float = 1, margin: float = 1
    ) -> Self:
        """Read the rates off held-out impostors as far as they go, and fit a tail beyond.

        Args:
            first: The subject on one side of each score.
            second: The subject on its other side.
            ceiling: The score of an image against itself: 1 for a cosine, and 0 for a distance.
            margin: A further factor on the width of the modelled tail.
        """
        impostor = first != second
        n_genuine, shares = len(np.unique(first[~impostor])), np.linspace(0, 1, _N_GENUINE_KNOTS)
        genuine = tuple(np.quantile(scores[~impostor], shares).tolist()) if n_genuine else ()
        scores = scores[impostor].astype(np.float64)
        first, second = first[impostor], second[impostor]
        # Count pairs of subjects, since repeated scores of the same two people add little evidence.
        n_pairs = len(np.unique(first * (second.max() + 1) + second))
        n_subjects = len(np.unique(first))
        lowest = min(_ENOUGH / n_pairs, 0.25)
        if scores.max() > ceiling:  # Normalised templates can be longer than 1.
            ceiling = float(scores.max() + scores.std())
        gaps = ceiling - scores
        least_gap = 1e-3 * (float(np.abs(gaps).mean()) or 1)
        values = -np.log(np.maximum(gaps, least_gap))
        measured = np.geomspace(1, lowest, _N_MEASURED)
        modelled = np.geomspace(lowest, _LOWEST_MODELLED, _N_MODELLED + 1)
        knots, rates = np.quantile(values, 1 - measured), np.append(measured, modelled[1:])
        deviation, skewness = _moments(values, n_pairs)
        quantiles = _gamma_quantiles(modelled, skewness)
        rises = deviation * margin * (1 + _CAUTION / n_subjects) * (quantiles[1:] - quantiles[0])
        knots = np.minimum(np.append(knots, knots[-1] + rises), -math.log(least_gap))
        knots = ceiling - np.exp(-knots - 1e-6 * np.arange(1, len(rates) + 1))
        # Even the smallest rate that a float can hold then gets a threshold under the ceiling.
        curve = tuple(rates.tolist()), tuple(knots.tolist()), float(ceiling - knots[-1]) / 750
        return cls(*curve, n_subjects, lowest, genuine, n_genuine)

    @classmethod
    def fit_unlabelled(cls, cosines: Floats, n_subjects: int) -> Self:
        """From a cohort's centred cosines, one for each pair of people who seem to differ.

        True pairs may hide among the highest, so the whole curve comes from the middle and the
        spread, and no low rate counts as measured.
        """
        values = np.arctanh(np.clip(cosines, -0.999, 0.999))
        middle, deviation = np.median(values), max(values.std(), 1e-3)
        for _ in range(5):
            clipped = np.minimum(np.abs(values - middle), _CLIP * deviation)
            deviation = max(float(np.sqrt(np.mean(clipped**2) / _CLIPPED_VARIANCE)), 1e-3)
        rates = np.geomspace(0.99, _LOWEST_MODELLED, _N_MEASURED + _N_MODELLED)
        caution = 1 + _CAUTION / 2 / n_subjects
        rises = deviation * caution * _gamma_quantiles(rates, _CENTRED_SKEWNESS)
        scores = np.tanh(np.clip(middle + rises, -9, 9) + 1e-6 * np.arange(len(rates))).tolist()
        lowest = max(_ENOUGH / len(cosines), 0.01)
        return cls((1, *rates.tolist()), (-1, *scores), (1 - scores[-1]) / 750, n_subjects, lowest)

    def threshold(self, fmr: float) -> Threshold:
        """The score that impostors reach at the rate `fmr`."""
        check_fmr(fmr)
        score = float(self.score_at(-math.log(fmr)))
        if not self.n_subjects:
            return Threshold(score, "uncalibrated", ROUGH)
        miss_rate = self._miss_rate(score)
        if fmr >= self.lowest_measured:
            return Threshold(score, miss_rate=miss_rate)
        wanted = _expected_pairs(self.n_subjects) * self.lowest_measured / fmr
        larger = (n for n in _ROUND_NUMBERS if n > self.n_subjects)
        needed = next((n for n in larger if _expected_pairs(n) >= wanted), _ROUND_NUMBERS[-1])
        note = (
            f"the threshold for FMR {one_in(fmr)} is extrapolated from {self.n_subjects:,} "
            f"subjects; measuring it would take about {needed:,}"
        )
        return Threshold(score, "extrapolated", note, miss_rate)

    def fmr(self, scores: ArrayLike) -> Floats:
        """The share of impostors expected to reach each score."""
        rates: Floats = np.exp(-np.maximum(self.rarity(scores), 0))
        return rates

    def rarity(self, scores: ArrayLike) -> Floats:
        """−ln FMR, on which every pair of views shares a scale.

        It goes on falling below the lowest knot, so that it keeps the order of any two scores.
        """
        return _extend(scores, *self._knots, 1 / self.decay)

    def score_at(self, rarities: ArrayLike) -> Floats:
        """The inverse of `rarity`."""
        return _extend(rarities, *self._knots[::-1], self.decay)

    def convert(self, scores: Floats, target: "Calibration") -> Floats:
        """The scores on `target` that impostors reach as rarely as they reach these here."""
        return scores if self == target else target.score_at(self.rarity(scores))

    @property
    def balanced(self) -> float | None:
        """The threshold at which the FMR and the miss rate add up to least."""
        errors = self.fmr(self.genuine) + np.linspace(0, 1, len(self.genuine))
        return self.genuine[errors.argmin()] if self.genuine else None

    def _miss_rate(self, score: float) -> float | None:
        if not self.genuine:
            return None
        seen = float(np.interp(score, self.genuine, np.linspace(0, 1, len(self.genuine))))
        return (seen * self.n_genuine + 0.5) / (self.n_genuine + 1)

    @cached_property
    def _knots(self) -> tuple[Floats, Floats]:
        return np.array(self.scores), -np.log(self.rates)


def stated_fmr(rarity: float, lowest_measured: float, asked: float) -> tuple[float, Bound]:
    """A score's FMR, or "under" the lowest that its evidence supports and a match needs."""
    fmr, lowest = math.exp(-max(rarity, 0)), min(lowest_measured / _FURTHEST, asked)
    return (lowest, "under") if fmr < lowest else (fmr, None)


def count_repeats(n_subjects: int) -> int:
    """How often to draw a calibration's folds. Repeats bring more pairs of subjects together."""
    repeats = range(1, _MOST_REPEATS + 1)
    enough = next((n for n in repeats if _pairs_met(n_subjects, n) >= _PAIRS_WANTED), 1)
    return max(min(400 // n_subjects, _MOST_REPEATS), enough)


@cache
def _expected_pairs(n_subjects: int) -> float:
    return _pairs_met(n_subjects, count_repeats(n_subjects))


def _pairs_met(n_subjects: int, n_repeats: int) -> float:
    """About how many ordered pairs of subjects share a fold in some repeat."""
    together = max(n_subjects / N_FOLDS - 1, 1) / max(n_subjects - 1, 1)
    return n_subjects * (n_subjects - 1) * (1 - (1 - together) ** n_repeats)


def _extend(x: ArrayLike, xs: Floats, ys: Floats, slope: float) -> Floats:
    """Interpolate between knots. Extrapolate at `slope` above, and at the first slope below."""
    x = np.asarray(x, np.float64)
    below = (ys[1] - ys[0]) / (xs[1] - xs[0]) * np.minimum(x - xs[0], 0)
    y: Floats = np.interp(x, xs, ys) + slope * np.maximum(x - xs[-1], 0) + below
    return y


_DEVIATES = np.linspace(-4, 8, 241)
NORMAL = Calibration(
    tuple(math.erfc(z / 2**0.5) / 2 for z in _DEVIATES), tuple(_DEVIATES.tolist()), 1 / 8, 0, 1
)
"""The standard normal distribution, which turns z-scores into rarities and back."""


def _moments(values: Floats, n_pairs: int) -> tuple[float, float]:
    """The deviation and the skewness, which is drawn toward the usual one if pairs are few."""
    # Outliers, such as one person filed under two names, are clipped first.
    low, middle, high = np.quantile(values, (0.16, 0.5, 0.84))
    body = np.clip(values, middle - 2.5 * (high - low), middle + 2.5 * (high - low))
    deviation = max(float(body.std()), 1e-6)
    skewness = float(np.mean((body - body.mean()) ** 3)) / deviation**3
    skewness += (_USUAL_SKEWNESS - skewness) * _EVEN_TRUST / (_EVEN_TRUST + n_pairs)
    return deviation, max(skewness, 0.01)


def _gamma_quantiles(rates: Floats, skewness: float) -> Floats:
    """The standard scores that these shares exceed, by Wilson and Hilferty's approximation."""
    normal = -np.array([NormalDist().inv_cdf(rate) for rate in rates])
    cubed: Floats = (1 + skewness * normal / 6 - skewness**2 / 36) ** 3
    return 2 / skewness * (cubed - 1)


@dataclass(frozen=True)
class LikelihoodRatio:
    """The likelihood ratio as a function of a score's rarity, −ln FMR.

    It is a logistic regression on the scale where impostors are standard normal. It is bounded,
    since a few hundred subjects can't support very large or very small ratios.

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


fitted_ratio = lru_cache(64)(LikelihoodRatio.fit)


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
