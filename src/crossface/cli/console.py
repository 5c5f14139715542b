"""Results go to standard output, and everything else to standard error."""

import io
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from crossface.cli.options import is_given
from crossface.errors import Failure, InputError, Message
from crossface.files import check_output
from crossface.odds import one_in, ratio_text

if TYPE_CHECKING:
    from crossface.gallery import Candidate
    from crossface.matcher import Decision

_MOST_NOTES = 10
# A longer cell overflows its column, so that one long value doesn't pad every row.
_WIDEST_COLUMN = 200


class _TolerantStream:
    """A text stream that escapes what it can't encode, and ignores a closed pipe.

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


def say(message: str) -> None:
    """Print one line to standard error."""
    print(printable(message), file=sys.stderr)


def say_coded(kind: str, message: Message) -> None:
    """Say an error or a note, with its code."""
    say(f"{kind}: {message} [{message.code}]")


def say_failures(failures: Iterable[Failure]) -> None:
    """Name the images that were left out."""
    for failure in failures:
        say(f"warning: left out {failure} [{failure.code}]")


def say_notes(notes: Iterable[Message]) -> None:
    """Say the first few distinct notes, and count the rest."""
    distinct = list(dict.fromkeys(notes))
    for note in distinct[:_MOST_NOTES]:
        say_coded("note", note)
    if distinct[_MOST_NOTES:]:
        say(f"note: and {len(distinct) - _MOST_NOTES:,} more; --json lists them all")


def printable(text: str) -> str:
    """`text` with control characters escaped, so that a name can't control the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_json(value: object) -> None:
    """Print strict JSON."""
    print(json.dumps(value, indent=2, allow_nan=False))


def print_lines(*lines: str) -> None:
    """Print some lines of results, which may hold users' text."""
    print("\n".join(map(printable, lines)))


def print_outcome(value: object, *lines: str) -> None:
    """Print `value` as JSON if the command was given --json, and otherwise the lines."""
    print_json(value) if is_given("json") else print_lines(*lines)


def with_codes(fields: Mapping[str, Any]) -> dict[str, Any]:
    """An answer's fields plus its notes' codes. The provenance is left out, to be printed once."""
    kept = {name: value for name, value in fields.items() if name != "provenance"}
    return kept | {"note_codes": [note.code for note in fields["notes"]]}


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], n_labels: int = 1) -> None:
    """Print a table whose first `n_labels` columns are aligned left, and the rest right."""
    # Rich's own tables take 0.4 ms a row, which is most of the time of a long listing.
    from rich.cells import cell_len

    lines = [list(map(printable, row)) for row in (header, *rows)]
    columns = zip_longest(*lines, fillvalue="")
    widths = [min(max(map(cell_len, column)), _WIDEST_COLUMN) for column in columns]

    def align(column: int, cell: str) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return cell + padding if column < n_labels else padding + cell

    title, *body = ("   ".join(map(align, range(len(line)), line)).rstrip() for line in lines)
    print("\n".join([title, "─" * (sum(widths) + 3 * len(widths) - 3), *body]))


def counted(count: int, noun: str) -> str:
    """Such as "1 image" or "2 images"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def by_view(counts: dict[str, int]) -> str:
    """Such as "photo: 2, sketch: 1"."""
    return ", ".join(f"{view}: {count:,}" for view, count in counts.items())


def check_sheet(option: str, path: Path, inputs: Sequence[Path]) -> None:
    """Refuse a path for an HTML sheet that can't be written, or would overwrite an input."""
    check_output(path, inputs)
    # `inputs` doesn't list the images of a folder or a manifest, so the suffix protects those.
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{option} {path} isn't a page's name; end it in .html")


def odds_of(result: "Candidate | Decision") -> tuple[str, str]:
    """A result's estimated FMR and likelihood ratio, as text."""
    ratio = ratio_text(result.likelihood_ratio, result.ratio_bound)
    return one_in(result.estimated_fmr, result.fmr_bound), ratio
