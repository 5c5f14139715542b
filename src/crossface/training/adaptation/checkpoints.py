"""The state of unfinished training, kept in the cache so that running it again resumes it."""

import hashlib
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError

from crossface import __version__
from crossface.errors import InputError
from crossface.features.cache import clear_cache
from crossface.features.store import FeatureStore
from crossface.files import work_folder, write_bytes


class Checkpoint:
    """One network's state. A cache that can't be written or read costs only the resuming."""

    def __init__(self, path: Path, interval: float = 30) -> None:
        self.path, self._interval, self._written = path, interval, time.monotonic()

    @property
    def is_due(self) -> bool:
        """Whether `interval` seconds have passed since it was last written."""
        return time.monotonic() - self._written >= self._interval

    def read(self) -> dict[str, Any]:
        """The arrays that were last written, if any."""
        with suppress(OSError, SafetensorError):
            return safetensors.numpy.load(self.path.read_bytes())
        return {}

    def write(self, arrays: Mapping[str, Any]) -> None:
        with suppress(OSError):
            write_bytes(self.path, safetensors.numpy.save(dict(arrays)))
        self._written = time.monotonic()


class Checkpoints:
    """All that a run keeps for resuming."""

    def __init__(self) -> None:
        self._paths: list[Path] = []

    def open(self, settings: object, arrays: Iterable[Any]) -> Checkpoint:
        """The checkpoint of the training that has these settings and these data."""
        digest = hashlib.sha256(repr((__version__, settings)).encode())
        for array in arrays:
            digest.update(array.tobytes())
        self._paths.append(work_folder() / f"{digest.hexdigest()[:32]}.checkpoint")
        return Checkpoint(self._paths[-1])

    def keep_features(self, store: FeatureStore) -> FeatureStore:
        """The store, with what it extracts kept on disk too."""
        names = ascii([record.sample.name for record in store.records])
        digest = hashlib.sha256(names.encode()).hexdigest()
        self._paths.append(work_folder() / f"{digest[:32]}.features")
        return replace(store, cache=self._paths[-1])

    def delete(self) -> None:
        for path in self._paths:
            with suppress(OSError):
                clear_cache(path)


_current: ContextVar[Checkpoints | None] = ContextVar("checkpoints", default=None)


@contextmanager
def resumable() -> Iterator[Checkpoints]:
    """A run's checkpoints, which are deleted after the block unless it is cut off.

    A block inside another shares that one's, so an evaluation keeps its finished folds.
    """
    if outer := _current.get():
        yield outer
        return
    token = _current.set(checkpoints := Checkpoints())
    try:
        yield checkpoints
    except InputError:
        checkpoints.delete()
        raise
    else:
        checkpoints.delete()
    finally:
        _current.reset(token)
