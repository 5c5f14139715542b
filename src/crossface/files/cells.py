"""A file's bytes to rows of cells, for `tables`. Nothing here knows what a column means."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from crossface.errors import InputError
from crossface.files.blocks import CELL_END, ArrowBlock, Block
from crossface.memory import require_memory

HEADER_ROWS = 100

# In order of trust: nearly any bytes are valid Windows-1252.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]
_SEPARATORS = ",;\t"
_SPACES = " "
_NO_VALUE = re.compile(r"#[A-Z/0]+[!?]|#?N/?A|null|none", re.IGNORECASE)
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_ARROW_CHARACTERS = 1 << 20
_BLOCK_CHARACTERS = 1 << 23
_BLOCK_ROWS = 1 << 9

_Rows = Iterable[tuple[int, Sequence[str]]]


def is_number(cell: str) -> bool:
    """Whether a cell is a number, with a decimal point or comma."""
    try:
        float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return False
    return True


@dataclass(frozen=True)
class TextSheet:
    """Delimited text, whose every line ends in a line feed."""

    source: str
    text: str

    def openings(self) -> Iterator[tuple[int, str, Sequence[str]]]:
        """The first rows under each separator, as `(row, separator, cells)`."""
        for row, line in enumerate(self._head(), 1):
            for separator in _SEPARATORS:
                yield row, separator, _split(line, separator)

    def body(self, after: int, separator: str, width: int) -> list[Block]:
        """The rows below row `after`."""
        start = sum(len(line) + 1 for line in self._head()[:after])
        blocks: list[Block] = []
        for part in self._parts(start):
            quick = len(part) >= _ARROW_CHARACTERS and _is_plain(part, separator)
            if quick and (block := ArrowBlock.parse(part, after, separator, width)):
                blocks.append(block)
                start, after = start + len(part), after + len(block.rows)
                continue
            # A quoted cell may hold line ends, so past a quotation mark the text can't be cut.
            quoted = '"' in part and separator != _SPACES
            parts = self._parts(start) if quoted else [part]
            lines = (line for text in parts for line in text.split("\n")[:-1])
            blocks += _pack(self.source, self._parse(lines, after, separator), width)
            if quoted:
                break
            start, after = start + len(part), after + part.count("\n")
        return blocks

    def bare_body(self) -> list[Block]:
        """The rows from the first that ends in a number."""
        lines = {
            row: line
            for row, line in enumerate(self._head())
            if not _is_note(line)
            and is_number(re.split(r"[\s,;]", line.strip(' \t,;"'))[-1].lstrip('"'))
        }
        if not lines:
            return []
        last = lines[max(lines)]
        if ";" in last or "\t" in last.strip():
            separator = ";" if ";" in last else "\t"
        else:
            # In `1 0,25` the comma is decimal; in `1,0.25` and `1, 0.25` it separates.
            spaced = all(_ends_in_number(line.split()) for line in lines.values())
            separator = _SPACES if spaced and ", " not in last else ","
        width = len(_split(last, separator))
        first = next(
            row
            for row, line in enumerate(self._head())
            if len(cells := _split(line, separator)) >= width
            and (row in lines or (len(cells) == width and _is_faulty_entry(cells)))
        )
        return self.body(first, separator, len(_split(last.rstrip(" \t,;"), separator)))

    def _head(self) -> list[str]:
        return self.text[: 1 << 20].split("\n", HEADER_ROWS)[:-1]

    def _parts(self, start: int) -> Iterator[str]:
        while start < len(self.text):
            end = self.text.find("\n", start + _BLOCK_CHARACTERS) + 1 or len(self.text)
            yield self.text[start:end]
            start = end

    def _parse(self, lines: Iterable[str], after: int, separator: str) -> _Rows:
        if separator == _SPACES:
            for row, line in enumerate(lines, after + 1):
                yield row, [] if _is_note(line) else line.split()
            return
        ended = (line.rstrip(" ") + "\n" for line in lines)
        reader = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True)
        row = after + 1
        try:
            for cells in reader:
                yield row, cells
                row = after + reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{self.source}, row {row}: a quotation mark isn't closed, or a cell is too long; "
                'quote a whole cell, and write " inside it as ""'
            ) from error


@dataclass(frozen=True)
class WorkbookSheet:
    """One sheet of a workbook, with the methods of `TextSheet`."""

    source: str
    rows: Sequence[Sequence[str]]

    def openings(self) -> Iterator[tuple[int, str, Sequence[str]]]:
        for row, cells in enumerate(self.rows[:HEADER_ROWS], 1):
            yield row, "", cells

    def body(self, after: int, separator: str, width: int) -> list[Block]:
        return _pack(self.source, enumerate(self.rows[after:], after + 1), width)

    def bare_body(self) -> list[Block]:
        for row, _, cells in self.openings():
            if _ends_in_number(cells) or _is_faulty_entry(cells):
                return self.body(row - 1, "", len(cells))
        return []


def read_sheets(path: Path, max_rows: int) -> Sequence[TextSheet | WorkbookSheet]:
    """A workbook's sheets, or a text file as one sheet."""
    from charset_normalizer import from_bytes

    if not path.exists() or path.is_dir():
        raise InputError(f"{path} is not a file; check the path")
    require_memory(4 * path.stat().st_size, f"reading {path}", "split the file")
    data = path.read_bytes()
    if data.startswith(_WORKBOOK_MARKS):
        return _read_workbook(str(path), data, max_rows)
    if len(data) > max_rows:
        _check_length(str(path), data.count(b"\n") or data.count(b"\r"), max_rows)
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
    decoded = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default=None)
    if decoded is None or CELL_END in (text := str(decoded)):
        raise InputError(f"{path} is neither text nor a workbook; save it as CSV in UTF-8")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return [TextSheet(str(path), text if text.endswith("\n") else text + "\n")]


