"""Make a second view from sharp images, by shrinking, blurring or compressing them."""

import math
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Self

import cv2
import numpy as np

from crossface.arrays import Indices
from crossface.datasets import Dataset, Sample
from crossface.errors import ImageError, InputError
from crossface.memory import require_memory
from crossface.parallel import run_jobs
from crossface.vision.alignment import move_points, scaling
from crossface.vision.images import image_size, largest_reduction, read_image

VIEW = "degraded"

_MOST_IMAGES = 1000
# No manifest can have this column, since their names are in lower case.
_ORIGINAL = "Original"


@dataclass(frozen=True)
class Degradation:
    """What is done to an image, in this order.

    Attributes:
        size: The longer side's length in pixels. No image is enlarged.
        blur: A Gaussian's σ, in pixels at that size.
        jpeg: JPEG's quality, from 1 to 100.
    """

    size: float = math.inf
    blur: float = 0
    jpeg: float = 100

    @classmethod
    def parse(cls, text: str) -> Self:
        """From text such as `size=32,jpeg=40`."""
        with suppress(TypeError, ValueError):
            settings = (part.lower().split("=") for part in text.split(","))
            found = cls(**{name.strip(): float(value) for name, value in settings})
            sound = found.size >= 16 and 0 <= found.blur <= 100 and 1 <= found.jpeg <= 100
            if sound and found != cls():
                return found
        raise InputError(
            f"can't degrade by {text!r}; give a size from 16 px, a blur of up to 100 px or a jpeg "
            "quality from 1 to 99, as in size=32 or blur=2,jpeg=30"
        )

    def __str__(self) -> str:
        changed = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return ",".join(f"{name}={getattr(self, name):g}" for name in changed)

    def apply(self, dataset: Dataset) -> Dataset:
        """A draw of one view's training images, without their labels, and a copy of each."""
        if len(views := dict.fromkeys(dataset.views.tolist())) > 1 or VIEW in views:
            raise InputError(
                f"--degrade makes the second view, and {dataset.source} has "
                f"{' and '.join(views)}; give the sharp images alone, or leave it out"
            )
        rows = np.random.default_rng(0).permutation(np.flatnonzero(dataset.splits != "test"))
        sharp = [
            replace(dataset.samples[row], subject="", groups={_ORIGINAL: str(row)})
            for row in np.sort(rows[:_MOST_IMAGES]).tolist()
        ]
        copies = []
        for copy in run_jobs(self._copy, sharp, "Degrading"):
            if copy and isinstance(copy.image, bytes):
                require_memory(len(copy.image) * len(sharp), "degrading", "add a size")
                copies.append(copy)
        return replace(dataset, samples=(*sharp, *copies))

    def _copy(self, sample: Sample) -> Sample | None:
        """An image that can't be read has no copy. Training names it."""
        if sample.image is None:
            raise InputError("--degrade needs images, not saved features")
        try:
            full = np.array(image_size(sample.image))
            zoom = min(self.size / full.max(), 1)
            pixels = read_image(sample.image, largest_reduction(0.5 / zoom))
        except ImageError:
            return None
        size = np.maximum(np.round(full * zoom), 1).astype(int)
        small = cv2.resize(pixels[..., ::-1], size.tolist(), interpolation=cv2.INTER_AREA)
        small = cv2.GaussianBlur(small, (0, 0), self.blur) if self.blur else small
        image = cv2.imencode(".jpg", small, (cv2.IMWRITE_JPEG_QUALITY, round(self.jpeg)))[1]
        points = sample.landmarks
        points = None if points is None else move_points(points, scaling(*size / full))
        name = f"{sample.name} ({self})"
        return replace(sample, name=name, image=image.tobytes(), view=VIEW, landmarks=points)


def copies_in(dataset: Dataset) -> Indices:
    """The rows of the degraded images and of their originals, over the first row of each pair."""
    firsts: dict[str, int] = {}
    pairs = [
        (row, firsts.setdefault(sample.groups[_ORIGINAL], row))
        for row, sample in enumerate(dataset.samples)
        if _ORIGINAL in sample.groups
    ]
    return np.array(pairs, np.intp).reshape(-1, 2).T
