"""The scikit-learn shell that every learner shares, and what each parameter may be."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import combinations, zip_longest
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from crossface.arrays import Floats
from crossface.errors import CrossfaceWarning, InputError
from crossface.learners.held_out import Solver, cross_view_ranks, solve_with_best_scaling
from crossface.learners.projection import METRICS, Projection
from crossface.learners.rows import column_names, is_by_view
from crossface.learners.views import Views, parse_views


class _RowTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """`set_output` wraps this `transform`. It can't wrap `Learner`'s, which may return a dict."""

    projection_: Projection

    def transform(self, X: Any, view: Any = None) -> Any:
        return self.projection_.transform(X, view)


@dataclass(eq=False, repr=False, kw_only=True)
class Learner(_RowTransformer, ABC, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Learns a space in which views can be compared.

    A subclass declares its parameters as fields, and writes `solve`.

    Attributes:
        projection_: Everything that was learnt, as plain arrays.
        views_: The views' names.
        feature_names_in_: The columns of the data frame that it was fitted on, if any.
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
            X: Stacked rows (n_samples, n_features), or `{view: rows}`. Views may differ in width,
                as a dict or as a list of rows.
            y: Each row's subject, or `{view: subjects}`.
            view: Each row's view, for stacked rows.
        """
        data = self._parse(X, y, view)
        data.require_linked(min_subjects=2)
        trial = self._scaling_trial_solver()
        projection = solve_with_best_scaling(data, self.solve, trial) if trial else self.solve(data)
        self._keep_columns(X, data)
        return self._keep(projection, data)

    def transform(self, X: Any, view: Any = None) -> Any:
        """Map rows to the common space. `view` is one label, or one a row.

        `{view: rows}` gives `{view: mapped rows}`.
        """
        if is_by_view(X):
            return {name: self.transform(rows, name) for name, rows in X.items()}
        self._check_columns(X, view)
        return super().transform(X, view)

    def fit_transform(self, X: Any, y: Any = None, view: Any = None) -> Any:
        """`fit`, then `transform` the same rows."""
        return self.fit(X, y, view=view).transform(X, view=view)

    def similarity(
        self, probes: Any, gallery: Any, *, probe_view: Hashable, gallery_view: Hashable
    ) -> Floats:
        """The (n_probes, n_gallery) scores: the cosine, or minus the squared distance."""
        self._check_columns(probes, probe_view)
        self._check_columns(gallery, gallery_view)
        project = self.projection_.transform
        return self.projection_.compare(project(probes, probe_view), project(gallery, gallery_view))

    def score(self, X: Any, y: Any = None, view: Any = None, sample_weight: Any = None) -> float:
        """Cross-view rank-1, averaged over the ordered pairs of views that share a subject.

        A tie counts against the probe. A subject that either view lacks is never a probe, but
        stays in the gallery. `sample_weight` weighs the probes, and has the same form as `y`.
        """
        self._check_columns(X, view)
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
        """Raise `InputError` for the first bad parameter. `own_rules` replace the shared rules."""
        for name, value in self.get_params().items():
            rule = self.own_rules.get(name, _RULES.get(name))
            if rule and not rule.holds(value):
                raise InputError(f"{type(self).__name__}'s {name} is {value!r}; use {rule.wording}")

    def _scaling_trial_solver(self) -> Solver | None:
        """A quick solver to test whether standardising the columns helps, or None for no test."""
        return None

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
        frames = X.items() if is_by_view(X) else ()
        for (u, a), (v, b) in combinations(((n, column_names(x) or []) for n, x in frames), 2):
            if a != b and sorted(a) == sorted(b):
                raise InputError(f"{u!r} and {v!r} order their columns differently; use one order")
        return data

    def _keep_columns(self, X: Any, data: Views) -> None:
        self._columns = {name: column_names(X[name] if is_by_view(X) else X) for name in data.names}
        first, *others = self._columns.values()
        self.__dict__.pop("feature_names_in_", None)
        if first and all(names == first for names in others):
            self.feature_names_in_ = np.array(first, object)

    def _check_columns(self, X: Any, view: Any) -> None:
        """Raise if the learner isn't fitted, or if a data frame's columns differ from fit's."""
        check_is_fitted(self, "projection_")
        if is_by_view(X):
            for name, rows in X.items():
                self._check_columns(rows, name)
            return
        given = column_names(X)
        for name, fitted in self._columns.items():
            if not fitted or given == fitted or name not in np.ravel(view).tolist():
                continue
            if not given:
                message = "X does not have valid feature names, so its columns' order is unchecked"
                warnings.warn(message, CrossfaceWarning, stacklevel=3)
                return
            found, wanted = next(pair for pair in zip_longest(given, fitted) if pair[0] != pair[1])
            raise InputError(
                f"the feature names of view {name!r} have {found!r} where fit had {wanted!r}; "
                "pass the same columns in the same order"
            )

    def _keep(self, projection: Projection, data: Views) -> Self:
        self.projection_ = projection
        self.views_ = projection.views
        self._n_features_out = projection.widths(self.views_[0])[1]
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


