"""Load a data set from manifests, folders or a benchmark's files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from crossface.datasets import folders
from crossface.datasets.benchmarks import read_benchmark
from crossface.datasets.dataset import (
    GALLERY_VIEWS,
    Dataset,
    Sample,
    choose_views,
    too_many_views,
    view_name,
    views_of,
)
from crossface.datasets.folders import Parts, find_images, names_video, read_folder
from crossface.datasets.manifest import SPLITS, LabelRule, read_frame, read_manifest
from crossface.errors import InputError
from crossface.files import StrPath
from crossface.tables import DataFrame

_MANIFEST_NAMES = ("manifest.csv", "manifest.tsv", "manifest.xlsx")
_MOST_UNFAMILIAR_VIEWS = 4
_VIDEO_VIEW = "video"
_ENROL_APART = (
    "if the folders are people, name the folder above them; if not, give the files other names"
)


def load_dataset(
    path: StrPath | DataFrame, *, subject_pattern: str | None = None, one_view: bool = False
) -> Dataset:
    """Read a manifest, a folder of views or a benchmark's own folder.

    Args:
        path: The manifest or folder. A folder that holds `manifest.csv` is read through it.
            A pandas data frame is a manifest.
        subject_pattern: In a folder, a regular expression for the part of each name that is the
            subject. Its first group counts, if it has one.
        one_view: Take any number of views. A folder may then be laid out as `<subject>/*`, and
            a manifest needs no `view`; that view is called photo.

    Returns:
        The samples. Where a manifest gives no subject, a sample's is "".

    Raises:
        InputError: The data can't be read, or have one view.
    """
    if isinstance(path, DataFrame):
        dataset = read_frame(path, GALLERY_VIEWS[0] if one_view else None)
    else:
        dataset = load_datasets([path], subject_pattern, one_view=one_view)
    if not one_view:
        views_of(dataset)
    return dataset


def load_datasets(
    paths: Sequence[StrPath], subject_pattern: str | None, *, unpaired: bool = False, one_view: bool
) -> Dataset:
    """Read several manifests and folders as one. Among several, a folder may itself be a view.

    Videos that are named directly make a view called video, with no subjects.

    Args:
        unpaired: Whether the subjects will be ignored, so that their names needn't pair.
    """
    sources = list(dict.fromkeys(map(Path, paths)))
    folders = {
        path: find_images(path)
        for path in sources
        if path.is_dir() and (subject_pattern is not None or not _manifest_in(path))
    }
    if subject_pattern is None:
        folders = {path: each for path, each in folders.items() if not read_benchmark(path, each)}
    videos = list(filter(names_video, sources))
    views = _folders_that_are_views(folders, bool(videos)) if sources[1:] and not one_view else {}
    parts, named_by_file = [], dict[tuple[str, str], Path]()
    for path in (path for path in sources if path not in videos):
        # If folders and manifests are mixed, the pattern applies only to the folders.
        pattern = subject_pattern if path in folders or not folders else None
        if path in views:
            parts.append(read_folder(path, folders[path], pattern, views[path]))
        else:
            parts.append(_read(path, pattern, GALLERY_VIEWS[0] if one_view else None, "optional"))
        if path in folders and sources[1:] and not (unpaired or one_view):
            _check_namesakes(parts[-1].samples, named_by_file, "rename one, or use a manifest")
    parts += [Dataset((Sample(str(v), v.absolute(), "", _VIDEO_VIEW),), str(v)) for v in videos]
    dataset = join_datasets(parts)
    if len(folders) == len(sources) and not one_view:
        _check_view_folders(dataset, check_names=subject_pattern is None and not unpaired)
    return dataset


def join_datasets(parts: Sequence[Dataset]) -> Dataset:
    """One data set of several. One name is one subject, and data with no split are for training."""
    if len(parts) == 1:
        return parts[0]
    unsplit = "train" if any(sample.split for part in parts for sample in part.samples) else ""
    samples = (
        replace(
            s, name=str(s.image if isinstance(s.image, Path) else s.name), split=s.split or unsplit
        )
        for part in parts
        for s in part.samples
    )
    return Dataset(tuple(samples), " and ".join(part.source for part in parts))


def _folders_that_are_views(
    folders: Mapping[Path, Sequence[Parts]], beside_videos: bool
) -> dict[Path, str]:
    """The folders that hold one view's images rather than a folder a view, each with its view."""
    names = {path: view_name(path.resolve().name) for path in folders}
    known = {
        names[path]
        for path, images in folders.items()
        if names[path] in GALLERY_VIEWS or any(len(parts) == 1 for parts in images)
    }
    known |= {_VIDEO_VIEW} if beside_videos else set()
    for tops in map(_top_folders, folders.values()):
        known |= set() if tops.isdisjoint(GALLERY_VIEWS) else tops
    return {
        path: names[path]
        for path, images in folders.items()
        if known and images and not _has_view_folders(images, list(known))
    }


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
    labels: LabelRule = "required" if labelled else "paths"
    for path in sources:
        is_one_image = not path.is_dir() and folders.is_image(str(path))
        if is_one_image:
            subject = folders.subject_from(path.stem, subject_pattern, str(path))
            found: Sequence[Sample] = [Sample(str(path), path.absolute(), subject, view)]
        else:
            found = _read(path, subject_pattern, view, labels, known_views).samples
            found = [replace(s, name=str(s.image)) for s in found] if sources[1:] else found
        if labelled and sources[1:] and (is_one_image or path.is_dir()):
            _check_namesakes(found, named_by_file, _ENROL_APART)
        samples += found
    return Dataset(tuple(samples), str(sources[0]) if len(sources) == 1 else "the images")


