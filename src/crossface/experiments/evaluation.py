"""Measure methods under a protocol, beside the unlearnt baseline; or a model as it was saved."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np

from crossface.datasets import Dataset, Sample, load_dataset
from crossface.datasets.dataset import check_leaks, choose_gallery_view
from crossface.errors import CrossfaceWarning, Failure, InputError, unknown
from crossface.experiments import protocols, results
from crossface.experiments.labels import command_line
from crossface.experiments.measurement import check_groups, measure_fold
from crossface.experiments.protocols import Setup
from crossface.experiments.recipes import Recipe, find_recipe
from crossface.experiments.results import Evaluation, FoldResult, OperatingPoint, Result
from crossface.experiments.studies import POOLS, Options, Study, run_studies
from crossface.features.extractors import Feature, first_feature
from crossface.features.feature_file import is_feature_file
from crossface.features.networks import Function
from crossface.features.records import Record
from crossface.features.sources import Images, gather
from crossface.features.store import FeatureStore
from crossface.files import StrPath
from crossface.learners import LEARNERS
from crossface.matcher import Matcher
from crossface.model.embed import embed
from crossface.model.scoring import score_matrix
from crossface.odds import check_fmr
from crossface.tables import column_name
from crossface.training.adaptation.runs import Effort, resumable
from crossface.training.methods import AUTO, UNLEARNT, Method, distinct, find_method, swept


@results.keeps_warnings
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
            is quicker, but has bare scores and no threshold. A recipe's learners are always bare.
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
    rules, paper = protocols.find_protocol(protocol), find_recipe(recipe) if recipe else None
    typed = _listed(features) or list(paper.features if paper else ())
    specs = _listed(methods) or list(paper.methods if paper else [AUTO])
    asked, baselines, tune = _methods(specs, paper, sweep or {}, tune)
    own = partial(replace, unpaired=unpaired, adapt=Effort(effort, seed) if adapt else None)
    asked = [each if each.name == UNLEARNT else own(each) for each in asked]
    for method in asked:
        method.check()
    if versus and (versus := find_method(versus).label) not in (m.label for m in asked + baselines):
        raise unknown("method of this run", versus, dict.fromkeys(m.label for m in asked))
    check_fmr(fmr)
    columns = [column_name(column) for column in _listed(by)]
    inputs = [] if isinstance(data, Dataset) else [Path(data)]
    if rules.sizes and not (isinstance(data, Dataset) or is_feature_file(data)):
        data = load_dataset(data, subject_pattern=subject_pattern, one_view=True)
    store = FeatureStore.open(data, detector, fast, cache, subject_pattern)
    if rules.sizes:
        setups = protocols.resized_views(store, rules, gallery_view, seed)
    else:
        store = store.for_features(list(map(store.feature, typed)), exact=paper is not None)
        setups = [protocols.given_views(store, rules, gallery_view, seed)]
    check_groups(setups[0].store.dataset, columns)
    setups = [each.with_distractors(distractors) if distractors else each for each in setups]
    store = setups[0].store
    named = {store.feature(name).on_crop(paper.crop if paper else ""): name for name in typed}
    named = {each: str(each) if callable(name) else name for each, name in named.items()}

    # `train` can't apply a recipe's crop and PCA, or make a protocol's resized views.
    is_special = bool(paper or rules.sizes)
    bare = {m.name for m in baselines + asked * (is_special or not calibrate)} - {AUTO}
    pca, methods = paper.pca if paper else None, asked + baselines * (not store.widths_differ)
    options = Options(seed, columns, pca, rules.balanced_pairs, keep_scores, fmr, bare, pool)
    with resumable():
        found = _compare(setups, named, methods, options)
    failures = list(dict.fromkeys(f for each in setups for f in each.store.failures.values()))
    for failure in failures:
        warnings.warn(f"couldn't use {failure}", CrossfaceWarning, stacklevel=2)
    settings: dict[str, object] = {"protocol": protocol, "recipe": recipe, "tuned": tune}
    settings |= {"seed": seed, "detector": detector, "fast": fast, "fmr": fmr}
    phrase = setups[0].plan.phrase + ", trained without labels" * unpaired
    phrase += ", with the network adapted" * adapt + (f", {POOLS[pool]}" if pool else "")
    results = [result for _, result in found]
    evaluation = Evaluation(store.source, results, phrase, failures, rules.headline)
    evaluation = replace(evaluation, inputs=inputs, settings=settings, versus=versus)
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
    """Add the `train` command for a result's model, if one exists and training did no harm."""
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
    methods = swept([method if tune else replace(method, space=({},)) for method in methods], sweep)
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
        # Extract now, on every core. Inside a fold's job, extraction would get only one.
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


