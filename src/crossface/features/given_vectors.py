"""Vectors that are handed in where images would be, for a model that was trained on vectors."""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from crossface.datasets import Sample
from crossface.errors import InputError
from crossface.features.extractors import Feature
from crossface.features.records import Record
from crossface.learners.rows import as_rows

GivenVectors: TypeAlias = ArrayLike | Mapping[str, ArrayLike]
"""One vector, or one row a sample. A model of several features takes `{feature name: rows}`."""


def are_vectors(source: object) -> bool:
    """Whether `source` holds numbers, and not paths, images or saved features."""
    if isinstance(source, list | tuple):
        return bool(source) and are_vectors(source[0])
    if isinstance(source, np.ndarray | np.generic):
        return source.dtype.kind in "biuf"
    return isinstance(source, Mapping | Number) or hasattr(source, "__array__")


def vector_records(
    given: Any, features: Sequence[Feature], view: str | None, kind: str
) -> list[Record]:
    """A record for each row. `features` are those that the model reads."""
    if isinstance(given, Mapping):
        read = {str(each): each for feature in features for each in feature.walk()}
        tables = {read[name]: _rows(given[name], name) for name in read if name in given}
    else:
        tables = {features[0]: _rows(given, f"the {kind}s")} if len(features) == 1 else {}
    if len({len(rows) for rows in tables.values()}) != 1:
        names = ", ".join(f"{str(feature)!r}: vectors" for feature in features)
        raise InputError(f"this model reads {{{names}}}; pass that, with as many rows in each")
    return [
        Record(
            Sample(f"{kind} {i}", None, "", view or ""), vectors=dict(zip(tables, row, strict=True))
        )
        for i, row in enumerate(zip(*tables.values(), strict=True))
    ]


def _rows(vectors: Any, name: str) -> Any:
    is_one = len(np.shape(vectors[:1] if isinstance(vectors, list | tuple) else vectors)) == 1
    return as_rows([vectors] if is_one else vectors, name).astype(np.float32, copy=False)
