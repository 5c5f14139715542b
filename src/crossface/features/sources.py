"""Whatever users hand in as images (files, sets, tables or plain vectors), as a list of records."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from numbers import Number
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from crossface.datasets import Dataset, Sample, gather_images, resolve_view
from crossface.datasets.dataset import view_name
from crossface.datasets.folders import is_image
from crossface.errors import InputError
from crossface.features.extractors import Feature
from crossface.features.feature_file import is_feature_file
from crossface.features.records import Record
from crossface.features.store import FeatureStore
from crossface.learners.rows import as_rows
from crossface.vision.faces import Locator
from crossface.vision.images import ImageSource, as_image, image_name, is_one_image
from crossface.vision.video import is_video

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
GivenVectors: TypeAlias = ArrayLike | Mapping[str, ArrayLike]
"""One vector, or one row a sample. A model of several features takes `{feature name: rows}`."""


class FaceSet:
    """Images of one person, which are pooled into one template. It goes wherever an image does.

    Better images weigh more, and those that can't be used are left out. A threshold holds for a
    set as it does for one image, whether its images are near copies or independent.

    Args:
        images: Any number of images, or a folder of them. A video counts if it shows one person.
        name: What results call the set. By default, its first image and their number.
        force: Pool them even if some clearly show someone else. Without it, such a set is refused.

    Example:
        ```py
        matcher.compare([FaceSet(frames), FaceSet("visitor/")], "photos")
        ```
    """

    def __init__(self, images: "Images", name: str = "", force: bool = False) -> None:
        # An iterator can be read only once, and a set may be used many times.
        is_iterator = hasattr(images, "__next__") and not hasattr(images, "read")
        self.images: Images = list(images) if is_iterator else images  # type: ignore[arg-type]
        self.name = name
        self.force = force


Probe: TypeAlias = ImageSource | FaceSet
"""What gives one template: an image, a video of one person, or a set."""


Images: TypeAlias = Probe | Dataset | FeatureStore | Iterable[Probe | Dataset | FeatureStore]
"""One or several of: those, a folder, a manifest, saved features, a `Dataset` or a store."""


def gather(
    images: Images,
    locator: Locator | None,
    views: Sequence[str] = (),
    view: str | None = None,
    *,
    labelled: bool = False,
    subject_pattern: str | None = None,
    kind: str = "image",
) -> list[Record]:
    """A record for each image, in order. Its sample's view is "" where nothing states one.

    Args:
        locator: How the model finds faces. Features that were made another way are refused.
        views: The model's views, which folders may be named for.
        view: The images' view. Of data that name their own views, only this one is taken.
        labelled: Whether subjects matter, and so must be named without ambiguity.
        kind: What messages call an image that has no name.
    """
    is_single = isinstance(images, Dataset | FeatureStore) or is_one_image(images)
    sources: list[Any] = [images] if is_single else list(images)  # type: ignore[arg-type]
    records: list[Record] = []
    for source in _read_paths(sources, views, labelled, subject_pattern):
        if isinstance(source, FeatureStore):
            _check_locator(source, locator)
            records += _of_view(source.records, view, views)
        elif isinstance(source, Dataset):
            records += _of_view(list(map(Record, source.samples)), view, views)
        else:
            records.append(record_of(source, view, None, len(records), kind, locator))
    return records


def record_of(
    image: Probe,
    view: str | None,
    landmarks: Any = None,
    position: int | None = 0,
    kind: str = "image",
    locator: Locator | None = None,
) -> Record:
    """The record of one image or set. A set's saved features must have been made by `locator`."""
    if isinstance(image, FaceSet):
        members = gather(image.images, locator, (), view, kind=f"set {(position or 0) + 1}, image")
        if not members or landmarks is not None:
            raise InputError("a set takes one image or more, and their landmarks from a manifest")
        others = f" and {len(members) - 1:,} more" if len(members) > 1 else ""
        name = image.name or members[0].sample.name + others
        sample = Sample(name, None, image.name, view or "")
        return Record(sample, members=tuple(members), forced=image.force)
    image = as_image(image)
    name = image_name(image, position, kind)
    source = Path(image).absolute() if isinstance(image, str | os.PathLike) else image
    return Record(Sample(name, source, "", view or "", landmarks=landmarks))


