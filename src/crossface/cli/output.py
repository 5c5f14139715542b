"""Results go to standard output, and everything else to standard error."""

import io
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO


class _TolerantStream:
    """A text stream that escapes what it can't encode, and outlives its reader.

    A command that is piped into `head` still writes its files, and exits with its own status.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        encoding = self._stream.encoding or "utf-8"
        with self._discarding_once_closed():
            self._stream.write(str.encode(text, encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        with self._discarding_once_closed():
            self._stream.flush()

    @contextmanager
    def _discarding_once_closed(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


@contextmanager
def tolerant_streams() -> Iterator[None]:
    """Inside this block, neither a closed pipe nor an ASCII locale stops a command."""
    # Python has None for a stream that was closed at the start, as by `>&-`.
    out, err = (_TolerantStream(stream or io.StringIO()) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(err):
        yield


_MOST_NOTES = 10


def say(message: str) -> None:
    """Tell the user something, on one line, outside the results."""
    print(printable(message), file=sys.stderr)


def say_notes(notes: Iterable[str]) -> None:
    """Say the first few distinct notes, and count the rest."""
    distinct = list(dict.fromkeys(notes))
    for note in distinct[:_MOST_NOTES]:
        say(f"note: {note}")
    if distinct[_MOST_NOTES:]:
        say(f"note: and {len(distinct) - _MOST_NOTES:,} more; --json lists them all")


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a name can't steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_json(value: object) -> None:
    """Print strict JSON."""
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], n_labels: int = 1) -> None:
    """Print a table whose first `n_labels` columns are set left and the rest right."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = (
        Column(printable(title), justify="left" if i < n_labels else "right")
        for i, title in enumerate(header)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    # A wide console, because a figure cut short to fit the window would be a wrong figure.
    Console(markup=False, emoji=False, highlight=False, width=1000).print(table)