def _check_namesakes(
    samples: Sequence[Sample], seen: dict[tuple[str, str], Path], cure: str
) -> None:
    """Refuse files such as `s1/1.jpg` and `s2/1.jpg`, which would both be subject 1."""
    for sample in samples:
        if isinstance(image := sample.image, Path) and image.stem == sample.subject:
            first = seen.setdefault((sample.subject, sample.view), image)
            if first.parent != image.parent:
                raise InputError(
                    f"{first} and {image} would both be subject {sample.subject!r}; {cure}"
                )


def _read(
    path: Path,
    subject_pattern: str | None,
    default_view: str | None,
    labels: LabelRule,
    known_views: Sequence[str] = (),
) -> Dataset:
    if not path.exists():
        raise InputError(f"{path} doesn't exist; name a manifest or a folder of images")
    if not path.is_dir():
        if subject_pattern is not None:
            raise InputError(f"--subject-pattern is for folders, and {path} names its subjects")
        return read_manifest(path, default_view, labels)
    if subject_pattern is None and (manifest := _manifest_in(path)):
        return read_manifest(manifest, default_view, labels)
    images = find_images(path)
    if subject_pattern is None and (benchmark := read_benchmark(path, images)):
        if default_view is None:
            return benchmark
        # The caller needs only one view, so drop any images from a neighbouring folder.
        named = path.absolute()
        inside = (s for s in benchmark.samples if Path(str(s.image)).is_relative_to(named))
        return replace(benchmark, samples=tuple(inside))
    if not images:
        raise InputError(f"{path} holds no images; lay them out as <view>/<subject>/*")
    if default_view is not None and not _has_view_folders(images, [default_view, *known_views]):
        return read_folder(path, images, subject_pattern, default_view)
    return read_folder(path, images, subject_pattern)


def _manifest_in(folder: Path) -> Path | None:
    return next((folder / name for name in _MANIFEST_NAMES if (folder / name).is_file()), None)


def _check_view_folders(dataset: Dataset, check_names: bool) -> None:
    views = views_of(dataset)
    *probe_views, gallery = choose_views(dataset)
    # In <subject>/1.jpg, <subject>/2.jpg, the files' names would pair perfectly.
    if len(views) > _MOST_UNFAMILIAR_VIEWS and gallery not in GALLERY_VIEWS:
        raise too_many_views(dataset.source, views)
    for view in probe_views if check_names else ():
        first, second = sorted((view, gallery), key=views.index)
        folders.check_pairing(dataset, (first, second))


def _has_view_folders(images: Sequence[Parts], views: Sequence[str]) -> bool:
    """Whether the top folders are views, not subjects: one of them is named as a view."""
    return not _top_folders(images).isdisjoint({*map(view_name, views), *GALLERY_VIEWS})


def _top_folders(images: Sequence[Parts]) -> set[str]:
    below_split = (parts[1:] if view_name(parts[0]) in SPLITS else parts for parts in images)
    return {view_name(parts[0]) for parts in below_split if len(parts) > 1}