class _Rule(NamedTuple):
    wording: str
    holds: Callable[[Any], bool]

    def __or__(self, other: "_Rule") -> "_Rule":
        return _Rule(
            f"{self.wording} or {other.wording}", lambda v: self.holds(v) or other.holds(v)
        )


def _one_of(*choices: str | bool | None) -> _Rule:
    return _Rule(" or ".join(map(repr, choices)), lambda value: any(value == c for c in choices))


def _number(wording: str, holds: Callable[[Any], bool], kind: type = Real) -> _Rule:
    def check(value: Any) -> bool:
        is_number = isinstance(value, kind) and not isinstance(value, bool)
        return is_number and math.isfinite(value) and holds(value)

    return _Rule(wording, check)


_NONE = _one_of(None)
_COUNT = _number("a whole number from 1", lambda value: value >= 1, Integral)
_WHOLE = _number("a whole number from 0", lambda value: value >= 0, Integral)
_POSITIVE = _number("a number above 0", lambda value: value > 0)
_WEIGHT = _number("a number from 0", lambda value: value >= 0)
_SHARE = _number("a number from 0 to 1", lambda value: 0 <= value <= 1)

_RULES = {
    "metric": _one_of(*METRICS),
    "n_components": _COUNT | _one_of("c-1", None),
    "center": _one_of(True, False),
    "shrinkage": _SHARE,
    "ridge": _WEIGHT,
    "coupling": _WEIGHT,
    "kernel": _one_of("rbf", "linear"),
    "bandwidth": _POSITIVE,
    "sigma": _POSITIVE | _NONE,
    "anchors": _one_of("auto", "shared", "own"),
    "max_anchors": _COUNT,
    "random_state": _WHOLE | _NONE,
    "mu": _SHARE,
    "margin": _POSITIVE | _NONE,
    "n_neighbors": _COUNT | _NONE,
    "n_impostors": _COUNT | _NONE,
    "init": _one_of("auto", "hda", "pca", "csr"),
    "solver": _one_of("lbfgs", "subgradient"),
    "regularization": _WEIGHT,
    "step": _POSITIVE | _NONE,
    "max_step": _POSITIVE | _NONE,
    "max_iter": _WHOLE,
    "tol": _WEIGHT,
    "alpha": _WEIGHT,
    "beta": _WEIGHT,
}

SHARE_OF_VARIANCE = _RULES["n_components"] | _number("a share below 1", lambda v: 0 < v < 1)
AUTO_SHRINKAGE = _SHARE | _one_of("auto")


def output_size(n_components: Any, n_subjects: int) -> int | None:
    """The most dimensions to keep, or None for all."""
    size: int | None = n_subjects - 1 if n_components == "c-1" else n_components
    return size
