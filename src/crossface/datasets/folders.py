"""Find the images under a folder, laid out as `<view>/<subject>/*` or `<view>/<subject>.jpg`."""

import errno
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from crossface.datasets.dataset import Dataset, Sample, view_name
from crossface.datasets.manifest import SPLITS
from crossface.errors import InputError
from crossface.files import IMAGE_FORMATS, VIDEO_SUFFIXES
from crossface.tables import tidy

# Subject patterns to suggest when names nearly pair. Those that keep most of a name come first.
_PAIRING_PATTERNS = (
    *(rf"^[^-_ .]+(?:[-_ .][^-_ .]+){{{n}}}" for n in (3, 2, 1)),
    r"^[^-_ .]+",
    r"[^-_ .]+$",
    r"^\D*\d+",
    r"0*(\d+)",
)
Parts = tuple[str, ...]

_SUFFIXES = frozenset(
    """avif bmp gif heic heif j2k jfif jp2 jpe jpeg jpg jpx pbm pdf pfm pgm png pnm ppm tif tiff
    webp""".split()  # noqa: SIM905
)
# RAW files can't be read. They are listed so that they are reported, and not skipped.
_RAW_SUFFIXES = ("arw", "cr2", "cr3", "dng", "nef", "orf", "pef", "raf", "rw2", "srw")
_LISTED_SUFFIXES = _SUFFIXES.union(VIDEO_SUFFIXES, _RAW_SUFFIXES)
# What archivers, desktops and network drives leave in a folder.
_CLUTTER = frozenset(
    """__macosx __pycache__ thumbs.db desktop.ini $recycle.bin recycler @eadir #recycle @recycle
    #snapshot ~snapshot @recently-snapshot @transcode lost+found""".split()  # noqa: SIM905
)
_LIVE_PHOTO_MARK, _LARGEST_LIVE_PHOTO = b"com.apple.quicktime.content.identifier", 30_000_000


def read_folder(
    root: Path, images: Sequence[Parts], subject_pattern: str | None, view: str | None = None
) -> Dataset:
    """The `images` below `root`. With a `view`, they are all of it, with no folder for views.

    Everything may lie under `train/` and `test/`, which then give the split.
    """
    nested = [parts for parts in images if len(parts) > 1]
    has_split = bool(nested) and all(view_name(parts[0]) in SPLITS for parts in nested)
    depth = has_split + (view is None)
    base = root.absolute()
    samples = []
    for parts in images:
        if len(parts) <= depth:
            raise InputError(
                f"{root.joinpath(*parts)} is in no view's folder; lay images out as "
                "<view>/<subject>/* or <view>/<subject>.jpg, or list them in a manifest"
            )
        name = "/".join(parts)
        label = parts[depth] if len(parts) > depth + 1 else Path(parts[depth]).stem
        subject = subject_from(label, subject_pattern, f"{root}/{name}")
        split = SPLITS[view_name(parts[0])] if has_split else ""
        its_view = view_name(parts[depth - 1]) if view is None else view
        samples.append(Sample(name, base / name, subject, its_view, split))
    return Dataset(tuple(samples), str(root))


def subject_from(label: str, pattern: str | None, file: str) -> str:
    """The part of a file's or folder's name that `pattern`, or its first group, matches."""
    if pattern is None:
        return tidy(label)
    try:
        subject = _match(pattern, label)
    except re.error as error:
        raise InputError(f"--subject-pattern isn't a regular expression: {error}") from None
    if not subject:
        raise InputError(
            f"{file}: --subject-pattern finds no subject in {label!r}; change one of them"
        )
    return subject


def _match(pattern: str, label: str) -> str:
    found = re.search(pattern, tidy(label))
    return tidy(found[min(found.re.groups, 1)] or "") if found else ""


def check_pairing(dataset: Dataset, views: tuple[str, str]) -> None:
    """Refuse names that would pair across the views if a part of them were left out."""
    first, second = (
        list(dict.fromkeys(s.subject for s in dataset.samples if s.view == view)) for view in views
    )
    n_paired = len(set(first) & set(second))
    if n_paired == min(len(first), len(second)):
        return
    found = {pattern: _near_pairs(first, second, pattern) for pattern in _PAIRING_PATTERNS}
    pattern, pairs = max(found.items(), key=lambda entry: len(entry[1]))
    if len(pairs) >= (1 if n_paired else 2):
        examples = "; ".join(f"{views[0]}/{a} and {views[1]}/{b}" for a, b in pairs[:2])
        raise InputError(
            f"{dataset.source}: names nearly pair ({examples}); to pair them, add "
            f"--subject-pattern {shlex.quote(pattern)}, or list the images in a manifest"
        )


