"""Decode a text file or a workbook and split it into cells, for `tables`."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from crossface.errors import InputError
from crossface.memory import require_memory

# A column's cells in UTF-8, which makes no Python object for each.
ByteColumn: TypeAlias = NDArray[np.bytes_]
# A run of rows: their line numbers, and their cells by column.
Block: TypeAlias = tuple[Sequence[int], Sequence[Sequence[str] | ByteColumn]]

_HEADER_ROWS = 100
# In order of trust: nearly any bytes are valid Windows-1252.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]
_SPACES = " "
NO_VALUE = re.compile(r"#[A-Z/0]+[!?]|#?N/?A|Err:\d+|null|none", re.IGNORECASE)
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Small enough to stay in the processor's cache, and not to start the garbage collector.
_CHUNK_BYTES, _BLOCK_ROWS = 1 << 18, 256
_WIDEST_PLAIN_ROW = 1000


def is_number(cell: str) -> bool:
    """Whether a cell is a number, with a decimal point or comma."""
    try:
        float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return False
    return True


@dataclass(frozen=True)
class Sheet:
    """Delimited text in UTF-8, with LF line ends."""

    source: str
    data: bytes

    def first_rows(self) -> Iterator[tuple[int, str, list[str]]]:
        """The rows that may be the header under each separator, as `(row, separator, cells)`."""
        for row, line in enumerate(self._head(), 1):
            for separator in ",;\t":
                yield row, separator, _split(line, separator)

    def headerless_layout(self) -> tuple[int, str, int] | None:
        """The arguments of `blocks` for the rows from the first that ends in a number."""
        head = self._head()
        lines = {
            row: line
            for row, line in enumerate(head)
            if not _is_note(line)
            and is_number(re.split(r"[\s,;]", line.strip(' \t,;"'))[-1].lstrip('"'))
        }
        if not lines:
            return None
        last = lines[max(lines)]
        if ";" in last or "\t" in last.strip():
            separator = ";" if ";" in last else "\t"
        else:
            # In `1 0,25` the comma is decimal; in `1,0.25` and `1, 0.25` it separates.
            spaced = all(is_number(line.split()[-1]) for line in lines.values())
            separator = _SPACES if spaced and ", " not in last else ","
        width = len(_split(last, separator))
        first = next(
            row
            for row, line in enumerate(head)
            if len(cells := _split(line, separator)) >= width
            and (row in lines or (len(cells) == width and _is_faulty_entry(cells)))
        )
        return first, separator, len(_split(last.rstrip(" \t,;"), separator))

    def blocks(self, after: int, separator: str, width: int) -> Iterator[Block]:
        """The rows below row `after` that aren't empty, each made `width` cells wide."""
        stream, row = io.BytesIO(self.data), after + 1
        for _ in range(after):
            stream.readline()
        while chunk := stream.read(_CHUNK_BYTES) + stream.readline():
            if b'"' in chunk:  # A quoted cell may run on past the chunk's last line.
                yield from self._parse(chunk + stream.read(), row, separator, width)
            elif columns := _split_plain(chunk, separator, width):
                yield range(row, row + len(columns[0])), columns
                row += len(columns[0])
            else:
                yield from self._parse(chunk, row, separator, width)
                row += chunk.count(b"\n")

    def _parse(self, chunk: bytes, row: int, separator: str, width: int) -> Iterator[Block]:
        """The blocks of any lines, of which the first is line number `row`."""
        lines = io.TextIOWrapper(io.BytesIO(chunk), "utf-8")
        rows: Iterator[list[str]] = (
            ([] if "#" in line and _is_note(line) else line.split() for line in lines)
            if separator == _SPACES
            else csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        )
        quoted = b'"' in chunk
        while True:
            batch: list[list[str]] = []
            try:
                batch.extend(islice(rows, _BLOCK_ROWS))
            except csv.Error as error:
                raise InputError(
                    f"{self.source}, row {_row_numbers(batch, row)[-1]}: a quotation mark isn't "
                    'closed, or a cell is too long; quote a whole cell, and write " inside it as ""'
                ) from error
            if not batch:
                return
            numbers = _row_numbers(batch, row) if quoted else range(row, row + len(batch) + 1)
            yield self._block(numbers[:-1], batch, width)
            row = numbers[-1]

    def _block(self, numbers: Sequence[int], rows: list[list[str]], width: int) -> Block:
        if set(map(len, rows)) == {width}:
            columns = list(zip(*rows, strict=True))
            if all(map(str.strip, columns[0])):
                return numbers, columns
        filled = {}
        for row, cells in zip(numbers, rows, strict=True):
            if "".join(cells[width:]).strip():
                raise InputError(
                    f"{self.source}, row {row}: {len(cells)} cells where the table has {width} "
                    "columns; put quotation marks around a cell that holds the separator"
                )
            if "".join(cells).strip():
                filled[row] = cells[:width] + [""] * (width - len(cells))
        return list(filled), list(zip(*filled.values(), strict=True))

    def _head(self) -> list[str]:
        lines = self.data[: 1 << 20].splitlines()[:_HEADER_ROWS]
        return [line.decode(errors="ignore") for line in lines]


