"""Exact search of a gallery's blocks, from the file or from a copy in memory."""

import sqlite3
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.gallery.blocks import Block, Blocks, Shelf
from crossface.gallery.ranking import Ranking
from crossface.memory import free_memory
from crossface.model.template import Kind
from crossface.parallel import count_cores

if TYPE_CHECKING:
    from crossface.gallery.resident import ResidentBlock

# A smaller gallery isn't kept in memory: reading it takes less time than embedding one probe.
_LEAST_RESIDENT_BYTES = 1 << 25
# Small enough to stay in the processor's cache between the read and the matrix product.
_READ_BYTES = 1 << 19
_PROBES_AT_ONCE = 1024
_SMALL_BLOCKS = 3
# Copying one selected template out of a block costs about as much as scanning this many.
_PICKING_COST = 4

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Hits:
    """The best subjects of one shelf, and their best templates, as (probes, subjects) arrays."""

    shelf: Shelf
    n_templates: int
    scores: Floats
    owners: Indices
    places: Indices
    templates: Floats

    @property
    def kind(self) -> Kind:
        return self.shelf.kind


class Searcher:
    """Searches a gallery. The first search streams the file, in memory that doesn't grow with it.

    A large gallery that is searched again is copied into memory if it takes under half of what is
    free. Each search then reads only the blocks that have changed.
    """

    def __init__(self) -> None:
        self._searched = False
        self._resident: dict[int, ResidentBlock] = {}
        self._lock = threading.Lock()

    def search(
        self,
        blocks: Blocks,
        queries: Callable[[Kind], Floats],
        width: int,
        top: int,
        among: Mapping[int, Indices] | None = None,
    ) -> list[Hits]:
        """The `top` subjects of each shelf for each probe.

        Args:
            queries: Gives the probes' rows for a kind.
            width: How many of a row's leading values may be other than zero.
            among: The slots to search in each block, if not all.
        """
        resident = self._update_resident(blocks, width) if self._searched else {}
        self._searched = True
        filled = [block for block in blocks if block.n_templates]
        if among is not None:
            filled = [replace(b, n_templates=len(among[b.id])) for b in filled if b.id in among]
        found = []
        for shelf in dict.fromkeys(block.shelf for block in filled):
            chosen = [block for block in filled if block.shelf == shelf]
            n_templates, probes = sum(block.n_templates for block in chosen), queries(shelf.kind)
            rankings = [
                Ranking(probes[start : start + _PROBES_AT_ONCE], min(top, n_templates))
                for start in range(0, len(probes), _PROBES_AT_ONCE)
            ]
            held = {block.id: resident[block.stamp].templates for block in chosen if resident}
            whole = [resident[block.stamp] for block in chosen if resident]
            is_sparse = _PICKING_COST * n_templates < sum(map(len, held.values()))
            if among and resident and not is_sparse:
                whole = [each.only(among[number]) for number, each in zip(held, whole, strict=True)]
            for ranking in rankings:
                if among and (is_sparse or not resident):
                    _scan_slots(blocks, {b.id: among[b.id] for b in chosen}, held, ranking)
                elif resident:
                    _scan_memory(whole, ranking, width)
                else:
                    _scan_file(blocks, chosen, ranking)
            found.append(_gather(shelf, n_templates, rankings, blocks, held))
        return found

    def preload(self, blocks: Blocks, width: int) -> None:
        """Make the copy in memory now, if there is to be one."""
        self._searched = True
        self._update_resident(blocks, width)

    def _update_resident(self, blocks: Blocks, width: int) -> "dict[int, ResidentBlock]":
        """The blocks in memory, by stamp and up to date, or nothing if the file is to be read."""
        filled = [block for block in blocks if block.n_templates]
        n_bytes = sum(block.n_templates for block in filled) * blocks.template_bytes
        with self._lock:
            if n_bytes < _LEAST_RESIDENT_BYTES:
                self._resident = {}
                return {}
            held = {b.stamp: self._resident[b.stamp] for b in filled if b.stamp in self._resident}
            if len(held) < len(filled) and not _fits(n_bytes, list(held.values())):
                self._resident = {}
                return {}
            from crossface.gallery.resident import ResidentBlock

            for block in filled:
                if block.stamp not in held:
                    owners = _owners(blocks, block)
                    (templates,) = blocks.read(block.id, len(owners), len(owners))
                    held[block.stamp] = ResidentBlock(templates, owners, block.id << 32, width)
            self._resident = held
            return held


