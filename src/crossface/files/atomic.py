"""Writes that leave either the old file or the whole new one."""

import os
import platform
import secrets
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from crossface.errors import InputError

StrPath = str | os.PathLike[str]

_HOST = f"{zlib.crc32(os.fsencode(platform.node())):08x}"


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
