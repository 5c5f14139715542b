"""From the best scores of a search to ranked candidates and a decision."""

import math
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from crossface.arrays import Floats
from crossface.errors import InputError
from crossface.gallery.blocks import Blocks
from crossface.gallery.database import expect, read_settings
from crossface.gallery.entries import decode_metadata
from crossface.gallery.search import Hits, Searcher
from crossface.gallery.stored_model import StoredModel
from crossface.model.model import Model
from crossface.model.scores import Comparator, by_view
from crossface.model.template import Template

# A block, a slot and its owner.
_Place: TypeAlias = tuple[int, int, int]
# A hit that sorts best first: under the threshold, estimated FMR, negated score, and its place.
_Row: TypeAlias = tuple[bool, float, float, int, int, int]
# A template's subject, view, metadata and thumbnail.
_Details: TypeAlias = tuple[str, str, str, bytes | None]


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
    """The answer for one probe. It is true if there is a match.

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

    def __bool__(self) -> bool:
        return self.match is not None


@dataclass(frozen=True)
class Search:
    """The settings of a search, checked before any probe is embedded."""

    stored: StoredModel
    searcher: Searcher
    top: int
    fpir: float
    thumbnails: bool

    def __post_init__(self) -> None:
        if self.top < 1:
            raise InputError(f"top is {self.top}; ask for 1 candidate or more")
        if not 0 < self.fpir < 1:
            raise InputError(
                f"fpir is {self.fpir}; give a rate between 0 and 1, such as 0.01 for 1%"
            )

    @property
    def model(self) -> Model:
        return self.stored.matcher.model

    def run(self, probes: Sequence[Template]) -> list[Identification]:
        """Each probe's candidates and decision."""
        answers: dict[int, Identification] = {}
        with self.stored.transaction() as db:
            for group in by_view(probes).values():
                answers.update(zip(group, self._run(db, [*group.values()]), strict=True))
        return [answers[position] for position in range(len(probes))]

    def _run(self, db: sqlite3.Connection, probes: Sequence[Template]) -> list[Identification]:
        """For probes of one view. Pairs of views don't share a scale, so hits rank by FMR."""
        view = probes[0].view

        def queries(gallery_view: str) -> Floats:
            return Comparator.between(self.model, view, gallery_view).queries(probes)

        found = self.searcher.search(Blocks(db, read_settings(db)), queries, self.top)
        n_templates = sum(hits.n_templates for hits in found)
        thresholds, notes = {}, []
        ranked: list[list[_Row]] = [[] for _ in probes]
        for hits in found:
            comparator = Comparator.between(self.model, view, hits.view)
            scale = self.model.calibration(view, hits.view)
            threshold = comparator.threshold(comparison_fmr(self.fpir, n_templates), scale)
            thresholds[hits.view] = float(threshold)
            notes.append(threshold.note)
            scores = comparator.rescale(hits.scores, scale).astype(np.float64)
            for position, row in _rows(hits, scores, scale.fmr(scores), threshold):
                ranked[position].append(row)

        shortlists = [_best_of_each_subject(rows)[: self.top] for rows in ranked]
        details = _describe(db, {row[3:] for rows in shortlists for row in rows}, self.thumbnails)
        answers = []
        for probe, rows in zip(probes, shortlists, strict=True):
            candidates = [_candidate(rank, row, details) for rank, row in enumerate(rows, 1)]
            answer = Identification(
                probe=probe.name,
                view=view,
                match=candidates[0].subject if candidates and candidates[0].match else None,
                candidates=candidates,
                fpir=self.fpir,
                n_templates=n_templates,
                thresholds=dict(thresholds),
                notes=list(dict.fromkeys(filter(None, notes))),
                landmarks=probe.landmarks,
                thumbnail=probe.thumbnail,
            )
            answers.append(answer)
        return answers


def comparison_fmr(fpir: float, n_templates: int) -> float:
    """The FMR at which `n_templates` independent comparisons give a false match at rate `fpir`."""
    return -math.expm1(math.log1p(-fpir) / n_templates)


def _rows(hits: Hits, scores: Floats, fmrs: Floats, threshold: float) -> Iterator[tuple[int, _Row]]:
    columns = scores < threshold, fmrs, -scores, hits.blocks, hits.slots, hits.owners
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return zip(hits.probes.tolist(), rows, strict=True)


def _candidate(rank: int, row: _Row, details: Mapping[_Place, _Details]) -> Candidate:
    under, fmr, negated = row[:3]
    subject, view, metadata, jpeg = details[row[3:]]
    return Candidate(rank, subject, -negated, fmr, not under, view, decode_metadata(metadata), jpeg)


def _best_of_each_subject(rows: list[_Row]) -> list[_Row]:
    best: dict[int, _Row] = {}
    for row in sorted(rows):
        best.setdefault(row[-1], row)
    return list(best.values())


def _describe(
    db: sqlite3.Connection, places: set[_Place], thumbnails: bool
) -> dict[_Place, _Details]:
    jpeg = "(SELECT jpeg FROM thumbnails WHERE id = thumbnail)" if thumbnails else "NULL"
    query = (
        f"SELECT name, view, metadata, {jpeg} FROM images JOIN subjects ON subjects.id = subject "
        "WHERE block = ? AND slot = ? AND subject = ?"
    )
    kinds = str, str, str, bytes | None
    # In order, so that each page is read once.
    return {place: expect(db.execute(query, place).fetchone(), *kinds) for place in sorted(places)}
