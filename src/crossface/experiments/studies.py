"""Tune each method on a fold's training subjects and score its test subjects, for every fold."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import fmean
from typing import Any

import numpy as np

from crossface.arrays import Floats, Indices, Mask
from crossface.errors import CrossfaceWarning, Failure, ImageError, InputError
from crossface.experiments.measurement import balanced_figures, measure_fold
from crossface.experiments.protocols import MIN_SUBJECTS, Setup
from crossface.experiments.results import (
    MAX_KEPT_SCORES,
    FoldResult,
    OperatingPoint,
    Result,
    Scatter,
)
from crossface.features.extractors import Feature
from crossface.features.store import FeatureStore
from crossface.learners import make_learner
from crossface.learners.projection import unit_rows
from crossface.metrics import Comparisons, Searches, Verification
from crossface.model.calibration import Calibration
from crossface.model.embed import embed
from crossface.model.pooling import pool_set
from crossface.model.scoring import score_matrix
from crossface.model.template import Template
from crossface.parallel import has_cluster, run_jobs
from crossface.training.cross_validation import Fold, Roster
from crossface.training.methods import AUTO, UNLEARNT, Method, Settings, call_with_view
from crossface.training.trainer import train

_INNER_FOLDS = 3
POOLS = {
    "probes": "each subject's probes pooled",
    "gallery": "each subject's gallery images pooled",
    "both": "each subject's images pooled on both sides",
}


@dataclass(frozen=True, eq=False)
class Scored:
    """A fitted method's scores for one probe view's test images.

    Attributes:
        probes: The rows of that view's test images.
        scores: (n_probes, n_gallery), with −inf for an image that failed.
        settings: Those that the learner was given.
        project: Takes rows of one view to the learnt space, if the method has one.
        calibration: The model's, where a whole model was trained.
    """

    view: str
    probes: Indices
    scores: Floats
    settings: Settings
    project: Callable[[Indices, str], Floats] | None
    is_distance: bool = False
    calibration: Calibration | None = None


@dataclass(frozen=True, eq=False)
class FoldData:
    """One fold of one feature. Its features and PCA are fitted once, and shared by all methods.

    Attributes:
        views: The probes' views, then the gallery's. Rows of any other are left out.
        features: One feature; for `auto`, its channels, or none for its own choice.
        pca: The share of the variance that a PCA keeps before each learner, or None.
        pool: Which side's test images are pooled by subject. A set is named by its first row.
    """

    store: FeatureStore
    views: tuple[str, ...]
    features: tuple[Feature, ...]
    fold: Fold
    pca: float | None = None
    pool: str | None = None
    _vectors: tuple[Floats, Mask] | None = None

    @cached_property
    def train(self) -> Indices:
        """The labelled training rows. Only `auto` can use the others."""
        rows = self._in_views(self.fold.train, *self.views)
        return rows.compress(self.store.dataset.labelled[rows])

    @cached_property
    def gallery(self) -> Indices:
        return _firsts(self._sets(self.views[-1]))

    @property
    def n_scores(self) -> int:
        return len(self._in_views(self.fold.test, *self.views[:-1])) * len(self.gallery)

    @cached_property
    def inner(self) -> "list[FoldData]":
        """Folds of the training subjects alone; none if those are too few."""
        rows = self.train
        roster = Roster.of(self.store.dataset.take(rows), self.views)
        if roster.fewest_paired < 2 * MIN_SUBJECTS:
            return []
        fixed = len(self.features) == 1 and not self.features[0].is_trainable
        shared = replace(self, _vectors=self._plain if fixed else None)
        folds = roster.folds(_INNER_FOLDS, seed=0)
        return [replace(shared, fold=Fold(rows[fold.train], rows[fold.test])) for fold in folds]

    def score(self, method: Method, settings: Settings) -> list[Scored]:
        """A learner's bare scores, with none of a model's checks."""
        values, usable = self._plain if method.name == UNLEARNT else self._reduced
        rows = self.train[usable[self.train]]
        samples = self.store.dataset.take(rows)
        learner, settings = method.fit(settings, values[rows], samples, self.views)

        def project(rows: Indices, view: str) -> Floats:
            return np.asarray(call_with_view(learner.transform, _dense(values[rows]), view=view))

        def compare(probes: Indices, gallery: Indices, view: str) -> Any:
            if hasattr(learner, "similarity"):
                names = {"probe_view": view, "gallery_view": self.views[-1]}
                return learner.similarity(_dense(values[probes]), _dense(values[gallery]), **names)
            first, second = project(probes, view), project(gallery, self.views[-1])
            return unit_rows(first.astype(float)) @ unit_rows(second.astype(float)).T

        projection = project if hasattr(learner, "transform") else None
        is_distance = getattr(learner, "metric", None) == "euclidean"
        found, gallery = [], self._in_views(self.fold.test, self.views[-1])
        for view in self.views[:-1]:
            probes, sets = self._in_views(self.fold.test, view), self._sets(view)
            scores = np.full((len(probes), len(gallery)), -np.inf, np.float32)
            kept = usable[probes], usable[gallery]
            if kept[0].any() and kept[1].any():
                given = compare(probes[kept[0]], gallery[kept[1]], view)
                if (
                    np.shape(given) != (kept[0].sum(), kept[1].sum())
                    or not np.isfinite(given).all()
                ):
                    raise InputError(
                        "a method gave NaN, infinite or misshapen scores; its similarity must "
                        "return finite numbers, one row a probe and one column a gallery image"
                    )
                scores[np.ix_(*kept)] = given
            scores = _mean_scores(scores.T, gallery, self._sets(self.views[-1])).T
            scores = _mean_scores(scores, probes, sets)
            found.append(Scored(view, _firsts(sets), scores, settings, projection, is_distance))
        return found

    def unit(self, scored: Scored) -> float:
        """The mean squared cross-view distance of the training rows; 1 if scores aren't distances.

        Distances grow with the training set, so a threshold carries over only in this unit.
        """
        if not scored.is_distance or scored.project is None:
            return 1.0
        rows = self.train[self._plain[1][self.train]]
        a, b = (scored.project(self._in_views(rows, v), v) for v in (scored.view, self.views[-1]))
        return float((a.var(0) + b.var(0) + (a.mean(0) - b.mean(0)) ** 2).sum()) or 1.0

    def scatter(self, scored: Scored, baseline: Feature) -> Scatter | None:
        """Some test subjects before and after the projection."""
        if scored.project is None:
            return None
        own = self.features == (baseline,)
        values, usable = (self if own else replace(self, features=(baseline,)))._plain
        found = scored.scores > -np.inf
        probes = scored.probes[found.any(axis=1) & usable[scored.probes]]
        gallery = self.gallery[found.any(axis=0) & usable[self.gallery]]
        subjects = self.store.dataset.subjects
        i, j = Scatter.choose(subjects[probes], subjects[gallery])
        if len(i) == 0:
            return None
        after = scored.project(probes[i], scored.view), scored.project(gallery[j], self.views[-1])
        return Scatter.of((_dense(values[probes[i]]), _dense(values[gallery[j]])), after)

    def score_model(self, method: Method, settings: Settings) -> list[Scored]:
        """Train a whole model, and score the test images exactly as a `Matcher` would."""
        training = self.store.take(self._in_views(self.fold.train, *self.views))
        model = train(training, self.features, replace(method, asked=settings), self.views[-1])
        test = self.store.take(self.fold.test)
        test.extract({view: model.features(view) for view in self.views})
        made = embed(model, test.records, self.views[-1])
        outcomes = dict(zip(self.fold.test.tolist(), made, strict=True))
        vectors = {row: each.vector for row, each in outcomes.items() if isinstance(each, Template)}

        def project(rows: Indices, view: str) -> Floats:
            return np.array([vectors[row] for row in rows.tolist()], np.float32)

        def pooled(view: str) -> list[Template | Failure]:
            sets = ([outcomes[row] for row in rows] for rows in self._sets(view))
            return [pool_set(model, "", own, forced=True) if own[1:] else own[0] for own in sets]

        found, second = [], pooled(self.views[-1])
        for view in self.views[:-1]:
            probes, first = _firsts(self._sets(view)), pooled(view)
            scores = score_matrix(model, first, second, (view, self.views[-1]))
            calibration = model.calibration(view, self.views[-1])
            found.append(Scored(view, probes, scores, settings, project, calibration=calibration))
        return found

    @cached_property
    def _plain(self) -> tuple[Floats, Mask]:
        return self._vectors or self.store.vectors(self.features[0], train=self.train)

    @cached_property
    def _reduced(self) -> tuple[Floats, Mask]:
        """The vectors after the PCA, in units of the training rows' root mean square length."""
        if self.pca is None:
            return self._plain
        (values, usable), dataset = self._plain, self.store.dataset
        rows = self.train[usable[self.train]]
        pca = make_learner("pca", n_components=self.pca)
        pca.fit(values[rows], dataset.subjects[rows], view=dataset.views[rows])
        # The PCA is the same for every view, so it doesn't matter which one is named.
        reduced = pca.transform(values, view=self.views[0])
        return reduced / (float(np.sqrt(np.square(reduced[rows]).sum(1).mean())) or 1), usable

    def _sets(self, view: str) -> list[Indices]:
        """A view's test rows, one at a time unless its side is pooled."""
        rows = self._in_views(self.fold.test, view)
        if self.pool in ("both", "gallery" if view == self.views[-1] else "probes"):
            subjects = self.store.dataset.subjects[rows]
            return [rows[subjects == name] for name in dict.fromkeys(subjects.tolist())]
        return list(rows[:, None])

    def _in_views(self, rows: Indices, *views: str) -> Indices:
        return rows.compress(np.isin(self.store.dataset.views[rows], views))


