"""Run every method on every fold, on this machine's cores or on a cluster."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from crossface.experiments.fold_data import FoldData
from crossface.experiments.measurement import measure_fold
from crossface.experiments.results import MAX_KEPT_SCORES, FoldResult, Result
from crossface.experiments.setups import Setup
from crossface.experiments.tuning import pooled_scores, tune
from crossface.features.extractors import Feature
from crossface.parallel import has_cluster, run_jobs
from crossface.training.methods import AUTO, UNLEARNT, Method


@dataclass(frozen=True)
class Options:
    """The settings that every study of a run shares."""

    seed: int
    by: Sequence[str]
    pca: float | None
    balanced_pairs: bool
    keep_scores: bool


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
    n_alone = 0
    if any(method.name == AUTO for study in studies for method in study.methods):
        # A fold of `auto` uses every core, and folds side by side would wait for each other's
        # extraction. On a cluster, the first extracts most of what the rest need.
        n_alone = 1 if has_cluster() else len(jobs)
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
    settings, held_out = tune(method, data.inner, always_score=options.balanced_pairs)
    drawn = options.keep_scores and k == 0 and method.name != UNLEARNT
    results = {}
    for scored in data.score(method, settings):
        own = [(fold, each) for fold, each in held_out if each.view == scored.view]
        with_threshold = options.balanced_pairs and len(own) > 0
        results[scored.view] = measure_fold(
            data.store.dataset,
            scored.probes,
            data.gallery,
            scored.scores,
            by=options.by,
            pair_seed=options.seed + k if options.balanced_pairs else None,
            training=pooled_scores(own, data.unit(scored)) if with_threshold else None,
            scatter=data.scatter(scored, baseline) if drawn else None,
            parameters=scored.settings,
            keep_scores=options.keep_scores,
            point=scored.point,
        )
    return results
