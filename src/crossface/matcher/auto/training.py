"""The steps of the default method: prepare, extract, choose, fit and calibrate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.learners import make_learner
from crossface.matcher.auto.accounting import before_and_after, describe_choices
from crossface.matcher.auto.fusion import choose_fusion
from crossface.matcher.auto.preparing import PLAIN, choose_preparations, prepared
from crossface.matcher.channels import default_channels
from crossface.matcher.crowding import Crowding
from crossface.matcher.heldout import Cohort
from crossface.matcher.model import Channel, Model, condition
from crossface.matcher.store import FeatureStore
from crossface.matcher.training import Trained, ViewVectors, cohort_of, cross_validate, templates_of
from crossface.vision.features import parse_features

MAX_TEMPLATE_VALUES = 8192

# Choices are made on a sample this large; the channels are then fitted on everything.
_CHOOSING_SUBJECTS = 1000
_CHOOSING_IMAGES = 2400


def train_auto(store: FeatureStore, views: tuple[str, str], features: Sequence[str]) -> Trained:
    """Choose preparations, shrinkages and weights on a store's samples, and fit the channels."""
    if store.saved:
        names, choice, restorer = list(features or store.saved.vectors), PLAIN, None
        pairs = [(name, name) for name in names]
    else:
        names = default_channels(features)
        choice, restorer = choose_preparations(store, views, _judges(names))
        pairs = [(prepared(name, choice[0]), prepared(name, choice[1])) for name in names]
    store = replace(store, restorer=restorer)
    store.extract({view: [pair[side] for pair in pairs] for side, view in enumerate(views)})
    store = store.take(store.usable)
    cohort = cohort_of(store, views)
    raw = [_two_view_vectors(store, cohort, pair) for pair in pairs]
    # The first feature may be used twice: as it is, and whitened.
    width = _widest_that_fits([raw[0].shape[1], *(matrix.shape[1] for matrix in raw)])
    matrices = [condition(matrix, width) for matrix in raw]
    del raw

    rows = _choosing_rows(cohort)
    weighted = choose_fusion([matrix[rows] for matrix in matrices], cohort.take(rows))
    plans = [
        _Plan(pairs[c.source], matrices[c.source], c.shrinkage, weight, width)
        for c, weight in weighted
    ]
    vectors = [dict(zip(own, matrices, strict=True)) for own in zip(*pairs, strict=True)]
    fit = partial(_fit, plans, vectors, cohort, views)
    folds = cross_validate(fit, vectors, cohort)
    model = replace(fit(np.arange(len(cohort.sides))), restorer=restorer)
    before, after = before_and_after(store, cohort, folds, names[0])
    choices = describe_choices(views, choice, names, weighted)
    return Trained(model, cohort, folds, names[0], choices, before, after)


@dataclass(frozen=True, eq=False)
class _Plan:
    """A channel yet to be fitted. With no shrinkage, its feature is taken as it is."""

    features: tuple[str, str]
    matrix: Floats
    shrinkage: float | None
    weight: float
    width: int


def _fit(
    plans: Sequence[_Plan],
    vectors: ViewVectors,
    cohort: Cohort,
    views: tuple[str, str],
    rows: Indices,
) -> Model:
    cohort, channels = cohort.take(rows), []
    for plan in plans:
        learnt = plan.shrinkage is not None
        learner = make_learner("hda", shrinkage=plan.shrinkage) if learnt else make_learner("none")
        labels = np.take(views, cohort.sides)
        learner.fit(plan.matrix[rows], cohort.subjects, view=labels)
        channels.append(Channel(plan.features, learner.projection_, plan.weight, plan.width))
    model = Model(views, tuple(channels))
    n_subjects = len(cohort.paired)
    if all(plan.shrinkage is None for plan in plans):
        return model
    shown = cohort.sample(_CHOOSING_SUBJECTS, 1)
    templates = templates_of(model, vectors, rows[shown], cohort.sides[shown])
    probes, gallery = (templates[cohort.sides[shown] == side] for side in (0, 1))
    crowding = Crowding.fit(probes, gallery, n_subjects), Crowding.fit(gallery, probes, n_subjects)
    return replace(model, crowding=crowding)


def _choosing_rows(cohort: Cohort) -> Indices:
    n_subjects = min(len(cohort.paired), _CHOOSING_SUBJECTS)
    if len(cohort.sides) <= _CHOOSING_IMAGES:
        return cohort.sample(n_subjects, len(cohort.sides))
    return cohort.sample(n_subjects, _CHOOSING_IMAGES // (2 * n_subjects))


def _judges(names: Sequence[str]) -> list[str]:
    """The features that preparations are judged on: those of the first network's single pass."""
    first = parse_features(names)[0]
    same_pass = [
        name
        for name in names
        if all((f.name, f.weights) == (first.name, first.weights) for f in parse_features([name]))
    ]
    return same_pass or list(names[:1])


def _two_view_vectors(store: FeatureStore, cohort: Cohort, features: tuple[str, str]) -> Floats:
    """One row a sample, from the feature of its own view."""
    parts = [store.take(cohort.sides == side).vectors(features[side])[0] for side in (0, 1)]
    vectors = np.empty((len(cohort.sides), parts[0].shape[1]), parts[0].dtype)
    for side, part in enumerate(parts):
        vectors[cohort.sides == side] = part
    return vectors


def _widest_that_fits(widths: Sequence[int]) -> int:
    """The largest cap on each channel's width that keeps a template within its limit."""
    caps = np.arange(1, MAX_TEMPLATE_VALUES + 1)
    return int(caps[np.minimum.outer(caps, widths).sum(axis=1) <= MAX_TEMPLATE_VALUES][-1])