@results.keeps_warnings
def evaluate_model(
    data: StrPath | Dataset,
    matcher: Matcher,
    *,
    fmr: float = 1e-3,
    by: Sequence[str] = (),
    distractors: Images | None = None,
    gallery_view: str | None = None,
    subject_pattern: str | None = None,
) -> Evaluation:
    """Measure a matcher on labelled data: on their test rows, if they have a split.

    With one view, each subject's first image is enrolled and the others are probes. The arguments
    are those of `evaluate`.
    """
    model, by, source = matcher.model, list(map(column_name, by)), getattr(data, "source", data)
    matcher.threshold(fmr)  # Refuses a bad rate before any image is read.
    given = gather(data, model.locator, model.views, labelled=True, subject_pattern=subject_pattern)
    store = FeatureStore(tuple(given), str(source), model.locator)
    check_leaks(store.dataset)
    is_split = "test" in store.dataset.splits
    store = store.take(store.dataset.labelled & ((store.dataset.splits == "test") == is_split))
    check_groups(store.dataset, by)
    views, subjects = store.dataset.views, store.dataset.subjects
    own = model.views[-1] if model.views[-1] in views else None
    enrolled = choose_gallery_view(views.tolist() or [""], gallery_view or own)
    in_gallery = views == enrolled
    if in_gallery.all():
        in_gallery = np.isin(range(len(store)), np.unique(subjects, return_index=True)[1])
    added = protocols.distractors_of(distractors, store, enrolled) if distractors else []
    store = replace(store, records=(*store.records, *added))
    in_gallery, dataset = np.append(in_gallery, [True] * len(added)) == 1, store.dataset
    gallery, sides = np.flatnonzero(in_gallery), {}
    for view in dict.fromkeys(dataset.views[~in_gallery].tolist()) or [enrolled]:
        sides[view] = probes = np.flatnonzero(~in_gallery & (dataset.views == view))
        if len(np.intersect1d(dataset.subjects[probes], dataset.subjects[gallery])) < 2:
            raise InputError(
                f"{source} has under two subjects with both a probe and a gallery image; give "
                "several people, each in two images or more under one name"
            )
    assumed = np.where(in_gallery, model.views[-1], model.views[0]).tolist()
    outcomes, results = np.fromiter(embed(model, store.records, assumed), object), []
    for view, probes in sides.items():
        pair = view or model.views[0], enrolled or model.views[-1]
        scores = score_matrix(model, outcomes[probes].tolist(), outcomes[gallery].tolist(), pair)
        point = OperatingPoint.of(matcher.threshold(fmr, *pair), fmr)
        fold = measure_fold(dataset, probes, gallery, scores, by=by, fmr=fmr, point=point)
        result = result_of(matcher, fold, dataset.samples)
        results.append(replace(result, views=pair, baseline=False))
    protocol = f"{len(set(subjects)):,} {'test ' * is_split}subjects"
    protocol += f", and {len(added):,} distractors" * bool(added)
    failures = [each for each in outcomes if isinstance(each, Failure)]
    inputs = [] if isinstance(data, Dataset) else [Path(data)]
    return Evaluation(
        str(source), results, protocol, failures, inputs=inputs, settings={"fmr": fmr}
    )


def result_of(matcher: Matcher, fold: FoldResult, samples: Sequence[Sample]) -> Result:
    """A matcher's result. An untrained, uncalibrated matcher is marked as a baseline."""
    model = matcher.model
    is_plain = not (model.trained or model.cohorts)
    method = model.account.method if model.account else "none" if is_plain else "calibrated"
    return Result(
        str(model.gallery.features[0]) if is_plain else "model",
        method,
        [fold],
        baseline=is_plain,
        face=lambda row: Record(samples[row]).read_face(model.locator),
        fingerprint=matcher.fingerprint,
    )
