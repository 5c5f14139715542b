"""The `crossface train` command for a run's best method, and the threshold that it would give."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from crossface.errors import CrossfaceWarning, InputError
from crossface.experiments.fold_data import FoldData
from crossface.experiments.labels import command_line
from crossface.experiments.measurement import measure_fold
from crossface.experiments.results import Evaluation, FoldResult, Result
from crossface.experiments.setups import Setup
from crossface.features.extractors import Feature
from crossface.learners import LEARNERS
from crossface.parallel import run_jobs
from crossface.training.methods import AUTO, Method


def with_models(
    evaluation: Evaluation,
    setup: Setup,
    methods: Sequence[Method],
    features: Mapping[Feature, str],
    **train_options: Any,
) -> Evaluation:
    """Give the leading results their models' thresholds, and the command that trains one.

    Args:
        features: Each with the name that the user typed.
        train_options: The options that `train` shares with `evaluate`.
    """
    leaders = evaluation.leaders
    first = leaders[0]
    method = next(m for m in methods if (m.label, m.sweep) == (first.method, first.sweep))
    calibrated = leaders
    if method.name != AUTO:
        named = (each for each, name in features.items() if name == first.features)
        feature = next(named, None) or setup.store.feature(first.features)
        features = {feature: first.features}
        try:
            calibrated = _calibrated(leaders, setup, method, feature)
        except InputError as error:
            message = f"the report gives no threshold, since train would refuse: {error}"
            warnings.warn(message, CrossfaceWarning, stacklevel=4)
            return evaluation
    command = []
    can_be_typed = method.name in (AUTO, *LEARNERS) or ":" in method.name
    if evaluation.inputs and can_be_typed and not any(each.functions for each in features):
        tuned = Counter(replace(method, asked=f.parameters, sweep={}).label for f in first.folds)
        command = command_line(
            "train",
            evaluation.inputs,
            output="model.cfm",
            features=tuple(features.values()),
            method=None if method.name == AUTO else tuned.most_common(1)[0][0],
            **train_options,
        )
    new = {
        old: replace(result, train_command=command)
        for old, result in zip(leaders, calibrated, strict=True)
    }
    return replace(evaluation, results=[new.get(old, old) for old in evaluation.results])


def _calibrated(
    leaders: Sequence[Result], setup: Setup, method: Method, feature: Feature
) -> list[Result]:
    """A learner's results, with errors recounted at the threshold of each fold's model."""
    jobs = [
        (FoldData(setup.store, setup.views, (feature,), fold, pool=setup.pool), own.parameters)
        for fold, own in zip(setup.plan.folds, leaders[0].folds, strict=True)
    ]
    by_fold = list(run_jobs(partial(_measure_model, method), jobs, "Setting thresholds"))
    return [
        replace(
            result,
            folds=[
                fold.with_mistakes_of(models[result.views])
                for fold, models in zip(result.folds, by_fold, strict=True)
            ],
        )
        for result in leaders
    ]


def _measure_model(method: Method, job: tuple[FoldData, Any]) -> dict[object, FoldResult]:
    data, settings = job
    dataset, gallery = data.store.dataset, data.gallery
    return {
        (each.view, data.views[-1]): measure_fold(
            dataset, each.probes, gallery, each.scores, keep_scores=False, point=each.point
        )
        for each in data.score_model(replace(method, asked=settings))
    }
