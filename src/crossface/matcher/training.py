"""Fit one named learner on one feature, and score held-out subjects for its thresholds."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.errors import InputError
from crossface.learners import make_learner
from crossface.learners.projection import Projection
from crossface.learners.steps import unit_rows
from crossface.matcher.account import CrossValidated
from crossface.matcher.heldout import MIN_SUBJECTS, Cohort, Fold
from crossface.matcher.model import Channel
from crossface.matcher.store import TRAINABLE, FeatureStore, fixed_part
from crossface.parallel import run_jobs
from crossface.vision.features import split_concatenation

if TYPE_CHECKING:
    from crossface.learners.base import Learner


@dataclass(frozen=True, eq=False)
class Trained:
    """What any way of training returns."""

    channels: tuple[Channel, ...]
    cohort: Cohort
    folds: list[Fold]
    plain_features: str
    choices: tuple[str, ...]
    before: CrossValidated
    after: CrossValidated


def cohort_of(store: FeatureStore, views: tuple[str, str]) -> Cohort:
    """A store's samples, if enough of its subjects are in both views."""
    cohort = Cohort.of(store.dataset.subjects, store.dataset.views == views[1])
    if len(cohort.paired) < MIN_SUBJECTS:
        raise InputError(
            f"{store.dataset.source} has {len(cohort.paired)} training subjects with a usable "
            f"image in both views; a threshold takes at least {MIN_SUBJECTS}, and ten or more "
            "are needed to learn much"
        )
    return cohort


def plain_folds(vectors: Floats, folds: list[Fold]) -> list[Fold]:
    """The same folds, scored by the cosine of unlearnt vectors."""
    held = (unit_rows(vectors[fold.rows]) for fold in folds)
    return [Fold(fold.rows, rows @ rows.T) for fold, rows in zip(folds, held, strict=True)]


@dataclass(frozen=True, eq=False)
class _Fitting:
    store: FeatureStore
    feature: str
    vectors: Floats
    learner: "Learner"

    def fit(self, rows: Indices) -> Projection:
        from sklearn.base import clone

        part = self.store.take(rows)
        trainable = fixed_part(self.feature) != self.feature
        encoder = part.encoder(self.feature) if trainable else None
        vectors = encoder.transform(self.vectors[rows]) if encoder else self.vectors[rows]
        fitted = clone(self.learner).fit(vectors, part.dataset.subjects, view=part.dataset.views)
        projection: Projection = fitted.projection_
        return projection.after(encoder) if encoder else projection

    def hold_out(self, split: tuple[Indices, Indices]) -> Fold:
        train, held = split
        projection = self.fit(train)
        mapped = projection.transform(self.vectors[held], self.store.dataset.views[held])
        return Fold(held, projection.compare(mapped, mapped))


def train_learner(
    store: FeatureStore, views: tuple[str, str], feature: str, method: Any
) -> Trained:
    """Train `method`, a learner or its name, on every usable sample of a store."""
    from crossface.learners.base import Learner

    learner = make_learner(method) if isinstance(method, str) else method
    if not isinstance(learner, Learner):
        raise InputError("a matcher's method is 'auto', or one of crossface's learners or its name")
    parts = split_concatenation(feature)
    if parts[1:] and any(fixed_part(part) != part for part in parts):
        raise InputError(f"a matcher can't join {TRAINABLE} to other features; use it alone")
    vectors, usable = store.vectors(fixed_part(feature))
    fitting = _Fitting(store.take(usable), feature, vectors[usable], learner)
    cohort = cohort_of(fitting.store, views)
    # Repeats bring together more pairs of subjects, which matters when they are few.
    splits = list(cohort.splits(n_repeats=min(200 // len(cohort.paired), 8) or 1))
    folds = list(run_jobs(fitting.hold_out, splits, "Calibrating"))
    channel = Channel((fixed_part(feature),) * 2, fitting.fit(np.arange(usable.sum())))
    before = CrossValidated.of(cohort, plain_folds(fitting.vectors, folds))
    after = CrossValidated.of(cohort, folds)
    return Trained((channel,), cohort, folds, feature, (f"Features: {feature}",), before, after)
