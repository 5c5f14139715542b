"""From the best scores of a search to ranked candidates and a decision."""

import math
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from crossface.arrays import Floats
from crossface.errors import InputError
from crossface.gallery.database import expect
from crossface.gallery.entries import decode_metadata
from crossface.gallery.pictures import Probe
from crossface.gallery.search import Hits
from crossface.matcher import Matcher

# A block, a slot and its owner.
_Place: TypeAlias = tuple[int, int, int]
# A hit that sorts best first: under the threshold, estimated FMR, negated score, and its place.
_Row: TypeAlias = tuple[bool, float, float, int, int, int]


@dataclass(frozen=True)
class Candidate:
    """A subject, by the template of theirs that is most like the probe.

    Attributes:
        estimated_fmr: How often one comparison with a stranger scores this high.
        match: Whether the score reaches the threshold for the whole search.
        view: The template's view.
        metadata: What was enrolled with that image.
        thumbnail: Its face as a JPEG file, if one is stored and was asked for.
    """

    rank: int
    subject: str
    score: float
    estimated_fmr: float
    match: bool
    view: str
    metadata: dict[str, Any]
    thumbnail: bytes | None = field(repr=False)


@dataclass(frozen=True, eq=False)
class Identification:
    """The answer for one probe.

    Attributes:
        match: The first candidate's name if it reaches its threshold, and None for "no match".
        fpir: How often a probe of someone who isn't enrolled is to be called a match.
        n_templates: How many templates were searched.
        thresholds: The score that a match needs, for each view in the gallery.
        notes: What to know before trusting the thresholds.
        landmarks: The five points of the face that was used, in the upright probe's pixels.
        thumbnail: That face as a JPEG file, if asked for.
    """

    probe: str
    view: str
    match: str | None
    candidates: list[Candidate]
    fpir: float
    n_templates: int
    thresholds: dict[str, float]
    notes: list[str]
    landmarks: Floats | None = field(repr=False)
    thumbnail: bytes | None = field(repr=False)


def check_search(top: int, fpir: float) -> None:
    """Refuse settings that make no search."""
    if top < 1:
        raise InputError(f"top is {top}; ask for 1 candidate or more")
    if not 0 < fpir < 1:
        raise InputError(f"fpir is {fpir}; give a rate between 0 and 1, such as 0.01 for 1%")


def comparison_fmr(fpir: float, n_templates: int) -> float:
    """The FMR at which `n_templates` independent comparisons give a false match at rate `fpir`."""
    return -math.expm1(math.log1p(-fpir) / n_templates)


def decide(
    db: sqlite3.Connection,
    matcher: Matcher,
    found: Sequence[Hits],
    probes: Sequence[Probe],
    view: str,
    top: int,
    fpir: float,
    thumbnails: bool,
) -> list[Identification]:
    """Each probe's candidates, over all views.

    Scores of different pairs of views don't share a scale, so candidates rank by estimated FMR.
    """
    n_templates = sum(hits.n_templates for hits in found)
    thresholds, notes = {}, []
    ranked: list[list[_Row]] = [[] for _ in probes]
    for hits in found:
        pair = {"probe_view": view, "gallery_view": hits.view}
        threshold = matcher.threshold(comparison_fmr(fpir, n_templates), **pair)
        thresholds[hits.view] = float(threshold)
        if threshold.note and threshold.note not in notes:
            notes.append(threshold.note)
        scores = hits.scores.astype(np.float64)
        fmrs = matcher.estimated_fmr(scores, **pair)
        columns = scores < float(threshold), fmrs, -scores, hits.blocks, hits.slots, hits.owners
        hit_rows = zip(*(column.tolist() for column in columns), strict=True)
        for i, row in zip(hits.probes.tolist(), hit_rows, strict=True):
            ranked[i].append(row)

    shortlists = [_best_of_each_subject(rows)[:top] for rows in ranked]
    details = _describe(db, {row[3:] for rows in shortlists for row in rows}, thumbnails)
    answers = []
    for probe, rows in zip(probes, shortlists, strict=True):
        candidates = []
        for rank, (under, fmr, negated, block, slot, owner) in enumerate(rows, 1):
            subject, its_view, metadata, jpeg = details[block, slot, owner]
            candidate = Candidate(
                rank, subject, -negated, fmr, not under, its_view, decode_metadata(metadata), jpeg
            )
            candidates.append(candidate)
        answer = Identification(
            probe=probe.name,
            view=view,
            match=candidates[0].subject if candidates and candidates[0].match else None,
            candidates=candidates,
            fpir=fpir,
            n_templates=n_templates,
            thresholds=dict(thresholds),
            notes=list(notes),
            landmarks=probe.landmarks,
            thumbnail=probe.thumbnail,
        )
        answers.append(answer)
    return answers


def _best_of_each_subject(rows: list[_Row]) -> list[_Row]:
    best: dict[int, _Row] = {}
    for row in sorted(rows):
        best.setdefault(row[-1], row)
    return list(best.values())


def _describe(
    db: sqlite3.Connection, places: set[_Place], thumbnails: bool
) -> dict[_Place, tuple[str, str, str, bytes | None]]:
    """The subject, view, metadata and thumbnail at each place."""
    jpeg = "(SELECT jpeg FROM thumbnails WHERE id = thumbnail)" if thumbnails else "NULL"
    query = (
        f"SELECT name, view, metadata, {jpeg} FROM images JOIN subjects ON subjects.id = subject "
        "WHERE block = ? AND slot = ? AND subject = ?"
    )
    kinds = str, str, str, bytes | None
    # In order, so that each page is read once.
    return {place: expect(db.execute(query, place).fetchone(), *kinds) for place in sorted(places)}
