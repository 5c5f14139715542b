"""From a score to its false match rate and back, for one pair of views."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from crossface.arrays import Floats, Indices
from crossface.errors import InputError

Basis = Literal["measured", "extrapolated", "uncalibrated"]

# A rate counts as measured once this many pairs of subjects are expected to match falsely.
_ENOUGH = 10
_N_KNOTS = 48
_ROUND_NUMBERS = [digits * 10**zeros for zeros in range(9) for digits in range(10, 100)]

N_FOLDS = 5
_MOST_REPEATS = 10
# Enough, with a margin, to measure the usual false match rate of 0.1%.
_PAIRS_WANTED = 11_000


class Threshold(float):
    """A score at or above which two images are called a match.

    Attributes:
        basis: Whether it was measured on held-out subjects, extrapolated from too few of them, or
            not calibrated for these views at all.
        note: What a user should know about it, or "".
    """

    basis: Basis
    note: str

    def __new__(cls, score: float, basis: Basis = "measured", note: str = "") -> Self:
        threshold = super().__new__(cls, score)
        threshold.basis, threshold.note = basis, note
        return threshold


@dataclass(frozen=True)
class Calibration:
    """The impostor scores' upper tail.

    Attributes:
        rates: Falling false match rates, from 1 to the lowest that was measured.
        scores: The rising score at each.
        decay: Past the last, the rise in score that divides the rate by e.
        n_subjects: How many subjects were measured. 0 marks a calibration made on other data.
    """

    rates: tuple[float, ...]
    scores: tuple[float, ...]
    decay: float
    n_subjects: int

    def __post_init__(self) -> None:
        sound = (
            len(self.rates) == len(self.scores) > 1
            and np.isfinite([*self.rates, *self.scores, self.decay, self.n_subjects]).all()
            and (self.n_subjects == 0 or 1 < self.n_subjects < _ROUND_NUMBERS[-1])
            and (np.diff(self.rates) < 0).all()
            and (np.diff(self.scores) > 0).all()
            and min(self.rates[-1], self.decay) > 0
        )
        if not sound:
            raise ValueError("a calibration's rates must fall as its scores rise")

    @classmethod
    def fit(cls, scores: Floats, first: Indices, second: Indices) -> Self:
        """Read the rates off held-out impostors as far as they go, and fit a tail beyond.

        Args:
            first: The subject on one side of each score.
            second: The subject on its other side. Genuine pairs are left out.
        """
        impostor = first != second
        scores = scores[impostor].astype(np.float64)
        first, second = first[impostor], second[impostor]
        # More images or more folds of the same two people are hardly more evidence.
        n_pairs = len(np.unique(first * (second.max() + 1) + second))
        lowest = min(_ENOUGH / n_pairs, 0.25)
        rates = np.geomspace(1, lowest, _N_KNOTS)
        tiny = 1e-6 * (float(np.abs(scores).max()) or 1)
        knots = np.quantile(scores, 1 - rates) + tiny * np.arange(_N_KNOTS)
        return cls(
            tuple(rates.tolist()),
            tuple(knots.tolist()),
            max(_decay(scores, lowest, n_pairs), tiny),
            len(np.unique(first)),
        )

    def threshold(self, fmr: float) -> Threshold:
        """The score that impostors reach at the rate `fmr`."""
        if not 0 < fmr < 1:
            raise InputError(f"an FMR lies between 0 and 1, not {fmr}; for 0.1%, give 0.001")
        score = float(self.score_at(-math.log(fmr)))
        if not self.n_subjects:
            note = "the threshold isn't calibrated for these views; train a model on your images"
            return Threshold(score, "uncalibrated", note)
        if fmr >= self.rates[-1]:
            return Threshold(score)
        wanted = _expected_pairs(self.n_subjects) * self.rates[-1] / fmr
        larger = (n for n in _ROUND_NUMBERS if n > self.n_subjects)
        needed = next((n for n in larger if _expected_pairs(n) >= wanted), _ROUND_NUMBERS[-1])
        note = (
            f"the threshold for FMR {100 * fmr:.2g}% is extrapolated from {self.n_subjects:,} "
            f"subjects; measuring it would take about {needed:,}"
        )
        return Threshold(score, "extrapolated", note)

    def fmr(self, scores: ArrayLike) -> Floats:
        """The share of impostors expected to reach each score."""
        rates: Floats = np.exp(-np.maximum(self.rarity(scores), 0))
        return rates

    def rarity(self, scores: ArrayLike) -> Floats:
        """−ln FMR, on which every pair of views shares a scale.

        It goes on falling below the lowest knot, so that it keeps the order of any two scores.
        """
        return _extend(scores, self.scores, self._rarities, 1 / self.decay)

    def score_at(self, rarities: ArrayLike) -> Floats:
        """The inverse of `rarity`."""
        return _extend(rarities, self._rarities, self.scores, self.decay)

    @cached_property
    def _rarities(self) -> tuple[float, ...]:
        return tuple(-math.log(rate) for rate in self.rates)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        rates, scores = (tuple(map(float, fields[name])) for name in ("rates", "scores"))
        return cls(rates, scores, float(fields["decay"]), int(fields["n_subjects"]))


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


def _extend(x: ArrayLike, xs: Sequence[float], ys: Sequence[float], slope: float) -> Floats:
    """Interpolate between knots, and go on at `slope` beyond either end."""
    x = np.asarray(x, np.float64)
    y: Floats = np.interp(x, xs, ys) + slope * (x - np.clip(x, xs[0], xs[-1]))
    return y


def _decay(scores: Floats, lowest: float, n_pairs: int) -> float:
    """The scale of an exponential tail. Real tails thin out faster, so this errs on the safe side.

    The scale is the mean excess over a quantile some way below the last measured one, which
    steadies it, and is raised by its standard error.
    """
    share = min(5 * lowest, 0.25)
    start = np.quantile(scores, 1 - share)
    excess = float(np.mean(scores[scores >= start] - start))
    return excess * (1 + 1 / math.sqrt(share * n_pairs))