def _fits(n_bytes: int, held: "Sequence[ResidentBlock]") -> bool:
    already = sum(block.templates.nbytes for block in held)
    # A template's 8-bit code adds up to half as much again.
    return bool(1.5 * n_bytes < (free_memory() + 1.5 * already) / 2)


def _owners(blocks: Blocks, block: Block) -> Indices:
    """A block's owners, up to its last template."""
    owners = blocks.owners(block.id)
    if np.count_nonzero(owners) != block.n_templates:
        raise sqlite3.DatabaseError(f"block {block.id} is miscounted")
    return owners[: np.flatnonzero(owners)[-1] + 1]


def _step(blocks: Blocks, ranking: Ranking) -> int:
    """How many templates to read at once. Many probes need more, to keep BLAS busy."""
    return max(_READ_BYTES // blocks.template_bytes, min(len(ranking.probes), 256))


def _scan_slots(
    stored: Blocks, among: Mapping[int, Indices], in_memory: Mapping[int, Floats], ranking: Ranking
) -> None:
    step = _step(stored, ranking)
    for block, slots in among.items():
        owners = stored.owners(block)
        if slots[-1] >= len(owners) or not owners[slots].all():
            raise sqlite3.DatabaseError(f"block {block} doesn't match its images")
        parts = (slots[start : start + step] for start in range(0, len(slots), step))
        slices = (in_memory[block][p] if in_memory else stored.take(block, p) for p in parts)
        ranking.scan(slices, owners[slots], (block << 32) + slots)


def _scan_file(blocks: Blocks, chosen: Sequence[Block], ranking: Ranking) -> None:
    n_probes, step = len(ranking.probes), _step(blocks, ranking)

    def scan(block: Block) -> None:
        owners = _owners(blocks, block)
        places = (block.id << 32) + np.arange(len(owners))
        ranking.scan(blocks.read(block.id, len(owners), step), owners, places)

    # For a few probes, one thread scores while another reads. For many, BLAS takes the cores.
    _scan_on_threads(scan, chosen, 2 if n_probes < 16 and sqlite3.threadsafety == 3 else 1)


def _scan_memory(resident: "Sequence[ResidentBlock]", ranking: Ranking, width: int) -> None:
    from crossface.gallery.codes import encode_probes
    from crossface.gallery.resident import every_core

    probes = encode_probes(ranking.probes[:, :width].copy())
    with every_core():
        _scan_on_threads(lambda block: block.scan(ranking, probes), resident, count_cores())


def _scan_on_threads(scan: Callable[[T], None], blocks: Sequence[T], n_threads: int) -> None:
    """Scan blocks on threads. A whole search can take less time than joblib takes to start."""
    waiting = iter(blocks)
    # The first blocks are small. Scanning them first gives every thread useful `Ranking.floors`.
    for block in islice(waiting, _SMALL_BLOCKS):
        scan(block)

    def work() -> None:
        for block in waiting:
            scan(block)

    n_helpers = min(n_threads, len(blocks) - _SMALL_BLOCKS) - 1
    with ThreadPoolExecutor(max(n_helpers, 1)) as pool:
        helpers = [pool.submit(work) for _ in range(n_helpers)]
        work()
        for helper in helpers:
            helper.result()


def _gather(
    shelf: Shelf,
    n_templates: int,
    rankings: Sequence[Ranking],
    stored: Blocks,
    in_memory: Mapping[int, Floats],
) -> Hits:
    """The hits of all rankings. Templates are read in the order of their places, each once."""
    _, *columns = zip(*(ranking.best() for ranking in rankings), strict=True)
    n_probes = sum(len(ranking.probes) for ranking in rankings)
    scores, owners, places = (np.concatenate(each).reshape(n_probes, -1) for each in columns)
    distinct, rows = np.unique(places, return_inverse=True)
    blocks, slots = np.divmod(distinct, 1 << 32)
    numbers, starts = np.unique(blocks, return_index=True)
    templates = [
        in_memory[block][own] if in_memory else stored.take(block, own)
        for block, own in zip(numbers.tolist(), np.split(slots, starts[1:]), strict=True)
    ]
    return Hits(shelf, n_templates, scores, owners, places, np.concatenate(templates)[rows])
