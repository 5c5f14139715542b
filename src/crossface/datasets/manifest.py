"""Tables that list images: manifests, with a row for each, and lists of pairs, LFW's included."""

import os
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Literal

import numpy as np

from crossface.arrays import Floats, Labels, Mask
from crossface.datasets.dataset import Dataset, Sample, view_name
from crossface.errors import InputError
from crossface.files import StrPath
from crossface.memory import require_memory
from crossface.tables import DataFrame, Table, frame_table, read_table

MAX_IMAGES = 10_000_000
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
FOLD_COLUMN = re.compile(r"split_(\d+|dev)")

LabelRule = Literal["required", "optional", "paths"]
"""Whether each row needs a subject. With "paths", a manifest that has none uses its paths."""

_EYES = ("left_eye", "right_eye")
LANDMARK_LAYOUTS = ((*_EYES, "nose", "left_mouth", "right_mouth"), (*_EYES, "mouth"), _EYES)
_LANDMARK_COLUMNS = {f"{p}_{axis}" for layout in LANDMARK_LAYOUTS for p in layout for axis in "xy"}
_BYTES_A_SAMPLE = 1000
SIDES = ("probe", "gallery")

_LFW_HEADER = re.compile(rb"(\xef\xbb\xbf)?\d+([ \t]+\d+)?\s*[\r\n]\S+[ \t]+\d+[ \t]+\d+\s")
_LFW_COLUMNS = (*SIDES, "same", "fold", "probe_subject", "gallery_subject")
_LFW_LINE = re.compile(r"\s*(\S+)\s+([0-9]{1,9})\s+(?:(\S+)\s+)?([0-9]{1,9})\s*")
_NUMBER = re.compile(r"-?[01]([.,]0*)?(E\+00)?")
_SAME = dict.fromkeys(("1", "true", "yes", "same"), True)
_SAME |= dict.fromkeys(("0", "-1", "false", "no", "different"), False)
_BYTES_A_PAIR = 2000


def read_manifest(
    path: Path, default_view: str | None = None, labels: LabelRule = "optional"
) -> Dataset:
    """Read a manifest. It needs a `view` column unless there is a `default_view`."""
    required = ("path", *["subject"] * (labels == "required"), *["view"] * (default_view is None))
    table = read_table(path, required, max_rows=MAX_IMAGES)
    require_memory(len(table) * _BYTES_A_SAMPLE, f"reading {path}", "split the manifest")
    return _dataset(table, path.absolute().parent, default_view, labels)


def read_frame(frame: DataFrame, default_view: str | None = None) -> Dataset:
    """Read a data frame with a manifest's columns. Its paths start from the current folder."""
    return _dataset(frame_table(frame), Path.cwd(), default_view, "optional")


def _dataset(table: Table, folder: Path, default_view: str | None, labels: LabelRule) -> Dataset:
    names = [name.replace("\\", "/") for name in filled(table, "path", table.text("path"))]
    subjects = _labels(table, "subject") if "subject" in table.columns else [""] * len(table)
    if labels == "required":
        filled(table, "subject", subjects)
    elif labels == "paths" and not any(subjects):
        subjects = names
    if default_view is not None and "view" not in table.columns:
        views = [default_view] * len(table)
    else:
        views = filled(table, "view", _labels(table, "view", view_name))
    splits = _splits(table, "split") if "split" in table.columns else [""] * len(table)
    if any(splits):
        filled(table, "split", splits)
    groups = {
        column: _splits(table, column) if FOLD_COLUMN.fullmatch(column) else _labels(table, column)
        for column in table.columns
        if column not in {"", "path", "subject", "view", "split", *_LANDMARK_COLUMNS}
        and table.columns.count(column) == 1
    }
    extras = ({column: cells[i] for column, cells in groups.items()} for i in range(len(names)))
    files = (locate(folder, name) for name in names)
    samples = map(Sample, names, files, subjects, views, splits, _landmarks(table), extras)
    return Dataset(tuple(samples), table.source)


def _labels(table: Table, column: str, spell: Callable[[str], str] = str) -> list[str]:
    codes, typed = table.labels(column)
    names = list(map(spell, typed))
    return [names[code] for code in codes]


def filled(table: Table, column: str, cells: list[str]) -> list[str]:
    """`cells`, unless one of them is empty."""
    if "" in cells:
        raise InputError(
            f"{table.where(cells.index(''))}: the {column} is empty; fill it in or remove the row"
        )
    return cells


def _splits(table: Table, column: str) -> list[str]:
    def spell(name: str) -> str:
        if name and view_name(name) not in SPLITS:
            row = _labels(table, column).index(name)
            raise InputError(f"{table.where(row)}: unknown {column} {name!r}; write train or test")
        return SPLITS.get(view_name(name), "")

    return _labels(table, column, spell)


def locate(folder: Path, name: str) -> Path:
    """The file that a cell names, whether its accents are composed (NFC) or, as on macOS, not."""
    if not name.isascii():
        for spelling in (name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))):
            if os.path.exists(folder / spelling):  # noqa: PTH110 (Path's raises on a long name)
                return folder / spelling
    return folder / name


def _landmarks(table: Table) -> list[Floats | None]:
    """Each row's fullest set of landmarks, or None where its cells are empty."""
    found: list[Floats | None] = [None] * len(table)
    cells = {name: table.numbers(name) for name in table.columns if name in _LANDMARK_COLUMNS}
    if not cells:
        return found
    n_given = sum(~np.isnan(values) for values in cells.values())
    unread = np.asarray(n_given) > 0
    for layout in LANDMARK_LAYOUTS:
        columns = [f"{point}_{axis}" for point in layout for axis in "xy"]
        if not set(columns) <= set(cells):
            continue
        points = np.stack([cells[name] for name in columns], axis=1).reshape(len(table), -1, 2)
        whole = unread & np.isfinite(points).all(axis=(1, 2))
        if layout == _EYES:
            whole &= n_given == len(columns)
        for index in np.flatnonzero(whole).tolist():
            if problem := landmark_problem(points[index]):
                raise InputError(f"{table.where(index)}: {problem}")
            found[index] = points[index]
        unread &= ~whole
    if unread.any():
        raise InputError(
            f"{table.where(int(unread.argmax()))}: the landmarks are incomplete; give _x and _y of "
            "left_eye and right_eye, alone, or with mouth, or with nose, left_mouth and right_mouth"
        )
    return found


def landmark_problem(points: Floats) -> str:
    """What is wrong with landmarks, and the cure; or "" if they can be a face."""
    across = points[1] - points[0]
    if not across.any():
        return "both eyes are at one point; correct the landmarks or leave them empty"
    # With a mouth the face may lie any way up. Without one it is taken to be upright.
    down = points[-1] - points[0] if len(points) > 2 else (0, 1)
    if across[0] * down[1] - across[1] * down[0] <= 0:
        return "the eyes are swapped; left_eye is the one on the image's left"
    return ""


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
