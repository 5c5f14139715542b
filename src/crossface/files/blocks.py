"""A run of a table's rows, held compactly. Both kinds of block give the same cells."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import count
from typing import Any, Self

import numpy as np

from crossface.arrays import Floats, Indices

CELL_END = "\0"


@dataclass(frozen=True, eq=False)
class Block:
    """Rows that were parsed one by one.

    Attributes:
        rows: Their numbers, as an editor shows them.
        columns: Each column as one string, which is a tenth the size of a list.
    """

    rows: Indices | range
    columns: Sequence[Any]

    def cells(self, at: int) -> list[str]:
        return str(self.columns[at]).split(CELL_END)

    def labels(self, at: int) -> tuple[Indices, list[str]]:
        """Each cell's code, and the distinct cells in the order of their first use."""
        seen: dict[str, int] = defaultdict(count().__next__)
        return np.fromiter(map(seen.__getitem__, self.cells(at)), np.int32), list(seen)

    def numbers(self, at: int) -> Floats:
        """Raises ValueError unless each cell is a plain number."""
        return np.fromiter(map(float, self.cells(at)), np.float64)


class ArrowBlock(Block):
    """Regular lines, parsed by Arrow on all cores. That repays its import from a megabyte on."""

    @classmethod
    def parse(cls, text: str, after: int, separator: str, width: int) -> Self | None:
        """The lines that follow row `after`, or None unless each is one row of `width` cells."""
        arrow, csv, compute = map(import_module, ("pyarrow", "pyarrow.csv", "pyarrow.compute"))
        names = list(map(str, range(width)))
        data = np.frombuffer(text.encode(), np.uint8)
        try:
            table = csv.read_csv(
                arrow.py_buffer(data),
                csv.ReadOptions(column_names=names),
                csv.ParseOptions(delimiter=separator),
                csv.ConvertOptions(column_types=dict.fromkeys(names, arrow.string())),
            )
        except arrow.ArrowInvalid:
            return None
        shortest = compute.min(compute.binary_length(table[0])).as_py()
        blank = not shortest or compute.any(compute.utf8_is_space(table[0])).as_py()
        if blank or len(table) != np.count_nonzero(data == ord("\n")):
            return None
        return cls(range(after + 1, after + 1 + len(table)), table.columns)

    def cells(self, at: int) -> list[str]:
        return list(self.columns[at].to_pylist())

    def labels(self, at: int) -> tuple[Indices, list[str]]:
        coded = self.columns[at].dictionary_encode().combine_chunks()
        return coded.indices.to_numpy(), coded.dictionary.to_pylist()

    def numbers(self, at: int) -> Floats:
        try:
            return np.asarray(self.columns[at].cast("float64"))
        except ValueError:
            # Python reads more spellings, such as a number with spaces around it.
            return super().numbers(at)
