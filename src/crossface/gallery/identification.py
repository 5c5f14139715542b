"""Rank a gallery's subjects for each probe, and decide whether the first is a match.

Pairs of views have different score scales, so hits are compared by their rarity, which is −ln FMR.
"""

import math
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.errors import InputError
from crossface.features.quality import N_TRAITS
from crossface.gallery.blocks import Blocks
from crossface.gallery.candidates import Candidate, Identification
from crossface.gallery.catalog import checksum_of
from crossface.gallery.database import expect, read_settings
from crossface.gallery.entries import decode_metadata
from crossface.gallery.search import Hits, Searcher
from crossface.gallery.selection import Selection
from crossface.gallery.stored_model import StoredModel
from crossface.model.calibration import Calibration
from crossface.model.likelihood import LikelihoodRatio
from crossface.model.model import Model
from crossface.model.scores import Comparator, by_kind, traits_of
from crossface.model.template import Kind, Template

# The subject at this rank is taken to be a stranger, to detect a probe that is like everybody.
_COHORT_RANK = 8
_FEWEST_IN_COHORT = 6
# The threshold is raised if that stranger's FMR is this many times lower than its rank predicts.
_COHORT_SLACK = 10
# Scores of poor pairs are lowered after the scan, so more subjects are fetched than are listed.
_SPARE_SUBJECTS = 10
_LIKE_EVERYBODY = "the probe scores high against many subjects, so its threshold was raised"
# A subject ranks first if, before that lowering, its FMR is this many times below all the others'.
_CLEAR_LEAD = 20
_STANDS_OUT = (
    "the first candidate is far more like the probe than the others are, but both images are too "
    "poor to call it a match, and its score is lowered for that; compare them by eye"
)


class _Hit(NamedTuple):
    """One template's result for one probe. Hits sort best first."""

    negated_rarity: float
    block: int
    slot: int
    owner: int
    view: str
    score: float
    declined: str
    template: Floats
    ratio: LikelihoodRatio | None
    undiscounted_rarity: float

    @property
    def place(self) -> tuple[int, int]:
        return self.block, self.slot


class _Image(NamedTuple):
    """What the catalogue holds of a template."""

    subject: str
    metadata: str
    thumbnail: bytes | None


class _List(NamedTuple):
    """One probe's best hits. `surplus` is how far its thresholds were raised, in rarity."""

    hits: Sequence[_Hit]
    thresholds: dict[str, float]
    surplus: float
    notes: Sequence[str]

    def candidates(self, images: Mapping[tuple[int, int], _Image]) -> list[Candidate]:
        found: list[Candidate] = []
        for ratio, alike in groupby(self.hits, key=lambda hit: hit.ratio):
            hits = list(alike)
            rarities = [-hit.negated_rarity - self.surplus for hit in hits]
            ratios = ratio(rarities).tolist() if ratio else [None] * len(hits)
            for hit, own_ratio in zip(hits, ratios, strict=True):
                subject, metadata, thumbnail = images[hit.place]
                fmr = math.exp(min(hit.negated_rarity, 0))
                result = hit.score, fmr, hit.score >= self.thresholds[hit.view], hit.view
                about = decode_metadata(metadata), thumbnail, own_ratio
                found.append(Candidate(len(found) + 1, subject, *result, *about))
        return found


