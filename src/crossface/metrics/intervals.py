"""Confidence intervals that resample subjects, since pairs that share a subject aren't independent.

Each draw gives every subject a random weight (Rubin's Bayesian bootstrap, which unlike drawing with
replacement never leaves a small fold empty). A subject's weights follow from its name alone, so
any two estimates are paired wherever they share subjects, across methods, folds and files.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import blake2b
from typing import Self

import numpy as np

from crossface.arrays import Floats, Indices, Labels, Mask
from crossface.metrics.verification import Verification

N_DRAWS = 1000
MIN_SUBJECTS = 5
_TAIL = 0.025
# Subjects share this many rows of weights. Those that share a row are resampled as one, which
# keeps the interval valid, and bounds time and memory for any number of subjects.
_N_CLUSTERS = 4096


@dataclass(frozen=True, eq=False)
class Estimate:
    """A rate, and its values under resampling where the subjects are known and enough.

    Attributes:
        clusters: The subjects that it rests on, from `clusters_of`.
        extremes: The least and the most that one subject could score.
        deviation: The standard deviation over folds, for a mean of several.
    """

    value: float
    draws: Floats | None = None
    clusters: frozenset[int] = frozenset()
    extremes: tuple[float, float] = (0, 1)
    deviation: float | None = None

    @classmethod
    def resampled(
        cls,
        value: float,
        draws: Floats,
        clusters: frozenset[int],
        extremes: tuple[float, float] = (0, 1),
    ) -> Self:
        """An exact `value` with the spread of `draws`, the first of which is unweighted."""
        if len(clusters) < MIN_SUBJECTS:
            return cls(value)
        return cls(value, np.clip(draws[1:] - draws[0] + value, 0, 1), clusters, extremes)

    @classmethod
    def mean(cls, folds: Sequence[Self]) -> Self:
        """The mean over folds."""
        if len(folds) == 1:
            return folds[0]
        values = [fold.value for fold in folds]
        draws = [fold.draws for fold in folds if fold.draws is not None]
        return cls(
            float(np.mean(values)),
            np.mean(draws, axis=0) if len(draws) == len(folds) else None,
            frozenset().union(*(fold.clusters for fold in folds)),
            folds[0].extremes,
            float(np.std(values, ddof=1)),
        )

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval, or None where there is nothing to resample.

        Resampling alone gives a perfect result an interval of zero width. So each end allows for
        one more subject, who scores that end's extreme. For right-or-wrong outcomes this gives
        Clopper and Pearson's interval, and for a difference the sign test.
        """
        if self.draws is None:
            return None
        # That subject's share of the weight is Beta(1, n), whatever the others' shares are.
        share = 1 - ((np.arange(N_DRAWS) + 0.5) / N_DRAWS) ** (1 / len(self.clusters))
        low, high = (
            float(np.quantile(self.draws + share * (extreme - self.draws), level))
            for extreme, level in zip(self.extremes, (_TAIL, 1 - _TAIL), strict=True)
        )
        return min(low, self.value), max(high, self.value)

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The difference, with a paired interval."""
        if self.draws is None or other.draws is None:
            return Estimate(self.value - other.value)
        reach = self.extremes[1] - self.extremes[0]
        clusters = min(self.clusters, other.clusters, key=len)
        return Estimate(
            self.value - other.value, self.draws - other.draws, clusters, (-reach, reach)
        )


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


def clusters_of(subjects: Labels) -> Indices:
    """The row of weights that each subject takes."""
    names, inverse = np.unique(subjects, return_inverse=True)
    digests = (blake2b(ascii(str(name)).encode(), digest_size=4).digest() for name in names)
    rows = np.array([int.from_bytes(digest) % _N_CLUSTERS for digest in digests], np.int32)
    return rows[inverse]


@lru_cache(maxsize=1)
def _weights() -> Floats:
    weights = np.random.default_rng(0).standard_exponential((_N_CLUSTERS, 1 + N_DRAWS), np.float32)
    weights[:, 0] = 1
    return weights


def resample_ratio(counts: Floats | Indices, totals: Floats | Indices, clusters: Indices) -> Floats:
    """Draws of `counts.sum() / totals.sum()`, where each entry belongs to one cluster."""
    present = np.flatnonzero(np.bincount(clusters))
    sums = np.array([np.bincount(clusters, row)[present] for row in (counts, totals)], np.float32)
    weighted_counts, weighted_totals = sums @ _weights()[present]
    draws: Floats = weighted_counts / weighted_totals
    return draws


class ResampledCurves:
    """One ROC for each draw, at thresholds about 3% apart in FMR.

    Args:
        scores: The scores, sorted.
        genuine: The genuine scores, and the cluster of each.
        impostor: The impostor scores, and the clusters of each: the probe's, then the gallery
            image's where there is one.
    """

    def __init__(
        self,
        scores: Verification,
        genuine: tuple[Floats, Indices],
        impostor: tuple[Floats, Sequence[Indices]],
    ) -> None:
        n = len(scores.impostor)
        targets = np.append(0, np.geomspace(1 / n, 1, 2 + int(np.log(n) / 0.03)))
        thresholds = np.unique(scores.curve_at(targets).thresholds)
        (self._tar,) = _accepted_shares(genuine[0], [genuine[1]], thresholds)
        self._fmr, *by_gallery = _accepted_shares(*impostor, thresholds)
        # A pair weighs as the product of its two subjects' weights. Scaling the FMR by the effect
        # of each side alone agrees with that to first order, and costs nothing for each pair.
        for shares in by_gallery:
            self._fmr *= shares / np.maximum(shares[0], 1e-30)

    def tar(self, fmr: float) -> Floats:
        """Draws of the TAR at an FMR."""
        first = np.count_nonzero(self._fmr > fmr * (1 + 1e-6), axis=1)
        draws: Floats = self._tar[np.arange(len(first)), np.maximum(first, 1)]
        return draws

    def eer(self) -> Floats:
        """Draws of the EER."""
        gap = self._fmr + self._tar - 1
        after = np.clip(np.count_nonzero(gap > 0, axis=1), 1, gap.shape[1] - 1)
        around = np.arange(len(gap)), np.stack([after - 1, after])
        (high, low), (above, below) = self._fmr[around], gap[around]
        draws: Floats = high + (low - high) * above / np.maximum(above - below, 1e-30)
        return draws

    def auc(self) -> Floats:
        """Draws of the AUC."""
        return 1 + np.asarray(np.trapezoid(1 - self._tar, self._fmr, axis=1))


def _accepted_shares(scores: Floats, owners: Sequence[Indices], thresholds: Floats) -> list[Floats]:
    """For each of `owners`, the weighted share of scores that each threshold accepts.

    Each has shape (draws, 1 + len(thresholds)). The first column accepts every score.
    """
    n_levels = len(thresholds) + 1
    level = np.searchsorted(thresholds, scores, side="right")
    shares: list[Floats] = []
    for clusters in owners:
        is_present = np.bincount(clusters) > 0
        cell = (np.cumsum(is_present) - 1)[clusters] * n_levels + level
        counts = np.bincount(cell, minlength=is_present.sum() * n_levels).reshape(-1, n_levels)
        accepted = np.cumsum(counts[:, ::-1], axis=1)[:, ::-1].astype(np.float32)
        weighted = _weights()[np.flatnonzero(is_present)].T @ accepted
        shares.append(weighted / weighted[:, :1])
    return shares
