"""The record of what was done: each answer's provenance, and a log with a line for each action."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import crossface
from crossface.errors import ImageError, InputError, Message, StorageError

Line = Mapping[str, Any]

_case = ContextVar[str | None]("case", default=None)


@contextmanager
def for_case(reference: str | None) -> Iterator[None]:
    """Add a reference to every answer and log line that is made inside this block."""
    token = _case.set(reference)
    try:
        yield
    finally:
        _case.reset(token)


@dataclass(frozen=True)
class Provenance:
    """The model and gallery that gave an answer, and when.

    Attributes:
        model: The model's fingerprint.
        revision: The gallery's. It changes with its model, subjects, templates or metadata.
        where: The filter of a search that was narrowed.
        time: In UTC, as ISO 8601.
    """

    model: str
    revision: str | None = None
    where: Mapping[str, list[str]] | None = None
    case: str | None = field(default_factory=_case.get)
    time: str = field(default_factory=lambda: datetime.now(UTC).isoformat("T", "milliseconds"))
    version: str = crossface.__version__


class Log:
    """A file of JSON lines that only its owner can read. With no path, nothing is written.

    Raises:
        StorageError: The file can't be written, now or when a line is added.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = None if path is None else Path(path).absolute()
        self._append(b"")

    def __bool__(self) -> bool:
        return self.path is not None

    def write(self, action: str, provenance: Provenance, *lines: Line) -> None:
        """Put some lines on disk. Call it before an answer is given, or a change is committed."""
        if self and lines:
            shared = {"action": action, **vars(provenance)}
            self._append("".join(f"{json.dumps({**shared, **each})}\n" for each in lines).encode())

    @contextmanager
    def attempt(self, action: str, provenance: Callable[[], Provenance]) -> Iterator[None]:
        """Write a line if the block raises `ImageError`."""
        try:
            yield
        except ImageError as error:
            if self:
                self.write(action, provenance(), refusal(error.message))
            raise

    def _append(self, data: bytes) -> None:
        if self.path is None:
            return
        # It is opened for each write, so that it can be rotated.
        try:
            with open(self.path, "a+b", 0, opener=partial(os.open, mode=0o600)) as stream:
                is_file = self.path.is_file()
                if is_file and stream.tell():
                    stream.seek(0)
                    if stream.read(1) != b"{":
                        raise InputError(f"{self.path} is not a log; give --log another file")
                    # A full disk may have cut the last line short.
                    stream.seek(-1, os.SEEK_END)
                    data = b"\n" * (stream.read(1) != b"\n") + data
                    self.path.chmod(0o600)
                while data:
                    data = data[stream.write(data) :]
                if is_file:
                    os.fsync(stream.fileno())
        except OSError as error:
            raise StorageError(
                f"the log {self.path} can't be written ({error.strerror}), so the action was "
                "stopped; free some space, or name another file"
            ) from error


def refusal(reason: Message) -> Line:
    """The line for an image or a pair that got no answer."""
    verdict = "declined" if reason.code == "declined" else "failed"
    return {"verdict": verdict, "reason": reason, "code": reason.code}
