"""Blocks held in memory, searched through 8-bit codes and then scored exactly.

The codes give each score to within a proven bound, so they only rule out templates that can't
reach the top. The result is that of the full scan.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Self

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.gallery import codes
from crossface.gallery.ranking import Ranking, to_float32
from crossface.parallel import one_blas_thread

# Scoring a pair by itself costs about this many times its share of a matrix product.
_PAIR_COST = 64

_searching = threading.Lock()


@contextmanager
def every_core() -> Iterator[None]:
    """Run one search at a time, on one BLAS thread, since idle BLAS threads spin on the cores."""
    with _searching, one_blas_thread:
        yield


class ResidentBlock:
    """A block's templates and owners, and its codes where the processor can use them.

    Args:
        width: How many leading values are coded. Every probe must be zero past them.
    """

    def __init__(self, templates: Floats, owners: Indices, first_place: int, width: int) -> None:
        self.templates = templates
        self.owners = owners
        self.places = first_place + np.arange(len(owners))
        floats = to_float32(templates)
        is_sound = np.isfinite(floats[:, width:]).all()  # If not, the full scan reports it.
        self.coded = codes.encode_templates(floats[:, :width].copy()) if is_sound else None

    def only(self, slots: Indices) -> Self:
        """This block, as if its other slots were free."""
        narrowed = copy(self)
        narrowed.owners = np.zeros_like(self.owners)
        narrowed.owners[slots] = self.owners[slots]
        return narrowed

    def scan(self, ranking: Ranking, probes: codes.Coded) -> None:
        """Offer `ranking` every template whose score could reach a probe's floor."""
        n_probes = len(ranking.probes)
        room = len(self.templates) * max(n_probes, 8) // _PAIR_COST
        pairs = codes.shortlist(probes, self.coded, ranking.floors, room) if self.coded else None
        if pairs is None:
            ranking.scan([self.templates], self.owners, self.places)
            return
        step = (1 << 17) // self.templates.shape[1] + 1
        for start in range(0, len(pairs), step):
            rows, slots = pairs[start : start + step].T
            scores = np.vecdot(
                ranking.probes.take(rows, 0), to_float32(self.templates.take(slots, 0))
            )
            passed = scores >= ranking.floors[rows]
            if passed.any():
                rows, slots = rows[passed], slots[passed]
                ranking.offer(rows, scores[passed], self.owners[slots], self.places[slots])
