"""The templates whose metadata meet a search's conditions.

Metadata have no index. Erasure would have to scrub an index too, and a scan is quick.
"""

import json
import re
import sqlite3
import unicodedata
from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from crossface.arrays import Indices
from crossface.errors import InputError
from crossface.gallery.blocks import by_block
from crossface.tables import column_name, tidy

Where: TypeAlias = Mapping[str, Any]
"""For each metadata key, the value that an image must have, or a list of values that will do."""

_MOST_VALUES = 10_000
_MOST_KEYS = 100
_N_SUGGESTED = 10
_MOST_SUBSTRINGS = 8
# Values that appear unescaped in the stored JSON, so a substring test can find them.
_ONE_SPELLING = re.compile(r"[A-Za-z]([\w .-]*\w)?|[0-9]{1,15}", re.ASCII)
# SQLite would give true and false as 1 and 0.
_VALUE = "iif({0}.type IN ('true', 'false', 'null'), {0}.type, {0}.atom)"


class Selection:
    """Conditions on metadata, all of which must hold.

    A number or a boolean matches its spelling in JSON. A stored list matches any of its items.
    """

    def __init__(self, where: Where) -> None:
        if not isinstance(where, Mapping):
            raise InputError("where is a dictionary of metadata, such as {'site': 'north'}")
        self.wanted = {_text(key): _texts(key, value) for key, value in where.items()}
        if len(where) > _MOST_KEYS or sum(map(len, self.wanted.values())) > _MOST_VALUES:
            raise InputError(
                f"a search can be narrowed by {_MOST_KEYS} keys and {_MOST_VALUES:,} values; "
                "give fewer"
            )

    def __str__(self) -> str:
        return " and ".join(f"{key}={'|'.join(texts)}" for key, texts in self.wanted.items())

    def slots(self, db: sqlite3.Connection) -> dict[int, Indices]:
        """The selected slots of each block, in order. The last few answers are remembered.

        Raises:
            InputError: No image is selected. A misspelt value mustn't read as "no match".
        """
        # A block's stamp is random, and changes with its templates or their metadata.
        stamps = db.execute("SELECT stamp FROM blocks ORDER BY id")
        if not (found := _remembered(json.dumps(self.wanted), *stamps)):
            found.update(self._select(db))
        return found

    def _select(self, db: sqlite3.Connection) -> dict[int, Indices]:
        conditions: list[str] = []
        parameters: list[str] = []
        for key, texts in self.wanted.items():
            # A substring test rules out most rows, and is much quicker than parsing their JSON.
            if len(texts) <= _MOST_SUBSTRINGS and all(map(_ONE_SPELLING.fullmatch, texts)):
                tests = (f"instr(metadata, ?{len(parameters) + 1 + i})" for i in range(len(texts)))
                conditions.insert(0, f"({' OR '.join(tests)})")
                parameters += texts
            first = len(parameters) + 1
            parameters += [key, column_name(key), json.dumps(_spellings(texts))]
            is_wanted = f"IN (SELECT value FROM json_each(?{first + 2}))"
            conditions.append(
                "EXISTS (SELECT 1 FROM json_each(metadata) AS field "
                f"WHERE field.key IN (?{first}, ?{first + 1}) AND iif(field.type = 'array', "
                "EXISTS (SELECT 1 FROM json_each(field.value) AS item "
                f"WHERE {_VALUE.format('item')} {is_wanted}), "
                f"{_VALUE.format('field')} {is_wanted}))"
            )
        query = f"SELECT block << 32 | slot FROM images WHERE {' AND '.join(conditions)}"
        places = np.sort(np.fromiter((place for (place,) in db.execute(query, parameters)), int))
        if not len(places):
            raise InputError(f"no enrolled image has {self}; {self._advice(db)}")
        return by_block(places)

    def _advice(self, db: sqlite3.Connection) -> str:
        def some(column: str, condition: str, *parameters: str) -> str:
            rows = db.execute(
                f"SELECT DISTINCT {column} FROM images, json_each(metadata) AS field "
                f"WHERE {condition} LIMIT {_N_SUGGESTED + 1}",
                parameters,
            ).fetchall()
            shown = sorted(str(value)[:40] for (value,) in rows[:_N_SUGGESTED])
            return ", ".join(shown + ["…"] * (len(rows) > _N_SUGGESTED))

        advice = []
        for key in self.wanted:
            value = f"coalesce({_VALUE.format('field')}, field.value)"
            if not (values := some(value, "key IN (?, ?)", key, column_name(key))):
                keys = some("key", "1")
                return f"the gallery's keys are {keys}" if keys else "enrol images with metadata"
            advice.append(f"{key} can be {values}")
        return "; ".join(advice)


@lru_cache(16)
def _remembered(*key: Hashable) -> dict[int, Indices]:
    """The slots that are cached under a key. The caller fills in an empty one."""
    return {}


def _texts(key: str, value: object) -> list[str]:
    values = list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
    values = [each.item() if isinstance(each, np.generic) else each for each in values]
    if not values or not all(isinstance(each, str | int | float | None) for each in values):
        raise InputError(f"where[{key!r}] must be text, a number, a boolean or a list of them")
    return list(map(_text, values))


def _text(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return text.encode(errors="backslashreplace").decode()


def _spellings(texts: list[str]) -> list[str | float]:
    """The stored values that equal some texts: their Unicode forms, and any numbers."""
    found: list[str | float] = []
    for text in texts:
        found += {text, tidy(text), unicodedata.normalize("NFD", text)}
        with suppress(ValueError, OverflowError, RecursionError):
            number = json.loads(text)
            found += [number] * (type(number) in (int, float) and bool(np.isfinite(float(number))))
    return found
