"""Fit one named learner on one feature, and score held-out subjects for its thresholds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.errors import InputError
from crossface.learners import make_learner
from crossface.learners.steps import unit_rows
from crossface.matcher.account import CrossValidated
from crossface.matcher.heldout import MIN_SUBJECTS, Cohort, ScoredFold
from crossface.matcher.model import Channel, Model
from crossface.matcher.store import FeatureStore
from crossface.parallel import run_jobs
from crossface.vision.features import TRAINABLE, fixed_part, is_trainable, split_concatenation

if TYPE_CHECKING:
    from crossface.learners.base import Learner

# For each view, by feature, a matrix with a row for every sample. Only that view's rows are read.
ViewVectors = Sequence[Mapping[str, Floats]]


@dataclass(frozen=True, eq=False)
class Trained:
    """What any way of training returns."""

    model: Model
    cohort: Cohort
    folds: list[ScoredFold]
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


def plain_folds(vectors: Floats, folds: list[ScoredFold]) -> list[ScoredFold]:
    """The same folds, scored by the cosine of unlearnt vectors."""
    held = (unit_rows(vectors[fold.rows]) for fold in folds)
    return [ScoredFold(fold.rows, rows @ rows.T) for fold, rows in zip(folds, held, strict=True)]


def templates_of(model: Model, vectors: ViewVectors, rows: Indices, sides: Indices) -> Floats:
    """The float32 templates of some rows, whose views are on these sides."""
    templates = np.empty((len(rows), model.size), np.float32)
    for side in (0, 1):
        own = {name: vectors[side][name][rows[sides == side]] for name in model.features(side)}
        templates[sides == side] = model.templates(own, side)
    return templates


def cross_validate(
    fit: Callable[[Indices], Model], vectors: ViewVectors, cohort: Cohort
) -> list[ScoredFold]:
    """Score each fold's subjects with a model that `fit` makes from the other rows."""
    work = partial(_hold_out, fit, vectors, cohort)
    return list(run_jobs(work, list(cohort.splits()), "Calibrating"))


def _hold_out(
    fit: Callable[[Indices], Model],
    vectors: ViewVectors,
    cohort: Cohort,
    split: tuple[Indices, Indices],
) -> ScoredFold:
    train, held = split
    model = fit(train)
    templates = templates_of(model, vectors, held, cohort.sides[held])
    return ScoredFold(held, model.as_probes(templates) @ templates.T)


def _fit_learner(
    learner: "Learner", store: FeatureStore, views: tuple[str, str], feature: str, rows: Indices
) -> Model:
    from sklearn.base import clone

    part, fixed = store.take(rows), fixed_part(feature)
    vectors = part.vectors(fixed)[0]
    encoder = part.encoder(feature) if is_trainable(feature) else None
    vectors = encoder.transform(vectors) if encoder else vectors
    fitted = clone(learner).fit(vectors, part.dataset.subjects, view=part.dataset.views)
    projection = fitted.projection_.after(encoder) if encoder else fitted.projection_
    return Model(views, (Channel((fixed, fixed), projection),))


def train_learner(
    store: FeatureStore, views: tuple[str, str], feature: str, method: Any
) -> Trained:
    """Train `method`, a learner or its name, on every usable sample of a store."""
    from crossface.learners.base import Learner

    learner = make_learner(method) if isinstance(method, str) else method
    if not isinstance(learner, Learner):
        raise InputError("a matcher's method is 'auto', or one of crossface's learners or its name")
    if is_trainable(feature) and len(split_concatenation(feature)) > 1:
        raise InputError(f"a matcher can't join {TRAINABLE} to other features; use it alone")
    vectors, usable = store.vectors(fixed_part(feature))
    store, vectors = store.take(usable), vectors[usable]
    cohort = cohort_of(store, views)
    fit = partial(_fit_learner, learner, store, views, feature)
    folds = cross_validate(fit, [{fixed_part(feature): vectors}] * 2, cohort)
    before = CrossValidated.of(cohort, plain_folds(vectors, folds))
    after = CrossValidated.of(cohort, folds)
    model = fit(np.arange(len(vectors)))
    return Trained(model, cohort, folds, feature, (f"Features: {feature}",), before, after)
