"""Samples' subjects and views, their subject-disjoint folds, and their held-out scores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from crossface.arrays import Floats, Indices, Mask
from crossface.datasets import Dataset
from crossface.features.records import vectors_of
from crossface.features.store import FeatureStore
from crossface.learners.held_out import subject_folds
from crossface.learners.projection import unit_rows
from crossface.metrics import Verification, rank_rate
from crossface.model.calibration import N_FOLDS, count_repeats
from crossface.model.model import CrossValidated, Model
from crossface.parallel import run_jobs

MIN_SUBJECTS = 4
"""The fewest labelled pairs that anything is chosen or measured on."""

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
class Roster:
    """Samples' subjects and views, as numbers.

    Attributes:
        codes: Each sample's view, as its place in `views`.
        views: The probes' views, then the gallery's.
        guessed: Which samples have no label. Their subjects are guesses, so accuracy omits them.
    """

    subjects: Indices
    codes: Indices
    views: tuple[str, ...]
    guessed: Mask

    @classmethod
    def of(cls, dataset: Dataset, views: Sequence[str]) -> Self:
        """Each unlabelled sample starts as a subject of its own."""
        subjects, guessed = np.unique(dataset.subjects, return_inverse=True)[1], ~dataset.labelled
        subjects[guessed] = len(dataset) + np.arange(guessed.sum())
        codes = np.equal.outer(dataset.views, views).argmax(axis=1)
        return cls(subjects, codes, tuple(views), guessed)

    def __len__(self) -> int:
        return len(self.subjects)

    def take(self, rows: Indices | Mask) -> Self:
        return type(self)(self.subjects[rows], self.codes[rows], self.views, self.guessed[rows])

    @cached_property
    def labelled(self) -> Self:
        """The samples whose subjects were given."""
        return self.take(~self.guessed)

    def in_view(self, view: str) -> Mask:
        """Which samples are in a view."""
        found: Mask = self.codes == self.views.index(view)
        return found

    def subjects_in(self, view: str) -> Indices:
        """The subjects seen in a view."""
        return np.unique(self.subjects[self.in_view(view)])

    def paired_in(self, view: str) -> Indices:
        """The subjects seen in a probe view and in the gallery's."""
        return np.intersect1d(self.subjects_in(view), self.subjects_in(self.views[-1]))

    @cached_property
    def paired(self) -> Indices:
        """The subjects seen in the gallery's view and in any other."""
        gallery = self.in_view(self.views[-1])
        return np.intersect1d(self.subjects[~gallery], self.subjects[gallery])

    @cached_property
    def is_paired(self) -> Mask:
        """Which samples are of those subjects."""
        return np.isin(self.subjects, self.paired)

    @cached_property
    def is_probed(self) -> Mask:
        """Which samples are of subjects who are seen outside the gallery's view."""
        return np.isin(self.subjects, self.subjects[~self.in_view(self.views[-1])])

    @property
    def fewest_paired(self) -> int:
        """The number of paired subjects in the probe view that has fewest."""
        return min(len(self.paired_in(view)) for view in self.views[:-1])

    @cached_property
    def measurable(self) -> dict[str, int]:
        """The probe views with enough labelled pairs to measure accuracy, and how many each has."""
        counts = {view: len(self.labelled.paired_in(view)) for view in self.views[:-1]}
        return {view: count for view, count in counts.items() if count >= MIN_SUBJECTS}

    @property
    def size(self) -> int:
        """How many paired subjects would give as many impostors as the smallest probe view does."""
        *probes, gallery = (len(self.subjects_in(view)) for view in self.views)
        return round(float(np.sqrt(min(probes) * gallery)))

    @cached_property
    def cells(self) -> Indices:
        """For each sample, a number that it shares with those of its subject and view."""
        return len(self.views) * self.subjects + self.codes

    @cached_property
    def places(self) -> Indices:
        """How many samples of its subject and view come before each, labelled ones first."""
        order = np.lexsort([self.guessed, self.cells])
        places = np.empty(len(self), np.intp)
        places[order] = np.arange(len(self)) - np.searchsorted(self.cells[order], self.cells[order])
        return places

    def sample(self, n_subjects: int, n_images: int) -> Indices:
        """The rows of a seeded draw of subjects, with at most `n_images` each a view.

        Each view has `n_subjects` if it can: labelled pairs first, then any others. A smaller draw
        is part of a larger one.
        """
        random, pairs = np.random.default_rng(0), self.labelled.paired
        queue = np.concatenate(
            [random.permutation(pairs), random.permutation(np.setdiff1d(self.subjects, pairs))]
        )
        chosen = [queue[np.isin(queue, self.subjects_in(view))][:n_subjects] for view in self.views]
        taken = np.isin(self.subjects, np.intersect1d(np.concatenate(chosen[:-1]), pairs))
        for view, own in zip(self.views, chosen, strict=True):
            taken |= self.in_view(view) & np.isin(self.subjects, np.setdiff1d(own, pairs))
        return np.flatnonzero(taken & (self.places < n_images))

    def folds(self, n_folds: int, seed: int) -> list[Fold]:
        """Folds that test each subject once, with each view's subjects spread evenly.

        There are fewer than `n_folds` if a fold would lack two subjects of some view, or two
        labelled pairs of a view that has enough to be measured.
        """
        sizes = (len(self.subjects_in(view)) for view in self.views)
        n_folds = min(n_folds, min(*sizes, *self.measurable.values()) // 2)
        # The rarest view's subjects are dealt first, so that no fold misses them.
        by_size = sorted(map(self.labelled.paired_in, self.views[:-1]), key=len, reverse=True)
        strata = [*map(self.in_view, self.views), *(np.isin(self.subjects, s) for s in by_size)]
        return [Fold(*each) for each in subject_folds(self.subjects, n_folds, seed, strata)]

    def repeated_folds(self) -> Iterator[Fold]:
        """The folds of cross-validation, drawn several times, each testing a bounded sample."""
        for seed in range(count_repeats(self.size)):
            for fold in self.folds(N_FOLDS, seed):
                tested = self.take(fold.test)
                most = max(len(tested.subjects_in(view)) for view in self.views)
                n_subjects = min(most, _LARGEST_FOLD // 2)
                sample = tested.sample(n_subjects, _LARGEST_FOLD // 2 // n_subjects)
                yield Fold(fold.train, fold.test[sample])


@dataclass(frozen=True, eq=False)
class ScoredFold:
    """Held-out rows of a roster, and the score of each against each."""

    rows: Indices
    scores: Floats


@dataclass(frozen=True, eq=False)
class Pairs:
    """Held-out comparisons, with the subjects on their two sides."""

    scores: Floats
    first: Indices
    second: Indices

    @classmethod
    def between(cls, roster: Roster, folds: Sequence[ScoredFold], first: str, second: str) -> Self:
        """Every fold's comparisons of one view with another.

        Two images that are only guessed to show one person are neither genuine nor impostors.
        """
        parts = []
        for fold in folds:
            held = roster.take(fold.rows)
            same = np.equal.outer(held.subjects, held.subjects)
            unsure = same & np.logical_or.outer(held.guessed, held.guessed)
            i, j = np.nonzero(np.outer(held.in_view(first), held.in_view(second)) & ~unsure)
            if first == second:
                i, j = i[i < j], j[i < j]
            parts.append((fold.scores[i, j], held.subjects[i], held.subjects[j]))
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    @property
    def genuine(self) -> Mask:
        same: Mask = self.first == self.second
        return same


def cross_validate(
    fit: Callable[[Indices], Model], store: FeatureStore, roster: Roster
) -> tuple[Model, list[ScoredFold]]:
    """The model that `fit` makes of every row, and each fold's scores from one made without it."""
    whole = fit(np.arange(len(store)))
    unit = _unit(whole, store)

    def hold_out(fold: Fold) -> ScoredFold:
        model = fit(fold.train)
        vectors = learnt_vectors(model, store.take(fold.test))
        scale = unit / _unit(model, store.take(fold.train))
        return ScoredFold(fold.test, scale * model.as_probes(vectors) @ vectors.T)

    return whole, list(run_jobs(hold_out, list(roster.repeated_folds()), "Calibrating"))


def _unit(model: Model, training: FeatureStore) -> float:
    """The mean squared distance between training samples, or 1 where scores are cosines.

    Distances change with the training set's size, so a threshold carries over only in this unit.
    """
    if not model.gallery.is_euclidean:
        return 1.0
    mean = learnt_vectors(model, training).mean(axis=0)
    return float(-model.as_probes(mean) @ mean) or 1.0


def learnt_vectors(model: Model, store: FeatureStore) -> Floats:
    """The float32 vectors of a store's samples, whose features are all at hand."""
    rows = store.by_view(
        lambda v, part: model.encoders[v].project(partial(vectors_of, part.records))
    )
    return rows.astype(np.float32)


def plain_folds(vectors: Floats, folds: Sequence[ScoredFold]) -> list[ScoredFold]:
    """The same folds, scored by the cosine of unlearnt vectors."""
    held = (unit_rows(vectors[fold.rows]) for fold in folds)
    return [ScoredFold(fold.rows, rows @ rows.T) for fold, rows in zip(folds, held, strict=True)]


def measure(roster: Roster, folds: Sequence[ScoredFold], view: str) -> CrossValidated:
    """The figures of a probe view against the gallery's."""
    hits, sizes = [], []
    for fold in folds:
        held = roster.take(fold.rows)
        probes, gallery = held.in_view(view), held.in_view(roster.views[-1])
        if len(held.paired_in(view)):
            scores = fold.scores[np.ix_(probes, gallery)]
            hits.append(rank_rate(scores, held.subjects[probes], held.subjects[gallery]))
            sizes.append(len(held.paired))
    pairs = Pairs.between(roster, folds, view, roster.views[-1])
    rates = Verification(pairs.scores[pairs.genuine], pairs.scores[~pairs.genuine])
    counts = round(np.mean(sizes)), len(np.unique(pairs.first[pairs.genuine]))
    return CrossValidated(float(np.mean(hits)), rates.tar(0.01), rates.eer(), *counts)
