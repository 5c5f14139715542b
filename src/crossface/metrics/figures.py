"""The figures of one set of comparisons, each with its interval: overall, and for each group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from crossface.arrays import Floats, Indices, Labels
from crossface.errors import unknown
from crossface.metrics.comparisons import Comparisons, Searches
from crossface.metrics.intervals import (
    MIN_SUBJECTS,
    Estimate,
    ResampledCurves,
    clusters_of,
    resample_ratio,
)
from crossface.metrics.verification import Verification

FMRS = (0.01, 0.001)
FPIR = 0.01
# With fewer false matches than this, resampling understates a threshold's uncertainty.
MIN_FALSE_MATCHES = 5
# The range between a perfect matcher and chance, where it isn't 0 to 1.
_EXTREMES = {"eer": (0, 0.5), "auc": (0.5, 1)}

Figures: TypeAlias = dict[str, Estimate | None]
"""Estimates by name. None marks a rate that the data are too few to resolve."""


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
