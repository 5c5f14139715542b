"""From the data that training is given to one store of images.

Videos become a few frames of each track, and `--degrade` makes a second view from sharp images.
"""

import math
import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Self

import numpy as np

from crossface.arrays import Indices
from crossface.datasets import Dataset, Sample, check_dataset
from crossface.datasets.dataset import GALLERY_VIEWS
from crossface.datasets.loading import join_datasets, load_datasets
from crossface.datasets.manifest import read_frame
from crossface.errors import CrossfaceWarning, ImageError, InputError
from crossface.features.feature_file import is_feature_file
from crossface.features.records import Record
from crossface.features.store import FeatureStore
from crossface.files import StrPath
from crossface.memory import require_memory
from crossface.parallel import run_jobs
from crossface.tables import DataFrame
from crossface.vision.alignment import eye_distance, move_points, scaling, warp
from crossface.vision.enhancement import degrade
from crossface.vision.faces import Locator
from crossface.vision.images import encode_jpeg, image_size, largest_reduction, read_image
from crossface.vision.tracks import Sighting, Track, follow_faces
from crossface.vision.video import Video, clock, is_video

Source = StrPath | Dataset | DataFrame
# More frames of one track would add little, and give the longest tracks too much weight.
_FRAMES_PER_TRACK = 4
# A cut-out's side in eye distances, and the largest eye distance that it needs.
_SIDE, _AMPLE_EYE_DISTANCE = 6, 64
VIEW = "degraded"

_MOST_IMAGES = 1000
# No manifest can have this column, since their names are in lower case.
_ORIGINAL = "Original"


def open_data(
    data: Source | Sequence[Source],
    detector: str,
    fast: bool,
    subject_pattern: str | None,
    unpaired: bool,
    degradation: str | None,
) -> FeatureStore:
    """One store of some manifests, folders and data sets, or of some feature files."""
    given = [data] if isinstance(data, str | os.PathLike | Dataset | DataFrame) else data
    view = None if degradation is None else GALLERY_VIEWS[0]
    sources = [read_frame(each, view) if isinstance(each, DataFrame) else each for each in given]
    if not sources:
        raise InputError("there are no data to train on; name a manifest or a folder")
    if any(map(is_feature_file, sources)):
        return _joined([FeatureStore.open(source, detector, fast) for source in sources])
    paths = [source for source in sources if not isinstance(source, Dataset)]
    parts = [source for source in sources if isinstance(source, Dataset)]
    if paths:
        parts.append(load_datasets(paths, subject_pattern, unpaired=unpaired, one_view=bool(view)))
    dataset = with_video_faces(join_datasets(parts), Locator(detector, fast))
    return FeatureStore.open(dataset, detector, fast)


def training_rows(
    store: FeatureStore, gallery_view: str | None, unpaired: bool, degradation: str | None
) -> FeatureStore:
    """The training split of a store whose labels are sound, or of one view with its copies."""
    if degradation is not None:
        dataset = Degradation.parse(degradation).apply(store.training().dataset)
        return store.with_records(map(Record, dataset.samples))
    check_dataset(replace(store, unpaired=unpaired).dataset, gallery_view)
    return store.training()


def _joined(stores: Sequence[FeatureStore]) -> FeatureStore:
    def layout(store: FeatureStore) -> object:
        widths = {each: store.records[0].vectors[each].shape for each in store.saved.values()}
        return store.locator, widths

    for store in stores[1:]:
        if layout(store) != layout(stores[0]):
            raise InputError(
                f"{stores[0].source} and {store.source} don't hold the same features; give images "
                "alone, or files that were extracted the same way"
            )
    joined = stores[0].with_records(record for store in stores for record in store.records)
    return replace(joined, source=" and ".join(store.source for store in stores))


def with_video_faces(dataset: Dataset, locator: Locator) -> Dataset:
    """The data, with each video replaced by a few frames of each of its tracks.

    A video keeps its subject if it has just one track. The faces of any other are unlabelled.

    Raises:
        InputError: No video of a view gives a face.
    """
    videos = [sample for sample in dataset.samples if is_video(sample.image)]
    read = run_jobs(partial(_faces_of, locator), videos, "Reading videos")
    found = dict(zip(videos, read, strict=True))
    samples = [face for s in dataset.samples for face in (found[s][0] if s in found else [s])]
    views = {sample.view for sample in samples}
    for video, (_, fault) in found.items():
        if video.view not in views:
            raise InputError(f"{video.name}: {fault}")
        if fault:
            warnings.warn(f"{video.name}: {fault}", CrossfaceWarning, stacklevel=3)
    return replace(dataset, samples=tuple(samples))


def _faces_of(locator: Locator, sample: Sample) -> tuple[list[Sample], str]:
    """A video's faces, and what was wrong with it, if anything."""
    assert is_video(sample.image)
    video = Video(sample.image)
    tracks: dict[Track, list[Sample]] = defaultdict(list)
    try:
        for event in follow_faces(locator, video):
            if isinstance(event, Sighting):
                # Keep a track's last sightings, which are further apart in time than its first.
                kept = tracks[event.track]
                kept[:] = [*kept[1 - _FRAMES_PER_TRACK :], _cut_out(sample, event)]
    except ImageError as error:
        return [], str(error)
    subject = sample.subject if len(tracks) == 1 else ""
    faces = [replace(face, subject=subject) for kept in tracks.values() for face in kept]
    return faces, video.damage


def _cut_out(video: Sample, sighting: Sighting) -> Sample:
    """The face with its surroundings, shrunk if its eyes are further apart than needed."""
    points = sighting.face.landmarks
    zoom = min(_AMPLE_EYE_DISTANCE / eye_distance(points), 1)
    side = round(_SIDE * zoom * eye_distance(points))
    transform = scaling(zoom, zoom)
    transform[:, 2] = (side / 2 - zoom * points.mean(axis=0)).round()
    return replace(
        video,
        name=f"{video.name} at {clock(sighting.frame.time)}, box {sighting.face.box}",
        image=warp(sighting.frame.pixels, transform, (side, side)),
        landmarks=move_points(points, transform),
    )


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
        rows = np.random.default_rng(0).permutation(len(dataset))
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
        image = encode_jpeg(degrade(pixels, size.tolist(), self.blur), round(self.jpeg))
        points = sample.landmarks
        points = None if points is None else move_points(points, scaling(*size / full))
        name = f"{sample.name} ({self})"
        return replace(sample, name=name, image=image, view=VIEW, landmarks=points)


def copies_in(dataset: Dataset) -> Indices:
    """The rows of the degraded images and of their originals, over the first row of each pair."""
    firsts: dict[str, int] = {}
    pairs = [
        (row, firsts.setdefault(sample.groups[_ORIGINAL], row))
        for row, sample in enumerate(dataset.samples)
        if _ORIGINAL in sample.groups
    ]
    return np.array(pairs, np.intp).reshape(-1, 2).T
