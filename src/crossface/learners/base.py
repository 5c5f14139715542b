"""The scikit-learn shell that every learner shares."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import permutations
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from crossface.arrays import Floats, Indices, Mask
from crossface.errors import InputError
from crossface.learners.parameters import check_settings
from crossface.learners.projection import Projection
from crossface.learners.rows import row_blocks
from crossface.learners.views import View, Views, parse_views


@dataclass(eq=False, repr=False, kw_only=True)
class Learner(TransformerMixin, BaseEstimator, ABC):
    """Learns a space in which views can be compared.

    A subclass declares its parameters as fields, and writes `solve`.

    Attributes:
        projection_: All that was learnt, as plain arrays.
        views_: The views' names.
    """

    __metadata_request__fit: ClassVar = {"view": True}
    __metadata_request__partial_fit: ClassVar = {"view": True}
    __metadata_request__transform: ClassVar = {"view": True}
    __metadata_request__score: ClassVar = {"view": True}

    needs_equal_widths: ClassVar[bool] = False
    needs_two_views: ClassVar[bool] = False
    own_rules: ClassVar[dict[str, Any]] = {}

    metric: str = "cosine"

    @abstractmethod
    def solve(self, data: Views) -> Projection:
        """Learn the projection from checked input."""

    def fit(self, X: Any, y: Any = None, view: Any = None) -> Self:
        """Learn from subjects seen in two or more views. A subject needn't be in all of them.

        Args:
            X: Stacked rows (n_samples, n_features), or `{view: rows}`, whose widths may differ.
            y: Each row's subject, or `{view: subjects}`.
            view: Each row's view, for stacked rows.
        """
        data = self._parse(X, y, view)
        data.require_linked(min_subjects=2)
        return self._keep(self.solve(data), data)

    def transform(self, X: Any, view: Any = None) -> Any:
        """Map rows to the common space. `view` is one label, or one a row.

        `{view: rows}` gives `{view: mapped rows}`.
        """
        check_is_fitted(self, "projection_")
        if isinstance(X, dict):
            return {name: self.projection_.transform(rows, name) for name, rows in X.items()}
        return self.projection_.transform(X, view)

    def fit_transform(self, X: Any, y: Any = None, view: Any = None) -> Any:
        """`fit`, then `transform` the same rows."""
        return self.fit(X, y, view=view).transform(X, view=view)

    def similarity(
        self, probes: Any, gallery: Any, *, probe_view: Hashable, gallery_view: Hashable
    ) -> Floats:
        """The (n_probes, n_gallery) scores: the cosine, or minus the squared distance."""
        check_is_fitted(self, "projection_")
        project = self.projection_.transform
        return self.projection_.compare(project(probes, probe_view), project(gallery, gallery_view))

    def score(self, X: Any, y: Any = None, view: Any = None, sample_weight: Any = None) -> float:
        """Cross-view rank-1, averaged over the ordered pairs of views that share a subject.

        A tie counts against the probe. A subject that either view lacks is never a probe, but
        stays in the gallery. `sample_weight` weighs the probes, and has the same form as `y`.
        """
        check_is_fitted(self, "projection_")
        data = parse_views(X, y, view)
        if not data.paired.any():
            data.require_linked(min_subjects=1)
        rates = []
        for probes, mated, ranks in cross_view_ranks(self.projection_, data):
            given = sample_weight[probes.name] if isinstance(sample_weight, dict) else sample_weight
            weights = None if given is None else np.asarray(given)[probes.rows][mated]
            rates.append(np.average(ranks == 1, weights=weights))
        return float(np.mean(rates))

    def check_settings(self) -> None:
        """Raise `InputError` for a parameter that can't be used."""
        check_settings(type(self).__name__, self.get_params(), self.own_rules)

    def _parse(self, X: Any, y: Any, view: Any) -> Views:
        self.check_settings()
        data = parse_views(X, y, view)
        if self.needs_two_views and len(data) > 2:
            raise InputError(
                f"{type(self).__name__} takes two views, and these rows have {len(data)} "
                f"({', '.join(map(str, data.names[:5]))}); pass two, or use HDA, MvDA or MCM2L"
            )
        if self.needs_equal_widths:
            require_comparable(data, type(self).__name__, "use MCM2L, KMCM2L, CSR or CCA")
        return data

    def _keep(self, projection: Projection, data: Views) -> Self:
        self.projection_ = projection
        self.views_ = projection.views
        self.__dict__.pop("n_features_in_", None)
        if data.comparable:
            self.n_features_in_ = data.width
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def require_comparable(data: Views, what: str, cure: str) -> None:
    """Raise unless a column means the same in every view."""
    if not data.comparable:
        a, *others = data
        b = max(others, key=lambda view: view.width != a.width)
        raise InputError(
            f"{what} needs the same features in each view, but {a.name!r} (width {a.width}) and "
            f"{b.name!r} (width {b.width}) have different ones; {cure}"
        )


def cross_view_ranks(projection: Projection, data: Views) -> Iterator[tuple[View, Mask, Indices]]:
    """For each view against each other: its rows, those that have a mate there, and their ranks.

    A rank is one more than the impostors that reach the best mate.
    """
    mapped = {view.name: projection.transform(view.X, view.name) for view in data}
    for probes, gallery in permutations(data, 2):
        mated = gallery.counts[probes.subjects] > 0
        X, subjects, ranks = mapped[probes.name][mated], probes.subjects[mated], []
        for block in row_blocks(len(X), len(gallery)):
            scores = projection.compare(X[block], mapped[gallery.name])
            mates = subjects[block, None] == gallery.subjects
            best = scores.max(axis=1, where=mates, initial=-np.inf, keepdims=True)
            ranks.append(1 + ((scores >= best) & ~mates).sum(axis=1))
        if ranks:
            yield probes, mated, np.concatenate(ranks)
