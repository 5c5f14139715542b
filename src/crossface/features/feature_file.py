"""Feature files: `.npz` files written by `crossface extract`, or by `numpy.savez`."""

import json
import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from crossface.arrays import Floats, Labels
from crossface.datasets import Sample
from crossface.datasets.dataset import view_name
from crossface.errors import InputError
from crossface.features.extractors import Feature, read_feature
from crossface.features.records import Record
from crossface.files import StrPath, atomic_write
from crossface.memory import require_memory
from crossface.vision.faces import Locator

FORMAT_VERSION = 2

_OWN_COLUMNS = ("name", "subject", "view", "split", "failure")


def is_feature_file(source: object) -> bool:
    """Whether `source` is the path of saved features. They are known by their extension."""
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".npz"


def is_template_file(arrays: Mapping[str, Labels]) -> bool:
    """Whether a file's arrays are those of a template file, whose header is `templates`."""
    return "templates" in arrays and arrays["templates"].ndim == 0


def write_features(
    path: StrPath,
    records: Sequence[Record],
    matrices: Mapping[Feature, Floats],
    locator: Locator | None,
) -> None:
    """Write each feature's matrix, with a row for each record."""
    named = {str(feature): matrix for feature, matrix in matrices.items()}
    if len(named) < len(matrices):
        raise InputError("two different networks' files have the same name; rename one")
    samples = [record.sample for record in records]
    header = {
        "version": FORMAT_VERSION,
        "locator": locator and asdict(locator),
        "networks": {n: each.digest for f in matrices for n, each in f.networks.items()},
    }
    arrays = {
        **named,
        **{column: [getattr(s, column) for s in samples] for column in _OWN_COLUMNS[:-1]},
        "failure": [record.failure.reason if record.failure else "" for record in records],
        "crossface": json.dumps(header),
    }
    write_arrays(path, arrays, samples)


def write_arrays(path: StrPath, arrays: Mapping[str, Any], samples: Sequence[Sample]) -> None:
    """Write an `.npz` file that only its owner can read, with the samples' group columns."""
    columns = dict.fromkeys(column for sample in samples for column in sample.groups)
    groups: Any = {f"group:{name}": [s.groups.get(name, "") for s in samples] for name in columns}
    with atomic_write(path) as stream:
        np.savez(stream, allow_pickle=False, **groups, **arrays)


def read_features(path: StrPath) -> tuple[list[Record], Locator | None, dict[str, Feature]]:
    """Read `view`, perhaps `subject` and `split`, and a matrix for each feature.

    Returns:
        A record a row; how crossface found the faces, if it did; and the features by name.
    """
    arrays = read_arrays(Path(path))
    if is_template_file(arrays):
        raise InputError(
            f"{path} holds templates, not features; extract without --model, or read it with "
            "Matcher.load_templates"
        )
    locator, digests = _read_header(arrays.pop("crossface", None), path)
    matrices = {name: array for name, array in arrays.items() if array.ndim == 2}
    columns = {name: _text(array) for name, array in arrays.items() if array.ndim == 1}
    if not matrices or "view" not in columns:
        raise InputError(
            f"{path} holds {', '.join(arrays) or 'nothing'}; saved features need an array called "
            "view, one called subject if that is known, and a matrix with one row a sample"
        )
    n_rows, views = len(columns["view"]), np.array(list(map(view_name, columns["view"])))
    # A matrix for each view, under its name, makes one feature.
    by_view = {view_name(name): name for name in matrices if len(matrices[name]) < n_rows}
    by_view = by_view if by_view.keys() == set(views) else {}
    own = {view: _checked(matrices.pop(name), name, path) for view, name in by_view.items()}
    for name in (*columns, *matrices):
        if len(arrays[name]) != n_rows:
            raise InputError(
                f"{path}: {name} has {len(arrays[name])} rows and view has {n_rows}; "
                "give every array one row a sample"
            )
    records = [Record(_sample(columns, row, path)) for row in range(n_rows)]
    features = {name: read_feature(name, digests, folder=Path(path).parent) for name in matrices}
    for name, matrix in matrices.items():
        for record, vector in zip(records, _checked(matrix, name, path), strict=True):
            record.vectors[features[name]] = vector
    for view, matrix in own.items():
        feature, rows = features.setdefault("vectors", read_feature("vectors", {})), views == view
        if len(matrix) != rows.sum():
            raise InputError(
                f"{path}: {view} has {len(matrix)} rows, and {rows.sum()} samples are in that "
                "view; give it one row for each, in their order"
            )
        for row, vector in zip(np.flatnonzero(rows), matrix, strict=True):
            records[row].vectors[feature] = vector
    for record, reason in zip(records, columns.get("failure", ()), strict=False):
        if reason:
            record.fail(reason)
    return records, locator, features


def read_arrays(path: Path) -> dict[str, Labels]:
    """The arrays of an `.npz` file, without unpickling."""
    try:
        with zipfile.ZipFile(path) as archive:
            n_bytes = sum(member.file_size for member in archive.infolist())
        require_memory(2 * n_bytes, f"reading {path}", "save fewer rows or fewer features")
        with np.load(path, allow_pickle=False) as archive:
            return {name: np.asarray(archive[name]) for name in archive}
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, OSError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged, or holds Python objects; save numbers and plain strings with "
            "numpy.savez, as in subjects.astype(str)"
        ) from error


def _read_header(text: Labels | None, path: StrPath) -> tuple[Locator | None, dict[str, str]]:
    if text is None:
        return None, {}
    try:
        header = json.loads(str(text))
        if header["version"] <= FORMAT_VERSION:
            locator = header["locator"] and Locator(**({"exact": True} | header["locator"]))
            return locator, dict(header["networks"])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged; extract the features again") from error
    raise InputError(f"{path} was written by a newer crossface; upgrade to read it")


def _text(column: Labels) -> list[str]:
    """A column as text. NaN, which pandas puts in an empty cell, is "" and not a name."""
    cells = np.where(column != column, "", column.astype(str))
    return [cell.strip() for cell in cells.tolist()]


def _sample(columns: Mapping[str, list[str]], row: int, path: StrPath) -> Sample:
    cells = {name: column[row] for name, column in columns.items()}
    split = cells.get("split", "").lower()
    if split not in ("", "train", "test"):
        raise InputError(f"{path}, row {row}: the split is {split!r}; write train or test")
    groups = {k.removeprefix("group:"): v for k, v in cells.items() if k not in _OWN_COLUMNS}
    name, subject = cells.get("name", f"row {row}"), cells.get("subject", "")
    return Sample(name, None, subject, view_name(cells["view"]), split, groups=groups)


def _checked(matrix: Labels, name: str, path: StrPath) -> Floats:
    if matrix.dtype.kind not in "fiub" or not matrix.shape[1]:
        raise InputError(f"{path}: {name} isn't a matrix of numbers; remove it")
    with np.errstate(over="ignore"):
        values = matrix.astype(np.float32, copy=False)
    if not (finite := np.isfinite(values).all(axis=1)).all():
        raise InputError(
            f"{path}: row {finite.argmin()} of {name} holds NaN or infinity; remove that row"
        )
    return values
