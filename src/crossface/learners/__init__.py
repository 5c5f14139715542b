"""Learners map several views' vectors to a common space. This lists them, and loads none."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from crossface.errors import unknown

if TYPE_CHECKING:
    from crossface.learners.base import Learner
    from crossface.learners.hda import HDA, KHDA
    from crossface.learners.mcm2l import KMCM2L, MCM2L

__all__ = ["HDA", "KHDA", "KMCM2L", "LEARNERS", "MCM2L", "make_learner", "search_space"]


@dataclass(frozen=True)
class Listing:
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


_WIDTHS = (2.0, 1.0, 4.0, 0.5)
_STIFFNESS = (1.0, 0.2, 5.0, 0.03)
_REGRESSIONS = _tried(ridge=(1.0, 0.1, 0.3, 3.0), coupling=(10.0, 10.0, 1.0, 100.0))

_POOLED, _COUPLED = "pooled_baselines", "coupled_baselines"
LEARNERS = {
    "none": Listing(_POOLED, "Unlearnt"),
    "pca": Listing(_POOLED, "PCA", _tried(n_components=(0.99, None, 0.95, 0.9))),
    "lda": Listing(_POOLED, "LDA", _tried(shrinkage=(0.5, 0.8, 0.2, 0.02))),
    "kpca": Listing(_POOLED, "KPCA", _tried(bandwidth=_WIDTHS)),
    "kda": Listing(
        _POOLED, "KDA", _tried(shrinkage=(0.8, 0.5, 0.1, 0.5), bandwidth=(2.0, 2, 2, 1))
    ),
    "nca": Listing(_POOLED, "NCA", _tried(bandwidth=(0.15, 0.1, 0.2, 0.3))),
    "lmnn": Listing("triplet_learner", "LMNN", _tried(regularization=(0.3, 0.1, 1.0, 0.01))),
    "mmcm": Listing("mcm2l", "MMCM", _tried(regularization=_STIFFNESS)),
    "csr": Listing(_COUPLED, "CSR", _REGRESSIONS),
    "kcsr": Listing(_COUPLED, "KCSR", _REGRESSIONS),
    "cca": Listing(_COUPLED, "CCA", _tried(shrinkage=(0.8, 0.5, 0.95, 0.1))),
    "kcca": Listing(_COUPLED, "KCCA", _tried(shrinkage=(0.8, 0.5, 0.95, 0.1))),
    "cdfe": Listing(_COUPLED, "CDFE", _tried(alpha=(0.6, 0.4, 0.8, 1.0))),
    "mvda": Listing(_POOLED, "MvDA", _tried(shrinkage=(0.3, 0.05, 0.6, 0.9))),
    "mcm2l": Listing("mcm2l", "MCM2L", _tried(regularization=_STIFFNESS)),
    "kmcm2l": Listing("mcm2l", "KMCM2L", _tried(regularization=_STIFFNESS)),
    "hda": Listing("hda", "HDA", _tried(shrinkage=("auto", 0.9, 0.2, 0.02))),
    "khda": Listing("hda", "KHDA", _tried(shrinkage=("auto", 0.95, 0.5, 0.05))),
}


def _listing(name: str) -> Listing:
    if name not in LEARNERS:
        raise unknown("method", name, LEARNERS)
    return LEARNERS[name]


def make_learner(name: str, **params: Any) -> "Learner":
    """Build a method by its lower-case name. A name or a value that it can't take is an error."""
    learner = _listing(name).load()()
    known = learner.get_params()
    for param in params:
        if param not in known:
            raise unknown(f"parameter of {name}", param, known)
    learner.set_params(**params).check_settings()
    return learner


def search_space(name: str) -> list[dict[str, Any]]:
    """A method's settings to try in tuning, its defaults first."""
    return [dict(setting) for setting in _listing(name).settings]


def __getattr__(name: str) -> Any:
    # Classes load on first use, so that applying a saved projection never imports scikit-learn.
    for method in LEARNERS.values():
        if method.class_name == name:
            return method.load()
    raise AttributeError(f"module 'crossface.learners' has no attribute {name!r}")
