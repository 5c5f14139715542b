"""Scores of training subjects, each from a model that was fitted without them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from crossface.arrays import Floats, Indices, Labels, Mask
from crossface.learners.folds import subject_folds

MIN_SUBJECTS = 4

_N_FOLDS = 5
_LARGEST_FOLD = 1500
_MOST_REPEATS = 10
# Enough, with a margin, to measure the usual false match rate of 0.1%.
_PAIRS_WANTED = 11_000


def count_repeats(n_subjects: int) -> int:
    """How often to draw the folds. Repeats bring together more pairs of subjects."""
    repeats = range(1, _MOST_REPEATS + 1)
    enough = next((n for n in repeats if _pairs_met(n_subjects, n) >= _PAIRS_WANTED), 1)
    return max(min(400 // n_subjects, _MOST_REPEATS), enough)


@cache
def expected_pairs(n_subjects: int) -> float:
    """About how many ordered pairs of subjects share a fold in some repeat."""
    return _pairs_met(n_subjects, count_repeats(n_subjects))


def _pairs_met(n_subjects: int, n_repeats: int) -> float:
    together = max(n_subjects / _N_FOLDS - 1, 1) / max(n_subjects - 1, 1)
    return n_subjects * (n_subjects - 1) * (1 - (1 - together) ** n_repeats)


@dataclass(frozen=True, eq=False)
class Cohort:
    """The samples to learn from: each one's subject as a number, and its view's side (0 or 1)."""

    subjects: Indices
    sides: Indices

    @classmethod
    def of(cls, subjects: Labels, sides: Indices | Mask) -> "Cohort":
        return cls(np.unique(subjects, return_inverse=True)[1], sides.astype(np.intp))

    def take(self, rows: Indices | Mask) -> "Cohort":
        return Cohort(self.subjects[rows], self.sides[rows])

    @property
    def paired(self) -> Indices:
        """The subjects seen in both views."""
        return np.intersect1d(self.subjects[self.sides == 0], self.subjects[self.sides == 1])

    def sample(self, n_subjects: int, n_images: int) -> Indices:
        """The rows of a seeded draw of paired subjects, with at most `n_images` each a view.

        A smaller draw is part of a larger one.
        """
        chosen = np.random.default_rng(0).permutation(self.paired)[:n_subjects]
        rows = np.flatnonzero(np.isin(self.subjects, chosen))
        groups = 2 * self.subjects[rows] + self.sides[rows]
        order = np.argsort(groups, kind="stable")
        place = np.arange(len(rows)) - np.searchsorted(groups[order], groups[order])
        return np.sort(rows[order[place < n_images]])

    def splits(self) -> Iterator[tuple[Indices, Indices]]:
        """Training and held-out rows of repeated folds, each with two paired subjects or more."""
        rows = np.flatnonzero(np.isin(self.subjects, self.paired))
        for seed in range(count_repeats(len(self.paired))):
            n_folds = min(_N_FOLDS, len(self.paired) // 2)
            for _, test in subject_folds(self.subjects[rows], n_folds, seed):
                fold = self.take(rows[test])
                n_subjects = min(len(fold.paired), _LARGEST_FOLD // 2)
                held = rows[test][fold.sample(n_subjects, _LARGEST_FOLD // 2 // n_subjects)]
                yield np.flatnonzero(~np.isin(self.subjects, fold.subjects)), held


@dataclass(frozen=True, eq=False)
class ScoredFold:
    """Held-out rows of a cohort, and the score of each against each."""

    rows: Indices
    scores: Floats


@dataclass(frozen=True, eq=False)
class Pairs:
    """Held-out comparisons, with the subjects on their two sides."""

    scores: Floats
    first: Indices
    second: Indices

    @classmethod
    def between(
        cls, cohort: Cohort, folds: Sequence[ScoredFold], sides: tuple[int, int]
    ) -> "Pairs":
        """Every fold's comparisons of one view with another."""
        parts = []
        for fold in folds:
            held = cohort.take(fold.rows)
            i, j = np.nonzero(np.outer(held.sides == sides[0], held.sides == sides[1]))
            if sides[0] == sides[1]:
                i, j = i[i < j], j[i < j]
            parts.append((fold.scores[i, j], held.subjects[i], held.subjects[j]))
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    @property
    def genuine(self) -> Mask:
        same: Mask = self.first == self.second
        return same
