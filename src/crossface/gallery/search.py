"""Exact search of a gallery's blocks, from the file or from a copy in memory.

ONNX Runtime multiplies bytes several times as fast as BLAS multiplies floats. Eight-bit codes give
each score to within a proven bound, so they only rule out templates that can't reach the top.
"""

import operator
import sqlite3
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import cv2
import numpy as np

from crossface.arrays import Floats, Indices
from crossface.gallery.blocks import Block, Blocks, by_block
from crossface.learners.projection import squared_lengths
from crossface.memory import free_memory
from crossface.model.template import Kind
from crossface.parallel import count_cores, one_blas_thread
from crossface.runtime.sessions import starter

# Without VNNI, two neighbouring products are summed in sixteen bits, and 2 × 255 × 63 fits.
_LARGEST_TEMPLATE, _LARGEST_PROBE, _OFFSET = 127, 63, 128
_SCORES_AT_ONCE = 1 << 18
_PRODUCT = """
<ir_version: 8, opset_import: ["" : 13, "com.microsoft" : 1]>
product (uint8[n, d] a, int8[d, m] b, float[] s, float[m] t, float[m] c) => (float[n, m] y)
<uint8 offset = {128}> { y = com.microsoft.MatMulIntegerToFloat(a, b, s, t, offset, , c) }
"""
_Hits: TypeAlias = tuple[Indices, Floats, Indices, Indices]
_MOST_VALUES = 1 << 19
# A smaller gallery isn't kept in memory: reading it takes less time than embedding one probe.
_LEAST_RESIDENT_BYTES = 1 << 25
# Small enough to stay in the processor's cache between the read and the matrix product.
_READ_BYTES = 1 << 19
_PROBES_AT_ONCE = 1024
_SMALL_BLOCKS = 3
# Copying one selected template out of a block costs about as much as scanning this many.
_PICKING_COST = 4

# Scoring a pair by itself costs about this many times its share of a matrix product.
_PAIR_COST = 64
# One search of the copy in memory uses every core, so a second waits.
_searching = threading.Lock()


class Coded(NamedTuple):
    """Vectors as integers, in runs of columns.

    A template's narrow channels come first and have the largest values. So the runs double in
    width, and each has its own scale.

    Attributes:
        scales: For each run, the value of one integer step.
        length: An upper bound on the length of a vector, and of its code.
        error: An upper bound on the distance from a vector to its code.
    """

    codes: list[Indices]
    scales: list[Floats]
    length: Floats
    error: Floats


def encode_templates(templates: Floats) -> Coded:
    """Templates' codes, one a row. They share their scales and bounds."""
    codes, scales, length, error = _encode(templates, _LARGEST_TEMPLATE, axis=None)
    unsigned = [each.view(np.uint8) + np.uint8(_OFFSET) for each in codes]
    return Coded(list(unsigned), scales, length.max(), error.max())


def encode_probes(probes: Floats) -> Coded:
    """Probes' codes, one a column, each with its own scales and bounds."""
    coded = _encode(probes, _LARGEST_PROBE, axis=1)
    return coded._replace(codes=[each.T.copy() for each in coded.codes])


