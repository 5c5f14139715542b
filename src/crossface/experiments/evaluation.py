"""`evaluate`: features × methods, under a protocol, beside the unlearnt baseline."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from crossface.datasets import Dataset, load_dataset
from crossface.errors import CrossfaceWarning, InputError, unknown
from crossface.experiments.deployment import with_models
from crossface.experiments.measurement import check_groups
from crossface.experiments.protocols import find_protocol
from crossface.experiments.recipes import Recipe, find_recipe
from crossface.experiments.results import Evaluation, Result, keeps_warnings
from crossface.experiments.sets import POOLS
from crossface.experiments.setups import Setup, given_views, resized_views
from crossface.experiments.studies import Options, Study, run_studies
from crossface.features.extractors import Feature
from crossface.features.feature_file import is_feature_file
from crossface.features.names import first_feature
from crossface.features.network_function import Function
from crossface.features.store import FeatureStore
from crossface.files.atomic import StrPath
from crossface.files.tables import column_name
from crossface.training.adaptation.checkpoints import resumable
from crossface.training.adaptation.effort import Effort
from crossface.training.methods import AUTO, UNLEARNT, Method, distinct, find_method, swept


@keeps_warnings
def evaluate(
    data: StrPath | Dataset,
    features: str | Function | Sequence[str | Function] | None = None,
    methods: Any = None,
    *,
    protocol: str = "default",
    recipe: str | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    tune: bool | None = None,
    by: str | Sequence[str] = (),
    gallery_view: str | None = None,
    subject_pattern: str | None = None,
    detector: str = "yunet",
    fast: bool = False,
    cache: bool = False,
    seed: int = 0,
    keep_scores: bool = True,
    unpaired: bool = False,
    pool: str | None = None,
    calibrate: bool = False,
    adapt: bool = False,
    effort: float = 1,
) -> Evaluation:
    """Measure methods on subjects that they weren't fitted or tuned on.

    Args:
        data: A manifest, a folder, a benchmark's folder, saved features or a `Dataset`.
        features: Each is tried with each method, except that `auto` fuses them.
        methods: One or a list of `"name[,parameter=value]..."`, `"module:Class"` or unfitted
            estimators. The default is the recipe's, else `auto`.
        protocol: One of `protocols.PROTOCOLS`. The default is the data's split, else five folds.
        recipe: `"huo2017"` or `"dhamecha2021"`: that paper's crop, features, PCA and settings.
        sweep: Values by parameter. A method is run at each combination of those that it has.
        tune: Whether to choose each method's settings on its training subjects. By default they
            are chosen under a recipe and where several methods are compared.
        by: Group columns for which to give error rates.
        gallery_view: The gallery's view. The default is photo, vis or visible, else the first.
        subject_pattern: In a folder, a regular expression for the subject's part of a name.
        detector: `"yunet"`, `"haar"`, or `"none"` for aligned images.
        fast: One detector pass and no mirror image.
        cache: Keep fixed features in the user's cache, and read them from it.
        seed: Decides the folds, and the impostor pairs and training examples that are drawn.
        keep_scores: Keep what `report.write_report` needs for score files and pictures.
        unpaired: Train without the labels, which then serve only to split and to measure.
        pool: `"probes"`, `"gallery"` or `"both"`: there, each test subject's images are one set.
        calibrate: Train the leading method's whole model in each fold, so that the report can
            give its threshold and the `train` command. With `auto` this costs nothing.
        adapt: Have `auto` adapt the network to each view, in every fold.
        effort: How long that trains for, as a multiple of the usual.

    Returns:
        A result for each feature, method and probe view, then the unlearnt baselines.
    """
    if seed < 0:
        raise InputError(f"the seed is {seed}; use a whole number from 0")
    if pool is not None and pool not in POOLS:
        raise unknown("side to pool", pool, POOLS)
    rules, paper = find_protocol(protocol), find_recipe(recipe) if recipe else None
    typed = _listed(features) or list(paper.features if paper else ())
    specs = _listed(methods) or list(paper.methods if paper else [AUTO])
    asked, baselines, tune = _methods(specs, paper, sweep or {}, tune)
    training: dict[str, Any] = {
        "unpaired": unpaired,
        "adapt": Effort(effort, seed) if adapt else None,
    }
    asked = [each if each.name == UNLEARNT else replace(each, **training) for each in asked]
    for method in asked:
        method.check()
    columns = [column_name(column) for column in _listed(by)]

    if rules.sizes:
        if isinstance(data, Dataset) or is_feature_file(data):
            dataset = FeatureStore.open(data).dataset
        else:
            dataset = load_dataset(data, subject_pattern=subject_pattern, one_view=True)
        setups = resized_views(
            dataset, rules, gallery_view, seed, detector=detector, fast=fast, cache=cache
        )
    else:
        store = FeatureStore.open(
            data, detector=detector, fast=fast, cache=cache, subject_pattern=subject_pattern
        )
        store = store.for_features(list(map(store.feature, typed)), exact=paper is not None)
        setups = [given_views(store, rules, gallery_view, seed)]
    setups = [replace(setup, pool=pool) for setup in setups]
    store = setups[0].store
    check_groups(store.dataset, columns)
    named = {store.feature(name).on_crop(paper.crop if paper else ""): name for name in typed}
    named = {each: str(each) if callable(name) else name for each, name in named.items()}

    pca = paper.pca if paper else None
    options = Options(seed, columns, pca, rules.balanced_pairs, keep_scores)
    with resumable():
        results = _compare(setups, named, asked + baselines, options)
    failures = list(dict.fromkeys(f for each in setups for f in each.store.failures.values()))
    for failure in failures:
        warnings.warn(f"couldn't use {failure}", CrossfaceWarning, stacklevel=2)
    settings = {"protocol": protocol, "recipe": recipe, "tuned": tune, "seed": seed}
    evaluation = Evaluation(
        store.source,
        results,
        protocol=setups[0].plan.phrase
        + ", trained without labels" * unpaired
        + ", with the network adapted" * adapt
        + (f", {POOLS[pool]}" if pool else ""),
        failures=failures,
        headline=rules.headline,
        inputs=[] if isinstance(data, Dataset) else [Path(data)],
        settings={**settings, "detector": detector, "fast": fast},
    )
    # `train` knows neither a recipe's crop and PCA nor a protocol's own views.
    if not calibrate or paper or rules.sizes:
        return evaluation
    return with_models(
        evaluation,
        setups[0],
        asked + baselines,
        named,
        detector=None if detector == "yunet" else detector,
        fast=fast,
        gallery_view=gallery_view,
        subject_pattern=subject_pattern,
        unpaired=unpaired,
        adapt=adapt,
        effort=None if effort == 1 else effort,
    )


def _listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _methods(
    specs: Sequence[Any], paper: Recipe | None, sweep: Mapping[str, Any], tune: bool | None
) -> tuple[list[Method], list[Method], bool]:
    """The methods asked for, the baseline unless it is among them, and whether they are tuned."""
    asked = distinct(map(find_method, dict.fromkeys(specs)))
    if tune is None:
        tune = paper is not None or sum(m.name not in (AUTO, UNLEARNT) for m in asked) > 1
    baseline = [] if any(m.name == UNLEARNT for m in asked) else [find_method(UNLEARNT)]
    methods = [paper.apply(method) if paper else method for method in asked + baseline]
    methods = swept([method if tune else method.untuned() for method in methods], sweep)
    for method in methods:
        method.check()
    n_asked = sum(not baseline or method.name != UNLEARNT for method in methods)
    return methods[:n_asked], methods[n_asked:], tune


def _compare(
    setups: Sequence[Setup],
    features: Mapping[Feature, str],
    methods: Sequence[Method],
    options: Options,
) -> list[Result]:
    """Run the methods on the features, each of which comes with the name that the user typed."""
    first = next(iter(features), None) or first_feature(setups[0].store.saved)
    auto = [method for method in methods if method.name == AUTO]
    label = ", ".join(features.values()) or AUTO
    studies = [Study(setup, tuple(features), label, first, auto) for setup in setups if auto]
    found = run_studies(studies, options)

    features, studies = features or {first: str(first)}, []
    learners = [method for method in methods if method.name != AUTO]
    for setup in setups:
        # Here extraction has every core. In a fold's job it would have one.
        setup.store.extract(list(features))
        together = [m for m in learners if len(setup.views) == 2 or m.takes_many_views]
        apart = [method for method in learners if method not in together]
        pairs = [replace(setup, views=(view, setup.views[-1])) for view in setup.views[:-1]]
        studies += [
            Study(part, (feature,), name, feature, chosen)
            for part, chosen in [(setup, together), *((pair, apart) for pair in pairs)]
            for feature, name in features.items()
            if chosen
        ]
    found += run_studies(studies, options)
    return [result for _, result in sorted(found, key=lambda pair: methods.index(pair[0]))]