HeldOut = Sequence[tuple[FoldData, Scored]]


def _dense(rows: Floats) -> Floats:
    """One view's rows as a matrix, though other views' may differ in width."""
    return np.array([*rows]) if rows.ndim == 1 else rows


def _firsts(sets: list[Indices]) -> Indices:
    return np.array([rows[0] for rows in sets], np.intp)


def _mean_scores(scores: Floats, rows: Indices, sets: list[Indices]) -> Floats:
    """The scores of `rows`, averaged over each set. A failed image's −inf is left out."""
    if len(sets) == len(rows):
        return scores
    parts = (np.ma.masked_invalid(scores[np.isin(rows, own)]) for own in sets)
    return np.array([part.mean(axis=0).filled(-np.inf) for part in parts], scores.dtype)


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
    pool: str | None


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
        return FoldData(setup.store, setup.views, self.features, fold, options.pca, options.pool)


def run_studies(studies: Sequence[Study], options: Options) -> list[tuple[Method, Result]]:
    """A result for each method and probe view of each study, in order."""

    def tuned_on_dev(study: Study) -> Study:
        dev = [replace(study.data(0, options), fold=f) for f in [study.setup.plan.dev] if f]
        return replace(study, methods=[replace(m, space=[tune(m, dev)[0]]) for m in study.methods])

    has_dev = any(study.setup.plan.dev for study in studies)
    settled = list(run_jobs(tuned_on_dev, studies, "Tuning")) if has_dev else studies
    jobs = [(study, k) for study in settled for k in range(len(study.setup.plan.folds))]
    n_scores = sum(len(study.methods) * study.data(k, options).n_scores for study, k in jobs)
    work = partial(_run_fold, options, n_scores <= MAX_KEPT_SCORES)
    # When models are trained, the first fold runs alone and extracts the features for the rest.
    # A fold of `auto` uses every core, so without a cluster all such folds run one at a time.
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
            views, is_baseline = (view, study.setup.views[-1]), method.name == UNLEARNT
            row = Result(study.label, method.label, each, views, is_baseline, method.sweep)
            results.append((method, replace(row, face=study.setup.store.face)))
    return results


