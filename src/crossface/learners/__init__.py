"""Learners map several views' vectors to a common space. They know nothing of faces."""

from typing import TYPE_CHECKING, Any

from crossface.learners.table import LEARNERS, make_learner, search_space

if TYPE_CHECKING:
    from crossface.learners.hda import HDA, KHDA
    from crossface.learners.mcm2l import KMCM2L, MCM2L

__all__ = ["HDA", "KHDA", "KMCM2L", "LEARNERS", "MCM2L", "make_learner", "search_space"]


def __getattr__(name: str) -> Any:
    # Classes load on first use, so that applying a saved projection never imports scikit-learn.
    for method in LEARNERS.values():
        if method.class_name == name:
            return method.load()
    raise AttributeError(f"module 'crossface.learners' has no attribute {name!r}")
