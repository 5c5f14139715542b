"""Faces held in memory for training, each cut down to what a crop can show of it."""

from collections.abc import Callable, Sequence

import numpy as np

from crossface.features.preparations import PREPARATIONS
from crossface.features.store import FeatureStore
from crossface.parallel import run_batches
from crossface.vision.alignment import MEAN_FACE, Crop, move_points, warp
from crossface.vision.faces import Face, Place

_SIDE, _MARGINS = 160, np.array((24, 20))


def portrait(face: Face, crop: Crop) -> Face:
    """A face with a margin round it, upright, and no larger than `crop` needs."""
    zoom = max(crop.size[1] / 112, 1)
    frame = Crop((round(_SIDE * zoom),) * 2, zoom * (MEAN_FACE + _MARGINS))
    to_frame = frame.transform(face.place.points)
    pixels = warp(face.decoded, to_frame, frame.size)
    return Face(pixels, Place(move_points(face.place.points, to_frame)))


def is_grey(face: Face) -> bool:
    return bool(np.ptp(face.decoded[::4, ::4], axis=2).mean() < 2)


def in_grey(face: Face) -> Face:
    return Face(PREPARATIONS["gray"](face.decoded), face.place)


def read_faces(store: FeatureStore, keep: Callable[[Face], Face]) -> list[Face]:
    """The faces that can be found, each through `keep`."""
    store.extract([])

    def read(rows: Sequence[int]) -> list[Face | None]:
        return [(face := store.face(row)) and keep(face) for row in rows]

    return [face for face in run_batches(read, range(len(store)), "Reading faces") if face]


def read_portraits(store: FeatureStore, crop: Crop) -> list[Face]:
    """A portrait of each face that can be found."""
    return read_faces(store, lambda face: portrait(face, crop))


def read_probes(store: FeatureStore, crop: Crop) -> list[Face]:
    """As `read_portraits`, but a small image keeps its own pixels, which restoration reads."""

    def smaller(face: Face) -> Face:
        framed = portrait(face, crop)
        is_plain = not (face.place.turn or face.place.aligned)
        return face if is_plain and face.decoded.size < framed.decoded.size else framed

    return read_faces(store, smaller)
