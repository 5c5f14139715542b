"""CUFSF (Zhang et al., 2011): its sketches, points and list, and the FERET photos that it lists."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from crossface.arrays import Floats
from crossface.datasets.benchmarks.listed import read_list, refuse_missing, sample_at
from crossface.datasets.dataset import Sample
from crossface.datasets.manifest import landmark_problem
from crossface.datasets.walk import Parts
from crossface.errors import InputError


def read(root: Path, images: Sequence[Parts]) -> list[Sample]:
    """One photo and one sketch a subject, with the owners' landmarks where they apply."""
    listing = root / "feret_filenames.txt"
    if not listing.is_file():
        return []
    # The points were marked on the originals, so those come last and win.
    files = {Path(parts[-1]).stem: parts for parts in sorted(images, key=_is_original)}
    photos = read_list(listing)
    samples, missing = [], []
    for view, names in (("photo", photos), ("sketch", [f"{name[:5]}.jpg" for name in photos])):
        points = {path.name[:5]: path for path in root.glob(f"{view}_points/**/*.3pts")}
        for name in names:
            subject = name[:5]
            if not (parts := files.get(Path(name).stem)):
                missing.append(f"the {view} {name}")
                continue
            marked = subject in points and _is_original(parts)
            landmarks = _read_points(points[subject]) if marked else None
            samples.append(replace(sample_at(root, parts, subject, view), landmarks=landmarks))
    refuse_missing(root, "CUFSF", missing)
    return samples


def _is_original(parts: Parts) -> bool:
    return "cropped" not in "/".join(parts).lower()


def _read_points(path: Path) -> Floats:
    try:
        points = np.array(path.read_text().split(), dtype=float).reshape(3, 2)
    except ValueError:
        raise InputError(f"{path} isn't three lines of 'x y'; restore or remove it") from None
    if problem := landmark_problem(points):
        raise InputError(f"{path}: {problem}")
    return points
