"""Rank a gallery's subjects for a probe, or verify it against one of them."""

import math
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.errors import ImageError, InputError, Message
from crossface.features.records import Record
from crossface.features.traits import LOOK, LOOK_UNITS, N_TRAITS, shared_pattern
from crossface.gallery.blocks import Blocks
from crossface.gallery.catalog import checksum_of, damaged_template
from crossface.gallery.database import StoredModel, expect, provenance_of
from crossface.gallery.entries import decode_metadata
from crossface.gallery.runners_up import DEPTH, Shortlist, comparator_at_hand, shortlists
from crossface.gallery.search import Hits, Searcher
from crossface.gallery.selection import Selection
from crossface.log import Line, Provenance
from crossface.matcher.decision import Decision, decision_on
from crossface.model.calibration import ROUGH, Calibration, Threshold, stated_fmr
from crossface.model.embed import for_search
from crossface.model.scoring import Source, Stack, by_kind
from crossface.model.template import Kind, Origin, Template
from crossface.odds import Odds

# A probe's hits are held as float32, so a batch of probes is cut to about this many values.
_MOST_VALUES = 1 << 26
# The cohort is chosen among this many templates, so that the time doesn't grow with the gallery.
_MOST_READ = 2000


@dataclass(frozen=True)
class Candidate(Odds):
    """A subject, by the template of theirs that is most like the probe.

    Attributes:
        estimated_fmr: How often one comparison with a stranger scores this high.
        match: Whether the score reaches the threshold for the whole search.
        view: The template's view.
        metadata: What was enrolled with that image.
        thumbnail: Its face as a JPEG file, if one is stored and was asked for.
        likelihood_ratio: How many times likelier the score is for one person than for two, or None
            if training had no true pairs like this one.
        evidence: Whose scores the FMR comes from, as in a `Decision`.
    """

    rank: int
    subject: str
    score: float
    estimated_fmr: float
    match: bool
    view: str
    metadata: dict[str, Any]
    thumbnail: bytes | None = field(repr=False)
    likelihood_ratio: float | None = None
    evidence: Source = "rules"


@dataclass(frozen=True, eq=False)
class Identification:
    """The answer for one probe. It is true if there is a match.

    Attributes:
        view: The view that the probe was taken to be in.
        quality: The probe's, from 0 to 1, or None for a vector.
        match: The first candidate's name if it reaches its threshold, and None for "no match".
        fpir: How often a probe of someone who isn't enrolled is to be called a match.
        n_templates: How many templates were searched.
        thresholds: The score that a match needs, under the name of each view that was searched.
        notes: Cautions about the probe and the thresholds.
        landmarks: The five points of the face that was used, in the upright probe's pixels.
        thumbnail: That face as a JPEG file, if asked for.
        provenance: When it was searched, with which model, gallery and filter.
        probe_sha256: The digest of its file, or of each file of a set.
        origin: For a set, a face of a scene or a person in a video: the box, times and best frames.
    """

    probe: str
    view: str
    quality: float | None
    match: str | None
    candidates: list[Candidate]
    fpir: float
    n_templates: int
    thresholds: dict[str, float]
    notes: list[Message]
    landmarks: Floats | None = field(repr=False)
    thumbnail: bytes | None = field(repr=False)
    provenance: Provenance
    origin: Origin | None = None
    probe_sha256: str | list[str] | None = None

    def __bool__(self) -> bool:
        return self.match is not None

    def log_line(self) -> Line:
        """The answer without its faces, their places or anybody's metadata."""
        kept = "probe", "probe_sha256", "view", "match", "fpir", "n_templates", "thresholds"
        listed = "subject", "score", "estimated_fmr", "evidence"
        codes = [note.code for note in self.notes]
        return {
            "verdict": "match" if self else "declined" if "declined" in codes else "no match",
            **{name: getattr(self, name) for name in kept},
            "candidates": [{name: getattr(c, name) for name in listed} for c in self.candidates],
            "note_codes": codes,
        }


