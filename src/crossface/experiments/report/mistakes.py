"""The comparisons that a matcher got most wrong."""

from dataclasses import dataclass

import numpy as np

from crossface.arrays import Floats, Indices, Pixels
from crossface.experiments.results import Result
from crossface.metrics import Comparisons

_N_SHOWN = 8


@dataclass(frozen=True)
class Portrait:
    """One image of a pair."""

    name: str
    subject: str
    face: Pixels | None


@dataclass(frozen=True)
class Pair:
    """A probe and a gallery image, with their score and the threshold's decision."""

    probe: Portrait
    gallery: Portrait
    score: float
    accepted: bool


def worst_pairs(result: Result, images: bool) -> tuple[list[Pair], list[Pair]]:
    """The first fold's lowest genuine pairs and highest impostor pairs, one to a probe.

    Images that failed are left out, since the report lists them anyway.
    """
    fold = result.folds[0]
    if (comparisons := fold.comparisons) is None:
        return [], []
    sides = comparisons.probes, comparisons.gallery

    def portrait(side: int, position: int) -> Portrait:
        face = None
        if images and result.thumbnail and fold.rows:
            face = result.thumbnail(int(fold.rows[side][position]))
        return Portrait(str(sides[side].names[position]), str(sides[side].subjects[position]), face)

    def pairs(wrongness: Floats) -> list[Pair]:
        probes, gallery, scores = _most_wrong(comparisons, wrongness)
        return [
            Pair(portrait(0, probe), portrait(1, image), score, score >= fold.threshold)
            for probe, image, score in zip(probes, gallery, scores.tolist(), strict=True)
        ]

    scores, genuine = comparisons.scores, comparisons.genuine()
    return (
        pairs(np.where(genuine & (scores > -np.inf), -scores, -np.inf)),
        pairs(np.where(genuine, -np.inf, scores)),
    )


def _most_wrong(comparisons: Comparisons, wrongness: Floats) -> tuple[Indices, Indices, Floats]:
    """The probes, gallery images and scores of the worst comparisons of the worst probes."""
    worst = comparisons.highest(wrongness, wrongness > -np.inf)
    probes = np.argsort(-worst, kind="stable")[:_N_SHOWN]
    probes = probes[worst[probes] > -np.inf]
    at_worst = wrongness == comparisons.of_probe(worst)
    owners = comparisons.of_probe(np.arange(len(comparisons.probes)))[at_worst]
    gallery = comparisons.of_gallery(np.arange(len(comparisons.gallery)))[at_worst]
    first = np.array([np.argmax(owners == probe) for probe in probes], np.intp)
    return probes, gallery[first], comparisons.scores[at_worst][first]
