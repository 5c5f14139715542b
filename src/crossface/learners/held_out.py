"""The one subject-disjoint split, and choices that a learner makes on held-out subjects."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import permutations
from typing import Any, TypeAlias

import numpy as np

from crossface.arrays import Floats, Indices, Mask
from crossface.errors import InputError
from crossface.learners.projection import Projection, Scale
from crossface.learners.rows import encode_labels, row_blocks
from crossface.learners.views import View, Views

Solver: TypeAlias = Callable[[Views], Projection]

_N_FOLDS = 3
_ENOUGH_SUBJECTS = 50
_CLEAR_LEAD = 2.5  # standard errors
_MIXED_SCALES = 5  # the largest column's standard deviation over the lower quartile's
_SCALING_SUBJECTS = 300


def subject_folds(
    subjects: Any, n_folds: int, seed: int = 0, strata: Sequence[Mask] = ()
) -> list[tuple[Indices, Indices]]:
    """Split rows into folds so that no subject is on both sides of any of them.

    Args:
        subjects: Each row's subject.
        n_folds: How many folds. Their numbers of test subjects differ by one at most.
        seed: Decides which subjects go together. The order of the rows doesn't.
        strata: Masks of the rows whose subjects are to be spread evenly. The last matters most.

    Returns:
        The training rows and the test rows of each fold. Each row is tested once.
    """
    names, codes = encode_labels(subjects, len(subjects), "subjects")
    if not 2 <= n_folds <= len(names):
        raise InputError(
            f"can't make {n_folds} folds from {len(names)} subjects; "
            "ask for at least 2 folds, and no more than there are subjects"
        )
    places = np.random.default_rng(seed).permutation(len(names))
    dealt = np.lexsort([places, *(np.bincount(codes, each) == 0 for each in strata)])
    folds = (np.argsort(dealt) % n_folds)[codes]
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(n_folds)]


def cross_view_ranks(projection: Projection, data: Views) -> Iterator[tuple[View, Mask, Indices]]:
    """For each view against each other: its rows, those that have a mate there, and their ranks.

    A rank is one plus the number of impostors that score at least as high as the best mate.
    """
    mapped = {view.name: projection.transform(view.X, view.name) for view in data}
    for probes, gallery in permutations(data, 2):
        mated = gallery.counts[probes.subjects] > 0
        X, subjects, ranks = mapped[probes.name][mated], probes.subjects[mated], []
        for block in row_blocks(len(X), len(gallery)):
            scores = projection.compare(X[block], mapped[gallery.name])
            mates = subjects[block, None] == gallery.subjects
            best = scores.max(axis=1, where=mates, initial=-np.inf, keepdims=True)
            ranks.append(1 + ((scores >= best) & ~mates).sum(axis=1))
        if ranks:
            yield probes, mated, np.concatenate(ranks)


def clear_winner(data: Views, solvers: list[Solver]) -> int:
    """The index of the first solver that the next one doesn't clearly beat.

    They are judged on held-out subjects. Where there are too few, the first wins.
    """
    paired = np.flatnonzero(data.paired)
    if len(paired) < 2 * _N_FOLDS:
        return 0
    splits = subject_folds(paired, _N_FOLDS)
    folds = [[data.of_subjects(paired[side]) for side in split] for split in splits]
    if any(fitted.weakest_link()[0] < 2 for fitted, _ in folds):
        return 0

    @cache
    def log_ranks(place: int, fold: int) -> Floats:
        """Each held-out subject's mean log rank."""
        fitted, held_out = folds[fold]
        found = list(cross_view_ranks(solvers[place](fitted), held_out))
        ranks = np.concatenate([ranks for _, _, ranks in found])
        subjects = np.concatenate([probes.subjects[mated] for probes, mated, _ in found])
        return np.bincount(subjects, np.log(ranks)) / np.bincount(subjects)

    def is_beaten(place: int) -> bool:
        if not log_ranks(place, 0).any():
            return False
        leads: list[float] = []
        for fold in range(_N_FOLDS):
            leads.extend(log_ranks(place, fold) - log_ranks(place + 1, fold))
            if np.mean(leads) <= 0 or len(leads) >= _ENOUGH_SUBJECTS:
                break
        return bool(np.mean(leads) > _CLEAR_LEAD * np.std(leads) / np.sqrt(len(leads)))

    return next((k for k in range(len(solvers) - 1) if not is_beaten(k)), len(solvers) - 1)


def solve_with_best_scaling(data: Views, solve: Solver, trial: Solver) -> Projection:
    """`solve`, on standardised columns if their scales are mixed and `trial` clearly gains by it.

    A large spread may come from a column's unit, or may show that the column matters, as with
    principal components. Held-out subjects decide between the two.
    """
    spreads = (_spreads(view.source[view.rows[:: 1 + len(view) // 100]]) for view in data)
    if all(spread.max() < _MIXED_SCALES * np.quantile(spread, 0.25) for spread in spreads):
        return solve(data)

    def standardized(solver: Solver, data: Views) -> Projection:
        scaling = data.each(Scale(1 / _spreads(view.X)) for view in data)
        return solver(data.through(scaling)).after(data.projection(scaling))

    sample = np.random.default_rng(0).permutation(np.flatnonzero(data.paired))[:_SCALING_SUBJECTS]
    if clear_winner(data.of_subjects(sample), [trial, partial(standardized, trial)]):
        return standardized(solve, data)
    return solve(data)


def _spreads(X: Floats) -> Floats:
    """Each column's standard deviation. A constant column takes the largest."""
    spreads: Floats = (X - X[:1]).std(axis=0)
    return np.where(spreads > 0, spreads, spreads.max() or 1).astype(X.dtype)
