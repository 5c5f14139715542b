"""A labelled collection of images, whatever it was read from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from crossface.arrays import Floats, Indices, Labels, Mask, Pixels

if TYPE_CHECKING:
    from PIL.Image import Image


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
