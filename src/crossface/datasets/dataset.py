"""A labelled collection of images, whatever it was read from, and the names of its views."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from crossface.arrays import Floats, Indices, Labels, Mask, Pixels
from crossface.errors import InputError, unknown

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
