"""The one reader and writer of tables: manifests, score files and results."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.errors import InputError
from crossface.files.atomic import StrPath, atomic_write
from crossface.files.sheets import NO_VALUE, Block, ByteColumn, is_number, read_sheets

MAX_ROWS = 100_000_000

_THOUSANDS = re.compile(r"\s*-?[1-9]\d{0,2},\d{3}\s*")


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
    sheets = read_sheets(Path(path), max_rows)
    nearest: tuple[int, Sequence[str]] = (-1, ())
    for sheet in sheets:
        for row, separator, cells in sheet.first_rows():
            names = tuple(map(column_name, cells))
            found = len(set(required) & set(names))
            if found == len(required):
                return Table(source, names, sheet.blocks(row, separator, len(names)))
            nearest = max(nearest, (found, names), key=lambda seen: (seen[0], len(seen[1])))
    if headerless and nearest[0] < 1:
        for sheet in sheets:
            if layout := sheet.headerless_layout():
                return Table(source, (), sheet.blocks(*layout))
    if not any(nearest[1]):
        raise InputError(f"{source} is empty; it needs the columns {', '.join(required)}")
    raise _missing(source, [name for name in required if name not in nearest[1]], nearest[1])


def frame_table(frame: DataFrame) -> Table:
    """A data frame as the table that it would be in a file. Its rows are counted from 0."""

    def text(cell: object) -> str:
        # One empty cell makes pandas hold a column of whole numbers as floats.
        return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)

    header = [column_name(str(name)) for name, _ in frame.items()]
    cells = [
        list(map(text, each.astype(object).where(each.notna(), ""))) for _, each in frame.items()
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