@dataclass(frozen=True)
class Search:
    """The settings of a search, checked before any probe is embedded."""

    stored: StoredModel
    searcher: Searcher
    top: int
    fpir: float
    thumbnails: bool
    selection: Selection | None = None

    def __post_init__(self) -> None:
        if self.top < 1:
            raise InputError(f"top is {self.top}; ask for 1 candidate or more")
        if not 0 < self.fpir < 1:
            raise InputError(
                f"fpir is {self.fpir}; give a rate between 0 and 1, such as 0.01 for 1%"
            )

    @property
    def model(self) -> Model:
        return self.stored.model

    def run(self, probes: Sequence[Template]) -> list[Identification]:
        """Each probe's candidates and decision."""
        answers: dict[int, Identification] = {}
        with self.stored.transaction() as db:
            among = self.selection.slots(db) if self.selection else None
            for group in by_kind(probes).values():
                answers.update(zip(group, self._run(db, [*group.values()], among), strict=True))
        return [answers[position] for position in range(len(probes))]

    def _run(
        self,
        db: sqlite3.Connection,
        probes: Sequence[Template],
        among: Mapping[int, Indices] | None,
    ) -> Iterator[Identification]:
        """Search for probes that are all of one kind."""
        kind, traits = probes[0].kind, traits_of(probes)
        depth = max(self.top, _COHORT_RANK) + _SPARE_SUBJECTS * bool(traits[:, :-1].any())
        blocks, queries = Blocks(db, read_settings(db)), partial(self._queries, probes)
        found = self.searcher.search(blocks, queries, self.stored.scored_size, depth, among)
        n_templates = sum(hits.n_templates for hits in found)
        fmr = comparison_fmr(self.fpir, max(n_templates, 1))
        scales = {
            hits.kind.view: self.model.calibration(kind.view, hits.kind.view) for hits in found
        }
        usual = {view: float(scale.threshold(fmr)) for view, scale in scales.items()}
        notes = [
            self._comparator(kind, hits.kind).threshold(fmr, scales[hits.kind.view]).note
            for hits in found
        ]
        by_probe: list[list[_Hit]] = [[] for _ in probes]
        for hits in found:
            scored = self._score(kind, traits, hits, scales[hits.kind.view])
            for position, hit in zip(hits.probes.tolist(), scored, strict=True):
                by_probe[position].append(hit)

        lists = [_rank(each, self.top, n_templates, fmr, scales, usual) for each in by_probe]
        # In the order of their places, so that each page is read once.
        places = {hit.place: hit for each in lists for hit in each.hits}
        images = {place: self._image(db, places[place]) for place in sorted(places)}
        for probe, listed in zip(probes, lists, strict=True):
            candidates = listed.candidates(images)
            yield Identification(
                probe=probe.name,
                view=probe.view,
                quality=probe.quality,
                match=candidates[0].subject if candidates and candidates[0].match else None,
                candidates=candidates,
                fpir=self.fpir,
                n_templates=n_templates,
                thresholds=listed.thresholds,
                notes=list(dict.fromkeys(filter(None, (*probe.notes, *listed.notes, *notes)))),
                landmarks=probe.place.landmarks if probe.place else None,
                thumbnail=probe.thumbnail,
                origin=probe.origin,
            )

    def _comparator(self, probe: Kind, stored: Kind) -> Comparator:
        return Comparator.between(self.model, probe, self.stored.kind(stored, probe))

    def _queries(self, probes: Sequence[Template], other: Kind) -> Floats:
        """The probes' rows, padded so that they can be multiplied with stored templates."""
        comparator = self._comparator(probes[0].kind, other)
        rows = comparator.probe_rows(probes)
        start = self.model.gallery.size if comparator.plain else 0
        return np.pad(rows, ((0, 0), (start, self.stored.size - start - rows.shape[1])))

    def _score(self, kind: Kind, traits: Floats, hits: Hits, scale: Calibration) -> Iterator[_Hit]:
        comparator = self._comparator(kind, hits.kind)
        theirs = hits.templates[:, -N_TRAITS:].astype(np.float32) * self.stored.has_whole_templates
        scores = comparator.scores(hits.scores, traits[hits.probes], theirs, scale)
        declined = np.isneginf(scores)
        # Declined pairs keep their order, below any score that a stranger has had.
        lowest = scale.scores[0] - 1 + np.tanh(hits.scores)
        scores = np.where(declined, lowest, scores).astype(np.float64)
        reason = f"declined: {self._reason(comparator)}"
        ratio = LikelihoodRatio.between(self.model, kind, hits.kind)
        rarities, own = scale.rarity(scores), comparator.calibration
        undiscounted = own.rarity(hits.scores) if own else np.full(len(scores), -np.inf)
        places = np.column_stack([hits.blocks, hits.slots, hits.owners]).tolist()
        figures = np.column_stack([rarities, scores, undiscounted]).tolist()
        for (block, slot, owner), (rarity, score, before), is_declined, template in zip(
            places, figures, declined.tolist(), hits.templates, strict=True
        ):
            why, own_ratio = (reason, None) if is_declined else ("", ratio)
            yield _Hit(
                -rarity, block, slot, owner, hits.kind.view, score, why, template, own_ratio, before
            )

    def _reason(self, comparator: Comparator) -> str:
        if comparator.declines_all and not self.stored.has_whole_templates:
            return (
                "the probe is unlike the model's training images, and this gallery is from an "
                "earlier crossface; to search it with such probes, run 'crossface gallery reenroll'"
            )
        return comparator.reason_for_declining

    def _image(self, db: sqlite3.Connection, hit: _Hit) -> _Image:
        jpeg = "(SELECT jpeg FROM thumbnails WHERE id = thumbnail)" if self.thumbnails else "NULL"
        row = db.execute(
            f"SELECT name, metadata, checksum, {jpeg} FROM images "
            "JOIN subjects ON subjects.id = subject WHERE block = ? AND slot = ? AND subject = ?",
            (hit.block, hit.slot, hit.owner),
        ).fetchone()
        subject, metadata, checksum, thumbnail = expect(row, str, str, bytes, bytes | None)
        if checksum_of(hit.template) != checksum:
            raise sqlite3.DatabaseError(f"a template of {subject!r} doesn't match its checksum")
        return _Image(subject, metadata, thumbnail)