def _run_fold(
    options: Options, keep_all: bool, job: tuple[Study, int]
) -> list[dict[str, FoldResult]]:
    study, k = job
    data, keeps = study.data(k, options), options.keep_scores and (keep_all or k == 0)

    def run(method: Method) -> dict[str, FoldResult]:
        results, is_drawn = {}, keeps and k == 0 and method.name != UNLEARNT
        for scored, point, balanced in _scores(options, data, method, k):
            tested = data.store.dataset, scored.probes, data.gallery, scored.scores
            fold = measure_fold(*tested, by=options.by, fmr=options.fmr, point=point)
            assert fold.comparisons
            if options.balanced_pairs:
                fold.figures.update(balanced_figures(fold.comparisons, options.seed + k, balanced))
            scatter = data.scatter(scored, study.baseline) if is_drawn else None
            fold = replace(fold, scatter=scatter, parameters=scored.settings)
            results[scored.view] = fold if keeps else replace(fold, comparisons=None)
        return results

    # The first method runs alone, to fit the features and PCA that the others then reuse.
    return [run(study.methods[0]), *run_jobs(run, study.methods[1:], "Evaluating")]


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

    def precision(held_out: HeldOut) -> float:
        return fmean(Searches(_comparisons(*each)).average_precisions().mean() for each in held_out)

    return max(tried, key=lambda outcome: precision(outcome[1]))


def _best_threshold(held_out: HeldOut, unit: float) -> float:
    """The most accurate threshold on held-out scores, for a learner with this `FoldData.unit`."""
    genuine, impostor = [], []
    for fold, scored in held_out:
        scale = unit / fold.unit(scored)
        same, different = _comparisons(fold, scored).split()
        genuine.append(scale * same)
        impostor.append(scale * different)
    return Verification(np.concatenate(genuine), np.concatenate(impostor)).best_threshold()


def _comparisons(fold: FoldData, scored: Scored) -> Comparisons:
    subjects = fold.store.dataset.subjects
    return Comparisons.from_matrix(scored.scores, subjects[scored.probes], subjects[fold.gallery])
