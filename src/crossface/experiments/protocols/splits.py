"""Ways to divide a data set's rows into training and test subjects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from crossface.datasets import Dataset, choose_views
from crossface.datasets.manifest import FOLD_COLUMN
from crossface.datasets.walk import natural_order
from crossface.errors import InputError
from crossface.training.folds import Fold, Roster

MIN_SUBJECTS = 2
"""The fewest subjects seen in both views that can be learnt from, or measured on."""


@dataclass(frozen=True, eq=False)
class Plan:
    """The folds, a phrase that describes them, and the data's own fold for tuning, if any."""

    folds: Sequence[Fold]
    phrase: str
    dev: Fold | None = None


def check_fold(dataset: Dataset, views: Sequence[str], fold: Fold, name: str) -> None:
    """Refuse a fold that shares a subject, or has too few."""
    shared = np.intersect1d(dataset.subjects[fold.train], dataset.subjects[fold.test])
    if len(shared):
        raise InputError(
            f"{dataset.source}: {name} has subject {str(shared[0])!r} in both training and test; "
            "keep each subject in one"
        )
    for part, rows in (("training", fold.train), ("test", fold.test)):
        if Roster.of(dataset.take(rows), views).fewest_paired < MIN_SUBJECTS:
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
    """Folds that test each probe once. Subjects with no probe are in every fold's gallery."""
    roster = _enough_subjects(dataset, gallery_view)
    rows, others = np.flatnonzero(roster.is_probed), np.flatnonzero(~roster.is_probed)
    folds = [
        Fold(rows[fold.train], np.union1d(rows[fold.test], others))
        for fold in roster.take(rows).folds(n_folds, seed)
    ]
    return Plan(folds, f"{len(folds)} subject-disjoint folds of {len(roster.paired):,} subjects")


def random_splits(
    dataset: Dataset, gallery_view: str, seed: int, *, n_splits: int, share: float
) -> Plan:
    """Splits that each train on a random `share` of the subjects."""
    roster = _enough_subjects(dataset, gallery_view)
    paired, single = roster.paired, np.setdiff1d(roster.subjects[roster.is_probed], roster.paired)
    n_train = min(max(round(share * len(paired)), MIN_SUBJECTS), len(paired) - MIN_SUBJECTS)
    rng, folds = np.random.default_rng(seed), []
    for _ in range(n_splits):
        chosen = rng.permutation(paired)[:n_train]
        extra = rng.permutation(single)[: round(share * len(single))]
        trained = np.isin(roster.subjects, [*chosen, *extra])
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


def _enough_subjects(dataset: Dataset, gallery_view: str) -> Roster:
    roster = Roster.of(dataset, choose_views(dataset, gallery_view))
    if roster.fewest_paired < 2 * MIN_SUBJECTS:
        raise InputError(
            f"{dataset.source} has {roster.fewest_paired} subjects in both views, too few to split "
            f"into training and test; give at least {2 * MIN_SUBJECTS}"
        )
    return roster


def _sizes(dataset: Dataset, fold: Fold) -> str:
    train, test = (len(set(dataset.subjects[rows])) for rows in (fold.train, fold.test))
    return f"{train:,} training and {test:,} test subjects"
