"""Error rates for each group, at one common threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from crossface.arrays import Indices, Labels
from crossface.errors import unknown
from crossface.metrics.comparisons import Comparisons
from crossface.metrics.intervals import MIN_SUBJECTS, Estimate, clusters_of, resample_ratio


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
