"""One-to-one error rates, from genuine and impostor scores.

A comparison is accepted when its score is at or above the threshold. A score of −inf stands for an
image that gave no template: it is counted, and no threshold accepts it.
"""

from bisect import bisect_left
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from crossface.arrays import Floats, Indices, Mask
from crossface.errors import InputError

_BLOCK = 1 << 18


class Curve(NamedTuple):
    """Error rates at falling thresholds. TAR against FMR is the ROC; FNMR against FMR, the DET."""

    fmr: Floats
    fnmr: Floats
    thresholds: Floats

    @property
    def tar(self) -> Floats:
        """1 − FNMR."""
        return 1 - self.fnmr


class Verification:
    """Every verification metric of one set of scores, computed from a single sort.

    Args:
        genuine: Scores of comparisons within a subject.
        impostor: Scores of comparisons between subjects.

    Example:
        >>> scores = Verification(genuine=[3, 4, 5, 6], impostor=[1, 2, 3, 3])
        >>> scores.threshold(fmr=0.5), scores.eer_threshold(), scores.eer()
        (3.0, 3.5, 0.125)
    """

    def __init__(self, genuine: ArrayLike, impostor: ArrayLike) -> None:
        genuine, impostor = np.asarray(genuine), np.asarray(impostor)
        dtype = np.result_type(genuine, impostor, 0.0)
        self.genuine = _sorted(genuine, dtype, "genuine")
        self.impostor = _sorted(impostor, dtype, "impostor")

    def rates(self, threshold: float) -> tuple[float, float]:
        """FMR and FNMR at a threshold."""
        false_matches, misses = self._errors(threshold)
        return int(false_matches) / len(self.impostor), int(misses) / len(self.genuine)

    def threshold(self, fmr: float) -> float:
        """The lowest impostor score whose FMR is at most `fmr`, else the next float above them all.

        This is the rule for reporting. With few impostors it is too low to deploy.
        """
        return float(self._thresholds(fmr))

    def tar(self, fmr: float) -> float:
        """The share of genuine scores that `threshold(fmr)` accepts."""
        return 1 - self.rates(self.threshold(fmr))[1]

    @property
    def lowest_fmr(self) -> float:
        """The FMR of a single false match: the lowest rate that these scores can resolve."""
        n_scored = len(_finite(self.impostor))
        return 1 / n_scored if n_scored else np.inf

    def resolves(self, fmr: float) -> bool:
        """Whether there are enough impostor scores for `fmr` to allow one false match."""
        return fmr >= self.lowest_fmr

    def eer_threshold(self) -> float:
        """Where FMR and FNMR are closest, midway between two scores. Of two such, the higher."""

        def gap(threshold: float) -> int:
            false_matches, misses = self._errors(threshold)
            return int(misses) * len(self.impostor) - int(false_matches) * len(self.genuine)

        nearest = {float(self._above(max(self.genuine[-1], self.impostor[-1])))}
        for scores in (self.genuine, self.impostor):
            crossing = bisect_left(scores, 0, key=gap)
            nearest.update(scores[max(crossing - 1, 0) : crossing + 1].tolist())
        return self._midway_below(min(nearest, key=lambda score: (abs(gap(score)), -score)))

    def eer(self) -> float:
        """The mean of FMR and FNMR where they are closest."""
        return sum(self.rates(self.eer_threshold())) / 2

    def auc(self) -> float:
        """The area under the ROC: how often a genuine score beats an impostor, a tie being half."""
        return self._sweep[0]

    def best_threshold(self) -> float:
        """The threshold with the highest verification rate on these scores."""
        return self._midway_below(self._sweep[1])

    def verification_rate(self, threshold: float | None = None) -> float:
        """Accuracy with genuine and impostor pairs weighted equally.

        Without a threshold it is taken at the best one for these scores, which is optimistic.
        """
        return 1 - sum(self.rates(self.best_threshold() if threshold is None else threshold)) / 2

    def curve(self, max_points: int = 4000) -> Curve:
        """The ROC and DET: exact up to `max_points` scores, then thinned least in the tails."""
        genuine, impostor = self.genuine, self.impostor
        if len(genuine) + len(impostor) > max_points:
            genuine = genuine[_spread(len(genuine), max_points // 2)]
            impostor = impostor[::-1][_spread(len(impostor), max_points // 2)]
        scores = np.unique(self._round_up(np.concatenate([genuine, impostor])))
        return self._curve(np.append(scores, self._above(scores[-1]))[::-1])

    def curve_at(self, fmr: ArrayLike) -> Curve:
        """The error rates at the threshold for each of several target FMRs."""
        return self._curve(self._thresholds(fmr))

    def histogram(self, n_bins: int) -> tuple[Floats, Indices, Indices]:
        """Common bin edges, and the genuine and impostor counts. Failures lie in no bin."""
        sides = _finite(self.genuine), _finite(self.impostor)
        ends = np.array([side[end] for side in sides if len(side) for end in (0, -1)], np.float64)
        edges = np.histogram_bin_edges(ends, n_bins)
        inner = self._round_up(edges[1:-1])
        genuine, impostor = (
            np.diff(np.searchsorted(side, inner), prepend=0, append=len(side)) for side in sides
        )
        return edges, genuine, impostor

    def _curve(self, thresholds: Floats) -> Curve:
        false_matches, misses = self._errors(thresholds)
        return Curve(false_matches / len(self.impostor), misses / len(self.genuine), thresholds)

    def _errors(self, thresholds: ArrayLike) -> tuple[Indices, Indices]:
        rounded = self._round_up(thresholds)
        rejected = np.searchsorted(self.impostor, rounded)
        return len(self.impostor) - rejected, np.searchsorted(self.genuine, rounded)

    def _thresholds(self, fmr: ArrayLike) -> Floats:
        scores, n = self.impostor, len(self.impostor)
        n_barred = n - _allowed(fmr, n)
        highest_barred = np.where(n_barred > 0, scores[n_barred - 1], -np.inf)
        first = np.searchsorted(scores, highest_barred, side="right")
        return np.where(first < n, scores[np.minimum(first, n - 1)], self._above(scores[-1]))

    def _above(self, scores: ArrayLike) -> Floats:
        # In the scores' own precision: NumPy would round a finer step away when it compares.
        above: Floats = np.nextafter(np.asarray(scores, self.genuine.dtype), np.inf)
        return above

    def _round_up(self, thresholds: ArrayLike) -> Floats:
        """Thresholds rounded up to the scores' dtype, so that the scores needn't be converted."""
        limits = np.finfo(self.genuine.dtype)
        exact = np.maximum(np.asarray(thresholds, np.float64), limits.min)
        if np.isnan(exact).any():
            raise InputError("the threshold is NaN; give a number")
        with np.errstate(over="ignore"):
            rounded = exact.astype(limits.dtype)
            return np.where(rounded < exact, self._above(rounded), rounded)

    def _midway_below(self, score: float) -> float:
        """A threshold halfway down to the next score, which accepts the same scores as `score`."""
        upper = self._round_up(score)
        sides = [side[: np.searchsorted(side, upper)] for side in (self.genuine, self.impostor)]
        lower = max((side[-1] for side in sides if len(side)), default=-np.inf)
        middle = lower / 2 + upper / 2
        return float(middle if middle > lower else upper)

    @cached_property
    def _sweep(self) -> tuple[float, float]:
        """The AUC, and the genuine score that is the best threshold. Blocks bound the memory."""
        n_genuine, n_impostor = len(self.genuine), len(self.impostor)
        twice_wins = 0
        best = (0, float(self._above(max(self.genuine[-1], self.impostor[-1]))))
        for start in range(0, n_genuine, _BLOCK):
            block = self.genuine[start : start + _BLOCK]
            beaten = np.searchsorted(self.impostor, block)
            tied = self.impostor[np.minimum(beaten, n_impostor - 1)] == block
            ties = np.searchsorted(self.impostor, block[tied], side="right") - beaten[tied]
            twice_wins += 2 * int(beaten.sum()) + int(ties.sum())
            gain = beaten * n_genuine - np.arange(start, start + len(block)) * n_impostor
            peak = gain.argmax()
            best = max(best, (int(gain[peak]), float(block[peak])))
        return twice_wins / (2 * n_genuine * n_impostor), best[1]


def _sorted(scores: Floats, dtype: np.dtype[Any], kind: str) -> Floats:
    ordered = scores.astype(dtype, order="C").ravel()
    if not len(ordered):
        raise InputError(f"there are no {kind} scores; error rates need both kinds")
    ordered.sort()
    if not ordered[-1] < np.inf:
        raise InputError(f"the {kind} scores hold NaN or +inf; score a failed comparison as -inf")
    return ordered


def _finite(ordered: Floats) -> Floats:
    return ordered[np.searchsorted(ordered, ordered.dtype.type(-np.inf), side="right") :]


def _allowed(rate: ArrayLike, n: int) -> Indices:
    """The most errors in `n` trials that keep to a rate."""
    rate = np.asarray(rate, np.float64)
    if not ((rate >= 0) & (rate <= 1)).all():
        raise InputError(f"a rate lies between 0 and 1, not {rate}; for 0.1%, give 0.001")
    # 0.29 * 100 falls short of 29, so round, and then check by dividing.
    count = np.rint(rate * n).astype(np.int64)
    allowed: Indices = count - (count / n > rate)
    return allowed


def _spread(n: int, n_points: int) -> Indices:
    """At most `n_points` of `n` positions: half evenly spaced, half crowded toward the start."""
    steps = np.geomspace(1, n, n_points // 2), np.linspace(1, n, n_points // 2)
    return np.unique(np.rint(np.concatenate(steps)).astype(np.int64)) - 1


def threshold_at_fmr(genuine: ArrayLike, impostor: ArrayLike, fmr: float) -> float:
    """The lowest impostor score whose FMR is at most `fmr`, else the next float above them all."""
    return Verification(genuine, impostor).threshold(fmr)


def tar_at_fmr(genuine: ArrayLike, impostor: ArrayLike, fmr: float) -> float:
    """The share of genuine scores accepted at the threshold for `fmr`."""
    return Verification(genuine, impostor).tar(fmr)


def eer(genuine: ArrayLike, impostor: ArrayLike) -> float:
    """The mean of FMR and FNMR where they are closest."""
    return Verification(genuine, impostor).eer()


def auc(genuine: ArrayLike, impostor: ArrayLike) -> float:
    """The area under the ROC."""
    return Verification(genuine, impostor).auc()


def cllr(genuine: ArrayLike, impostor: ArrayLike) -> float:
    """The log-likelihood-ratio cost, in bits: 0 is perfect, and 1 is uninformative.

    It takes the ratios themselves, not their logarithms, and punishes confident mistakes.

    Example:
        >>> cllr(genuine=[1, 1], impostor=[1])
        1.0
    """
    same, different = np.asarray(genuine, np.float64), np.asarray(impostor, np.float64)
    if not (same.size and different.size and same.min() >= 0 and different.min() >= 0):
        raise InputError(
            "Cllr takes genuine and impostor likelihood ratios of 0 or more, not their logarithms; "
            "give 1 for a pair that has none"
        )
    with np.errstate(divide="ignore"):
        return float(np.log2(1 + 1 / same).mean() + np.log2(1 + different).mean()) / 2


def upper_bound(errors: Mask, first: Indices, second: Indices) -> float:
    """The 95% upper confidence bound of an error rate.

    Comparisons that share a subject aren't independent. So the exact binomial bound uses an
    effective count: the number of independent comparisons that would have the same variance, and
    at most the number of pairs of subjects.

    Args:
        first: The subject on one side of each comparison, as a number.
        second: The subject on its other side.
    """
    from scipy.special import betaincinv

    rate, n_subjects = errors.mean(), max(first.max(), second.max()) + 1
    if rate == 1:
        return 1.0
    pairs = np.minimum(first, second) * n_subjects + np.maximum(first, second)
    by_pair = np.bincount(np.unique(pairs, return_inverse=True)[1], errors - rate)
    halves = (errors - rate) / (1 + (first == second))
    by_subject = sum(np.bincount(side, halves, n_subjects) for side in (first, second))
    # Summing by subject counts each pair's own variance twice.
    variance = max(np.square(by_subject).sum() - by_pair @ by_pair, by_pair @ by_pair)
    n = min(len(by_pair), rate * (1 - rate) * len(errors) ** 2 / variance if variance else np.inf)
    return float(betaincinv(rate * n + 1, (1 - rate) * n, 0.95))
