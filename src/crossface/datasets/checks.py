"""Checks on a data set's labels and splits, made before training or evaluation."""

import hashlib
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np

from crossface.datasets.dataset import Dataset, Sample, choose_views, some
from crossface.errors import CrossfaceWarning, InputError
from crossface.files import IMAGE_FORMATS, file_digest


def check_dataset(dataset: Dataset, gallery_view: str | None = None) -> None:
    """Refuse data that can't be learnt from, or that would give over-optimistic figures.

    Warns of subjects that seem to lack a view by mistake.

    Raises:
        InputError: A view shares under two subjects with the gallery's, and every image is
            labelled; or `check_leaks` fails.
    """
    *probe_views, gallery = views = choose_views(dataset, gallery_view)
    check_leaks(dataset)
    if not dataset.labelled.all():
        return
    seen = {v: dict.fromkeys(s.subject for s in dataset.samples if s.view == v) for v in views}
    for view in probe_views:
        if (n_paired := len(seen[view].keys() & seen[gallery].keys())) < 2:
            first = next(sample.name for sample in dataset.samples if sample.view == view)
            examples = "; ".join(f"{v} has {some(map(repr, seen[v]), 2)}" for v in (gallery, view))
            spelling = f", and check the spelling of {view!r} at {first}" if len(views) > 2 else ""
            raise InputError(
                f"{dataset.source} has {('no', 'only one')[n_paired]} subject in both views "
                f"({examples}); give at least two subjects, each with the same name in "
                f"both{spelling}; or train with --unpaired. If these are more {gallery} images, "
                f"put them in a folder called {gallery}"
            )
    probes = dict.fromkeys(subject for view in probe_views for subject in seen[view])
    sides = (gallery, seen[gallery], probes), (" or ".join(probe_views), probes, seen[gallery])
    # If every probe has a mate and the gallery is much larger, the rest are distractors.
    if probes.keys() <= seen[gallery].keys() and len(seen[gallery]) >= 4 * len(probes):
        return
    for view, present, others in sides:
        if missing := [repr(subject) for subject in others if subject not in present]:
            message = f"{dataset.source} has no {view} image of {some(missing)}"
            warnings.warn(message, CrossfaceWarning, stacklevel=2)


def bare_name(name: str) -> str:
    """A name without its case and spaces."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def check_leaks(dataset: Dataset) -> None:
    """Refuse a subject under two spellings or in both splits, and an image under two subjects."""
    spellings: dict[str, Sample] = {}
    for sample in dataset.take(dataset.labelled).samples:
        first = spellings.setdefault(bare_name(sample.subject), sample)
        if first.subject != sample.subject:
            raise InputError(
                f"{dataset.source}: subjects {first.subject!r} ({first.name}) and "
                f"{sample.subject!r} ({sample.name}) differ only in case or spaces; spell one "
                "person one way, and give two people distinct names"
            )
        if first.split != sample.split:
            raise InputError(
                f"{dataset.source}: subject {sample.subject!r} is in both splits ({first.name} in "
                f"{first.split}, {sample.name} in {sample.split}); keep each subject in one"
            )
    in_both_views = []
    for first, *copies in _identical_images(dataset.samples):
        for copy in copies:
            if copy.split != first.split and not (copy.subject and first.subject):
                raise InputError(
                    f"{dataset.source}: {first.name} and {copy.name} are the same image, in both "
                    "splits; remove one"
                )
            # One photo may show two people, if its rows give different landmarks.
            a, b = first.landmarks, copy.landmarks
            is_one_face = (
                a is None
                or b is None
                or np.allclose(a[:2], b[:2], atol=np.ptp(a[:2], axis=0).max())
            )
            if copy.subject and first.subject and copy.subject != first.subject and is_one_face:
                splits = " and in both splits" if copy.split != first.split else ""
                raise InputError(
                    f"{dataset.source}: {first.name} and {copy.name} are the same image, under "
                    f"subjects {first.subject!r} and {copy.subject!r}{splits}; remove one"
                )
            if copy.view != first.view and is_one_face:
                in_both_views.append(copy.name)
    if in_both_views:
        message = (
            f"{dataset.source} has the same image in both views, which flatters every figure: "
            f"{some(in_both_views)}"
        )
        warnings.warn(message, CrossfaceWarning, stacklevel=2)


def _identical_images(samples: Sequence[Sample]) -> Iterator[list[Sample]]:
    """Each set of samples with the same bytes. Only files of equal size are read."""
    by_size, by_content = defaultdict(list), defaultdict(list)
    for sample in samples:
        with suppress(OSError, ValueError):
            if isinstance(image := sample.image, Path | np.ndarray):
                size = image.stat().st_size if isinstance(image, Path) else image.nbytes
                by_size[size].append(sample)
    for sample in chain(*(alike for size, alike in by_size.items() if size and alike[1:])):
        with suppress(OSError):
            image = sample.image
            digest = (
                file_digest(image)
                if isinstance(image, Path)
                else hashlib.sha256(np.asarray(image).tobytes()).hexdigest()
            )
            by_content[digest].append(sample)
    return (same for same in by_content.values() if same[1:] and _shows_something(same[0]))


def _shows_something(sample: Sample) -> bool:
    """Whether an image is neither blank nor broken. Copies of such a file fail later anyway."""
    from PIL import Image

    pixels = sample.image
    if isinstance(pixels, Path):
        try:
            with Image.open(pixels, formats=IMAGE_FORMATS) as image:
                pixels = np.asarray(image)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            # Pillow can't open these, but the image reader can.
            return sample.name.lower().endswith((".heic", ".heif", ".pdf"))
    return isinstance(pixels, np.ndarray) and bool((pixels != pixels[0, 0]).any())
