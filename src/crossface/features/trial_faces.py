"""Two drawn faces, used to check a user's network and to identify a user's function."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.errors import InputError
from crossface.learners.steps import unit_rows
from crossface.vision.images import read_image

# Unit-length rows that are closer than this differ by rounding alone.
_LEAST_DISTANCE = 1e-4


@cache
def trial_faces(size: tuple[int, int] = (112, 112)) -> list[Pixels]:
    """Aligned crops. Never change them: saved models hold functions' vectors for them."""
    faces = np.hsplit(read_image(Path(__file__).with_suffix(".png")), 2)
    return [np.asarray(cv2.resize(face, size), np.uint8) for face in faces]


def check_tells_apart(rows: Floats, name: str, cure: str) -> None:
    """Refuse a network whose rows for the two faces point the same way."""
    if not np.isfinite(rows).all():
        raise InputError(f"{name} gives NaN or infinity for a face; {cure}")
    if rows.shape[1] < 2 or not _distance(rows) > _LEAST_DISTANCE:
        gives = "one number a face" if rows.shape[1] == 1 else "the same vector for two people"
        raise InputError(f"{name} doesn't tell faces apart: it gives {gives}; {cure}")


def agree(rows: Floats, others: Floats, tolerance: float) -> bool:
    """Whether two runs on the faces differ by under `tolerance` times the faces' own distance."""
    if rows.shape != others.shape:
        return False
    errors = np.linalg.norm(unit_rows(rows) - unit_rows(others), axis=1)
    return bool(errors.max() <= tolerance * _distance(rows))


def _distance(rows: Floats) -> float:
    first, second = unit_rows(rows)
    return float(np.linalg.norm(first - second))
