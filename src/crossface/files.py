"""Files on disk: the kinds that are read, atomic writes, and the folders kept between runs."""

import hashlib
import os
import platform
import secrets
import shutil
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

from crossface.errors import InputError

# The formats that Pillow may open, with the quickest plugins first. Some of its other formats run
# external programs.
IMAGE_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "GIF", "TIFF", "WEBP", "JPEG2000", "AVIF")
VIDEO_SUFFIXES = frozenset(
    """264 265 3g2 3gp asf avi dav flv h264 h265 hevc m2ts m4v mjpeg mkv mov mp4 mpeg mpg mts mxf
    ogv ts vob webm wmv y4m""".split()  # noqa: SIM905
)
StrPath = str | os.PathLike[str]

_HOST = f"{zlib.crc32(os.fsencode(platform.node())):08x}"

_hashing = threading.Lock()


@contextmanager
def atomic_write(path: StrPath, *, private: bool = True) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` once the block ends well.

    A `private` file is readable by its owner only, as anything that holds faces, features,
    templates or subjects' names must be.
    """
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{draft_prefix(target.parent)}{secrets.token_hex(8)}.part")
    mode = 0o600 if private else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def draft_prefix(folder: Path) -> str:
    """How a `.part` file or folder is named, so that the next run removes it if this is killed."""
    _remove_abandoned_drafts(folder)
    return f".{_HOST}-{os.getpid()}-"


@cache
def _remove_abandoned_drafts(folder: Path) -> None:
    """Delete what killed runs left. Only this machine's processes are known to have ended."""
    for draft in folder.glob(f".{_HOST}-*-*.part"):
        from psutil import pid_exists

        with suppress(OSError, ValueError):
            if not pid_exists(int(draft.name.split("-")[1])):
                shutil.rmtree(draft) if draft.is_dir() else draft.unlink()


def check_output(output: StrPath, inputs: Iterable[StrPath]) -> None:
    """Refuse, before any work is done, an output file that is an input or can't be written."""
    target = Path(output)
    if target.is_dir():
        raise InputError(f"{target} is a folder; name a file to write")
    if target.exists() and any(Path(name).exists() and target.samefile(name) for name in inputs):
        raise InputError(f"{target} is one of the inputs; write to another file")
    folder = next(parent for parent in target.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{target} can't be written in {folder}; name another folder")


def cache_folder() -> Path:
    """The folder for cached files: `CROSSFACE_CACHE`, else the user's cache folder."""
    try:
        return Path(os.environ.get("CROSSFACE_CACHE") or user_cache_path("crossface")).expanduser()
    except RuntimeError:
        # A user with no home gets a folder that can't be made, and so no cache. A shared one,
        # such as /tmp, would let other users plant networks and features.
        return Path(os.devnull, "set-CROSSFACE_CACHE-to-a-folder")


def work_folder() -> Path:
    """The part of the cache that holds adapted networks, and unfinished training and grouping."""
    return cache_folder() / "adaptation"


def models_folder() -> Path:
    """The folder for network weights: `CROSSFACE_MODELS`, else `models` in the cache folder."""
    return Path(os.environ.get("CROSSFACE_MODELS") or cache_folder() / "models").expanduser()


def write_bytes(path: StrPath, data: bytes, *, private: bool = True) -> None:
    """`atomic_write` for contents that are at hand."""
    with atomic_write(path, private=private) as stream:
        stream.write(data)


def file_digest(path: Path) -> str:
    """A file's SHA-256. It is read again only if it has changed."""
    status = path.stat()
    with _hashing:
        return _digest(path, status.st_ino, status.st_mtime_ns, status.st_size)


@lru_cache(64)
def _digest(path: Path, *stamp: int) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
