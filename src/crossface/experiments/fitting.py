"""Fit a method on a fold's training subjects and score its test subjects."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from crossface.arrays import Floats, Indices, Mask
from crossface.errors import InputError
from crossface.experiments.methods import UNLEARNT, Method, PerTriplet, Settings
from crossface.experiments.protocols.splits import (
    MIN_SUBJECTS,
    Fold,
    disjoint_folds,
    paired_subjects,
)
from crossface.experiments.scatter import Scatter
from crossface.learners import make_learner
from crossface.learners.steps import unit_rows
from crossface.matcher import FeatureStore, Matcher
from crossface.matcher.channels import AUTO
from crossface.vision.features import is_trainable

_INNER_FOLDS = 3


@dataclass(frozen=True, eq=False)
class Scored:
    """What a fitted method made of a fold.

    Attributes:
        scores: (n_probes, n_gallery), with −inf for an image that failed.
        settings: Those that the learner was given.
        project: Takes rows of one view to the learnt space, if the method has one.
        plain_features: The feature whose plain cosine is this method's baseline.
    """

    scores: Floats
    settings: Settings
    project: Callable[[Indices, str], Floats] | None
    plain_features: str
    is_distance: bool = False


@dataclass(frozen=True, eq=False)
class FoldData:
    """One fold of one feature. What is fitted here is fitted once, for all methods.

    Attributes:
        views: The probe's view and the gallery's.
        features: One feature; for `auto`, its channels, or none for its own choice.
        pca: The share of the variance that a PCA keeps before each learner, or None.
    """

    store: FeatureStore
    views: tuple[str, str]
    features: tuple[str, ...]
    fold: Fold
    pca: float | None = None
    _vectors: tuple[Floats, Mask] | None = None

    @cached_property
    def probes(self) -> Indices:
        return self._in_view(self.fold.test, self.views[0])

    @cached_property
    def gallery(self) -> Indices:
        return self._in_view(self.fold.test, self.views[1])

    @property
    def n_scores(self) -> int:
        return len(self.probes) * len(self.gallery)

    @cached_property
    def inner(self) -> "list[FoldData]":
        """Folds of the training subjects alone; none if those are too few."""
        rows = self.fold.train
        training = self.store.dataset.take(rows)
        if len(paired_subjects(training)) < 2 * MIN_SUBJECTS:
            return []
        folds = disjoint_folds(training, self.views[1], 0, n_folds=_INNER_FOLDS).folds
        fixed = len(self.features) == 1 and not is_trainable(self.features[0])
        shared = replace(self, _vectors=self._plain if fixed else None)
        return [replace(shared, fold=Fold(rows[fold.train], rows[fold.test])) for fold in folds]

    def score(self, method: Method, settings: Settings) -> Scored:
        """Fit on the training rows, then compare every test probe with every gallery image."""
        if method.name == AUTO:
            return self._score_auto()
        values, usable = self._plain if method.name == UNLEARNT else self._reduced
        train = self._usable(self.fold.train, usable)
        dataset, (probe_view, gallery_view) = self.store.dataset, self.views
        settings = {name: self._resolve(name, value, train) for name, value in settings.items()}
        learner = method.build(**settings)
        _call(learner.fit, values[train], dataset.subjects[train], view=dataset.views[train])

        def project(rows: Indices, view: str) -> Floats:
            return np.asarray(_call(learner.transform, values[rows], view=view))

        def compare(probes: Indices, gallery: Indices) -> Any:
            if hasattr(learner, "similarity"):
                return learner.similarity(
                    values[probes],
                    values[gallery],
                    probe_view=probe_view,
                    gallery_view=gallery_view,
                )
            rows, columns = project(probes, probe_view), project(gallery, gallery_view)
            return unit_rows(rows.astype(float)) @ unit_rows(columns.astype(float)).T

        scores = self._score_usable(compare, usable)
        if not hasattr(learner, "transform"):
            return Scored(scores, settings, None, self.features[0])
        is_distance = getattr(learner, "metric", None) == "euclidean"
        return Scored(scores, settings, project, self.features[0], is_distance)

    def unit(self, scored: Scored) -> float:
        """The mean squared cross-view distance of the training rows; 1 if scores aren't distances.

        Distances grow with the training set, so a threshold carries over only in this unit.
        """
        if not scored.is_distance or scored.project is None:
            return 1.0
        train = self._usable(self.fold.train, self._plain[1])
        a, b = (scored.project(self._in_view(train, view), view) for view in self.views)
        return float((a.var(0) + b.var(0) + (a.mean(0) - b.mean(0)) ** 2).sum()) or 1.0

    def scatter(self, scored: Scored) -> Scatter | None:
        """Some test subjects before and after the projection."""
        if scored.project is None:
            return None
        own = self.features == (scored.plain_features,)
        values, usable = (self if own else replace(self, features=(scored.plain_features,)))._plain
        found = scored.scores > -np.inf
        probes = self.probes[found.any(axis=1) & usable[self.probes]]
        gallery = self.gallery[found.any(axis=0) & usable[self.gallery]]
        subjects = self.store.dataset.subjects
        i, j = Scatter.choose(subjects[probes], subjects[gallery])
        if len(i) == 0:
            return None
        after = scored.project(probes[i], self.views[0]), scored.project(gallery[j], self.views[1])
        return Scatter.of((values[probes[i]], values[gallery[j]]), after)

    def _score_auto(self) -> Scored:
        matcher = Matcher(list(self.features) or None, gallery_view=self.views[1])
        matcher.fit_rows(self.store.take(self.fold.train))
        test = self.fold.test
        embedded = matcher.embed(self.store.take(test))
        usable = np.zeros(len(self.store.dataset), bool)
        usable[test] = embedded.usable

        def project(rows: Indices, view: str = "") -> Floats:
            return np.asarray(embedded.templates[np.searchsorted(test, rows)], np.float32)

        scores = self._score_usable(
            lambda probes, gallery: matcher.as_probes(project(probes)) @ project(gallery).T, usable
        )
        return Scored(scores, {}, project, matcher.account.plain_features)

    def _score_usable(self, compare: Callable[[Indices, Indices], Any], usable: Mask) -> Floats:
        scores = np.full((len(self.probes), len(self.gallery)), -np.inf, np.float32)
        rows, columns = usable[self.probes], usable[self.gallery]
        if rows.any() and columns.any():
            found = np.asarray(compare(self.probes[rows], self.gallery[columns]))
            if found.shape != (rows.sum(), columns.sum()) or not np.isfinite(found).all():
                raise InputError(
                    "a method gave NaN, infinite or misshapen scores; its similarity must return "
                    "finite numbers, one row a probe and one column a gallery image"
                )
            scores[np.ix_(rows, columns)] = found
        return scores

    @cached_property
    def _plain(self) -> tuple[Floats, Mask]:
        return self._vectors or self.store.vectors(self.features[0], train=self.fold.train)

    @cached_property
    def _reduced(self) -> tuple[Floats, Mask]:
        """The vectors after the PCA, in units of the training rows' root mean square length."""
        if self.pca is None:
            return self._plain
        (values, usable), dataset = self._plain, self.store.dataset
        train = self._usable(self.fold.train, usable)
        pca = make_learner("pca", n_components=self.pca)
        pca.fit(values[train], dataset.subjects[train], view=dataset.views[train])
        # One map serves both views, so either name will do.
        reduced = pca.transform(values, view=self.views[0])
        return reduced / (float(np.sqrt(np.square(reduced[train]).sum(1).mean())) or 1), usable

    def _resolve(self, name: str, value: Any, train: Indices) -> Any:
        """A setting that depends on the data, as the learner takes it."""
        if isinstance(value, PerTriplet):
            dataset = self.store.dataset
            codes = np.unique(dataset.subjects[train], return_inverse=True)[1]
            a, b = (np.bincount(codes, dataset.views[train] == view) for view in self.views)
            return value.total / float(a * b @ (len(train) - a - b))
        if name == "focal_view" and value is not None and str(value) not in self.views:
            return {"probe": self.views[0], "gallery": self.views[1]}.get(value, value)
        return value

    def _in_view(self, rows: Indices, view: str) -> Indices:
        return rows.compress(self.store.dataset.views[rows] == view)

    @staticmethod
    def _usable(rows: Indices, usable: Mask) -> Indices:
        return rows[usable[rows]]


def _call(function: Callable[..., Any], *arguments: Any, view: Any) -> Any:
    """Pass `view` to a function that takes it. A learner that doesn't sees the views pooled."""
    if "view" in inspect.signature(function).parameters:
        return function(*arguments, view=view)
    return function(*arguments)
