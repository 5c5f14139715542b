"""Who is in which view, and the one way that subjects are dealt into folds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from crossface.arrays import Indices, Mask
from crossface.datasets import Dataset
from crossface.model.calibration import N_FOLDS, count_repeats

_LARGEST_FOLD = 1500


@dataclass(frozen=True, eq=False)
class Fold:
    """The rows to learn from and the rows to measure on."""

    train: Indices
    test: Indices

    @classmethod
    def where(cls, train: Mask, test: Mask) -> Self:
        return cls(np.flatnonzero(train), np.flatnonzero(test))


@dataclass(frozen=True, eq=False)
class Cohort:
    """Samples' subjects and views, as numbers.

    Attributes:
        codes: Each sample's view, as its place in `views`.
        views: The probes' views, then the gallery's.
    """

    subjects: Indices
    codes: Indices
    views: tuple[str, ...]

    @classmethod
    def of(cls, dataset: Dataset, views: Sequence[str]) -> Self:
        subjects = np.unique(dataset.subjects, return_inverse=True)[1]
        return cls(subjects, np.equal.outer(dataset.views, views).argmax(axis=1), tuple(views))

    def __len__(self) -> int:
        return len(self.subjects)

    def take(self, rows: Indices | Mask) -> Self:
        return replace(self, subjects=self.subjects[rows], codes=self.codes[rows])

    def in_view(self, view: str) -> Mask:
        """Which samples are in a view."""
        found: Mask = self.codes == self.views.index(view)
        return found

    def paired_in(self, view: str) -> Indices:
        """The subjects seen in a probe view and in the gallery's."""
        probes, gallery = (self.subjects[self.in_view(each)] for each in (view, self.views[-1]))
        return np.intersect1d(probes, gallery)

    @cached_property
    def paired(self) -> Indices:
        """The subjects seen in the gallery's view and in any other."""
        gallery = self.in_view(self.views[-1])
        return np.intersect1d(self.subjects[~gallery], self.subjects[gallery])

    @property
    def fewest_paired(self) -> int:
        """The number of paired subjects in the probe view that has fewest."""
        return min(len(self.paired_in(view)) for view in self.views[:-1])

    def sample(self, n_subjects: int, n_images: int) -> Indices:
        """The rows of a seeded draw of paired subjects, with at most `n_images` each a view.

        It has `n_subjects` for each probe view, and a smaller draw is part of a larger one.
        """
        shuffled = np.random.default_rng(0).permutation(self.paired)
        chosen = [
            shuffled[np.isin(shuffled, self.paired_in(view))][:n_subjects]
            for view in self.views[:-1]
        ]
        rows = np.flatnonzero(np.isin(self.subjects, np.concatenate(chosen)))
        groups = len(self.views) * self.subjects[rows] + self.codes[rows]
        order = np.argsort(groups, kind="stable")
        place = np.arange(len(rows)) - np.searchsorted(groups[order], groups[order])
        return np.sort(rows[order[place < n_images]])

    def folds(self, n_folds: int, seed: int) -> list[Fold]:
        """Folds that test each subject once, with each view's paired subjects spread evenly.

        There are fewer than `n_folds` if a fold would lack two paired subjects of some view.
        """
        n_folds = min(n_folds, self.fewest_paired // 2)
        place = np.random.default_rng(seed).permutation(len(self.paired))
        # The rarest view's subjects are dealt first, so that no fold misses them.
        by_size = sorted(map(self.paired_in, self.views[:-1]), key=len, reverse=True)
        order = np.lexsort([place, *(~np.isin(self.paired, each) for each in by_size)])
        single = np.setdiff1d(self.subjects, self.paired)
        tested = (
            np.isin(self.subjects, [*self.paired[order[k::n_folds]], *single[k::n_folds]])
            for k in range(n_folds)
        )
        return [Fold.where(~test, test) for test in tested]

    def repeated_folds(self) -> Iterator[Fold]:
        """The folds of cross-validation, drawn several times, each testing a bounded sample."""
        for seed in range(count_repeats(self.fewest_paired)):
            for fold in self.folds(N_FOLDS, seed):
                tested = self.take(fold.test)
                n_subjects = min(len(tested.paired), _LARGEST_FOLD // 2)
                sample = tested.sample(n_subjects, _LARGEST_FOLD // 2 // n_subjects)
                yield Fold(fold.train, fold.test[sample])
