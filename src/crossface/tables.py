"""The one reader and writer of tables: manifests, score files and results."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from crossface.arrays import Floats, Indices
from crossface.errors import InputError
from crossface.files import StrPath, atomic_write
from crossface.memory import require_memory

MAX_ROWS = 100_000_000

_THOUSANDS = re.compile(r"\s*-?[1-9]\d{0,2},\d{3}\s*")
# A column's cells as one array of UTF-8, which avoids a Python object for each cell.
ByteColumn: TypeAlias = NDArray[np.bytes_]
# A run of rows: their line numbers, and their cells by column.
Block: TypeAlias = tuple[Sequence[int], Sequence[Sequence[str] | ByteColumn]]

_HEADER_ROWS = 100
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]
_SEPARATORS, _SPACES = ",;\t", " "
NO_VALUE = re.compile(r"#[A-Z/0]+[!?]|#?N/?A|Err:\d+|null|none", re.IGNORECASE)
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Small enough to stay in the processor's cache, and not to start the garbage collector.
_CHUNK_BYTES, _BLOCK_ROWS = 1 << 18, 256
_WIDEST_PLAIN_ROW = 1000


@runtime_checkable
class DataFrame(Protocol):
    """A pandas data frame, known without importing pandas."""

    def items(self) -> Iterable[tuple[Any, Any]]: ...

    def itertuples(self) -> Iterable[Any]: ...


class Table:
    """A table's cells, kept as raw text until a column is asked for as text or as numbers.

    Attributes:
        columns: Names as `column_name` spells them; "1", "2", ... in a file with no header.
    """

    def __init__(self, source: str, header: Sequence[str], blocks: Iterable[Block]) -> None:
        # A list of cells is joined into one string, which is a tenth of its size.
        self._blocks = [
            (rows, [each if isinstance(each, np.ndarray) else "\0".join(each) for each in columns])
            for rows, columns in blocks
            if rows
        ]
        if not self._blocks:
            raise InputError(f"{source} has no rows below its header; add some")
        self.source, self.has_header = source, bool(header)
        self.columns = tuple(header or (str(i + 1) for i in range(len(self._blocks[0][1]))))

    def __len__(self) -> int:
        return sum(len(rows) for rows, _ in self._blocks)

    def where(self, index: int) -> str:
        """The file and the row that an editor shows for entry `index`, to begin a message."""
        for rows, _ in self._blocks:
            if index < len(rows):
                return f"{self.source}, row {rows[index]}"
            index -= len(rows)
        raise IndexError(index)

    def text(self, column: str) -> list[str]:
        """A column's cells without their outer spaces. `007` stays `007`."""
        return list(map(str.strip, self._cells(column)))

    def labels(self, column: str) -> tuple[Indices, list[str]]:
        """A column of few distinct values, as `(codes, names)`: entry i is `names[codes[i]]`."""
        codes, names = [], _Codes()
        for part in self._parts(column):
            if isinstance(part, str):
                codes.append(names.of(part.split("\0")))
            else:  # Score files repeat a label on many rows in turn, so look up each run once.
                runs = np.flatnonzero(np.append(True, part[1:] != part[:-1]))
                codes.append(names.of(part[runs].tolist()).repeat(np.diff(runs, append=len(part))))
        return np.concatenate(codes), list(names.tidied)

    def numbers(self, column: str) -> Floats:
        """A column as float64, with a decimal point or comma. An empty cell or `n/a` is NaN."""
        parts = (p.split("\0") if isinstance(p, str) else p.tolist() for p in self._parts(column))
        try:
            return np.fromiter(map(float, chain.from_iterable(parts)), np.float64, len(self))
        except ValueError:
            self._check_commas(column)
        values = np.empty(len(self))
        for index, cell in enumerate(self._cells(column)):
            try:
                values[index] = float(cell.replace(",", ".").replace("−", "-").strip() or "nan")
            except ValueError:
                if NO_VALUE.fullmatch(cell.strip()):
                    values[index] = np.nan
                    continue
                raise InputError(
                    f"{self.where(index)}: {cell.strip()[:40]!r} in column {column!r} is not a "
                    "number; write it like 0.25"
                ) from None
        return values

    def _check_commas(self, column: str) -> None:
        """Refuse a column whose commas may separate thousands."""
        first = next((i for i, cell in enumerate(self._cells(column)) if "," in cell), None)
        if first is None:
            return
        grouped = all(_THOUSANDS.fullmatch(cell) for cell in self._cells(column) if "," in cell)
        if grouped and any(is_number(cell) and "," not in cell for cell in self._cells(column)):
            problem = "may be a decimal or thousands"
        elif any("." in cell for cell in self._cells(column)):
            problem = "has a comma, and the column has points too"
        else:
            return
        raise InputError(
            f"{self.where(first)}: {self.text(column)[first][:40]!r} in column {column!r} "
            f"{problem}; write numbers like 1234.5"
        )

    def _cells(self, column: str) -> Iterator[str]:
        return chain.from_iterable(
            part.split("\0") if isinstance(part, str) else map(bytes.decode, part.tolist())
            for part in self._parts(column)
        )

    def _parts(self, column: str) -> list[str | ByteColumn]:
        """A column's cells in each block."""
        if column not in self.columns:
            raise _missing(self.source, [column], self.columns)
        if self.columns.count(column) > 1:
            raise InputError(f"{self.source} has two columns called {column!r}; remove one")
        at = self.columns.index(column)
        return [columns[at] for _, columns in self._blocks]


