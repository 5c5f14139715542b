"""From a path to a data set, whatever kind of path it is."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from crossface.datasets.benchmarks import read_benchmark
from crossface.datasets.dataset import Dataset, Sample
from crossface.datasets.folders import check_pairing, read_folder, subject_from
from crossface.datasets.manifest import SPLITS, read_manifest
from crossface.datasets.views import (
    GALLERY_VIEWS,
    choose_views,
    too_many_views,
    view_name,
    views_of,
)
from crossface.datasets.walk import Parts, find_images, is_image
from crossface.errors import InputError
from crossface.files.atomic import StrPath

_MANIFEST_NAMES = ("manifest.csv", "manifest.tsv", "manifest.xlsx")
_MOST_UNFAMILIAR_VIEWS = 4


def load_dataset(
    path: StrPath, *, subject_pattern: str | None = None, one_view: bool = False
) -> Dataset:
    """Read a manifest, a folder of views or a benchmark's own folder.

    Args:
        path: The manifest or folder. A folder that holds `manifest.csv` is read through it.
        subject_pattern: In a folder, a regular expression for the part of each name that is the
            subject. Its first group counts, if it has one.
        one_view: Take any number of views. A folder may then be laid out as `<subject>/*`, and
            a manifest needs no `view`; that view is called photo.

    Raises:
        InputError: The data can't be read, or have one view.
    """
    dataset = _read(Path(path), subject_pattern, GALLERY_VIEWS[0] if one_view else None)
    if not one_view:
        views_of(dataset)
    return dataset


def gather_images(
    paths: Iterable[StrPath],
    view: str,
    subject_pattern: str | None = None,
    labelled: bool = True,
    known_views: Sequence[str] = (),
) -> Dataset:
    """Collect image files, folders and manifests, of any number of views.

    An image file's subject is its name without the extension. Images are of `view`, unless a
    manifest's column or a folder of views says otherwise. If the subjects don't matter, `labelled`
    can be False: a manifest then needs no `subject`, and file names may repeat. A folder is one
    of views if it holds a folder named for `view`, for one of `known_views`, or photo.
    """
    samples: list[Sample] = []
    named_by_file: dict[tuple[str, str], Path] = {}
    sources = list(map(Path, paths))
    for path in sources:
        is_one_image = not path.is_dir() and is_image(str(path))
        if is_one_image:
            subject = subject_from(path.stem, subject_pattern, str(path))
            found: Sequence[Sample] = [Sample(str(path), path.absolute(), subject, view)]
        else:
            found = _read(path, subject_pattern, view, labelled, known_views).samples
            found = [replace(s, name=str(s.image)) for s in found] if sources[1:] else found
        if labelled and sources[1:] and (is_one_image or path.is_dir()):
            _check_namesakes(found, named_by_file)
        samples += found
    return Dataset(tuple(samples), str(sources[0]) if len(sources) == 1 else "the images")


def _check_namesakes(samples: Sequence[Sample], seen: dict[tuple[str, str], Path]) -> None:
    """`s1/1.jpg` and `s2/1.jpg` are more likely two people than one called 1."""
    for sample in samples:
        if isinstance(image := sample.image, Path) and image.stem == sample.subject:
            first = seen.setdefault((sample.subject, sample.view), image)
            if first.parent != image.parent:
                raise InputError(
                    f"{first} and {image} would both be subject {sample.subject!r}; if the folders "
                    "are people, name the folder above them; if not, enrol one folder at a time"
                )


def _read(
    path: Path,
    subject_pattern: str | None,
    default_view: str | None,
    labelled: bool = True,
    known_views: Sequence[str] = (),
) -> Dataset:
    if not path.exists():
        raise InputError(f"{path} doesn't exist; name a manifest or a folder of images")
    if not path.is_dir():
        if subject_pattern is not None:
            raise InputError(f"--subject-pattern is for folders, and {path} names its subjects")
        return read_manifest(path, default_view, labelled)
    if subject_pattern is None:
        for name in _MANIFEST_NAMES:
            if (path / name).is_file():
                return read_manifest(path / name, default_view, labelled)
    images = find_images(path)
    if subject_pattern is None and (benchmark := read_benchmark(path, images)):
        if default_view is None:
            return benchmark
        # One view will do, so what a reader found beside the folder isn't wanted.
        named = path.absolute()
        inside = (s for s in benchmark.samples if Path(str(s.image)).is_relative_to(named))
        return replace(benchmark, samples=tuple(inside))
    if not images:
        raise InputError(f"{path} holds no images; lay them out as <view>/<subject>/*")
    if default_view is not None and not _has_view_folders(images, [default_view, *known_views]):
        return read_folder(path, images, subject_pattern, default_view)
    dataset = read_folder(path, images, subject_pattern)
    if default_view is None:
        _check_view_folders(dataset, check_names=subject_pattern is None)
    return dataset


def _check_view_folders(dataset: Dataset, check_names: bool) -> None:
    views = views_of(dataset)
    *probe_views, gallery = choose_views(dataset)
    # In <subject>/1.jpg, <subject>/2.jpg, the files' names would pair perfectly.
    if len(views) > _MOST_UNFAMILIAR_VIEWS and gallery not in GALLERY_VIEWS:
        raise too_many_views(dataset.source, views)
    for view in probe_views if check_names else ():
        first, second = sorted((view, gallery), key=views.index)
        check_pairing(dataset, (first, second))


def _has_view_folders(images: Sequence[Parts], views: Sequence[str]) -> bool:
    """Whether the top folders are views, not subjects: one of them is named as a view."""
    below_split = (parts[1:] if view_name(parts[0]) in SPLITS else parts for parts in images)
    tops = {view_name(parts[0]) for parts in below_split if len(parts) > 1}
    return not tops.isdisjoint({*map(view_name, views), *GALLERY_VIEWS})