_List: TypeAlias = tuple[list[Candidate], float, list[Message]]
"""One probe's candidates, threshold and notes."""


def shared_notes(answers: Sequence[Identification]) -> list[Message]:
    """The notes that every answer has, which need saying only once."""
    notes = (note for first in answers[:1] for note in first.notes)
    return [note for note in notes if all(note in each.notes for each in answers)]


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
            raise InputError(f"fpir is {self.fpir}; give a rate between 0 and 1, such as 0.01")

    def mark(self, records: Sequence[Record]) -> list[Record]:
        """The records as probes, so that clear faces take less work if this gallery allows it."""
        with self.stored.transaction() as db:
            views = {block.shelf.kind.view for block in Blocks(db)}
        return for_search(self.stored.model, records, views)

    def run(self, probes: Sequence[Template]) -> list[Identification]:
        """Each probe's candidates and decision."""
        answers: dict[int, Identification] = {}
        step = max(_MOST_VALUES // (max(self.top, DEPTH) * self.stored.size), 1)
        with self.stored.transaction() as db:
            among = self.selection.slots(db) if self.selection else None
            for _, positions, stack in by_kind(probes):
                for part in (np.s_[at : at + step] for at in range(0, len(positions), step)):
                    rows = positions[part].tolist()
                    found = self._run(db, [probes[row] for row in rows], stack.take(part), among)
                    answers.update(zip(rows, found, strict=True))
        return [answers[position] for position in range(len(probes))]

    def _run(
        self,
        db: sqlite3.Connection,
        probes: Sequence[Template],
        stack: Stack,
        among: Mapping[int, Indices] | None,
    ) -> Iterator[Identification]:
        """Search for probes that are all of one kind."""
        kind, model = probes[0].kind, self.stored.model

        def queries(other: Kind) -> Floats:
            """The probes' rows, padded so that they can be multiplied with stored templates."""
            comparator = comparator_at_hand(model, kind, other)
            rows, start = comparator.queries(stack), model.gallery.size * comparator.plain
            return np.pad(rows, ((0, 0), (start, self.stored.size - start - rows.shape[1])))

        blocks, depth = Blocks(db), max(self.top, DEPTH)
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
        model = self.stored.model
        fmr = comparison_fmr(self.fpir, sum(hits.n_templates for hits in found))
        sizes = {v: sum(h.n_templates for h in found if h.kind.view == v) for v in model.views}
        scale = model.calibration(kind.view, max(reversed(sizes), key=sizes.__getitem__))
        scores, rarities, thresholds = _on_one_scale(judged, scale, fmr)
        owners = np.hstack([hits.owners for hits in found])
        places = np.hstack([hits.places for hits in found])
        listed = _best_of_each_subject(np.lexsort((places, -rarities, -scores)), owners, self.top)
        lists: list[_List] = [([], threshold, []) for threshold in thresholds.tolist()]
        start = 0
        for hits, own in zip(found, judged, strict=True):
            columns = np.s_[:, start : (start := start + hits.scores.shape[1])]
            ratios = [model.likelihood_ratio(e.calibration, kind, hits.kind) for e in own.listed]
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
            expect(row, str, str, bytes, bytes | None, int)
            if row[2::2] != (checksum_of(template), owner):
                raise damaged_template(row[0])
        return ((rows[i][0], decode_metadata(rows[i][1]), rows[i][3]) for i in which.tolist())


def comparison_fmr(fpir: float, n_templates: int) -> float:
    """The FMR at which `n_templates` independent comparisons give a false match at rate `fpir`."""
    return -math.expm1(math.log1p(-fpir) / n_templates)


def _on_one_scale(
    judged: Sequence[Shortlist], scale: Calibration, fmr: float
) -> tuple[Floats, Floats, Floats]:
    """All shelves' scores side by side on `scale`, their rarities, and each probe's threshold.

    Each is first replaced by the score that is equally rare in the largest cohort.
    """
    main = max(judged, key=lambda each: each.n_templates).tail
    rarities = [each.tail.rarity(each.scores) for each in judged]
    scores = [
        each.scores if each.tail is main else main.score_at(own)
        for each, own in zip(judged, rarities, strict=True)
    ]
    threshold = np.broadcast_to(main.score_at(-math.log(fmr)), (len(scores[0]), 1))
    listed = main.calibration.convert(np.hstack([threshold, *scores]), scale)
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


def verify_subject(
    stored: StoredModel, probe: Template, enrolled: list[Template], fmr: float
) -> Decision:
    """The decision on the best template. Each is a chance of a false match, so they share `fmr`."""
    each_fmr, ours = comparison_fmr(fmr, len(enrolled)), Stack.of([probe])
    model, decisions, reason = stored.model, [], ""
    with stored.transaction() as db:
        found, provenance = list(_with_look_alikes(db, stored, probe, enrolled)), provenance_of(db)
    for template, hits in found:
        (judged,) = shortlists(model, probe.kind, ours, [hits])
        if judged.declined[0, 0]:
            reason = judged.reason
            continue
        tail, evidence = judged.tail, judged.listed[judged.chosen[0, 0]]
        both = np.append(judged.scores[0, 0], tail.score_at(-math.log(each_fmr)))
        scale = model.calibration(probe.view, template.view)
        score, needed = tail.calibration.convert(both, scale).tolist()
        threshold = Threshold(needed, **vars(evidence.threshold(each_fmr, scale)))
        rarity, pair = tail.rarity(judged.scores).item(0), (probe, template)
        decisions.append(decision_on(model, pair, score, threshold, rarity, each_fmr, evidence))
    if not decisions:
        text = f"can't judge {probe.name} against {enrolled[0].name}: {reason}"
        raise ImageError(Message.of("declined", text))
    best = max(decisions, key=lambda each: (each.match, -each.estimated_fmr, each.score))
    # The highest of several likelihood ratios overstates the evidence, so their mean is given.
    ratios = [each.likelihood_ratio for each in decisions if each.likelihood_ratio]
    if best.likelihood_ratio:
        best = replace(best, likelihood_ratio=sum(ratios) / len(ratios))
    if best.estimated_fmr < 1:
        any_of_them = -math.expm1(len(enrolled) * math.log1p(-best.estimated_fmr))
        best = replace(best, estimated_fmr=any_of_them)
    stored.log.write("verify", provenance, {**best.log_line(), "subject": enrolled[0].name})
    return replace(best, provenance=provenance)


def _with_look_alikes(
    db: sqlite3.Connection, stored: StoredModel, probe: Template, enrolled: list[Template]
) -> Iterator[tuple[Template, Hits]]:
    """Each template with its hits: itself first, then the subjects whose images look most alike."""
    blocks, encoder = Blocks(db), stored.model.gallery
    places = db.execute(
        "SELECT block, subject FROM images JOIN subjects ON subjects.id = subject WHERE name = ? "
        "ORDER BY images.id",
        (enrolled[0].name,),
    ).fetchall()
    sample = cache(partial(blocks.sample, most=_MOST_READ))
    for template, (block, subject) in zip(enrolled, places, strict=False):
        owners, rows = sample(block)
        traits = np.zeros((len(rows), N_TRAITS), np.float32)
        traits[:, : stored.size - stored.scored_size] = rows[:, stored.scored_size :]
        differences = traits - template.traits
        apart = np.square(differences[:, LOOK] / LOOK_UNITS).mean(axis=1)
        apart += shared_pattern(differences[:, None], differences[:, None]).ravel()
        order = np.argsort(apart, kind="stable")
        order = order[owners[order] != subject]
        nearest = order[np.sort(np.unique(owners[order], return_index=True)[1])[:DEPTH]]
        chosen = np.vstack([template.row[: stored.size], rows[nearest]])[None]
        comparator = comparator_at_hand(stored.model, probe.kind, template.kind)
        scores = comparator.products(Stack.of([probe]), Stack(*encoder.split(chosen)))[0]
        listed = np.append(subject, owners[nearest])[None]
        yield template, Hits(template.kind, scores.size, scores, listed, listed, chosen)
