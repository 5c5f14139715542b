"""A labelled collection of images, whatever it was read from, and the checks on its labels."""

import hashlib
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from crossface.arrays import Floats, Indices, Labels, Mask, Pixels
from crossface.errors import CrossfaceWarning, InputError, unknown
from crossface.files import IMAGE_FORMATS, file_digest

if TYPE_CHECKING:
    from PIL.Image import Image

GALLERY_VIEWS = ("photo", "vis", "visible", "photos")
MAX_VIEWS = 16


@dataclass(frozen=True, eq=False)
class Sample:
    """One image of one subject in one view.

    Attributes:
        name: What messages and reports call the image.
        image: A file, an image in memory, or None where only features were saved.
        subject: Who it shows, or "" where nobody has said.
        split: "train", "test", or "" where the data have no split.
        landmarks: (x, y) rows in pixels: the two eyes; the eyes and the mouth; or the eyes, the
            nose tip and the mouth's corners. Of a pair, the one on the image's left comes first.
        groups: The manifest's other columns.
    """

    name: str
    image: "Path | Pixels | bytes | Image | None"
    subject: str
    view: str
    split: str = ""
    landmarks: Floats | None = None
    groups: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples in a fixed order. `source` names where they came from."""

    samples: tuple[Sample, ...]
    source: str = "the data"

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def subjects(self) -> Labels:
        """Each sample's subject."""
        return np.array([sample.subject for sample in self.samples], dtype=str)

    @cached_property
    def labelled(self) -> Mask:
        """Which samples have a subject."""
        named: Mask = self.subjects != ""
        return named

    @cached_property
    def views(self) -> Labels:
        """Each sample's view."""
        return np.array([sample.view for sample in self.samples], dtype=str)

    @cached_property
    def splits(self) -> Labels:
        """Each sample's split."""
        return np.array([sample.split for sample in self.samples], dtype=str)

    def take(self, rows: Indices | Mask) -> Self:
        """The samples at `rows`."""
        return replace(self, samples=tuple(self.samples[i] for i in np.arange(len(self))[rows]))


def view_name(typed: str) -> str:
    """A view's normalised name: `photo` for `Photo` or `photo `."""
    return " ".join(unicodedata.normalize("NFKC", typed).lower().split())


def resolve_view(name: str, known: Iterable[str]) -> str:
    """The one of the `known` views that `name` means, whatever its case and outer spaces."""
    views = list(dict.fromkeys(map(str, known)))
    for view in views:
        if view_name(view) == view_name(name):
            return view
    raise unknown("view", name, views)


def views_of(dataset: Dataset) -> list[str]:
    """The data's views, in the order listed. Fewer than two is an error."""
    views = list(dict.fromkeys(sample.view for sample in dataset.samples))
    if len(views) < 2:
        raise InputError(
            f"{dataset.source} has {f'one view, {views[0]!r}' if views else 'no images'}, and two "
            "views are needed; add a second, or evaluate with --protocol cross-resolution"
        )
    if len(views) > MAX_VIEWS:
        raise too_many_views(dataset.source, views)
    return views


def too_many_views(source: str, views: Sequence[str]) -> InputError:
    """The error for views that are probably subjects."""
    return InputError(
        f"{source} has {len(views)} views ({some(map(repr, views))}); if these are subjects, lay "
        "the folder out as <view>/<subject>/*, or evaluate with --protocol cross-resolution; if "
        f"they are views, keep {MAX_VIEWS} at most, and call the gallery's photo"
    )


def choose_views(dataset: Dataset, gallery_view: str | None = None) -> tuple[str, ...]:
    """The probes' views, then the gallery's: `(probe_view, gallery_view)` where there are two.

    The gallery's is `gallery_view`, else the one called photo, vis or visible, else the first.
    """
    views = views_of(dataset)
    gallery = choose_gallery_view(views, gallery_view)
    return *(view for view in views if view != gallery), gallery


def choose_gallery_view(views: Sequence[str], named: str | None) -> str:
    """The gallery's view among any number of them, by the rule of `choose_views`."""
    if named is not None:
        return resolve_view(named, views)
    return next((view for view in views if view_name(view) in GALLERY_VIEWS), views[0])


def some(names: Iterable[str], limit: int = 4) -> str:
    """The first few names, for a message."""
    listed = list(names)
    more = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more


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
