"""From a score to its false match rate and back, for one pair of views."""

import math
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from crossface.arrays import Floats
from crossface.errors import InputError
from crossface.matcher.heldout import Pairs, expected_pairs

Basis = Literal["measured", "extrapolated", "uncalibrated"]

# A rate counts as measured once this many pairs of subjects are expected to match falsely.
_ENOUGH = 10
_N_KNOTS = 48
_ROUND_NUMBERS = [digits * 10**zeros for zeros in range(9) for digits in range(10, 100)]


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
    def fit(cls, pairs: Pairs) -> Self:
        """Read the rates off held-out impostors as far as they go, and fit a tail beyond."""
        impostor = ~pairs.genuine
        scores = pairs.scores[impostor].astype(np.float64)
        first, second = pairs.first[impostor], pairs.second[impostor]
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
        beyond = max(math.log(self.rates[-1] / fmr), 0)
        score = float(np.interp(-math.log(fmr), -np.log(self.rates), self.scores))
        score += self.decay * beyond
        if not self.n_subjects:
            note = "the threshold isn't calibrated for these views; train a model on your images"
            return Threshold(score, "uncalibrated", note)
        if not beyond:
            return Threshold(score)
        wanted = expected_pairs(self.n_subjects) * self.rates[-1] / fmr
        larger = (n for n in _ROUND_NUMBERS if n > self.n_subjects)
        needed = next((n for n in larger if expected_pairs(n) >= wanted), _ROUND_NUMBERS[-1])
        note = (
            f"the threshold for FMR {100 * fmr:.2g}% is extrapolated from {self.n_subjects:,} "
            f"subjects; measuring it would take about {needed:,}"
        )
        return Threshold(score, "extrapolated", note)

    def fmr(self, scores: ArrayLike) -> Floats:
        """The share of impostors expected to reach each score."""
        scores = np.asarray(scores, np.float64)
        beyond = np.maximum(scores - self.scores[-1], 0) / self.decay
        rates: Floats = np.exp(np.interp(scores, self.scores, np.log(self.rates)) - beyond)
        return rates

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        rates, scores = (tuple(map(float, fields[name])) for name in ("rates", "scores"))
        return cls(rates, scores, float(fields["decay"]), int(fields["n_subjects"]))


def _decay(scores: Floats, lowest: float, n_pairs: int) -> float:
    """The scale of an exponential tail. Real tails thin out faster, so this errs on the safe side.

    The scale is the mean excess over a quantile some way below the last measured one, which
    steadies it, and is raised by its standard error.
    """
    share = min(5 * lowest, 0.25)
    start = np.quantile(scores, 1 - share)
    excess = float(np.mean(scores[scores >= start] - start))
    return excess * (1 + 1 / math.sqrt(share * n_pairs))
