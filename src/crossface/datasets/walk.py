"""Find the images and videos under a folder."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from crossface.files import IMAGE_FORMATS, VIDEO_SUFFIXES

Parts = tuple[str, ...]

_SUFFIXES = frozenset(
    """avif bmp gif heic heif j2k jfif jp2 jpe jpeg jpg jpx pbm pdf pfm pgm png pnm ppm tif tiff
    webp""".split()  # noqa: SIM905
)
# They can't be read, and are listed so that they are reported.
_RAW_SUFFIXES = ("arw", "cr2", "cr3", "dng", "nef", "orf", "pef", "raf", "rw2", "srw")
_LISTED_SUFFIXES = _SUFFIXES.union(VIDEO_SUFFIXES, _RAW_SUFFIXES)
# What archivers, desktops and network drives leave in a folder.
_CLUTTER = frozenset(
    """__macosx __pycache__ thumbs.db desktop.ini $recycle.bin recycler @eadir #recycle @recycle
    #snapshot ~snapshot @recently-snapshot @transcode lost+found""".split()  # noqa: SIM905
)
_LIVE_PHOTO_MARK, _LARGEST_LIVE_PHOTO = b"com.apple.quicktime.content.identifier", 30_000_000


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
        # A link that leads to itself makes DirEntry raise, where os.path answers no.
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
            yield from _walk(entry.path, (*parts, entry.name), above | {identity})
        elif _is_dead_link(entry) or (is_image(entry.path) and not _is_text_pdf(entry.path)):
            yield *parts, entry.name


def _repeats_a_photo(path: Path) -> bool:
    """Whether a file that is named as a photo is its RAW original, or a live photo's clip."""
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
