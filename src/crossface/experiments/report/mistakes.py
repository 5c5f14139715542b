"""The comparisons that a matcher got most wrong, over every fold."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from crossface.experiments.results import Result

_N_SHOWN = 8


@dataclass(frozen=True)
class Portrait:
    """One image of a pair. `row` is its row in the data set, if there is one."""

    name: str
    subject: str
    row: int | None


@dataclass(frozen=True)
class Pair:
    """A probe and a gallery image, their score, and whether their fold's threshold errs on it."""

    probe: Portrait
    gallery: Portrait
    score: float
    fold: int
    wrong: bool


def hardest_pairs(result: Result, genuine: bool) -> Iterator[Pair]:
    """Genuine or impostor pairs: every mistake, the worst first, and then the closest calls.

    Folds' scores differ in scale, so they are compared by their distance from the threshold, in
    standard deviations of the impostor scores.
    """
    ranked: list[tuple[bool, float, int, int]] = []
    for k, fold in enumerate(result.folds):
        if fold.hardest:
            chosen = np.flatnonzero(fold.hardest.genuine() == genuine)
            scores, threshold = fold.hardest.scores[chosen], fold.point.threshold
            right = ((scores >= threshold) == genuine).tolist()
            margins = ((scores - threshold) / (fold.spread if genuine else -fold.spread)).tolist()
            ranked += zip(right, margins, [k] * len(chosen), chosen.tolist(), strict=True)
    for is_right, _, k, at in sorted(ranked):
        hardest, rows = result.folds[k].hardest, result.folds[k].rows
        assert hardest
        assert hardest.pairs
        portraits = []
        for i, side in enumerate((hardest.probes, hardest.gallery)):
            image = hardest.pairs[i][at]
            row = int(rows[i][image]) if rows else None
            portraits.append(Portrait(str(side.names[image]), str(side.subjects[image]), row))
        yield Pair(portraits[0], portraits[1], float(hardest.scores[at]), k, not is_right)


def worst_pairs(result: Result, genuine: bool) -> list[Pair]:
    """The first few, one to a probe. Failed images are left out: the report lists them anyway."""
    shown: dict[Portrait, Pair] = {}
    for pair in hardest_pairs(result, genuine):
        if len(shown) == _N_SHOWN:
            break
        if pair.score > -np.inf:
            shown.setdefault(pair.probe, pair)
    return list(shown.values())