def _read_workbook(source: str, data: bytes, max_rows: int) -> list[WorkbookSheet]:
    from python_calamine import CalamineError, CalamineWorkbook

    sheets = []
    try:
        if data.startswith(b"PK"):
            unpacked = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).filelist)
            require_memory(5 * unpacked, f"reading {source}", "save it as CSV")
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            _check_length(source, sheet.height, max_rows)
            rows = sheet.to_python(skip_empty_area=False)
            sheets.append(WorkbookSheet(source, [list(map(_as_shown, row)) for row in rows]))
    except (CalamineError, zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise InputError(
            f"{source} is damaged, locked or not a workbook; save it again as .xlsx or CSV"
        ) from error
    return sheets


def _as_shown(value: object) -> str:
    # A workbook stores the subject 7 as 7.0.
    whole = isinstance(value, float) and value.is_integer()
    return f"{value:.0f}" if whole else str(value).replace(CELL_END, "")


def _check_length(source: str, n_rows: int, max_rows: int) -> None:
    if n_rows > max_rows + 1:
        raise InputError(f"{source} has over {max_rows:,} rows, which is the limit; split the file")


def _split(line: str, separator: str) -> list[str]:
    if separator == _SPACES:
        return line.split()
    line = line[: csv.field_size_limit()]
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _ends_in_number(cells: Sequence[str]) -> bool:
    return bool(cells) and is_number(cells[-1])


def _is_note(line: str) -> bool:
    return line.lstrip().startswith("#") and not _NO_VALUE.fullmatch(line.strip())


def _is_faulty_entry(cells: Sequence[str]) -> bool:
    """Whether a row that ends in no number is data all the same, and so is no title."""
    if not cells or _NO_VALUE.fullmatch(cells[-1].strip()):
        return bool(cells)
    return not _is_note(cells[0]) and any(map(is_number, cells))


def _is_plain(text: str, separator: str) -> bool:
    """Whether Arrow would read `text` as the row-by-row parser does."""
    if separator == _SPACES:
        return not any(mark in text for mark in ("#", '"', "\t", "  ", " \n"))
    return '"' not in text or (' "' not in text and text.count('"') % 2 == 0)


def _pack(source: str, rows: _Rows, width: int) -> list[Block]:
    """Blocks of the rows that aren't empty, each made `width` cells wide."""
    filled = (
        (row, cells if len(cells) == width else _fit(source, row, cells, width))
        for row, cells in rows
        if "".join(cells).strip()
    )
    blocks = []
    while batch := list(islice(filled, _BLOCK_ROWS)):
        numbers, cells = zip(*batch, strict=True)
        blocks.append(Block(np.array(numbers), list(map(CELL_END.join, zip(*cells, strict=True)))))
    return blocks


def _fit(source: str, row: int, cells: Sequence[str], width: int) -> Sequence[str]:
    if "".join(cells[width:]).strip():
        raise InputError(
            f"{source}, row {row}: {len(cells)} cells where the table has {width} columns; "
            "put quotation marks around a cell that holds the separator"
        )
    return [*cells[:width], *[""] * (width - len(cells))]
