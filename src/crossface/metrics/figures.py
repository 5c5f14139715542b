"""The figures of a set of comparisons, with intervals that resample subjects and not pairs.

Each draw gives every subject a random weight (Rubin's Bayesian bootstrap, which unlike drawing with
replacement never leaves a small fold empty). A subject's weights follow from its name alone, so
any two estimates are paired wherever they share subjects, across methods, folds and files.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import blake2b
from typing import Self, TypeAlias

import numpy as np

from crossface.arrays import Floats, Indices, Labels
from crossface.errors import unknown
from crossface.metrics.comparisons import Comparisons, Searches
from crossface.metrics.verification import Verification

N_DRAWS = 1000
MIN_SUBJECTS = 5
_TAIL = 0.025
# Subjects share this many rows of weights. Those that share a row are resampled as one, which
# keeps the interval valid, and bounds time and memory for any number of subjects.
_N_CLUSTERS = 4096
FMRS = (0.01, 0.001)
FPIR = 0.01
# With fewer false matches than this, resampling understates a threshold's uncertainty.
MIN_FALSE_MATCHES = 5
# The range between a perfect matcher and chance, where it isn't 0 to 1.
_EXTREMES = {"eer": (0, 0.5), "auc": (0.5, 1)}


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


Figures: TypeAlias = dict[str, Estimate | None]
"""Estimates by name. None marks a rate that the data are too few to resolve."""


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


def measure(comparisons: Comparisons, fmrs: Sequence[float] = FMRS) -> Figures:
    """Measure a matcher.

    Returns:
        `eer`, `auc` and `tar_at_fmr:0.001` (one for each of `fmrs`). Where the probes were
        searched against a gallery, also `rank1`, `rank10`, `map` and `fnir_at_fpir:0.01`.
        Subtract two matchers' estimates for a paired interval.
    """
    scores = Verification(*comparisons.split())
    return identification_figures(comparisons) | verification_figures(scores, comparisons, fmrs)


def verification_figures(
    scores: Verification, comparisons: Comparisons | None, fmrs: Sequence[float]
) -> Figures:
    """TARs, EER and AUC. They have intervals if `comparisons` gives the subjects."""
    tars = {f"tar_at_fmr:{fmr:g}": fmr for fmr in fmrs}
    values = {name: scores.tar(fmr) for name, fmr in tars.items() if scores.resolves(fmr)}
    values |= {"eer": scores.eer(), "auc": scores.auc()}
    figures: Figures = dict.fromkeys(tars)
    if comparisons is None:
        return figures | {name: Estimate(value) for name, value in values.items()}
    genuine = comparisons.genuine()
    probes = comparisons.of_probe(clusters_of(comparisons.probes.subjects))
    gallery = comparisons.of_gallery(clusters_of(comparisons.gallery.subjects))
    curves = ResampledCurves(
        scores,
        (comparisons.scores[genuine], probes[genuine]),
        (comparisons.scores[~genuine], [probes[~genuine], gallery[~genuine]]),
    )
    draws = {
        name: curves.tar(fmr)
        for name, fmr in tars.items()
        if scores.resolves(fmr / MIN_FALSE_MATCHES)
    }
    draws |= {"eer": curves.eer(), "auc": curves.auc()}
    mated = frozenset(np.unique(probes[genuine]).tolist())
    return figures | {
        name: Estimate.resampled(value, draws[name], mated, _EXTREMES.get(name, (0, 1)))
        if name in draws
        else Estimate(value)
        for name, value in values.items()
    }


def identification_figures(comparisons: Comparisons) -> Figures:
    """Ranks, precision and the open-set rate; empty unless a gallery was searched."""
    searches = Searches(comparisons)
    if not searches.is_search:
        return {}
    clusters = clusters_of(comparisons.probes.subjects)
    mated = clusters[searches.mated]
    subjects = frozenset(mated.tolist())

    def mean_of(values: Floats) -> Estimate:
        draws = resample_ratio(values, np.ones(len(values)), mated)
        return Estimate.resampled(float(values.mean()), draws, subjects)

    figures: Figures = {
        f"rank{rank}": mean_of(np.where(searches.ranks <= rank, 1.0, 0.0))
        if rank <= searches.n_rivals.max()
        else None
        for rank in (1, 10)
    }
    figures["map"] = mean_of(searches.average_precisions())
    found, alarms, strangers = searches.open_set(FPIR)
    decisions, fnir = Verification(found, alarms), None
    if decisions.resolves(FPIR):
        fnir = Estimate(1 - decisions.tar(FPIR))
    if fnir and decisions.resolves(FPIR / MIN_FALSE_MATCHES):
        curves = ResampledCurves(decisions, (found, mated), (alarms, [clusters[strangers]]))
        fnir = Estimate.resampled(fnir.value, 1 - curves.tar(FPIR), subjects)
    return figures | {f"fnir_at_fpir:{FPIR:g}": fnir}


@dataclass(frozen=True)
class ErrorCount:
    """Errors among comparisons. `rate` is None where they are too few to resolve it."""

    errors: int
    total: int
    rate: Estimate | None


@dataclass(frozen=True)
class GroupRates:
    """One group's errors. A comparison belongs to its probe's group.

    Attributes:
        fmr: Against the whole gallery.
        fmr_within: Against the gallery images of the same group, where look-alikes are likeliest.
    """

    group: str
    n_subjects: int
    fnmr: ErrorCount
    fmr: ErrorCount
    fmr_within: ErrorCount


@dataclass(frozen=True, eq=False)
class GroupErrors:
    """Each probe's errors at one threshold.

    Attributes:
        counts: (n_probes, 3, 2): errors and comparisons for FNMR, FMR and FMR within the group.
    """

    groups: Labels
    subjects: Labels
    counts: Indices

    @classmethod
    def at(cls, threshold: float, comparisons: Comparisons, column: str) -> Self:
        """Count the errors, grouped by one of the probes' columns."""
        if column not in comparisons.probes.groups:
            raise unknown("group column", column, comparisons.probes.groups)
        groups = comparisons.probes.groups[column]
        genuine = comparisons.genuine()
        within = np.zeros_like(genuine)
        if column in comparisons.gallery.groups:
            within = ~genuine & comparisons.same(groups, comparisons.gallery.groups[column])
        wrong = comparisons.accepted(threshold) != genuine
        counts = [
            [comparisons.count(kind & wrong), comparisons.count(kind)]
            for kind in (genuine, ~genuine, within)
        ]
        return cls(groups, comparisons.probes.subjects, np.moveaxis(np.array(counts), 2, 0))

    @classmethod
    def pooled(cls, folds: Sequence[Self]) -> Self:
        """The errors of several folds, each at its own threshold."""
        return cls(
            np.concatenate([fold.groups for fold in folds]),
            np.concatenate([fold.subjects for fold in folds]),
            np.concatenate([fold.counts for fold in folds]),
        )

    def rates(self) -> list[GroupRates]:
        """Each group's rates, in the order of their names."""
        false_matches, n_impostor = self.counts[:, 1].sum(axis=0)
        overall_fmr = false_matches / max(n_impostor, 1)
        return [self._rates_of(str(group), overall_fmr) for group in np.unique(self.groups)]

    def _rates_of(self, group: str, overall_fmr: float) -> GroupRates:
        rows = self.groups.astype(str) == group
        subjects, counts = self.subjects[rows], self.counts[rows]

        def tally(kind: int, is_fmr: bool) -> ErrorCount:
            errors, totals = counts[:, kind].T
            n_errors, total = int(errors.sum()), int(totals.sum())
            n_subjects = len(np.unique(subjects[totals > 0]))
            # A group too small to expect one false match gets an FMR only if it has three or more.
            if n_subjects < MIN_SUBJECTS or (is_fmr and n_errors < 3 and total * overall_fmr < 1):
                return ErrorCount(n_errors, total, None)
            if is_fmr:
                return ErrorCount(n_errors, total, Estimate(n_errors / total))
            clusters = clusters_of(subjects)
            draws = resample_ratio(errors, totals, clusters)
            mated = frozenset(clusters[totals > 0].tolist())
            fnmr = Estimate.resampled(n_errors / total, draws, mated)
            return ErrorCount(n_errors, total, fnmr)

        n_subjects = len(np.unique(subjects))
        return GroupRates(group, n_subjects, tally(0, False), tally(1, True), tally(2, True))