def names_one_image(source: object) -> bool:
    """Whether `source` is one image, and not a folder, a table or a list of them."""
    if isinstance(source, str | os.PathLike):
        return not _names_data(Path(source), alone=True)
    return not isinstance(source, Dataset | FeatureStore) and is_one_image(source)


def _names_data(path: Path, alone: bool) -> bool:
    """Whether a path is a folder, a table or saved features.

    A file of unknown type is a table only if it is given `alone`. In a list, it is a bad image.
    """
    if os.path.isdir(path) or is_feature_file(path):  # noqa: PTH112 (Path's raises on a long name)
        return True
    is_table = path.suffix.lower() in _TABLE_SUFFIXES or (alone and os.path.isfile(path))  # noqa: PTH113
    return is_table and not (is_image(str(path)) or is_video(path))


def _read_paths(
    sources: Sequence[Any], views: Sequence[str], labelled: bool, subject_pattern: str | None
) -> Iterator[Any]:
    """The sources, with folders, manifests, labelled images and feature files opened as data."""

    def is_listed(source: object) -> bool:
        if not isinstance(source, str | os.PathLike) or is_feature_file(source):
            return False
        path = Path(source)
        return _names_data(path, len(sources) == 1) or (labelled and is_image(str(path)))

    for listed, group in groupby(sources, is_listed):
        if listed:
            yield gather_images(group, "", subject_pattern, labelled, views)
        else:
            yield from (FeatureStore.open(s) if is_feature_file(s) else s for s in group)


def _of_view(records: Sequence[Record], view: str | None, known: Sequence[str]) -> list[Record]:
    """The records in `view`, and those of no stated view, which are given it."""
    if view is None:
        return list(records)
    named = [name for name in dict.fromkeys(each.sample.view for each in records) if name]
    # If the data have one view and the model doesn't know its name, it is taken to be `view`.
    if len(named) > 1 or set(map(view_name, named)) & set(map(view_name, known)):
        wanted = resolve_view(view, named)
        records = [record for record in records if record.sample.view in (wanted, "")]
    return [
        each if each.sample.view == view else replace(each, sample=replace(each.sample, view=view))
        for each in records
    ]


def _check_locator(store: FeatureStore, locator: Locator | None) -> None:
    """Refuse features whose faces were found another way. Those made elsewhere aren't checked."""
    if locator and store.locator and store.locator.options != locator.options:
        raise InputError(
            f"the features of {store.source} are made with {store.locator.options}, and the "
            f"model's with {locator.options}; extract them the model's way, or give the images"
        )


def are_vectors(source: object) -> bool:
    """Whether `source` holds numbers, and not paths, images or saved features."""
    if isinstance(source, list | tuple):
        return bool(source) and are_vectors(source[0])
    if isinstance(source, np.ndarray | np.generic):
        return source.dtype.kind in "biuf"
    return isinstance(source, Mapping | Number) or hasattr(source, "__array__")


def vector_records(
    given: Any, features: Sequence[Feature], view: str | None, kind: str
) -> list[Record]:
    """A record for each row. `features` are those that the model reads."""
    if isinstance(given, Mapping):
        read = {str(each): each for feature in features for each in feature.walk()}
        tables = {read[name]: _rows(given[name], name) for name in read if name in given}
    else:
        tables = {features[0]: _rows(given, f"the {kind}s")} if len(features) == 1 else {}
    if len({len(rows) for rows in tables.values()}) != 1:
        names = ", ".join(f"{str(feature)!r}: vectors" for feature in features)
        raise InputError(f"this model reads {{{names}}}; pass that, with as many rows in each")
    return [
        Record(
            Sample(f"{kind} {i}", None, "", view or ""), vectors=dict(zip(tables, row, strict=True))
        )
        for i, row in enumerate(zip(*tables.values(), strict=True))
    ]


def _rows(vectors: Any, name: str) -> Any:
    is_one = len(np.shape(vectors[:1] if isinstance(vectors, list | tuple) else vectors)) == 1
    return as_rows([vectors] if is_one else vectors, name).astype(np.float32, copy=False)
