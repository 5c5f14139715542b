"""The best few subjects for each probe, kept while scores stream past."""

import sqlite3

import cv2
import numpy as np

from crossface.arrays import Floats, Indices

_HIT = np.dtype([("probe", "i8"), ("score", "f4"), ("owner", "i8"), ("place", "i8")])
_MOST_SCORES = 1 << 20


class Ranking:
    """For each probe, the `top` subjects so far, each with its best template.

    A template is known by its place, a number. Of equal scores, the lower place ranks first.

    Attributes:
        floors: For each probe, the score that a later template must pass to matter.
        n_scanned: How many templates have been scored in full.
    """

    def __init__(self, probes: Floats, top: int) -> None:
        self.probes = probes
        self.top = top
        self.floors = np.full(len(probes), -np.inf, np.float32)
        self.n_scanned = 0
        self._hits = [np.empty(0, _HIT)]
        self._n_unmerged = 0

    def scan(self, templates: Floats, owners: Indices, first_place: int) -> None:
        """Score consecutive templates against every probe. An owner of 0 marks a free slot."""
        start = 0
        while start < len(templates):
            # Steps double at first, so that floors are high before many scores are held to them.
            widest = max(_MOST_SCORES // max(len(self.probes), templates.shape[1]), 1)
            stop = start + min(max(self.n_scanned, 4 * self.top), widest)
            scores = to_float32(templates[start:stop]) @ self.probes.T
            # Written so that NaN passes too, to be caught as damage.
            rows, probes = np.divmod(np.flatnonzero(~(scores <= self.floors)), len(self.probes))
            if len(rows):
                slots = start + rows
                self.offer(probes, scores[rows, probes], owners[slots], first_place + slots)
            self.n_scanned += len(scores)
            start = stop

    def offer(self, probes: Indices, scores: Floats, owners: Indices, places: Indices) -> None:
        """Take scores that may belong among the best."""
        if not np.isfinite(scores).all():
            raise sqlite3.DatabaseError("a template is not finite")
        hits = np.rec.fromarrays((probes, scores, owners, places), _HIT)
        self._hits.append(np.asarray(hits)[owners != 0])
        self._n_unmerged += len(self._hits[-1])
        if self._n_unmerged >= len(self.probes) * self.top:
            self._merge()

    def absorb(self, other: "Ranking") -> None:
        """Take in the ranking of other templates for the same probes."""
        self._hits += other._hits

    def best(self) -> tuple[Indices, Floats, Indices, Indices]:
        """The probe, score, owner and place of every hit, by probe and then best first."""
        self._merge()
        (hits,) = self._hits
        return hits["probe"], hits["score"], hits["owner"], hits["place"]

    def _merge(self) -> None:
        hits = np.concatenate(self._hits, dtype=_HIT)
        hits = hits[np.lexsort((hits["place"], -hits["score"], hits["probe"]))]
        _, firsts = np.unique(hits["probe"] << 32 | hits["owner"], return_index=True)
        hits = hits[np.sort(firsts)]
        ranks = np.arange(len(hits)) - np.searchsorted(hits["probe"], hits["probe"])
        last = hits[ranks == self.top - 1]
        self.floors[last["probe"]] = last["score"]
        self._hits, self._n_unmerged = [hits[ranks < self.top]], 0


def to_float32(templates: Floats) -> Floats:
    """Stored templates (N, d), ready for BLAS."""
    if templates.dtype == np.float16 and templates.size:
        # OpenCV converts with the processor's own instruction, over ten times faster than NumPy.
        return np.asarray(cv2.addWeighted(templates, 1, templates, 0, 0, dtype=cv2.CV_32F))
    return templates.astype(np.float32, copy=False)