class _Codes(dict[str | bytes, int]):
    """Numbers cells in order of first appearance. Cells that `tidy` makes equal share a number."""

    def __init__(self) -> None:
        self.tidied: dict[str, int] = {}

    def __missing__(self, cell: str | bytes) -> int:
        name = tidy(cell if isinstance(cell, str) else cell.decode())
        self[cell] = code = self.tidied.setdefault(name, len(self.tidied))
        return code

    def of(self, cells: Sequence[str | bytes]) -> Indices:
        return np.fromiter(map(self.__getitem__, cells), np.int32, len(cells))


def read_table(
    path: StrPath, required: Sequence[str], *, headerless: bool = False, max_rows: int = MAX_ROWS
) -> Table:
    """Read delimited text or a workbook.

    Args:
        path: The file. Its content decides how it is read, whatever its extension.
        required: Column names. The header is the first row that holds them all, so titles and
            notes may stand above it.
        headerless: Where there is no such row, take the rows from the first that ends in a
            number. Spaces may then separate the columns, and lines that start with # are notes.
        max_rows: A longer file is refused before it is parsed.

    Raises:
        InputError: The file isn't such a table, or has no rows.
    """
    source = str(path)
    sheets = _read_sheets(Path(path), max_rows)
    nearest: tuple[int, Sequence[str]] = (-1, ())
    for sheet in sheets:
        for row, splits in enumerate(zip(*map(sheet.head, _SEPARATORS), strict=True), 1):
            for separator, cells in zip(_SEPARATORS, splits, strict=True):
                names = tuple(map(column_name, cells))
                found = len(set(required) & set(names))
                if found == len(required):
                    return Table(source, names, sheet.blocks(row, separator, len(names)))
                nearest = max(nearest, (found, names), key=lambda seen: (seen[0], len(seen[1])))
    for sheet in sheets if headerless and nearest[0] < 1 else ():
        if layout := _bare_layout(sheet.head(separator := sheet.bare_separator())):
            return Table(source, (), sheet.blocks(layout[0], separator, layout[1]))
    if not any(nearest[1]):
        raise InputError(f"{source} is empty; it needs the columns {', '.join(required)}")
    raise _missing(source, [name for name in required if name not in nearest[1]], nearest[1])


def frame_table(frame: DataFrame) -> Table:
    """A data frame as the table that it would be in a file. Its rows are counted from 0."""
    header = [column_name(str(name)) for name, _ in frame.items()]
    cells = [
        list(map(_as_shown, each.astype(object).where(each.notna(), "")))
        for _, each in frame.items()
    ]
    return Table("the data frame", header, [(range(len(cells[0]) if cells else 0), cells)])


def _missing(source: str, missing: Sequence[str], found: Sequence[str]) -> InputError:
    seen = ", ".join(name for name in found if name)[:120]
    return InputError(
        f"{source} has no column {' or '.join(map(repr, missing))} (found: {seen!r}); "
        "add it to the header row, or rename a column"
    )


def tidy(text: str) -> str:
    """`text` without outer spaces, in NFC, and with plain spaces for no-break ones."""
    return unicodedata.normalize("NFC", text.strip().replace("\N{NO-BREAK SPACE}", " "))


