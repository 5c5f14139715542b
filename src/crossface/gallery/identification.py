"""Rank a gallery's subjects for each probe, and decide whether the first is a match."""

import math
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.errors import InputError, Message
from crossface.gallery.blocks import Blocks
from crossface.gallery.candidates import Candidate, Identification
from crossface.gallery.catalog import checksum_of
from crossface.gallery.database import expect, provenance_of, read_settings
from crossface.gallery.entries import decode_metadata
from crossface.gallery.runners_up import DEPTH
from crossface.gallery.search import Hits, Searcher
from crossface.gallery.selection import Selection
from crossface.gallery.shortlist import Shortlist, comparator_at_hand, shortlists
from crossface.gallery.stored_model import StoredModel
from crossface.model.calibration import ROUGH, Calibration, stated_fmr
from crossface.model.likelihood import LikelihoodRatio
from crossface.model.model import Model
from crossface.model.scores import Stack, by_kind, convert
from crossface.model.template import Kind, Template

# A probe's hits are held as float32, so a batch of probes is cut to about this many values.
_MOST_VALUES = 1 << 26
_JPEG = bytes | None

_List: TypeAlias = tuple[list[Candidate], float, list[Message]]
"""One probe's candidates, threshold and notes."""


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
        step = max(_MOST_VALUES // (max(self.top, DEPTH) * self.stored.size), 1)
        with self.stored.transaction() as db:
            among = self.selection.slots(db) if self.selection else None
            for group in by_kind(probes).values():
                for start in range(0, len(group), step):
                    rows = list(group)[start : start + step]
                    found = self._run(db, [group[row] for row in rows], among)
                    answers.update(zip(rows, found, strict=True))
        return [answers[position] for position in range(len(probes))]

    def _run(
        self,
        db: sqlite3.Connection,
        probes: Sequence[Template],
        among: Mapping[int, Indices] | None,
    ) -> Iterator[Identification]:
        """Search for probes that are all of one kind."""
        kind, stack, model = probes[0].kind, Stack.of(probes), self.model

        def queries(other: Kind) -> Floats:
            """The probes' rows, padded so that they can be multiplied with stored templates."""
            comparator = comparator_at_hand(model, kind, other)
            rows, start = comparator.queries(stack), model.gallery.size * comparator.plain
            return np.pad(rows, ((0, 0), (start, self.stored.size - start - rows.shape[1])))

        blocks, depth = Blocks(db, read_settings(db)), max(self.top, DEPTH)
        found = self.searcher.search(blocks, queries, self.stored.scored_size, depth, among)
        n_templates = sum(hits.n_templates for hits in found)
        lists: list[_List] = [([], 0, []) for _ in probes]
        if found:
            lists = self._lists(db, kind, found, shortlists(model, kind, stack, found))
        provenance = provenance_of(db, self.selection.wanted if self.selection else None)
        for probe, (candidates, threshold, notes) in zip(probes, lists, strict=True):
            yield Identification(
                probe=probe.name,
                view=probe.view,
                quality=probe.quality,
                match=candidates[0].subject if candidates and candidates[0].match else None,
                candidates=candidates,
                fpir=self.fpir,
                n_templates=n_templates,
                thresholds={hits.kind.view: threshold for hits in found},
                notes=[*probe.notes, *notes],
                landmarks=probe.place.landmarks if probe.place else None,
                thumbnail=probe.thumbnail,
                provenance=provenance,
                origin=probe.origin,
                probe_sha256=probe.sha256,
            )

    def _lists(
        self, db: sqlite3.Connection, kind: Kind, found: Sequence[Hits], judged: Sequence[Shortlist]
    ) -> list[_List]:
        fmr = comparison_fmr(self.fpir, sum(hits.n_templates for hits in found))
        view = max(
            self.model.views[::-1],
            key=lambda v: sum(h.n_templates for h in found if h.kind.view == v),
        )
        scale = self.model.calibration(kind.view, view)
        scores, rarities, thresholds = _on_one_scale(judged, scale, fmr)
        owners = np.hstack([hits.owners for hits in found])
        places = np.hstack([hits.places for hits in found])
        listed = _best_of_each_subject(np.lexsort((places, -rarities, -scores)), owners, self.top)
        lists: list[_List] = [([], threshold, []) for threshold in thresholds.tolist()]
        start = 0
        for hits, own in zip(found, judged, strict=True):
            columns = np.s_[:, start : (start := start + hits.scores.shape[1])]
            ratios = [
                LikelihoodRatio.of(self.model, e.calibration, kind, hits.kind) for e in own.listed
            ]
            tables = {each: each(rarities[columns]) for each in ratios if each}
            index = np.nonzero(listed[columns])
            figures = listed[columns], scores[columns], rarities[columns], own.chosen, own.declined
            for probe, slot, image, rank, score, rarity, chosen, declined in zip(
                *(each.tolist() for each in index),
                self._images(db, hits, index),
                *(each[index].tolist() for each in figures),
                strict=True,
            ):
                (candidates, threshold, notes), evidence = lists[probe], own.listed[chosen]
                estimated, bound = stated_fmr(rarity, evidence.calibration.lowest_measured, fmr)
                ratio = ratio_bound = None
                if (function := ratios[chosen]) and not declined:
                    ratio = float(tables[function][probe, slot])
                    ratio_bound = function.bound(ratio)
                subject, metadata, thumbnail = image
                result = rank, subject, score, estimated, score >= threshold, hits.kind.view
                about = metadata, thumbnail, ratio, evidence.source
                candidates.append(
                    Candidate(*result, *about, fmr_bound=bound, ratio_bound=ratio_bound)
                )
                if rank == 1 and declined:
                    notes.append(Message.of("declined", f"declined: {own.reason}"))
                elif rank == 1 and evidence.source == "rules":
                    notes.append(ROUGH)
        for candidates, _, _ in lists:
            candidates.sort(key=lambda each: each.rank)
        return lists

    def _images(
        self, db: sqlite3.Connection, hits: Hits, index: tuple[Indices, ...]
    ) -> Iterator[tuple[str, dict[str, Any], bytes | None]]:
        """Some hits' subjects, metadata and thumbnails. Their templates are checked too."""
        jpeg = "(SELECT jpeg FROM thumbnails WHERE id = thumbnail)" if self.thumbnails else "NULL"
        places, firsts, which = np.unique(hits.places[index], True, True)
        owners, templates = hits.owners[index][firsts].tolist(), hits.templates[index][firsts]
        rows = db.execute(
            f"SELECT name, metadata, checksum, {jpeg}, subject FROM json_each(?) "
            "LEFT JOIN images ON block = value >> 32 AND slot = value & 0xFFFFFFFF "
            "LEFT JOIN subjects ON subjects.id = subject",
            (str(places.tolist()),),
        ).fetchall()
        for row, owner, template in zip(rows, owners, templates, strict=True):
            expect(row, str, str, bytes, _JPEG, int)
            if row[2::2] != (checksum_of(template), owner):
                raise sqlite3.DatabaseError(f"a template of {row[0]!r} doesn't match its checksum")
        return ((rows[i][0], decode_metadata(rows[i][1]), rows[i][3]) for i in which.tolist())


def comparison_fmr(fpir: float, n_templates: int) -> float:
    """The FMR at which `n_templates` independent comparisons give a false match at rate `fpir`."""
    return -math.expm1(math.log1p(-fpir) / n_templates)


def _on_one_scale(
    judged: Sequence[Shortlist], scale: Calibration, fmr: float
) -> tuple[Floats, Floats, Floats]:
    """All shelves' scores side by side on `scale`, their rarities, and each probe's threshold.

    Those of the largest cohort stay as they are. Any other becomes the score that is as rare there.
    """
    main = max(judged, key=lambda each: each.n_templates).tail
    rarities = [each.tail.rarity(each.scores) for each in judged]
    scores = [
        each.scores if each.tail is main else main.score_at(own)
        for each, own in zip(judged, rarities, strict=True)
    ]
    threshold = np.broadcast_to(main.score_at(-math.log(fmr)), (len(scores[0]), 1))
    listed = convert(np.hstack([threshold, *scores]), main.calibration, scale)
    return listed[:, 1:], np.hstack(rarities), listed[:, 0]


def _best_of_each_subject(orders: Indices, owners: Indices, top: int) -> Indices:
    """Each hit's rank from 1, or 0 if it isn't its subject's best or isn't in the top."""
    ranks = np.zeros(owners.shape, np.intp)
    for own, order, subjects in zip(ranks, orders.tolist(), owners.tolist(), strict=True):
        best: dict[int, int] = {}
        for column in order:
            best.setdefault(subjects[column], column)
        columns = list(best.values())[:top]
        own[columns] = range(1, len(columns) + 1)
    return ranks
