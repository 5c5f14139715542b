"""Tune and run every method on every fold, on this machine's cores or on a cluster."""

import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from crossface.errors import CrossfaceWarning, ImageError, InputError
from crossface.experiments.fold_data import FoldData, Scored
from crossface.experiments.measurement import measure_fold
from crossface.experiments.results import MAX_KEPT_SCORES, FoldResult, OperatingPoint, Result
from crossface.experiments.setups import Setup
from crossface.features.extractors import Feature
from crossface.metrics import Comparisons, Searches, Verification
from crossface.parallel import has_cluster, run_jobs
from crossface.training.methods import AUTO, UNLEARNT, Method, Settings

HeldOut = Sequence[tuple[FoldData, Scored]]


@dataclass(frozen=True)
class Options:
    """The settings that every study of a run shares. `bare` methods aren't trained as models."""

    seed: int
    by: Sequence[str]
    pca: float | None
    balanced_pairs: bool
    keep_scores: bool
    fmr: float
    bare: Collection[str]


@dataclass(frozen=True, eq=False)
class Study:
    """Methods that share their views, folds and features.

    Attributes:
        label: What results call the features.
        baseline: The feature whose plain cosine these methods are to beat.
    """

    setup: Setup
    features: tuple[Feature, ...]
    label: str
    baseline: Feature
    methods: Sequence[Method]

    def data(self, k: int, options: Options) -> FoldData:
        """Fold `k`, with nothing fitted yet."""
        setup = self.setup
        fold = setup.plan.folds[k]
        return FoldData(setup.store, setup.views, self.features, fold, options.pca, setup.pool)


def run_studies(studies: Sequence[Study], options: Options) -> list[tuple[Method, Result]]:
    """A result for each method and probe view of each study, in order."""
    settled = studies
    if any(study.setup.plan.dev for study in studies):
        settled = list(run_jobs(partial(_tuned_on_dev, options), studies, "Tuning"))
    jobs = [(study, k) for study in settled for k in range(len(study.setup.plan.folds))]
    n_scores = sum(len(study.methods) * study.data(k, options).n_scores for study, k in jobs)
    work = partial(_run_fold, options, n_scores <= MAX_KEPT_SCORES)
    # Folds side by side would wait for each other's extraction, so the first model's runs alone.
    # A fold of `auto` uses every core.
    names = {method.name for study in studies for method in study.methods} - {*options.bare}
    n_alone = len(jobs) if AUTO in names and not has_cluster() else bool(names)
    done = iter([*map(work, jobs[:n_alone]), *run_jobs(work, jobs[n_alone:], "Evaluating")])
    results = []
    for study in studies:
        folds = defaultdict(list)
        for _ in study.setup.plan.folds:
            for method, by_view in zip(study.methods, next(done), strict=True):
                for view, fold in by_view.items():
                    folds[method, view].append(fold)
        for (method, view), each in folds.items():
            result = Result(
                study.label,
                method.label,
                each,
                (view, study.setup.views[-1]),
                baseline=method.name == UNLEARNT,
                sweep=method.sweep,
                thumbnail=study.setup.store.thumbnail,
            )
            results.append((method, result))
    return results


def _tuned_on_dev(options: Options, study: Study) -> Study:
    """The study with each method's settings chosen on the data's own fold for tuning."""
    if study.setup.plan.dev is None:
        return study
    dev = [replace(study.data(0, options), fold=study.setup.plan.dev)]
    return replace(study, methods=[replace(m, space=[tune(m, dev)[0]]) for m in study.methods])


def _run_fold(
    options: Options, keep_all: bool, job: tuple[Study, int]
) -> list[dict[str, FoldResult]]:
    study, k = job
    options = replace(options, keep_scores=options.keep_scores and (keep_all or k == 0))
    work = partial(_run_method, options, study.data(k, options), study.baseline, k)
    # The first method runs alone, to fit the features and PCA that the others then reuse.
    return [work(study.methods[0]), *run_jobs(work, study.methods[1:], "Evaluating")]


def _run_method(
    options: Options, data: FoldData, baseline: Feature, k: int, method: Method
) -> dict[str, FoldResult]:
    drawn, results = options.keep_scores and k == 0 and method.name != UNLEARNT, {}
    for scored, point, balanced in _scores(options, data, method, k):
        fold = measure_fold(
            data.store.dataset,
            scored.probes,
            data.gallery,
            scored.scores,
            by=options.by,
            pair_seed=options.seed + k if options.balanced_pairs else None,
            balanced=balanced,
            fmr=options.fmr,
            keep_scores=options.keep_scores,
            point=point,
        )
        scatter = data.scatter(scored, baseline) if drawn else None
        results[scored.view] = replace(fold, scatter=scatter, parameters=scored.settings)
    return results


def _scores(
    options: Options, data: FoldData, method: Method, k: int
) -> Iterator[tuple[Scored, OperatingPoint | None, float | None]]:
    """Each probe view's scores, and the thresholds for the FMR and for balanced pairs."""
    if method.name not in options.bare:
        settings = tune(method, data.inner)[0]
        try:
            for each in data.score_model(method, settings):
                assert each.calibration
                point = OperatingPoint.of(each.calibration.threshold(options.fmr), options.fmr)
                yield each, point, each.calibration.balanced
            return
        except InputError as error:
            if method.name == AUTO or isinstance(error, ImageError):
                raise
            if not k:
                message = f"{method.label} has bare scores, since train would refuse: {error}"
                warnings.warn(message, CrossfaceWarning, stacklevel=2)
    settings, held_out = tune(method, data.inner, always_score=options.balanced_pairs)
    for scored in data.score(method, settings):
        own = [pair for pair in held_out if options.balanced_pairs and pair[1].view == scored.view]
        yield scored, None, _best_threshold(own, data.unit(scored)) if own else None


def tune(
    method: Method, folds: Sequence[FoldData], *, always_score: bool = False
) -> tuple[Settings, HeldOut]:
    """The candidate with the best mean average precision over `folds`, and its scores on them.

    The earliest wins a tie, and one that can't be fitted (a step that diverges, say) loses. A lone
    candidate is scored only if `always_score`.
    """
    candidates = method.candidates()
    if not folds or (len(candidates) == 1 and not always_score):
        return candidates[0], ()
    tried, refusals = [], []
    for settings in candidates:
        try:
            held_out = [(fold, each) for fold in folds for each in fold.score(method, settings)]
            tried.append((settings, held_out))
        except InputError as error:
            refusals.append(error)
    if not tried:
        raise refusals[0]
    return max(tried, key=lambda outcome: _precision(outcome[1]))


def _best_threshold(held_out: HeldOut, unit: float) -> float:
    """The most accurate threshold on held-out scores, for a learner with this `FoldData.unit`."""
    genuine, impostor = [], []
    for fold, scored in held_out:
        scale = unit / fold.unit(scored)
        same, different = _comparisons(fold, scored).split()
        genuine.append(scale * same)
        impostor.append(scale * different)
    return Verification(np.concatenate(genuine), np.concatenate(impostor)).best_threshold()


def _precision(held_out: HeldOut) -> float:
    searches = (Searches(_comparisons(*pair)) for pair in held_out)
    return float(np.mean([search.average_precisions().mean() for search in searches]))


def _comparisons(fold: FoldData, scored: Scored) -> Comparisons:
    subjects = fold.store.dataset.subjects
    return Comparisons.from_matrix(scored.scores, subjects[scored.probes], subjects[fold.gallery])
