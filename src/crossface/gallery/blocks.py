"""Templates are stored side by side in blocks, so that a search reads them at disk speed.

A block holds templates of one `Shelf` in numbered slots. Its `owners` give each slot's subject, or
0 for a free slot. Blocks double in size up to a limit, so a small gallery is a small file.
"""

import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.gallery.database import PAGE_SIZE, expect, new_stamp, read_settings
from crossface.model.template import Kind

_SMALLEST_BLOCK = 1 << 18
_LARGEST_BLOCK = 1 << 24
_OWNER = np.dtype("<i4")
# SQLite keeps the start of a blob in a B-tree page, and can leave copies when it rebalances those.
# Templates therefore start one page into the blob, where erasure overwrites the only copy.
_MARGIN = PAGE_SIZE


class Shelf(NamedTuple):
    """The templates that are searched together.

    Poor images are kept apart, so that a few among many clear ones still make a cohort.
    """

    kind: Kind
    poor: bool = False

    @classmethod
    def named(cls, label: str) -> "Shelf":
        view, *marks = label.split("\t")
        return cls(Kind(view, "unfamiliar" not in marks), "poor" in marks)

    @property
    def label(self) -> str:
        """Its name in the table of blocks. No view's name has a tab."""
        return self.kind.view + "\tunfamiliar" * (not self.kind.familiar) + "\tpoor" * self.poor


class Block(NamedTuple):
    """A block's description. Its stamp changes with its templates or their metadata."""

    id: int
    shelf: Shelf
    stamp: int
    n_templates: int
    capacity: int


class Blocks:
    """The blocks of a gallery, within one transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.settings = read_settings(db)
        self._dtype, self._size = np.dtype(self.settings.dtype), self.settings.size
        self.template_bytes = self._dtype.itemsize * self._size

    def __iter__(self) -> Iterator[Block]:
        rows = self._db.execute("SELECT * FROM blocks ORDER BY id").fetchall()
        for number, label, *counts in (expect(row, int, str, int, int, int) for row in rows):
            yield Block(number, Shelf.named(label), *counts)

    def owners(self, block: int) -> Indices:
        """Each slot's subject, or 0."""
        with self._db.blobopen("owners", "data", block, readonly=True) as blob:
            if len(blob) % _OWNER.itemsize:
                raise sqlite3.DatabaseError(f"block {block} is cut short")
            return np.frombuffer(blob.read(), _OWNER)

    def read(self, block: int, n_slots: int, step: int) -> Iterator[Floats]:
        """The templates in a block's first `n_slots` slots, `step` at a time."""
        with self._db.blobopen("templates", "data", block, readonly=True) as blob:
            if len(blob) < _MARGIN + n_slots * self.template_bytes:
                raise sqlite3.DatabaseError(f"block {block} is cut short")
            blob.seek(_MARGIN)
            for start in range(0, n_slots, step):
                data = blob.read(min(step, n_slots - start) * self.template_bytes)
                yield np.frombuffer(data, self._dtype).reshape(-1, self._size)

    def take(self, block: int, slots: Indices) -> Floats:
        """The templates in some of a block's slots."""
        size = self.template_bytes
        with self._db.blobopen("templates", "data", block, readonly=True) as blob:
            data = bytearray()
            for slot in slots.tolist():
                blob.seek(_MARGIN + slot * size)
                data += blob.read(size)
        return np.frombuffer(data, self._dtype).reshape(-1, self._size)

    def sample(self, near: int, most: int) -> tuple[Indices, Floats]:
        """Up to `most` owners and templates in the view of block `near`, from its shelf first."""
        blocks, owners, templates = list(self), list[Indices](), []
        (own,) = (each.shelf for each in blocks if each.id == near)
        for block in sorted(blocks, key=lambda each: (each.shelf != own, abs(each.id - near))):
            if block.shelf.kind.view == own.kind.view and (room := most - sum(map(len, owners))):
                held = self.owners(block.id)
                slots = np.flatnonzero(held)[:room]
                owners.append(held[slots])
                templates.append(self.take(block.id, slots))
        return np.concatenate(owners), np.concatenate(templates)

    def add(self, shelf: Shelf, owners: Indices, templates: Floats) -> list[tuple[int, int]]:
        """Put templates in free slots. Returns each one's block and slot."""
        places: list[tuple[int, int]] = []
        while len(places) < len(owners):
            block = self._find_room(shelf)
            slots = np.flatnonzero(self.owners(block) == 0)[: len(owners) - len(places)]
            if not len(slots):
                raise sqlite3.DatabaseError(f"block {block} is miscounted")
            rows = slice(len(places), len(places) + len(slots))
            self._write(block, slots, owners[rows], templates[rows])
            places += [(block, slot) for slot in slots.tolist()]
        return places

    def erase(self, block: int, slots: Indices) -> None:
        """Overwrite slots with zeros, and free them."""
        self._write(block, slots, np.zeros_like(slots), np.zeros((len(slots), self._size)))

    def give(self, block: int, slots: Indices, owners: Indices | int) -> None:
        """Change some slots' owners."""
        all_owners = self.owners(block).copy()
        all_owners[slots] = owners
        self._db.execute("UPDATE owners SET data = ? WHERE block = ?", (all_owners.data, block))
        self._db.execute(
            "UPDATE blocks SET stamp = ?, n_templates = ? WHERE id = ?",
            (new_stamp(), int(np.count_nonzero(all_owners)), block),
        )

    def as_stored(self, templates: Floats) -> Floats:
        """One template or several, in the width and type that this gallery stores."""
        return templates[..., : self._size].astype(self._dtype, copy=False)

    def _write(self, block: int, slots: Indices, owners: Indices, templates: Floats) -> None:
        with self._db.blobopen("templates", "data", block) as blob:
            for slot, template in zip(slots.tolist(), self.as_stored(templates), strict=True):
                blob.seek(_MARGIN + slot * self.template_bytes)
                blob.write(template.tobytes())
        self.give(block, slots, owners)

    def _find_room(self, shelf: Shelf) -> int:
        found = self._db.execute(
            "SELECT id FROM blocks WHERE view = ? AND n_templates < capacity", (shelf.label,)
        ).fetchone()
        if found:
            return int(found[0])
        held = sum(block.capacity for block in self if block.shelf == shelf) * self.template_bytes
        capacity = max(min(max(held, _SMALLEST_BLOCK), _LARGEST_BLOCK) // self.template_bytes, 1)
        (block,) = self._db.execute(
            "INSERT INTO blocks VALUES (NULL, ?, 0, 0, ?) RETURNING id", (shelf.label, capacity)
        ).fetchone()
        sizes = capacity * _OWNER.itemsize, _MARGIN + capacity * self.template_bytes
        for table, n_bytes in zip(("owners", "templates"), sizes, strict=True):
            self._db.execute(f"INSERT INTO {table} VALUES (?, zeroblob(?))", (block, n_bytes))
        return int(block)


def by_block(places: Indices) -> dict[int, Indices]:
    """The slots in each block, from places in order. A place is `block << 32 | slot`."""
    blocks, slots = np.divmod(places, 1 << 32)
    numbers, starts = np.unique(blocks, return_index=True)
    return dict(zip(numbers.tolist(), np.split(slots, starts)[1:], strict=True))
