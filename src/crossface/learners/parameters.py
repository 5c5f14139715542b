"""What each parameter may be. A name means the same in every learner, so it has one rule."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

from crossface.errors import InputError
from crossface.learners.projection import METRICS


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


def check_settings(learner: str, settings: Mapping[str, Any], own: Mapping[str, _Rule]) -> None:
    """Raise for the first value that breaks its rule. A learner's `own` rules come first."""
    for name, value in settings.items():
        rule = own.get(name, _RULES.get(name))
        if rule and not rule.holds(value):
            raise InputError(f"{learner}'s {name} is {value!r}; use {rule.wording}")


def output_size(n_components: Any, n_subjects: int) -> int | None:
    """The most dimensions to keep, or None for all."""
    size: int | None = n_subjects - 1 if n_components == "c-1" else n_components
    return size
