"""Ways to divide a data set's rows into training and test subjects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from crossface.arrays import Indices, Labels, Mask
from crossface.datasets import Dataset
from crossface.datasets.manifest import FOLD_COLUMN
from crossface.datasets.walk import natural_order
from crossface.errors import InputError
from crossface.learners.folds import subject_folds

MIN_SUBJECTS = 2
"""The fewest subjects seen in both views that can be learnt from, or measured on."""


@dataclass(frozen=True, eq=False)
class Fold:
    """The rows to learn from and the rows to measure on."""

    train: Indices
    test: Indices

    @classmethod
    def where(cls, train: Mask, test: Mask) -> Self:
        return cls(np.flatnonzero(train), np.flatnonzero(test))


@dataclass(frozen=True, eq=False)
class Plan:
    """The folds, a phrase that describes them, and the data's own fold for tuning, if any."""

    folds: Sequence[Fold]
    phrase: str
    dev: Fold | None = None


def paired_subjects(dataset: Dataset) -> Labels:
    """The subjects seen in both views."""
    first = dataset.views == dataset.views[:1]
    return np.intersect1d(dataset.subjects[first], dataset.subjects[~first])


def check_fold(dataset: Dataset, fold: Fold, name: str) -> None:
    """Refuse a fold that shares a subject, or has too few."""
    shared = np.intersect1d(dataset.subjects[fold.train], dataset.subjects[fold.test])
    if len(shared):
        raise InputError(
            f"{dataset.source}: {name} has subject {str(shared[0])!r} in both training and test; "
            "keep each subject in one"
        )
    for part, rows in (("training", fold.train), ("test", fold.test)):
        if len(paired_subjects(dataset.take(rows))) < MIN_SUBJECTS:
            raise InputError(
                f"{dataset.source}: {name} has fewer than {MIN_SUBJECTS} {part} subjects seen in "
                "both views; add some, or split them anew with --protocol folds"
            )


def as_given(dataset: Dataset, gallery_view: str, seed: int) -> Plan:
    """The `split` column, else the columns `split_1`, `split_2`, ..., else five folds."""
    if "test" not in dataset.splits:
        return _given_folds(dataset) or disjoint_folds(dataset, gallery_view, seed, n_folds=5)
    fold = Fold.where(dataset.splits == "train", dataset.splits == "test")
    return Plan([fold], f"the data's split: {_sizes(dataset, fold)}")


def casia(dataset: Dataset, gallery_view: str, seed: int) -> Plan:
    """The given folds, else ten random halves that keep one gallery image of a test subject."""
    if given := _given_folds(dataset):
        return given
    halves = random_splits(dataset, gallery_view, seed, n_splits=10, share=1 / 2)
    rng, folds = np.random.default_rng(seed), []
    for fold in halves.folds:
        enrolled = dataset.views[fold.test] == gallery_view
        shuffled = rng.permutation(fold.test[enrolled])
        one_each = shuffled[np.unique(dataset.subjects[shuffled], return_index=True)[1]]
        folds.append(Fold(fold.train, np.union1d(fold.test[~enrolled], one_each)))
    return Plan(folds, f"{halves.phrase}, one gallery image each")


def disjoint_folds(dataset: Dataset, gallery_view: str, seed: int, *, n_folds: int) -> Plan:
    """Folds that test each subject once; fewer than `n_folds` if the subjects are few."""
    paired, single = _enough_subjects(dataset)
    n_folds = min(n_folds, len(paired) // MIN_SUBJECTS)
    folds = []
    for k, (_, chosen) in enumerate(subject_folds(paired, n_folds, seed)):
        tested = np.isin(dataset.subjects, [*paired[chosen], *single[k::n_folds]])
        folds.append(Fold.where(~tested, tested))
    return Plan(folds, f"{n_folds} subject-disjoint folds of {len(paired):,} subjects")


def random_splits(
    dataset: Dataset, gallery_view: str, seed: int, *, n_splits: int, share: float
) -> Plan:
    """Splits that each train on a random `share` of the subjects."""
    paired, single = _enough_subjects(dataset)
    n_train = min(max(round(share * len(paired)), MIN_SUBJECTS), len(paired) - MIN_SUBJECTS)
    rng, folds = np.random.default_rng(seed), []
    for _ in range(n_splits):
        chosen = rng.permutation(paired)[:n_train]
        extra = rng.permutation(single)[: round(share * len(single))]
        trained = np.isin(dataset.subjects, [*chosen, *extra])
        folds.append(Fold.where(trained, ~trained))
    splits = "one random split" if n_splits == 1 else f"{n_splits} random splits"
    return Plan(folds, f"{splits}: {_sizes(dataset, folds[0])}")


def _given_folds(dataset: Dataset) -> Plan | None:
    columns = {column for sample in dataset.samples for column in sample.groups}
    folds = {}
    for column in sorted(filter(FOLD_COLUMN.fullmatch, columns), key=natural_order):
        parts = np.array([sample.groups.get(column, "") for sample in dataset.samples])
        folds[column] = Fold.where(parts == "train", parts == "test")
    dev = folds.pop("split_dev", None)
    return Plan(list(folds.values()), f"the data's {len(folds)} folds", dev) if folds else None


def _enough_subjects(dataset: Dataset) -> tuple[Labels, Labels]:
    """The subjects seen in both views, and those seen in one."""
    paired = paired_subjects(dataset)
    if len(paired) < 2 * MIN_SUBJECTS:
        raise InputError(
            f"{dataset.source} has {len(paired)} subjects in both views, too few to split into "
            f"training and test; give at least {2 * MIN_SUBJECTS}"
        )
    return paired, np.setdiff1d(dataset.subjects, paired)


def _sizes(dataset: Dataset, fold: Fold) -> str:
    train, test = (len(set(dataset.subjects[rows])) for rows in (fold.train, fold.test))
    return f"{train:,} training and {test:,} test subjects"
