"""Training from end to end: choose, cross-validate, fit, calibrate, and give an account."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.datasets import choose_views
from crossface.errors import Failure, InputError
from crossface.features import extractors
from crossface.features.extractors import Feature
from crossface.features.store import FeatureStore
from crossface.learners.projection import Projection
from crossface.model.calibration import N_FOLDS, Calibration
from crossface.model.embed import embed
from crossface.model.encoder import Channel, Embedding, Encoder
from crossface.model.model import Account, CrossValidated, Model, ViewPair
from crossface.model.template import Template
from crossface.training import cross_validation
from crossface.training.adaptation.runs import network_to_adapt, resumable, work_file
from crossface.training.audit import audit
from crossface.training.auto import MAX_EMBEDDING_SIZE, Plan, plan_auto, roster_of
from crossface.training.cohorts import calibrated_on
from crossface.training.cross_validation import Pairs, Roster, ScoredFold
from crossface.training.fusion import gain, separate
from crossface.training.methods import AUTO, Method
from crossface.training.unpaired import without_strays
from crossface.training.view_profiles import fit_view_classifier

_SUBJECTS_IN_ACCOUNT = 200
_FEWEST_TO_PREFER_LEARNT = 10
_MOST_UNLIKE = 400
# New images of one view all differ from the training ones in the same way. That raises their
# scores against each other, but not against another view's, so same-view pairs need a margin.
_SAME_VIEW_MARGIN = 1.6


def train(
    store: FeatureStore, features: Sequence[Feature], method: Method, gallery_view: str | None
) -> Model:
    """Train on every sample of a store. With no features, the method takes its default ones."""
    views = choose_views(store.dataset, gallery_view)
    store = replace(store, unpaired=store.unpaired or method.unpaired)
    choose = plan_auto if method.name == AUTO else partial(_plan_learner, method)
    with resumable():
        if method.adapt:  # Refuse what can't be adapted before any image is read.
            method.check()
            network = network_to_adapt(store, extractors.default_channels(features))
            from crossface.training.adaptation.stages import adapt
            from crossface.training.adaptation.student import Student

            student = Student(network)
            names = [record.sample.name for record in store.records]
            store = replace(store, cache=work_file(".features", ascii(names)))
        store, strays = without_strays(store) if method.name == AUTO else (store, ())
        plan = choose(store, views, features)
        mended, mistakes = audit(plan.store, plan.roster, plan.candidates)
        plan = choose(mended, views, features) if mistakes else plan
        unlike = plan.unlike[:: len(plan.unlike) // _MOST_UNLIKE + 1]
        plan = adapt(student, method.adapt, store, plan) if method.adapt else plan
        model = _finish(plan, method, tuple(store.failures.values()), strays + mistakes)
    outcomes = embed(model, unlike, views[-1])
    return calibrated_on(model, [each for each in outcomes if isinstance(each, Template)])


def _finish(
    plan: Plan, method: Method, failures: tuple[Failure, ...], mistakes: tuple[str, ...]
) -> Model:
    views = plan.roster.views
    model, folds = cross_validation.cross_validate(plan.fit, plan.store, plan.roster)

    embeddings = plan.store.matrix(plan.embeddings, MAX_EMBEDDING_SIZE)
    encoders = {
        view: replace(each, embedding=Embedding(plan.embeddings[view], embeddings.shape[1]))
        for view, each in model.encoders.items()
    }
    is_flattered = np.array([record in plan.flattered for record in plan.store.records])
    judged = replace(plan.roster, guessed=plan.roster.guessed | is_flattered)
    account = Account(
        method.label.lower(),
        len(set(plan.roster.labelled.subjects)),
        len(plan.store),
        str(plan.baseline),
        plan.choices,
        _figures(plan, judged, folds),
        failures,
        int(plan.roster.guessed.sum()),
        tuple(view for view in views[:-1] if view not in judged.measurable),
        mistakes,
    )
    calibrations = _calibrate(judged, folds, embeddings, encoders[views[-1]])
    model = Model(encoders, plan.store.locator, *calibrations, account)
    return replace(model, view_classifier=fit_view_classifier(model, plan.store))


def _plan_learner(
    method: Method, store: FeatureStore, views: tuple[str, ...], features: Sequence[Feature]
) -> Plan:
    feature = extractors.join(features or [extractors.first_feature(store.saved)])
    store = store.take(store.dataset.labelled)
    replace(method, unpaired=not len(store)).check()
    if len(views) > 2 and not method.takes_many_views:
        raise InputError(
            f"{method.name} takes two views, and {store.source} has {len(views)}; keep two, or "
            "use auto, hda, khda, mvda, mcm2l or kmcm2l"
        )
    store.extract([feature])
    store = store.take(store.usable)
    fixed = (
        extractors.join(extractors.extractors_of([feature])) if feature.is_trainable else feature
    )
    fit = partial(_fit_learner, method, store, views, feature)
    embeddings = dict.fromkeys(views, fixed)
    choices = (f"Features: {feature}",)
    return Plan(store, roster_of(store, views), fit, fixed, embeddings, choices, [embeddings])


def _fit_learner(
    method: Method, store: FeatureStore, views: tuple[str, ...], feature: Feature, rows: Indices
) -> Model:
    part = store.take(rows)
    feature = part.fit(feature)
    learner, _ = method.fit(method.asked, part.vectors(feature)[0], part.dataset, views)
    projection = getattr(learner, "projection_", None)
    if not isinstance(projection, Projection):
        raise InputError(
            f"{method.name} can be evaluated but not saved; to train it, have its fit set "
            "projection_ to a crossface.learners.projection.Projection"
        )
    return Model({view: Encoder(view, (Channel(feature, projection),)) for view in views})


def _calibrate(
    roster: Roster, folds: Sequence[ScoredFold], embeddings: Floats, encoder: Encoder
) -> tuple[dict[ViewPair, Calibration], dict[ViewPair, Calibration]]:
    """Each pair of views' calibration, and the plain ones of the pairs that learning doesn't serve.

    Learning is aimed at the probes' views against the gallery's. Any other pair is judged by its
    plain embeddings, unless held-out subjects show that the learnt space does better. SFace's are
    always used, since only they are known to be safe on people unlike the training ones.
    """
    plain = cross_validation.plain_folds(embeddings, folds)
    calibrations, plain_calibrations = {}, {}
    for first, second in combinations_with_replacement(roster.views, 2):
        learnt, unlearnt = (Pairs.between(roster, each, first, second) for each in (folds, plain))
        pair = frozenset((first, second))
        is_aimed_at = first != second == roster.views[-1]
        subjects, margin = (learnt.first, learnt.second), 1 if is_aimed_at else _SAME_VIEW_MARGIN
        calibrations[pair] = Calibration.fit(
            learnt.scores, *subjects, int(not encoder.is_euclidean), margin
        )
        if not is_aimed_at and (encoder.embeds_with_sface or not _is_better(learnt, unlearnt)):
            plain_calibrations[pair] = Calibration.fit(unlearnt.scores, *subjects, margin=margin)
    return calibrations, plain_calibrations


def _is_better(learnt: Pairs, plain: Pairs) -> bool:
    n_subjects = len(np.unique(learnt.first[learnt.genuine]))
    if n_subjects < _FEWEST_TO_PREFER_LEARNT:
        return False
    ours = separate(learnt.scores[None], learnt.genuine, n_subjects)
    mean, error = gain(ours, separate(plain.scores[None], plain.genuine, n_subjects))
    return mean > 2 * error


def _figures(
    plan: Plan, roster: Roster, folds: Sequence[ScoredFold]
) -> dict[str, tuple[CrossValidated, CrossValidated]]:
    """Accuracy before and after learning. Few images are used, as the baseline may be slow."""
    if not roster.measurable:
        return {}
    if (fewest := min(roster.measurable.values())) > _SUBJECTS_IN_ACCOUNT:
        folds = folds[: _SUBJECTS_IN_ACCOUNT * N_FOLDS // fewest or 1]
    rows = np.unique(np.concatenate([fold.rows for fold in folds]))
    rows = rows[~roster.guessed[rows] & np.isin(roster.subjects[rows], roster.labelled.paired)]
    rows = rows[roster.take(rows).sample(len(rows), 1)]
    narrowed = []
    for fold in folds:
        kept = np.isin(fold.rows, rows)
        scores = fold.scores[np.ix_(kept, kept)]
        narrowed.append(ScoredFold(np.searchsorted(rows, fold.rows[kept]), scores))
    baseline = plan.store.take(rows).matrix(dict.fromkeys(roster.views, plan.baseline))
    plain = cross_validation.plain_folds(baseline, narrowed)
    shown = roster.take(rows)
    return {
        view: (
            cross_validation.measure(shown, plain, view),
            cross_validation.measure(shown, narrowed, view),
        )
        for view in roster.measurable
    }
