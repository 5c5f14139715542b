"""Match faces across views: sketch to photo, tiny to sharp, profile to frontal."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crossface.features.sources import FaceSet
    from crossface.gallery import Gallery
    from crossface.learners import HDA, KHDA, KMCM2L, MCM2L
    from crossface.matcher import Matcher

__version__ = "0.3.0"
__all__ = ["HDA", "KHDA", "KMCM2L", "MCM2L", "FaceSet", "Gallery", "Matcher"]

_LAYERS = ("datasets", "errors", "experiments", "learners", "metrics")
_HOMES = {"FaceSet": "features.sources", "Gallery": "gallery", "Matcher": "matcher"}


def __getattr__(name: str) -> Any:
    # Names load on first use, so that importing the package costs nothing.
    if name in _LAYERS:
        return import_module(f"crossface.{name}")
    if name in __all__:
        return getattr(import_module(f"crossface.{_HOMES.get(name, 'learners')}"), name)
    raise AttributeError(f"module 'crossface' has no attribute {name!r}")
