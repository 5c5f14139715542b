"""What users hand in, from files to images in memory, as one list of pictures."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from crossface.arrays import Indices
from crossface.datasets import Dataset, gather_images, resolve_view
from crossface.datasets.views import view_name
from crossface.errors import InputError
from crossface.gallery.pictures import Picture
from crossface.matcher import FeatureStore, Matcher
from crossface.matcher.saved import is_feature_file
from crossface.vision.images import ImageSource, image_name

Images: TypeAlias = Dataset | ImageSource | Sequence[ImageSource]


def known_view(matcher: Matcher, view: str) -> str:
    """A view's name as the model has it. An untrained model takes any."""
    if matcher.trained:
        return resolve_view(view, matcher.views)
    if not view_name(view) or not view.isprintable():
        raise InputError(f"{view!a} is no name for a view; give one such as photo")
    return view_name(view)


def collect_pictures(
    matcher: Matcher,
    images: Images,
    view: str,
    *,
    other_views: bool,
    labelled: bool,
    subject_pattern: str | None = None,
) -> list[Picture]:
    """The pictures in `images`, in order. Those in memory have no subject.

    They are of `view`, except that data which name their own views keep them if `other_views`
    are wanted, and else give only their images of `view`.
    """
    sources: list[Any] = list(images) if isinstance(images, list | tuple | Iterator) else [images]
    only = None if other_views else view
    pictures: list[Picture] = []
    for on_disk, group in groupby(sources, _names_images):
        for source in [gather_images(group, view, subject_pattern, labelled)] if on_disk else group:
            if isinstance(source, Dataset):
                pictures += _from_dataset(source.take(_rows_of(source, only)))
            elif is_feature_file(source):
                store = FeatureStore.open(source)
                pictures += _from_store(matcher, store.take(_rows_of(store.dataset, only)))
            else:
                pictures.append(Picture(image_name(source, len(pictures)), source, "", view))
    return pictures


def check_assumed_view(matcher: Matcher, pictures: Sequence[Picture], assumed: str) -> None:
    """Refuse to assume a view for images whose folder is named for the model's other one."""
    others = set(matcher.views if matcher.trained else ()) - {assumed}
    for picture in pictures:
        folder = view_name(picture.image.parent.name) if isinstance(picture.image, Path) else ""
        if folder in others and picture.view == assumed:
            raise InputError(
                f"{picture.name} lies in a folder called {folder}, and would be taken as "
                f"{assumed}; say which with --view {folder} or --view {assumed}"
            )


def _names_images(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and not is_feature_file(source)


def _rows_of(dataset: Dataset, view: str | None) -> Indices:
    if view is None or not len(dataset):
        return np.arange(len(dataset))
    return np.flatnonzero(dataset.views == resolve_view(view, dataset.views))


def _from_dataset(dataset: Dataset) -> list[Picture]:
    return [
        Picture(
            s.name, b"" if s.image is None else s.image, s.subject, s.view, s.landmarks, s.groups
        )
        for s in dataset.samples
    ]


def _from_store(matcher: Matcher, store: FeatureStore) -> list[Picture]:
    embedded = matcher.embed(store)
    return [
        replace(picture, settled=embedded.failures.get(row) or embedded.templates[row])
        for row, picture in enumerate(_from_dataset(store.dataset))
    ]
