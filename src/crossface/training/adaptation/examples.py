"""What a student learns from: faces held in memory, and crops of them with their targets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import cv2
import numpy as np
import torch
from numpy.random import Generator

from crossface.arrays import Indices, Pixels
from crossface.features.preparations import Preparation
from crossface.features.store import FeatureStore
from crossface.parallel import run_batches
from crossface.training.adaptation.camera import Camera
from crossface.training.adaptation.student import Student, Taps
from crossface.vision import alignment
from crossface.vision.alignment import MEAN_FACE, MIRRORED, Crop
from crossface.vision.faces import Face, Place

_SIDE, _MARGINS = 160, np.array((24, 20))
Examples: TypeAlias = Callable[[Generator, int], tuple[list[Pixels], Taps]]
"""Draws a number of crops, and their targets."""

_MIXED_SHARE = 0.6


def read_faces(store: FeatureStore, keep: Callable[[Face], Face] = lambda face: face) -> list[Face]:
    """The faces that can be found, each through `keep`."""
    store.extract([])

    def read(rows: Sequence[int]) -> list[Face | None]:
        return [(face := store.face(row)) and keep(face) for row in rows]

    return [face for face in run_batches(read, range(len(store)), "Reading faces") if face]


def read_portraits(store: FeatureStore, crop: Crop, keep_small: bool = False) -> list[Face]:
    """Each face that can be found, upright, with a margin, and no larger than `crop` needs.

    With `keep_small`, a smaller image keeps its own pixels, since restoration reads them.
    """
    zoom = max(crop.size[1] / 112, 1)
    frame = Crop((round(_SIDE * zoom),) * 2, zoom * (MEAN_FACE + _MARGINS))

    def portrait(face: Face) -> Face:
        to_frame = frame.transform(face.place.points)
        pixels = alignment.warp(face.decoded, to_frame, frame.size)
        is_plain = not (face.place.turn or face.place.aligned)
        if keep_small and is_plain and face.decoded.size < pixels.size:
            return face
        return Face(pixels, Place(alignment.move_points(face.place.points, to_frame)))

    return read_faces(store, portrait)


@dataclass(frozen=True, eq=False)
class DegradedPhotos:
    """Photos through a view's camera. The targets are the frozen network's, for the sharp ones.

    Attributes:
        photos: Portraits.
        preparations: The view's, and the gallery's.
        varied: Whether the photos are blended, spliced and distorted into new faces.
    """

    student: Student
    photos: Sequence[Face]
    camera: Camera
    preparations: tuple[Preparation, Preparation]
    varied: bool = True

    def __call__(self, random: Generator, n: int) -> tuple[list[Pixels], Taps]:
        crops, sharp = [], []
        for first, second in random.integers(len(self.photos), size=(n, 2)).tolist():
            face = self.photos[first]
            if self.varied:
                face = _varied(_mixed(face, self.photos[second], random), random)
            # Matching shows the network a face twice, framed and prepared in two ways.
            shown = random.integers(2)
            shot = self.camera.shoot(face, random)
            crops.append(self.preparations[0].crop(shot, self.student.crop, bool(shown)))
            sharp.append(self.preparations[1].crop(face, self.student.crop, bool(shown)))
        return crops, self.student.targets(sharp)


@dataclass(frozen=True, eq=False)
class LabelledProbes:
    """A view's own images. The target is the mean of their subject's gallery images.

    Attributes:
        subjects: Each probe's row in `targets`.
    """

    student: Student
    probes: Sequence[Face]
    subjects: Indices
    targets: Taps
    preparation: Preparation

    def __call__(self, random: Generator, n: int) -> tuple[list[Pixels], Taps]:
        rows, crops = random.integers(len(self.probes), size=n), []
        for row in rows.tolist():
            face, shown = _varied(self.probes[row], random), random.integers(2)
            face = Face(face.decoded, Place(alignment.jitter(face.place.points, 1, random)))
            crops.append(self.preparation.crop(face, self.student.crop, bool(shown)))
        chosen = torch.from_numpy(self.subjects[rows])
        return crops, [each[chosen] for each in self.targets]


def _mixed(first: Face, second: Face, random: Generator) -> Face:
    """At random: the first portrait, a blend of both, or its top over the second's bottom."""
    choice, side = random.random(), len(first.decoded)
    if choice >= _MIXED_SHARE:
        return first
    rows, points = np.arange(side), first.place.points
    if choice < _MIXED_SHARE / 2:
        shares = np.full(side, random.uniform(0.3, 0.7))
    else:
        seam = random.uniform(points[:2, 1].mean(), points[3:, 1].mean())
        shares = np.clip((rows - seam) / (0.45 * alignment.eye_distance(points)) + 0.5, 0, 1)
    weights = np.repeat(shares.astype(np.float32)[:, None], side, axis=1)
    pixels = cv2.blendLinear(first.decoded, second.decoded, 1 - weights, weights)
    moved = np.interp(points[:, 1], rows, shares)[:, None] * (second.place.points - points)
    return Face(np.asarray(pixels, np.uint8), Place(points + moved))


def _varied(face: Face, random: Generator) -> Face:
    """A face with a little gamma and stretch, and mirrored half the time."""
    levels = 255 * np.linspace(0, 1, 256) ** np.exp(random.normal(0, 0.15))
    pixels = np.asarray(cv2.LUT(face.decoded, levels.round().astype(np.uint8)), np.uint8)
    stretch = random.choice((-1, 1)) * np.exp(random.normal(0, 0.04))
    height, width = pixels.shape[:2]
    transform = np.array([[stretch, 0, (1 - stretch) * (width - 1) / 2], [0, 1, 0]])
    points = alignment.move_points(face.place.points, transform)
    points = points[MIRRORED] if stretch < 0 else points
    return Face(alignment.warp(pixels, transform, (width, height)), Place(points))
