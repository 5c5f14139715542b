"""The best few subjects for each probe, kept while scores stream past."""

import sqlite3
import threading
from collections.abc import Iterable
from typing import TypeAlias

import cv2
import numpy as np

from crossface.arrays import Floats, Indices

_Hits: TypeAlias = tuple[Indices, Floats, Indices, Indices]
_MOST_VALUES = 1 << 19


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