def read_sheets(path: Path, max_rows: int) -> list[Sheet]:
    """A workbook's sheets, or a text file as one sheet."""
    if not path.exists() or path.is_dir():
        raise InputError(f"{path} is not a file; check the path")
    require_memory(4 * path.stat().st_size, f"reading {path}", "split the file")
    data = path.read_bytes()
    if data.startswith(_WORKBOOK_MARKS):
        return list(_read_workbook(str(path), data, max_rows))
    if b"\0" in data or not data.isascii():
        data = _as_utf8(path, data)
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if len(data) > max_rows:
        _check_length(str(path), data.count(b"\n"), max_rows)
    if b'"' in data:  # A strict parser refuses spaces after a line's last quotation mark.
        data = re.sub(rb'" +(?![^\n])', b'"', data)
    return [Sheet(str(path), data)]


def _as_utf8(path: Path, data: bytes) -> bytes:
    from charset_normalizer import from_bytes

    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
    decoded = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default=None)
    if decoded is None or b"\0" in (data := str(decoded).encode()):
        raise InputError(f"{path} is neither text nor a workbook; save it as CSV in UTF-8")
    return data


def _split_plain(chunk: bytes, separator: str, width: int) -> list[ByteColumn] | None:
    """Split lines that hold no quotation mark with NumPy, several times as fast as `csv` does.

    Returns:
        The columns, or None if a line may be blank, a comment, ragged or much longer than the rest.
    """
    text = np.frombuffer(chunk.removesuffix(b"\n") + b"\n" + bytes(_WIDEST_PLAIN_ROW), np.uint8)
    is_line_end = text == ord("\n")
    ends, n_rows = (
        np.flatnonzero(is_line_end | (text == ord(separator))),
        np.count_nonzero(is_line_end),
    )
    if len(ends) != n_rows * width or not is_line_end[ends[width - 1 :: width]].all():
        return None
    starts = np.append(0, ends[:-1] + 1).reshape(-1, width).T.copy()
    lengths = ends.reshape(-1, width).T - starts
    initials, sizes = text[starts[0]], np.maximum(lengths.max(axis=1), 1)
    if not (lengths[0].all() and ord("#") < initials.min() <= initials.max() < 128):
        return None
    if separator == _SPACES and not (lengths.all() and _has_only_spaces(chunk)):
        return None
    if sizes.sum() > min(4 * len(chunk) / n_rows, _WIDEST_PLAIN_ROW):
        return None
    columns = []
    for start, length, size in zip(starts, lengths, sizes.tolist(), strict=True):
        # Take `size` bytes from each cell's start, and zero those that lie past its end.
        cells = np.ndarray(len(text) - size, f"S{size}", text, strides=(1,))[start]
        kept = np.tri(size + 1, size, -1, np.uint8).take(length, axis=0)
        columns.append((cells.view(np.uint8) * kept.ravel()).view(cells.dtype))
    return columns


def _has_only_spaces(chunk: bytes) -> bool:
    """Whether `str.split` would find no white space in these lines but the space itself."""
    return chunk.isascii() and not any(byte in chunk for byte in b"\t\v\f\x1c\x1d\x1e\x1f")


def _read_workbook(source: str, data: bytes, max_rows: int) -> Iterator[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if data.startswith(b"PK"):
            unpacked = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).filelist)
            require_memory(5 * unpacked, f"reading {source}", "save it as CSV")
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for name in book.sheet_names:
            sheet, text = book.get_sheet_by_name(name, load_merged_cells=False), io.StringIO()
            _check_length(source, sheet.height, max_rows)
            rows = sheet.to_python(skip_empty_area=False)
            writer = csv.writer(text, delimiter=";", lineterminator="\n")
            writer.writerows(map(_as_shown, row) for row in rows)
            yield Sheet(source, text.getvalue().encode())
    except (CalamineError, zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise InputError(
            f"{source} is damaged, locked or not a workbook; save it again as .xlsx or CSV"
        ) from error


def _as_shown(value: object) -> str:
    # A workbook stores the subject 7 as 7.0. Line breaks are removed to keep row numbers right.
    whole = isinstance(value, float) and value.is_integer()
    return f"{value:.0f}" if whole else re.sub(r"[\0\r\n]+", " ", str(value))


def _check_length(source: str, n_rows: int, max_rows: int) -> None:
    if n_rows > max_rows + 1:
        raise InputError(f"{source} has over {max_rows:,} rows, which is the limit; split the file")


def _row_numbers(rows: list[list[str]], first: int) -> list[int]:
    """The line on which each row starts, and the next. A quoted cell may hold line ends."""
    return list(accumulate((1 + "".join(cells).count("\n") for cells in rows), initial=first))


def _split(line: str, separator: str) -> list[str]:
    if separator == _SPACES:
        return line.split()
    line = line[: csv.field_size_limit()]
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _is_note(line: str) -> bool:
    return line.lstrip().startswith("#") and not NO_VALUE.fullmatch(line.strip())


def _is_faulty_entry(cells: Sequence[str]) -> bool:
    """Whether a row with no number in its last cell is a bad entry rather than a title."""
    if NO_VALUE.fullmatch(cells[-1].strip()):
        return True
    return not _is_note(cells[0]) and any(map(is_number, cells))
