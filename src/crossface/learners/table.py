"""Every method by name, with the settings to try when it is tuned. Loads nothing heavy."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from crossface.errors import unknown

if TYPE_CHECKING:
    from crossface.learners.base import Learner


@dataclass(frozen=True)
class Method:
    """Where a learner's class is, and its settings for tuning, best guess first."""

    module: str
    class_name: str
    settings: tuple[dict[str, Any], ...] = ({},)

    def load(self) -> "type[Learner]":
        """Import the learner's class."""
        module = import_module(f"crossface.learners.{self.module}")
        learner: type[Learner] = getattr(module, self.class_name)
        return learner


def _tried(**values: tuple[Any, Any, Any, Any]) -> tuple[dict[str, Any], ...]:
    """Four settings, so that every method is tuned on the same budget."""
    return tuple(dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True))


LEARNERS = {
    "none": Method("unlearnt", "Unlearnt"),
    "hda": Method("hda", "HDA", _tried(shrinkage=("auto", 0.5, 0.9, 0.99))),
    "pca": Method("pca", "PCA", _tried(n_components=(0.99, None, 0.95, 0.9))),
}


def _method(name: str) -> Method:
    if name not in LEARNERS:
        raise unknown("method", name, LEARNERS)
    return LEARNERS[name]


def make_learner(name: str, **params: Any) -> "Learner":
    """Build a method by its lower-case name. A name or a value that it can't take is an error."""
    learner = _method(name).load()()
    known = learner.get_params()
    for param in params:
        if param not in known:
            raise unknown(f"parameter of {name}", param, known)
    learner.set_params(**params).check_settings()
    return learner


def search_space(name: str) -> list[dict[str, Any]]:
    """A method's settings to try in tuning, its defaults first."""
    return [dict(setting) for setting in _method(name).settings]
