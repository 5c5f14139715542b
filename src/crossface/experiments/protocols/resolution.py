"""The cross-resolution protocol's views: each face of a one-view data set, at several sizes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image

from crossface.arrays import Floats, Mask, Pixels
from crossface.datasets import Dataset, Sample
from crossface.errors import ImageError, InputError
from crossface.memory import require_memory
from crossface.parallel import run_jobs
from crossface.vision.alignment import MEAN_FACE, Crop, align, move_points
from crossface.vision.faces import Locator
from crossface.vision.images import read_image

_MEAN_FACE_SIDE = 112


def _gallery_half(dataset: Dataset) -> Mask:
    """The first half of each subject's images. The rest are its probes."""
    counts, seen = Counter(dataset.subjects), Counter[str]()
    if max(counts.values()) < 2:
        raise InputError(
            f"{dataset.source} has one image a subject, and the cross-resolution protocol needs "
            "two; lay the folder out as <subject>/*"
        )
    enrolled = np.empty(len(dataset), bool)
    for row, subject in enumerate(dataset.subjects):
        enrolled[row] = seen[subject] < counts[subject] / 2
        seen[subject] += 1
    return enrolled


def at_sizes(
    dataset: Dataset, sizes: Sequence[int], detector: str, fast: bool
) -> tuple[Dataset, Mask]:
    """Every face as a square of each size, with the size as its view; and the gallery's rows.

    A face is found once, at full size, so the views differ in resolution and not in alignment.
    """
    if any(sample.image is None for sample in dataset.samples):
        raise InputError(f"{dataset.source} holds no images to resize; name the images themselves")
    require_memory(3 * len(dataset) * sum(s * s for s in sizes), "resizing", "use fewer images")
    enrolled = _gallery_half(dataset)
    finder = None if detector == "none" else Locator(detector, fast, exact=True)
    # The largest size is never a probe's, and the smallest never the gallery's.
    jobs = [
        (sample, sizes[:-1] if in_gallery else sizes[1:])
        for sample, in_gallery in zip(dataset.samples, enrolled, strict=True)
    ]
    resized = run_jobs(partial(_resize, finder, sizes[0]), jobs, "Resizing faces")
    samples = tuple(sample for versions in resized for sample in versions)
    return replace(dataset, samples=samples), enrolled.repeat(len(sizes) - 1)


def _resize(finder: Locator | None, side: int, job: tuple[Sample, Sequence[int]]) -> list[Sample]:
    sample, sizes = job
    try:
        face, landmarks = _face(finder, sample, side)
    except ImageError:
        # Left as it is, it fails again with its reason, and counts as a miss at every size.
        return [replace(sample, view=str(size)) for size in sizes]
    return [
        replace(
            sample,
            image=np.asarray(Image.fromarray(face).resize((size, size), Image.Resampling.BICUBIC)),
            view=str(size),
            landmarks=None if landmarks is None else (landmarks + 0.5) * size / side - 0.5,
        )
        for size in sizes
    ]


def _face(finder: Locator | None, sample: Sample, side: int) -> tuple[Pixels, Floats | None]:
    """The aligned face, and where its landmarks lie. With no finder, the image is the face."""
    assert sample.image is not None
    pixels = read_image(sample.image)
    if finder is None:
        return pixels, None
    landmarks = finder.locate(pixels, sample.landmarks).landmarks
    crop = Crop((side, side), MEAN_FACE * side / _MEAN_FACE_SIDE)
    return align(pixels, landmarks, crop), move_points(landmarks, crop.transform(landmarks))