def column_name(title: str) -> str:
    """A column's normalised name: `left_eye_x` for `Left Eye X` or `left-eye-x`."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", title).strip().lower())


@lru_cache(maxsize=1 << 16)
def spreadsheet_safe(text: str) -> str:
    """`text`, behind an apostrophe if a spreadsheet would run it as a formula."""
    risky = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if risky and not is_number(text) else text


def write_table(path: StrPath, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 CSV atomically, for its owner only. Text stays text in a spreadsheet."""
    with atomic_write(path) as stream:
        text = io.TextIOWrapper(stream, "utf-8", "backslashreplace", newline="")
        csv.writer(text).writerows(
            [spreadsheet_safe(cell) if isinstance(cell, str) else cell for cell in row]
            for row in chain([header], rows)
        )
        text.detach()


def is_number(cell: str) -> bool:
    """Whether a cell is a number, with a decimal point or comma."""
    try:
        float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return False
    return True


@dataclass(frozen=True)
class _Text:
    """Delimited text in UTF-8, with LF line ends."""

    source: str
    data: bytes

    def head(self, separator: str) -> list[list[str]]:
        """The cells of the rows that may be the header."""
        if separator == _SPACES:
            return [line.split() for line in self._lines]
        lines = ([line[: csv.field_size_limit()]] for line in self._lines)
        return [
            next(csv.reader(each, delimiter=separator, skipinitialspace=True), []) for each in lines
        ]

    def bare_separator(self) -> str:
        """The separator of a file with no header, from its last line that ends in a number."""
        lines = [
            line
            for line in self._lines
            if not _is_note(line)
            and is_number(re.split(r"[\s,;]", line.strip(' \t,;"'))[-1].lstrip('"'))
        ]
        last = lines[-1] if lines else ""
        if ";" in last or "\t" in last.strip():
            return ";" if ";" in last else "\t"
        # In `1 0,25` the comma is decimal; in `1,0.25` and `1, 0.25` it separates.
        is_spaced = all(is_number(line.split()[-1]) for line in lines)
        return _SPACES if is_spaced and ", " not in last else ","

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
                    f"{self.source}, row {row + _count_lines(batch)[-1]}: a quotation mark isn't "
                    'closed, or a cell is too long; quote a whole cell, and write " inside it as ""'
                ) from error
            if not batch:
                return
            numbers = (
                [row + n for n in _count_lines(batch)]
                if quoted
                else range(row, row + len(batch) + 1)
            )
            yield _block(self.source, numbers[:-1], batch, width)
            row = numbers[-1]

    @cached_property
    def _lines(self) -> list[str]:
        lines = self.data[: 1 << 20].splitlines()[:_HEADER_ROWS]
        return [line.decode(errors="ignore") for line in lines]


@dataclass(frozen=True)
class _Worksheet:
    """One sheet of a workbook, with the methods of `_Text`. Its cells need no separator."""

    source: str
    rows: list[list[str]]

    def head(self, separator: str) -> list[list[str]]:
        return self.rows[:_HEADER_ROWS]

    def bare_separator(self) -> str:
        return ""

    def blocks(self, after: int, separator: str, width: int) -> Iterator[Block]:
        yield _block(self.source, range(after + 1, len(self.rows) + 1), self.rows[after:], width)


def _read_sheets(path: Path, max_rows: int) -> Sequence[_Text | _Worksheet]:
    """A workbook's sheets, or a text file as one sheet."""
    if not path.exists() or path.is_dir():
        raise InputError(f"{path} is not a file; check the path")
    require_memory(4 * path.stat().st_size, f"reading {path}", "split the file")
    data = path.read_bytes()
    too_long = InputError(f"{path} has over {max_rows:,} rows, which is the limit; split the file")
    if data.startswith(_WORKBOOK_MARKS):
        sheets = _read_workbook(str(path), data)
        if any(sheet.height > max_rows + 1 for sheet in sheets):
            raise too_long
        cells = (sheet.to_python(skip_empty_area=False) for sheet in sheets)
        return [
            _Worksheet(str(path), [list(map(_as_shown, row)) for row in rows]) for rows in cells
        ]
    if b"\0" in data or not data.isascii():
        from charset_normalizer import from_bytes

        # Its statistics misjudge tables of names and numbers, so a one-byte sample turns them off.
        # A byte order mark then decides. Without one, UTF-8 is taken if it is valid.
        text = from_bytes(data, steps=1, chunk_size=1, threshold=10, cp_isolation=_ENCODINGS).best()
        if text is None or b"\0" in (data := text.output()):
            raise InputError(f"{path} is neither text nor a workbook; save it as CSV in UTF-8")
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if len(data) > max_rows and data.count(b"\n") > max_rows + 1:
        raise too_long
    if b'"' in data:  # A strict parser refuses spaces after a line's last quotation mark.
        data = re.sub(rb'" +(?![^\n])', b'"', data)
    return [_Text(str(path), data)]


