"""Scores of training subjects, each from a model that was fitted without them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from crossface.arrays import Floats, Indices, Mask
from crossface.features.records import vectors_of
from crossface.features.store import FeatureStore
from crossface.learners.steps import unit_rows
from crossface.metrics import Verification, rank_rate
from crossface.model.account import CrossValidated
from crossface.model.encoder import Encoder
from crossface.model.model import Model
from crossface.parallel import run_jobs
from crossface.training.folds import Fold, Roster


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
    rows = np.arange(len(store))
    model = fit(rows)
    work = partial(_hold_out, fit, store, _unit(model, store))
    return model, list(run_jobs(work, list(roster.repeated_folds()), "Calibrating"))


def _hold_out(
    fit: Callable[[Indices], Model], store: FeatureStore, unit: float, fold: Fold
) -> ScoredFold:
    model = fit(fold.train)
    vectors = learnt_vectors(model, store.take(fold.test))
    scale = unit / _unit(model, store.take(fold.train))
    return ScoredFold(fold.test, scale * model.as_probes(vectors) @ vectors.T)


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

    def project(encoder: Encoder, part: FeatureStore) -> Floats:
        return encoder.project(partial(vectors_of, part.records))

    return by_view(store, lambda view, part: project(model.encoders[view], part)).astype(np.float32)


def by_view(store: FeatureStore, compute: Callable[[str, FeatureStore], Floats]) -> Floats:
    """One row a sample, computed for one view's samples at a time. Short rows end in zeros."""
    views = store.dataset.views
    parts = [compute(view, store.take(views == view)) for view in np.unique(views).tolist()]
    rows = np.zeros((len(store), max(part.shape[1] for part in parts)), parts[0].dtype)
    for view, part in zip(np.unique(views), parts, strict=True):
        rows[views == view, : part.shape[1]] = part
    return rows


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