def shortlist(probes: Coded, templates: Coded, floors: Floats, room: int) -> Indices | None:
    """Every template and probe whose score could reach the probe's floor. None if over `room`."""
    # |p·t − p̂·t̂| ≤ |p| |t − t̂| + |p − p̂| |t̂|, and the last term covers float32's rounding.
    slack = probes.length * (templates.error + 1e-3 * templates.length)
    slack += probes.error * templates.length
    bias = ((slack - floors) / len(probes.codes)).astype(np.float32)
    runs = list(zip(templates.codes, probes.codes, templates.scales, probes.scales, strict=True))
    step, found = max(_SCORES_AT_ONCE // len(floors), 1), []
    for start in range(0, len(templates.codes[0]), step):
        feeds = (
            {"a": a[start : start + step], "b": b, "s": s, "t": t, "c": bias} for a, b, s, t in runs
        )
        margins = reduce(operator.iadd, (_session().run(None, each)[0] for each in feeds))
        found.append(start * len(floors) + np.flatnonzero(margins >= 0))
        if (room := room - len(found[-1])) < 0:
            return None
    return np.array(np.divmod(np.concatenate(found), len(floors)))


def _encode(vectors: Floats, largest: int, axis: int | None) -> Coded:
    cuts = [cut for cut in 128 << np.arange(20) if cut < vectors.shape[1]]
    codes, scales, lost = [], [], np.zeros(len(vectors))
    for run in np.split(vectors, cuts, axis=1):
        scale = np.abs(run).max(axis=axis, keepdims=True) / largest + 1e-15
        rounded = np.rint(run / scale)
        lost += squared_lengths(run - rounded * scale)
        codes.append(rounded.astype(np.int8))
        scales.append(scale.ravel())
    return Coded(list(codes), scales, np.sqrt(squared_lengths(vectors)) + lost**0.5, lost**0.5)


@cache
def _session() -> Any:
    from onnx.parser import parse_model

    return starter(Path("the search's product"))(parse_model(_PRODUCT).SerializeToString())


class Ranking:
    """For each probe, the `top` subjects so far, each with its best template.

    A template's place is `block << 32 | slot`. Of equal scores, the lower place ranks first.
    Threads can share a ranking.

    Attributes:
        floors: For each probe, the lowest score that can still enter its top.
    """

    def __init__(self, probes: Floats, top: int) -> None:
        self.probes = probes
        self.top = top
        self.floors = np.full(len(probes), -np.inf, np.float32)
        none = np.empty(0, np.int64)
        self._hits: list[_Hits] = [(none, self.floors[:0], none, none)]
        self._lock = threading.Lock()
        self._n_scanned = 0
        self._n_unmerged = 0

    def scan(self, slices: Iterable[Floats], owners: Indices, places: Indices) -> None:
        """Score templates, in slices, against every probe. Owner 0 is a free slot."""
        n_probes, size = self.probes.shape
        widest = max(_MOST_VALUES // max(n_probes, size), min(n_probes, 256))
        slot, floats = 0, None
        for templates in slices:
            while len(templates):
                # Steps start small and double, so that few scores are offered while floors are low.
                step = min(max(self._n_scanned, 4 * self.top), widest)
                floats, templates = to_float32(templates[:step], floats), templates[step:]
                scores = floats @ self.probes.T
                # NaN isn't under any floor, so `offer` sees it and reports the damage.
                if not (under := scores < self.floors).all():
                    rows, probes = np.divmod(np.flatnonzero(~under), n_probes)
                    slots = slot + rows
                    self.offer(probes, scores[rows, probes], owners[slots], places[slots])
                self._n_scanned += len(scores)
                slot += len(scores)

    def offer(self, probes: Indices, scores: Floats, owners: Indices, places: Indices) -> None:
        """Take scores that may belong among the best."""
        if not np.isfinite(scores).all():
            raise sqlite3.DatabaseError("a template is not finite")
        held = owners != 0
        with self._lock:
            self._hits.append((probes[held], scores[held], owners[held], places[held]))
            self._n_unmerged += len(probes)
            if self._n_unmerged >= len(self.probes) * self.top:
                self._merge()

    def best(self) -> _Hits:
        """The probe, score, owner and place of every hit, by probe and then best first."""
        self._merge()
        return self._hits[0]

    def _merge(self) -> None:
        probes, scores, owners, places = map(np.concatenate, zip(*self._hits, strict=True))
        # A float's bits sort as it does, once a negative one's are flipped. One key sorts fastest.
        bits = (0 - scores).astype(np.float32).view(np.int32)
        keys = (probes << 32) + (bits ^ (bits >> 31 & 0x7FFFFFFF))
        order = np.argsort(keys)
        if not np.diff(keys[order]).all():
            order = np.lexsort((places, keys))
        pairs = (probes << 32 | owners)[order]
        if not np.diff(np.sort(pairs)).all():
            order = order[np.sort(np.unique(pairs, return_index=True)[1])]
        counts = np.bincount(probes[order])
        ranks = np.arange(len(order)) - np.repeat(counts.cumsum() - counts, counts)
        last, kept = order[ranks == self.top - 1], order[ranks < self.top]
        self.floors[probes[last]] = scores[last]
        self._hits = [(probes[kept], scores[kept], owners[kept], places[kept])]
        self._n_unmerged = 0


def to_float32(templates: Floats, spare: Floats | None = None) -> Floats:
    """Stored templates (N, d), ready for BLAS. `spare`, an earlier result, may be overwritten."""
    if templates.dtype == np.float16 and templates.size:
        # OpenCV converts with the processor's own instruction, over ten times faster than NumPy.
        if hasattr(cv2, "convertFp16"):  # Version 4, which older Macs need.
            return np.asarray(cv2.convertFp16(templates.view(np.int16), spare))
        return np.asarray(cv2.addWeighted(templates, 1, templates, 0, 0, spare, cv2.CV_32F))
    return templates.astype(np.float32, copy=False)


@dataclass(frozen=True, eq=False)
class Hits:
    """The best subjects of one shelf, and their best templates, as (probes, subjects) arrays."""

    kind: Kind
    n_templates: int
    scores: Floats
    owners: Indices
    places: Indices
    templates: Floats


class ResidentBlock:
    """A block in memory, searched through its codes and then scored exactly.

    Args:
        width: How many leading values are coded. Every probe must be zero past them.
    """

    def __init__(self, templates: Floats, owners: Indices, width: int) -> None:
        self.templates, self.owners = templates, owners
        if not np.isfinite(floats := to_float32(templates)).all():
            raise sqlite3.DatabaseError("a template is not finite")
        self._coded = encode_templates(floats[:, :width])

    def scan(self, ranking: Ranking, probes: Coded, owners: Indices, places: Indices) -> None:
        """Offer `ranking` every template whose score could reach a probe's floor."""
        room = len(self.templates) * max(len(ranking.probes), 8) // _PAIR_COST
        if (pairs := shortlist(probes, self._coded, ranking.floors, room)) is None:
            return ranking.scan([self.templates], owners, places)
        step = (1 << 17) // self.templates.shape[1] + 1
        for start in range(0, pairs.shape[1], step):
            slots, rows = pairs[:, start : start + step]
            scores = np.vecdot(
                ranking.probes.take(rows, 0), to_float32(self.templates.take(slots, 0))
            )
            if (passed := scores >= ranking.floors[rows]).any():
                rows, slots = rows[passed], slots[passed]
                ranking.offer(rows, scores[passed], owners[slots], places[slots])
        return None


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
        held = self.preload(blocks, width) if self._searched else {}
        self._searched, found = True, []
        filled = [b for b in blocks if b.n_templates and (among is None or b.id in among)]
        for shelf in dict.fromkeys(block.shelf for block in filled):
            chosen = [block for block in filled if block.shelf == shelf]
            probes = queries(shelf.kind)
            n_templates = sum(len(among[b.id]) if among else b.n_templates for b in chosen)
            batches = np.split(probes, range(_PROBES_AT_ONCE, len(probes), _PROBES_AT_ONCE))
            rankings = [Ranking(each, min(top, n_templates)) for each in batches]
            for ranking in rankings:
                coded = encode_probes(ranking.probes[:, :width]) if held else None
                scan = partial(_scan, blocks, held, among, ranking, coded)
                if held:
                    with _searching, one_blas_thread:
                        _on_threads(scan, chosen, count_cores())
                else:
                    # For a few probes, one thread scores while another reads. Many keep BLAS busy.
                    _on_threads(scan, chosen, 1 + (len(probes) < 16 and sqlite3.threadsafety == 3))
            found.append(_gather(shelf.kind, n_templates, rankings, blocks, held))
        return found

    def preload(self, blocks: Blocks, width: int) -> dict[int, ResidentBlock]:
        """Bring the copy in memory up to date, if there is to be one, and return it by block."""
        filled = [block for block in blocks if block.n_templates]
        n_bytes = sum(block.n_templates for block in filled) * blocks.template_bytes
        with self._lock:
            held = {b.stamp: self._resident[b.stamp] for b in filled if b.stamp in self._resident}
            self._searched, self._resident = True, {}
            if n_bytes < _LEAST_RESIDENT_BYTES:
                return {}
            # A template's code adds up to half as much again.
            already = sum(block.templates.nbytes for block in held.values())
            if len(held) < len(filled) and 3 * n_bytes > free_memory() + 1.5 * already:
                return {}
            for block in (each for each in filled if each.stamp not in held):
                owners = _owners(blocks, block)
                (templates,) = blocks.read(block.id, len(owners), len(owners))
                held[block.stamp] = ResidentBlock(templates, owners, width)
            self._resident = held
            return {block.id: held[block.stamp] for block in filled}


def _owners(blocks: Blocks, block: Block) -> Indices:
    """A block's owners, up to its last template."""
    owners = blocks.owners(block.id)
    if np.count_nonzero(owners) != block.n_templates:
        raise sqlite3.DatabaseError(f"block {block.id} is miscounted")
    return owners[: np.flatnonzero(owners)[-1] + 1]


def _scan(
    stored: Blocks,
    in_memory: Mapping[int, ResidentBlock],
    among: Mapping[int, Indices] | None,
    ranking: Ranking,
    coded: Coded | None,
    block: Block,
) -> None:
    """Offer `ranking` one block's templates, or those of its slots that are selected."""
    held = in_memory.get(block.id)
    owners = held.owners if held else _owners(stored, block)
    places = (block.id << 32) + np.arange(len(owners))
    # Many probes need more templates at once, to keep BLAS busy.
    step = max(_READ_BYTES // stored.template_bytes, min(len(ranking.probes), 256))
    if among:
        slots = among[block.id]
        if slots[-1] >= len(owners) or not owners[slots].all():
            raise sqlite3.DatabaseError(f"block {block.id} doesn't match its images")
        if not held or _PICKING_COST * len(slots) < len(owners):
            parts = np.split(slots, range(step, len(slots), step))
            slices = (held.templates[p] if held else stored.take(block.id, p) for p in parts)
            return ranking.scan(slices, owners[slots], places[slots])
        owners = owners * np.bincount(slots, minlength=len(owners))
    if held and coded:
        return held.scan(ranking, coded, owners, places)
    return ranking.scan(stored.read(block.id, len(owners), step), owners, places)


def _on_threads(scan: Callable[[Block], None], blocks: Sequence[Block], n_threads: int) -> None:
    # The first blocks are small. Scanning them first gives every thread useful `Ranking.floors`.
    list(map(scan, blocks[:_SMALL_BLOCKS]))
    with ThreadPoolExecutor(n_threads) as pool:
        list(pool.map(scan, blocks[_SMALL_BLOCKS:]))


def _gather(
    kind: Kind,
    n_templates: int,
    rankings: Sequence[Ranking],
    stored: Blocks,
    in_memory: Mapping[int, ResidentBlock],
) -> Hits:
    """The hits of all rankings. Templates are read in the order of their places, each once."""
    _, *columns = zip(*(ranking.best() for ranking in rankings), strict=True)
    n_probes = sum(len(ranking.probes) for ranking in rankings)
    scores, owners, places = (np.concatenate(each).reshape(n_probes, -1) for each in columns)
    distinct, rows = np.unique(places, return_inverse=True)
    templates = [
        in_memory[block].templates[slots] if in_memory else stored.take(block, slots)
        for block, slots in by_block(distinct).items()
    ]
    return Hits(kind, n_templates, scores, owners, places, np.concatenate(templates)[rows])
