"""Fit a method on a fold's training subjects and score its test subjects."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from crossface.arrays import Floats, Indices, Mask
from crossface.errors import Failure, InputError
from crossface.experiments.protocols import MIN_SUBJECTS
from crossface.experiments.results import Scatter
from crossface.features.extractors import Feature
from crossface.features.store import FeatureStore
from crossface.learners import make_learner
from crossface.learners.steps import unit_rows
from crossface.model.calibration import Calibration
from crossface.model.embed import embed_store
from crossface.model.pooling import pool_set
from crossface.model.scores import score_matrix
from crossface.model.template import Template
from crossface.training.folds import Fold, Roster
from crossface.training.methods import UNLEARNT, Method, Settings, call_with_view
from crossface.training.trainer import train

_INNER_FOLDS = 3
POOLS = {
    "probes": "each subject's probes pooled",
    "gallery": "each subject's gallery images pooled",
    "both": "each subject's images pooled on both sides",
}


@dataclass(frozen=True, eq=False)
class Scored:
    """What a fitted method made of one probe view's test images.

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
    """One fold of one feature. What is fitted here is fitted once, for all methods.

    Attributes:
        views: The probes' views, then the gallery's. Rows of any other are left out.
        features: One feature; for `auto`, its channels, or none for its own choice.
        pca: The share of the variance that a PCA keeps before each learner, or None.
        pool: Which side's test images are pooled by subject. A set goes by its first row.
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
        learner, settings = method.fit(
            settings, values[rows], self.store.dataset.take(rows), self.views
        )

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
                scores[np.ix_(*kept)] = _checked(given, (kept[0].sum(), kept[1].sum()))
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
        model = train(
            self.store.take(self._in_views(self.fold.train, *self.views)),
            self.features,
            replace(method, asked=settings),
            self.views[-1],
        )
        test = self.fold.test
        outcomes = dict(zip(test.tolist(), embed_store(model, self.store.take(test)), strict=True))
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
        # One map serves every view, so any name will do.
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


def _checked(scores: Any, shape: tuple[Any, Any]) -> Any:
    if np.shape(scores) != shape or not np.isfinite(scores).all():
        raise InputError(
            "a method gave NaN, infinite or misshapen scores; its similarity must return "
            "finite numbers, one row a probe and one column a gallery image"
        )
    return scores
