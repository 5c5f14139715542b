"""Protocols, recipes, sweeps and reports."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crossface.experiments.evaluation import evaluate

__all__ = ["evaluate"]


def __getattr__(name: str) -> Any:
    # Reading a score file needs this package, and none of the image pipeline.
    if name == "evaluate":
        from crossface.experiments.evaluation import evaluate

        return evaluate
    raise AttributeError(f"module 'crossface.experiments' has no attribute {name!r}")
