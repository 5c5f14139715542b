"""Labelled images: manifests, folders, benchmarks and drawn faces."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from crossface.datasets.dataset import Dataset, Sample, check_dataset, choose_views, resolve_view
from crossface.datasets.loading import gather_images, load_dataset

if TYPE_CHECKING:
    from crossface.datasets.drawn import make_faces, write_faces

__all__ = [
    "Dataset",
    "Sample",
    "check_dataset",
    "choose_views",
    "gather_images",
    "load_dataset",
    "make_faces",
    "resolve_view",
    "write_faces",
]


def __getattr__(name: str) -> Any:
    # Drawing needs OpenCV, which reading a manifest shouldn't wait for.
    if name in ("make_faces", "write_faces"):
        return getattr(import_module("crossface.datasets.drawn"), name)
    raise AttributeError(f"module 'crossface.datasets' has no attribute {name!r}")
