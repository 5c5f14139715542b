"""`evaluate`: features × methods, under a protocol, beside the unlearnt baseline."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mode
from typing import Any

from crossface.datasets import Dataset, load_dataset
from crossface.errors import CrossfaceWarning, InputError, unknown
from crossface.experiments.fold_data import POOLS
from crossface.experiments.labels import command_line
from crossface.experiments.measurement import check_groups
from crossface.experiments.protocols import find_protocol
from crossface.experiments.recipes import Recipe, find_recipe
from crossface.experiments.results import Evaluation, Result, keeps_warnings
from crossface.experiments.setups import Setup, given_views, resized_views
from crossface.experiments.studies import Options, Study, run_studies
from crossface.features.extractors import Feature
from crossface.features.feature_file import is_feature_file
from crossface.features.names import first_feature
from crossface.features.network_function import Function
from crossface.features.sources import Images
from crossface.features.store import FeatureStore
from crossface.files.atomic import StrPath
from crossface.files.tables import column_name
from crossface.learners import LEARNERS
from crossface.odds import check_fmr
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
    calibrate: bool = True,
    fmr: float = 1e-3,
    distractors: Images | None = None,
    versus: str = "",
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
        calibrate: Score each method as the model that `train` makes of it. Without that, a learner
            is quicker, but has bare scores and no threshold. A recipe's methods always have.
        fmr: The rate at whose threshold errors are counted.
        distractors: Images of other people, to add to every fold's gallery.
        versus: One of the methods, to compare every other with.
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
    if versus and (versus := find_method(versus).label) not in (m.label for m in asked + baselines):
        raise unknown("method of this run", versus, dict.fromkeys(m.label for m in asked))
    check_fmr(fmr)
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
    check_groups(setups[0].store.dataset, columns)
    setups = [replace(setup, pool=pool) for setup in setups]
    setups = [each.with_distractors(distractors) if distractors else each for each in setups]
    store = setups[0].store
    named = {store.feature(name).on_crop(paper.crop if paper else ""): name for name in typed}
    named = {each: str(each) if callable(name) else name for each, name in named.items()}

    # `train` knows neither a recipe's crop and PCA nor a protocol's own views.
    is_special = bool(paper or rules.sizes)
    bare = {m.name for m in baselines + asked * (is_special or not calibrate)} - {AUTO}
    pca, methods = paper.pca if paper else None, asked + baselines * (not store.widths_differ)
    options = Options(seed, columns, pca, rules.balanced_pairs, keep_scores, fmr, bare)
    with resumable():
        found = _compare(setups, named, methods, options)
    failures = list(dict.fromkeys(f for each in setups for f in each.store.failures.values()))
    for failure in failures:
        warnings.warn(f"couldn't use {failure}", CrossfaceWarning, stacklevel=2)
    settings = {"protocol": protocol, "recipe": recipe, "tuned": tune, "seed": seed}
    evaluation = Evaluation(
        store.source,
        [result for _, result in found],
        protocol=setups[0].plan.phrase
        + ", trained without labels" * unpaired
        + ", with the network adapted" * adapt
        + (f", {POOLS[pool]}" if pool else ""),
        failures=failures,
        headline=rules.headline,
        inputs=[] if isinstance(data, Dataset) else [Path(data)],
        settings={**settings, "detector": detector, "fast": fast, "fmr": fmr},
        versus=versus,
    )
    if is_special or not evaluation.inputs or any(each.functions for each in named):
        return evaluation
    shared = {
        "detector": None if detector == "yunet" else detector,
        "fast": fast,
        "gallery_view": gallery_view,
        "subject_pattern": subject_pattern,
        "unpaired": unpaired,
        "adapt": adapt,
        "effort": None if effort == 1 else effort,
    }
    fused = tuple(named.values())
    results = [_with_command(evaluation, *each, fused, shared) for each in found]
    return replace(evaluation, results=results)


def _with_command(
    evaluation: Evaluation,
    method: Method,
    result: Result,
    fused: tuple[str, ...],
    options: Mapping[str, object],
) -> Result:
    """A result with the command that trains its model, unless there is none or it did harm."""
    can_be_typed = method.name in (AUTO, *LEARNERS) or ":" in method.name
    takes_views = len(evaluation.by_views) == 1 or method.takes_many_views
    if not (can_be_typed and takes_views and result.is_model) or -1 in evaluation.effects(result):
        return result
    tuned = mode(replace(method, asked=fold.parameters, sweep={}).label for fold in result.folds)
    own = {"features": result.features, "method": tuned} if tuned != AUTO else {"features": fused}
    words = command_line("train", evaluation.inputs, output="model.cfm", **own, **options)
    return replace(result, train_command=words)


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
) -> list[tuple[Method, Result]]:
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
    return sorted(found, key=lambda pair: methods.index(pair[0]))