def _near_pairs(first: Sequence[str], second: Sequence[str], pattern: str) -> list[tuple[str, str]]:
    """The names of two views that differ, and that `pattern` would make one subject."""
    ours, theirs = ({_match(pattern, name): name for name in names} for names in (first, second))
    if "" in ours or "" in theirs:
        return []
    pairs = [(name, theirs[key]) for key, name in ours.items() if key in theirs]
    pairs = [(a, b) for a, b in pairs if a.lower() != b.lower()]
    if set(first).isdisjoint(second):
        return pairs
    # Where other names pair as they are, two people may just share a first name. So one name must
    # extend the other, and the pattern must merge nobody within a view.
    merges = len(ours) < len(first) or len(theirs) < len(second)
    return [] if merges else [(a, b) for a, b in pairs if a in b or b in a]


def find_images(root: Path) -> list[Parts]:
    """Each image's path below `root`, in natural order.

    Links are followed, but not in circles. A dead one is listed, since it may have led to images.
    """
    above = frozenset(map(_identity, root.resolve().parents))
    return list(_walk(os.fspath(root), (), above))


def _walk(folder: str, parts: Parts, above: frozenset[tuple[int, int]]) -> Iterator[Parts]:
    identity = _identity(folder)
    if identity in above:
        return
    entries = sorted(os.scandir(folder), key=lambda entry: natural_order(entry.name))
    stills = {e.name.rpartition(".")[0] for e in entries if _suffix(e.name) in _SUFFIXES}
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
            continue
        if entry.name.rpartition(".")[0] in stills and _repeats_a_photo(Path(entry.path)):
            continue
        # For a link to itself, DirEntry.is_dir raises, and os.path.isdir returns False.
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
            yield from _walk(entry.path, (*parts, entry.name), above | {identity})
        elif _is_dead_link(entry) or (is_image(entry.path) and not _is_text_pdf(entry.path)):
            yield *parts, entry.name


def _repeats_a_photo(path: Path) -> bool:
    """Whether a file with the same stem as a photo is its RAW original or its live-photo clip."""
    if _suffix(path.name) == "mov":
        with suppress(OSError):
            is_short = path.is_file() and path.stat().st_size < _LARGEST_LIVE_PHOTO
            return is_short and _LIVE_PHOTO_MARK in path.read_bytes()
    return _suffix(path.name) in _RAW_SUFFIXES


def _is_dead_link(entry: os.DirEntry[str]) -> bool:
    try:
        if entry.is_symlink():
            entry.stat()
    except OSError as error:
        return error.errno != errno.ELOOP
    return False


def _identity(folder: str | Path) -> tuple[int, int]:
    status = Path(folder).stat()
    return status.st_dev, status.st_ino


def is_image(path: str) -> bool:
    """Whether a file is named as an image or a video, or is an image under another name."""
    if _suffix(path) in _LISTED_SUFFIXES:
        return True
    if not Path(path).is_file():
        return False
    from PIL import Image

    try:
        Image.open(path, formats=IMAGE_FORMATS).close()
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
    return True


def names_video(path: Path) -> bool:
    """Whether a file is named as a video, or as an image that may be animated."""
    return _suffix(path.name) in (*VIDEO_SUFFIXES, "gif", "webp") and path.is_file()


def _suffix(name: str) -> str:
    return name.rpartition(".")[2].lower()


def _is_text_pdf(path: str) -> bool:
    """Whether a file is a PDF with no picture in it, and so a note rather than a scan."""
    if not (path.lower().endswith(".pdf") and os.access(path, os.R_OK)):
        return False
    return not re.search(rb"/Subtype\s*/Image", Path(path).read_bytes())


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts s2 before s10."""
    pieces = re.split(r"([0-9]{1,18})", name.lower())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name