def comparison_fmr(fpir: float, n_templates: int) -> float:
    """The FMR at which `n_templates` independent comparisons give a false match at rate `fpir`."""
    return -math.expm1(math.log1p(-fpir) / n_templates)


def _rank(
    hits: Sequence[_Hit],
    top: int,
    n_templates: int,
    fmr: float,
    scales: Mapping[str, Calibration],
    usual: dict[str, float],
) -> _List:
    """One probe's list, from its hits and each view's usual threshold."""
    ranked = _best_of_each_subject(hits)
    needed = _rarity_needed(ranked, n_templates, fmr, scales)
    raised = {view: float(scale.score_at(needed)) for view, scale in scales.items() if needed}
    thresholds = usual | raised
    is_match = bool(ranked) and ranked[0].score >= thresholds[ranked[0].view]
    if standout := None if is_match else _standout(hits, ranked):
        ranked = [standout, *(hit for hit in ranked if hit.owner != standout.owner)]
    notes = [hit.declined for hit in ranked[:1]]
    notes += _LIKE_EVERYBODY * bool(needed), _STANDS_OUT * bool(standout)
    return _List(ranked[:top], thresholds, needed and needed + math.log(fmr), notes)


def _best_of_each_subject(hits: Sequence[_Hit]) -> list[_Hit]:
    best: dict[int, _Hit] = {}
    for hit in sorted(hits):
        best.setdefault(hit.owner, hit)
    return list(best.values())


def _standout(hits: Sequence[_Hit], ranked: Sequence[_Hit]) -> _Hit | None:
    """The hit that leads clearly before scores are lowered for poor quality, but not after."""
    if len(ranked) < 2:
        return None
    best = max(hits, key=lambda hit: hit.undiscounted_rarity)
    second = max(hit.undiscounted_rarity for hit in hits if hit.owner != best.owner)
    leads = best.undiscounted_rarity > second + math.log(_CLEAR_LEAD)
    return best if leads and best.owner != ranked[0].owner else None


def _rarity_needed(
    ranked: Sequence[_Hit], n_templates: int, fmr: float, scales: Mapping[str, Calibration]
) -> float:
    """For a probe that scores high against everybody, the −ln FMR that a match needs; else 0.

    The threshold rises by as much as a sure stranger's score exceeds what its rank predicts.
    """
    if len(ranked) < _FEWEST_IN_COHORT:
        return 0
    rank = min(_COHORT_RANK, len(ranked), max(n_templates // 2, 1))
    stranger, predicted = ranked[rank - 1], math.log(n_templates / rank)
    if -stranger.negated_rarity < predicted + math.log(_COHORT_SLACK):
        return 0
    scale = scales[stranger.view]
    rise = stranger.score - float(scale.score_at(predicted))
    return float(scale.rarity(scale.threshold(fmr) + rise))
