"""The scikit-learn shell that every learner shares."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from crossface.arrays import Floats, Indices
from crossface.errors import InputError
from crossface.learners.projection import Projection
from crossface.learners.rows import row_blocks
from crossface.learners.settings import check_settings
from crossface.learners.views import TwoViews, parse_views


class Learner(TransformerMixin, BaseEstimator, ABC):
    """Learns a space in which two views can be compared. A subclass writes `solve`.

    Attributes:
        projection_: All that was learnt, as plain arrays.
        views_: The two views' names.
    """

    __metadata_request__fit: ClassVar = {"view": True}
    __metadata_request__partial_fit: ClassVar = {"view": True}
    __metadata_request__transform: ClassVar = {"view": True}
    __metadata_request__score: ClassVar = {"view": True}

    needs_equal_widths: ClassVar[bool] = False
    own_rules: ClassVar[dict[str, Any]] = {}

    metric: str

    @abstractmethod
    def solve(self, data: TwoViews) -> Projection:
        """Learn the projection from checked input."""

    def fit(self, X: Any, y: Any = None, view: Any = None) -> Self:
        """Learn from subjects seen in two views.

        Args:
            X: Stacked rows (n_samples, n_features), or `{view: rows}`, whose widths may differ.
            y: Each row's subject, or `{view: subjects}`.
            view: Each row's view, for stacked rows.
        """
        data = self._parse(X, y, view)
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
        """Cross-view rank-1, averaged over both directions.

        A tie counts against the probe. A subject that one view lacks is never a probe, but stays
        in the gallery. `sample_weight` weighs the probes, and has the same form as `y`.
        """
        check_is_fitted(self, "projection_")
        data = parse_views(X, y, view, min_subjects=1)
        rates = []
        for probes, ranks in zip(data, cross_view_ranks(self.projection_, data), strict=True):
            mated = data.paired[probes.subjects]
            given = sample_weight[probes.name] if isinstance(sample_weight, dict) else sample_weight
            weights = None if given is None else np.asarray(given)[probes.rows][mated]
            rates.append(np.average(ranks[mated] == 1, weights=weights))
        return float(np.mean(rates))

    def check_settings(self) -> None:
        """Raise `InputError` for a parameter that can't be used."""
        check_settings(type(self).__name__, self.get_params(), self.own_rules)

    def _parse(self, X: Any, y: Any, view: Any, min_subjects: int = 2) -> TwoViews:
        self.check_settings()
        data = parse_views(X, y, view, min_subjects)
        if self.needs_equal_widths:
            require_comparable(data, type(self).__name__, "use MCM2L, KMCM2L, CSR or CCA")
        return data

    def _keep(self, projection: Projection, data: TwoViews) -> Self:
        self.projection_ = projection
        self.views_ = projection.views
        self.__dict__.pop("n_features_in_", None)
        if data.comparable:
            self.n_features_in_ = data.a.width
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def require_comparable(data: TwoViews, what: str, cure: str) -> None:
    """Raise unless a column means the same in both views."""
    if not data.comparable:
        a, b = data
        raise InputError(
            f"{what} needs the same features in both views, but {a.name!r} (width {a.width}) and "
            f"{b.name!r} (width {b.width}) have different ones; {cure}"
        )


def cross_view_ranks(projection: Projection, data: TwoViews) -> list[Indices]:
    """For each view's rows as probes, one more than the impostors that reach the best mate."""
    a, b = data.holding(*(projection.transform(view.X, view.name) for view in data))
    ranks = [np.empty(len(a), int), np.empty(len(b), int)]
    for found, (probes, gallery) in zip(ranks, ((a, b), (b, a)), strict=True):
        for block in row_blocks(len(probes), len(gallery)):
            scores = projection.compare(probes.X[block], gallery.X)
            mates = probes.subjects[block, None] == gallery.subjects
            best = scores.max(axis=1, where=mates, initial=-np.inf, keepdims=True)
            found[block] = 1 + ((scores >= best) & ~mates).sum(axis=1)
    return ranks
