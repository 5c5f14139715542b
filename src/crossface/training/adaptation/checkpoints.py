"""The files of unfinished training, kept in the cache so that running it again resumes it."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from crossface.errors import InputError
from crossface.features.cache import clear_cache
from crossface.files import work_folder

_files: ContextVar[list[Path]] = ContextVar("work_files")


@contextmanager
def resumable() -> Iterator[None]:
    """A block whose work files are deleted when it ends, unless it is interrupted or crashes.

    A block inside another leaves its files to that one, so an evaluation keeps its finished folds.
    """
    if _files.get(None) is not None:
        yield
        return
    token, is_over = _files.set([]), False
    try:
        yield
        is_over = True
    except InputError:
        is_over = True
        raise
    finally:
        for path in _files.get() if is_over else ():
            with suppress(OSError):
                clear_cache(path)
        _files.reset(token)


def work_file(suffix: str, settings: str, arrays: Iterable[Any] = ()) -> Path:
    """Where the current `resumable` block keeps the work that has these settings and data."""
    digest = hashlib.sha256(settings.encode())
    for array in arrays:
        digest.update(array.tobytes())
    path = work_folder() / f"{digest.hexdigest()[:32]}{suffix}"
    _files.get().append(path)
    return path
