"""Lists of pairs: a table with the columns probe and gallery, or a file in LFW's format."""

import os
import re
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from crossface.arrays import Labels, Mask
from crossface.datasets.dataset import Sample, view_name
from crossface.datasets.manifest import MAX_IMAGES, filled, locate
from crossface.errors import InputError
from crossface.files import StrPath
from crossface.memory import require_memory
from crossface.tables import DataFrame, Table, frame_table, read_table

SIDES = ("probe", "gallery")

_LFW_HEADER = re.compile(rb"(\xef\xbb\xbf)?\d+([ \t]+\d+)?\s*[\r\n]\S+[ \t]+\d+[ \t]+\d+\s")
_LFW_COLUMNS = (*SIDES, "same", "fold", "probe_subject", "gallery_subject")
_LFW_LINE = re.compile(r"\s*(\S+)\s+([0-9]{1,9})\s+(?:(\S+)\s+)?([0-9]{1,9})\s*")
_NUMBER = re.compile(r"-?[01]([.,]0*)?(E\+00)?")
_SAME = dict.fromkeys(("1", "true", "yes", "same"), True)
_SAME |= dict.fromkeys(("0", "-1", "false", "no", "different"), False)
_BYTES_A_PAIR = 2000


@dataclass(frozen=True, eq=False)
class PairList:
    """Pairs of images, in the order of the table that lists them. An empty cell has no image."""

    table: Table
    samples: list[tuple[Sample, Sample]]

    def same(self) -> Mask:
        """Which pairs show one person, by the column `same`."""
        codes, typed = self.table.labels("same")
        # A spreadsheet may write 1 as 1.0 or 1E+00.
        spelled = [
            f"{float(t.replace(',', '.')):g}" if _NUMBER.fullmatch(t) else t.lower() for t in typed
        ]
        for code, label in enumerate(typed):
            if spelled[code] not in _SAME:
                raise InputError(
                    f"{self.table.where(int(np.argmax(codes == code)))}: same is {label!r}; "
                    "write 1 for one person and 0 for two"
                )
        return np.array([_SAME[label] for label in spelled])[codes]

    def column(self, name: str) -> Labels | None:
        """A column's cells, or None if there is no such column. An empty cell is an error."""
        if name not in self.table.columns:
            return None
        return np.array(filled(self.table, name, self.table.text(name)))


def read_pairs(source: StrPath | DataFrame, folder: StrPath | None = None) -> PairList:
    """Read a list of pairs.

    Args:
        folder: Where paths start from: by default the file's own, or the current one for a frame.
    """
    if isinstance(source, DataFrame):
        table, folder = frame_table(source), Path(folder or ".")
    else:
        path, folder = Path(source), Path(folder or Path(source).parent)
        table = _read_lfw(path) if _is_lfw(path) else read_table(path, SIDES, max_rows=MAX_IMAGES)
    require_memory(len(table) * _BYTES_A_PAIR, f"reading {table.source}", "split the list")
    sample, sides = cache(partial(_sample, folder.absolute())), []
    for side in SIDES:
        stated = f"{side}_view" in table.columns
        views = table.text(f"{side}_view") if stated else [""] * len(table)
        sides.append(map(sample, table.text(side), views))
    return PairList(table, list(zip(sides[0], sides[1], strict=True)))


def is_pair_list(path: Path) -> bool:
    """Whether a file lists pairs, and not images."""
    if not os.path.isfile(path) or path.suffix.lower() == ".npz":  # noqa: PTH113
        return False
    try:
        return _is_lfw(path) or "path" not in read_table(path, SIDES, max_rows=MAX_IMAGES).columns
    except InputError:
        return False


def _sample(folder: Path, name: str, view: str) -> Sample:
    image = locate(folder, name.replace("\\", "/")) if name else None
    return Sample(name, image, "", view_name(view))


def _is_lfw(path: Path) -> bool:
    if not os.path.isfile(path):  # noqa: PTH113 (Path's raises on a long name)
        return False
    with path.open("rb") as stream:
        return bool(_LFW_HEADER.match(stream.read(1000)))


def _read_lfw(path: Path) -> Table:
    """LFW's list as a table. Its first line is `[folds] pairs`, counting one kind in one fold."""
    first, *lines = path.read_text("utf-8-sig", "surrogateescape").splitlines()
    n_folds, n_alike = [1, *map(int, first.split())][-2:]
    listed = {number: line for number, line in enumerate(lines, 2) if line.strip()}
    if len(listed) != 2 * n_folds * n_alike:
        raise InputError(
            f"{path} lists {len(listed):,} pairs, and its first line promises "
            f"{2 * n_folds * n_alike:,}; use the whole file"
        )
    rows = []
    for position, (number, line) in enumerate(listed.items()):
        if not (found := _LFW_LINE.fullmatch(line)):
            raise InputError(f"{path}, row {number}: write 'name 1 2', or 'name 1 other 2'")
        names = found[1], found[3] or found[1]
        images = (f"{n}/{n}_{int(i):04}.jpg" for n, i in zip(names, found.group(2, 4), strict=True))
        fold = position // (2 * n_alike) + 1
        rows.append((*images, str(int(names[0] == names[1])), str(fold), *names))
    columns = dict(zip(_LFW_COLUMNS, zip(*rows, strict=True), strict=True))
    if n_folds == 1:
        del columns["fold"]
    return Table(str(path), list(columns), [(list(listed), list(columns.values()))])
