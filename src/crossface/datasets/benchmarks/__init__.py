"""Benchmarks, read from the folders that their owners ship."""

from collections.abc import Sequence
from pathlib import Path

from crossface.datasets.benchmarks import casia, cufs, cufsf, eprip, multipie
from crossface.datasets.dataset import Dataset
from crossface.datasets.walk import Parts

# Each takes a folder and its images, and gives no samples if the folder isn't its benchmark.
_READERS = (casia.read, cufsf.read, cufs.read, eprip.read, multipie.read)


def read_benchmark(root: Path, images: Sequence[Parts]) -> Dataset | None:
    """The benchmark in a folder, or None if it holds none."""
    for read in _READERS:
        if samples := read(root, images):
            return Dataset(tuple(samples), str(root))
    return None