def _block(source: str, numbers: Sequence[int], rows: list[list[str]], width: int) -> Block:
    """The rows that aren't empty, each made `width` cells wide."""
    if set(map(len, rows)) == {width}:
        columns = list(zip(*rows, strict=True))
        if all(map(str.strip, columns[0])):
            return numbers, columns
    filled = {}
    for row, cells in zip(numbers, rows, strict=True):
        if "".join(cells[width:]).strip():
            raise InputError(
                f"{source}, row {row}: {len(cells)} cells where the table has {width} columns; put "
                "quotation marks around a cell that holds the separator"
            )
        if "".join(cells).strip():
            filled[row] = cells[:width] + [""] * (width - len(cells))
    return list(filled), list(zip(*filled.values(), strict=True))


def _bare_layout(head: list[list[str]]) -> tuple[int, int] | None:
    """Where the entries of a table with no header start, and how many columns they have."""
    filled = [
        cells[: max((i for i, c in enumerate(cells, 1) if c.strip()), default=0)] for cells in head
    ]
    entries = [row for row in filled if row and is_number(row[-1]) and not _is_note(row[0])]
    if not entries:
        return None
    width = len(entries[-1])
    # A full row with no number in its last cell may be a faulty entry, and not a title.
    return next(
        (at, width)
        for at, cells in enumerate(head)
        if len(cells) >= width and not _is_note(cells[0])
        if filled[at] in entries or (len(filled[at]) <= width and _is_entry(cells[:width]))
    )


def _is_entry(cells: Sequence[str]) -> bool:
    return bool(NO_VALUE.fullmatch(cells[-1].strip())) or any(map(is_number, cells))


def _count_lines(rows: list[list[str]]) -> list[int]:
    """How many lines come before each row, and in all. A quoted cell may hold line ends."""
    return list(accumulate((1 + "".join(cells).count("\n") for cells in rows), initial=0))


def _split_plain(chunk: bytes, separator: str, width: int) -> list[ByteColumn] | None:
    """Split lines that hold no quotation mark with NumPy, several times as fast as `csv` does.

    Returns:
        The columns, or None if a line may be blank, a comment, ragged or much longer than the rest.
    """
    text = np.frombuffer(chunk.removesuffix(b"\n") + b"\n" + bytes(_WIDEST_PLAIN_ROW), np.uint8)
    is_line_end = text == ord("\n")
    ends = np.flatnonzero(is_line_end | (text == ord(separator)))
    n_rows = np.count_nonzero(is_line_end)
    if len(ends) != n_rows * width or not is_line_end[ends[width - 1 :: width]].all():
        return None
    starts = np.append(0, ends[:-1] + 1).reshape(-1, width).T.copy()
    lengths = ends.reshape(-1, width).T - starts
    initials, sizes = text[starts[0]], np.maximum(lengths.max(axis=1), 1)
    if not (lengths[0].all() and ord("#") < initials.min() <= initials.max() < 128):
        return None
    # `str.split` takes other white space for a separator too.
    if separator == _SPACES and (not lengths.all() or re.search(rb"[^\n -~]", chunk)):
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


def _read_workbook(source: str, data: bytes) -> list[Any]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if data.startswith(b"PK"):
            unpacked = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).filelist)
            require_memory(5 * unpacked, f"reading {source}", "save it as CSV")
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        return [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
    except (CalamineError, zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise InputError(
            f"{source} is damaged, locked or not a workbook; save it again as .xlsx or CSV"
        ) from error


def _as_shown(cell: object) -> str:
    """A cell as text. Workbooks and data frames both hold the subject 7 as 7.0."""
    return f"{cell:.0f}" if isinstance(cell, float) and cell.is_integer() else str(cell)


def _is_note(line: str) -> bool:
    return line.lstrip().startswith("#") and not NO_VALUE.fullmatch(line.strip())
