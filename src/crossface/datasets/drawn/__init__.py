"""Drawn faces: data for the demo, examples and tests that shows no real person."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from crossface.datasets.dataset import Dataset, Sample
from crossface.datasets.drawn.canvas import HEIGHT, WIDTH
from crossface.datasets.drawn.head import draw_head
from crossface.datasets.drawn.styles import VIEWS
from crossface.datasets.manifest import LANDMARK_LAYOUTS
from crossface.errors import InputError, unknown
from crossface.files import StrPath, atomic_write
from crossface.memory import require_memory
from crossface.parallel import one_blas_thread, track
from crossface.tables import write_table


def make_faces(
    n_subjects: int, views: Sequence[str] = ("photo", "sketch"), n_images: int = 1, seed: int = 0
) -> Dataset:
    """Draw subjects s001, s002, … in each view, with their pixels and five landmarks.

    An image depends only on the seed and on its subject, view and number, so a larger set
    contains every smaller one.

    Args:
        n_subjects: How many subjects.
        views: Any of "photo", "sketch", "infrared" (200 × 250 each) and "lowres" (40 × 50).
        n_images: Images of each subject in each view.
        seed: Another seed gives other faces.
    """
    views = [views] if isinstance(views, str) else list(dict.fromkeys(views))
    for view in views:
        if view not in VIEWS:
            raise unknown("view", view, VIEWS)
    if min(n_subjects, n_images, len(views)) < 1 or seed < 0:
        raise InputError("draw at least one subject, view and image, with a seed of 0 or more")
    n_bytes = n_subjects * len(views) * n_images * HEIGHT * WIDTH * 3
    require_memory(n_bytes, "drawing these faces", "lower n_subjects or n_images")

    samples: list[Sample] = []
    # The matrix products are tiny, and on a busy machine their threads wait for each other.
    with one_blas_thread:
        for number in track(range(1, n_subjects + 1), "Drawing faces", n_subjects):
            samples += _draw_subject(number, views, n_images, seed)
    return Dataset(tuple(samples), "the drawn faces")


def _draw_subject(number: int, views: Sequence[str], n_images: int, seed: int) -> Iterator[Sample]:
    head, subject = draw_head(np.random.default_rng([seed, number])), f"s{number:03}"
    for view in views:
        for image in range(1, n_images + 1):
            rng = np.random.default_rng([seed, number, list(VIEWS).index(view), image])
            pixels, landmarks = VIEWS[view](head, rng)
            name = f"{view}/{subject}/{image}.png"
            yield Sample(name, pixels, subject, view, landmarks=landmarks.round(2))


def write_faces(dataset: Dataset, folder: StrPath) -> Path:
    """Save drawn faces as `<view>/<subject>/<number>.png`, and return their manifest's path.

    The manifest has the landmarks, and any split and group columns that the samples were given.
    """
    records = []
    for sample in dataset.samples:
        if not isinstance(sample.image, np.ndarray):
            raise InputError(f"{sample.name} has no pixels in memory; draw it with make_faces")
        if Path(sample.name).anchor or ".." in Path(sample.name).parts:
            raise InputError(f"{sample.name} would lie outside {folder}; rename the sample")
        records.append(_record(sample))
    if len({sample.name for sample in dataset.samples}) < len(dataset):
        raise InputError("two samples have the same name; rename one, or write each set apart")

    for sample in dataset.samples:
        with atomic_write(Path(folder, sample.name)) as stream:
            Image.fromarray(np.asarray(sample.image)).save(stream, "PNG", compress_level=1)
    manifest = Path(folder, "manifest.csv")
    header = list(dict.fromkeys(column for record in records for column in record))
    write_table(manifest, header, ([row.get(column, "") for column in header] for row in records))
    return manifest


def _record(sample: Sample) -> dict[str, object]:
    record: dict[str, object] = {
        "path": sample.name,
        "subject": sample.subject,
        "view": sample.view,
    }
    if sample.split:
        record["split"] = sample.split
    if sample.landmarks is not None:
        names = LANDMARK_LAYOUTS[1 if len(sample.landmarks) == 3 else 0]
        for name, (x, y) in zip(names, sample.landmarks.tolist(), strict=False):
            record |= {f"{name}_x": x, f"{name}_y": y}
    return {**record, **sample.groups}
