"""Run every method on every fold, on this machine's cores or on a cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from crossface.experiments.fitting import FoldData
from crossface.experiments.measurement import measure_fold
from crossface.experiments.methods import UNLEARNT, Method
from crossface.experiments.pairs import ViewPair
from crossface.experiments.results import MAX_KEPT_SCORES, FoldResult, Result
from crossface.experiments.tuning import pooled_scores, tune
from crossface.matcher.channels import AUTO
from crossface.parallel import has_cluster, run_jobs

_Outcome = tuple[FoldResult, str]


@dataclass(frozen=True, eq=False)
class Study:
    """Methods that share a pair of views, its folds and a feature."""

    pair: ViewPair
    features: tuple[str, ...]
    methods: Sequence[Method]

    def data(self, k: int, options: "Options") -> FoldData:
        """Fold `k`, with nothing fitted yet."""
        pair = self.pair
        return FoldData(pair.store, pair.views, self.features, pair.plan.folds[k], options.pca)


@dataclass(frozen=True)
class Options:
    """What is the same for every study of a run."""

    seed: int
    by: Sequence[str]
    pca: float | None
    balanced_pairs: bool
    keep_scores: bool


@dataclass(frozen=True, eq=False)
class Row:
    """A method's result, and the feature whose plain cosine is its baseline."""

    method: Method
    result: Result
    plain_features: str


def run_studies(studies: Sequence[Study], options: Options) -> list[Row]:
    """A row for each method of each study, in order."""
    settled = studies
    if any(study.pair.plan.dev for study in studies):
        settled = list(run_jobs(partial(_tuned_on_dev, options), studies, "Tuning"))
    jobs = [(study, k) for study in settled for k in range(len(study.pair.plan.folds))]
    n_scores = sum(len(study.methods) * study.data(k, options).n_scores for study, k in jobs)
    work = partial(_run_fold, options, n_scores <= MAX_KEPT_SCORES)
    n_alone = 0
    if any(method.name == AUTO for study in studies for method in study.methods):
        # A fold of `auto` uses every core, and folds side by side would wait for each other's
        # extraction. On a cluster, the first extracts most of what the rest need.
        n_alone = 1 if has_cluster() else len(jobs)
    done = iter([*map(work, jobs[:n_alone]), *run_jobs(work, jobs[n_alone:], "Evaluating")])
    rows = []
    for study in studies:
        by_method = zip(*[next(done) for _ in study.pair.plan.folds], strict=True)
        for method, outcomes in zip(study.methods, by_method, strict=True):
            folds, plain_features = zip(*outcomes, strict=True)
            result = Result(
                ", ".join(study.features) or AUTO,
                method.label,
                folds,
                study.pair.views,
                baseline=method.name == UNLEARNT,
                sweep=method.sweep,
                thumbnail=study.pair.store.thumbnail,
            )
            rows.append(Row(method, result, plain_features[0]))
    return rows


def _tuned_on_dev(options: Options, study: Study) -> Study:
    """The study with each method's settings chosen on the data's own fold for tuning."""
    pair = study.pair
    if pair.plan.dev is None:
        return study
    dev = [replace(study.data(0, options), fold=pair.plan.dev)]
    return replace(study, methods=[replace(m, space=[tune(m, dev)[0]]) for m in study.methods])


def _run_fold(options: Options, keep_all: bool, job: tuple[Study, int]) -> list[_Outcome]:
    study, k = job
    options = replace(options, keep_scores=options.keep_scores and (keep_all or k == 0))
    work = partial(_run_method, options, study.data(k, options), k)
    # The first method fits what all of them share. With one fold, the rest get the cores.
    return [work(study.methods[0]), *run_jobs(work, study.methods[1:], "Evaluating")]


def _run_method(options: Options, data: FoldData, k: int, method: Method) -> _Outcome:
    settings, held_out = tune(method, data.inner, always_score=options.balanced_pairs)
    scored = data.score(method, settings)
    with_threshold = options.balanced_pairs and len(held_out) > 0
    drawn = options.keep_scores and k == 0 and method.name != UNLEARNT
    fold = measure_fold(
        data.store.dataset,
        data.probes,
        data.gallery,
        scored.scores,
        by=options.by,
        pair_seed=options.seed + k if options.balanced_pairs else None,
        training=pooled_scores(held_out, data.unit(scored)) if with_threshold else None,
        scatter=data.scatter(scored) if drawn else None,
        parameters=scored.settings,
        keep_scores=options.keep_scores,
    )
    return fold, scored.plain_features
