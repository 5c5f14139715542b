"""Decide whether pairs of images show one person: one pair, or a table of them."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from crossface.datasets import Sample
from crossface.datasets.manifest import PairList
from crossface.errors import Failure, Message
from crossface.features.records import Record, split_failures
from crossface.features.traits import are_copies
from crossface.log import Line, Provenance, refusal
from crossface.model import scoring
from crossface.model.calibration import ROUGH, Threshold, stated_fmr
from crossface.model.embed import embed
from crossface.model.impostors import Cohort
from crossface.model.model import Model
from crossface.model.scoring import Comparator, Evidence, Outcomes, Source
from crossface.model.template import Template
from crossface.odds import Odds
from crossface.training.cohorts import MOST_IMAGES, find_groups, fit_cohorts

# A table's threshold is too loose if its strangers reach this FMR twice as often as they should.
# Lower rates would need more pairs, and one true pair that wasn't found would sway them.
_TESTED_FMR = 0.02
_SAME_PICTURE = Message.of(
    "same-picture", "both sides are the same picture, so this says nothing of who it shows"
)
_RAISED = Message.of(
    "raised-threshold",
    "the table's other rows show that the threshold is too loose for such images, so it was raised",
)


@dataclass(frozen=True)
class Decision(Odds):
    """The outcome of comparing two images. It is true if they match.

    Attributes:
        estimated_fmr: How often two different people are expected to score this high.
        probe_view: The view that the first image was taken to be in.
        gallery_view: That of the second.
        probe_quality: The first image's, from 0 to 1, or None for a vector.
        gallery_quality: That of the second.
        notes: What to know of the images and the threshold before trusting the answer.
        likelihood_ratio: How many times likelier the score is for one person than for two, or None
            if training had no true pairs like this one.
        evidence: Whose scores the FMR comes from: "training", "calibration", "gallery" or "table";
            or "rules" if no cohort is like the pair, and the FMR is rough.
        probe_sha256: The digest of the first image's file, or of each file of a set.
        gallery_sha256: That of the second.
        provenance: When it was made, and with which model and gallery, if it came from one.
    """

    match: bool
    score: float
    threshold: Threshold
    estimated_fmr: float
    probe_view: str
    gallery_view: str
    probe_quality: float | None
    gallery_quality: float | None
    notes: list[Message]
    likelihood_ratio: float | None = None
    evidence: Source = "rules"
    probe_sha256: str | list[str] | None = field(default=None, compare=False)
    gallery_sha256: str | list[str] | None = field(default=None, compare=False)
    provenance: Provenance | None = field(default=None, compare=False)

    def __bool__(self) -> bool:
        return self.match

    def log_line(self) -> Line:
        """The verdict, and the figures behind it."""
        facts = {k: v for k, v in vars(self).items() if k not in ("notes", "provenance")}
        codes = [note.code for note in self.notes]
        return {"verdict": "match" if self else "no match", **facts, "note_codes": codes}


class Declined(Failure):
    """A pair that gets no decision, and why. It is false, as a non-match is."""

    match = False

    def __bool__(self) -> bool:
        return False

    def log_line(self) -> Line:
        return refusal(self.message)


def decide_all(
    model: Model, pairs: Sequence[Outcomes], fmr: float, views: tuple[str, str]
) -> list[Decision | Declined]:
    """The decision on each pair, with its score on the scale of `views`, or why there is none."""
    scale, (scores, evidence) = model.calibration(*views), scoring.score_pairs(model, pairs, views)
    threshold = cache(lambda each: each.threshold(fmr, scale))
    rarities = scale.rarity(np.nan_to_num(scores, neginf=0)).tolist()

    def one(row: int) -> Decision | Declined:
        first, second = pairs[row]
        if isinstance(first, Failure) or isinstance(second, Failure):
            return Declined(**vars(first if isinstance(first, Failure) else second))
        if scores[row] == -math.inf:
            reason = Comparator.between(model, first.kind, second.kind).reason_for_declining
            return Declined(f"{first.name} against {second.name}", reason, "declined")
        score, own = float(scores[row]), evidence[row]
        return decision_on(model, (first, second), score, threshold(own), rarities[row], fmr, own)

    return list(map(one, range(len(pairs))))


def decision_on(
    model: Model,
    pair: tuple[Template, Template],
    score: float,
    threshold: Threshold,
    rarity: float,
    fmr: float,
    evidence: Evidence,
) -> Decision:
    """The decision on a score that impostors reach at the rate exp(−`rarity`)."""
    first, second = pair
    estimated, fmr_bound = stated_fmr(rarity, evidence.calibration.lowest_measured, fmr)
    ratios = model.likelihood_ratio(evidence.calibration, first.kind, second.kind)
    ratio = float(ratios(rarity)) if ratios else None
    is_copy = are_copies(*(each.traits[None].astype(np.float32) for each in pair))
    notes = [note.about(each.name) for each in pair for note in each.notes]
    return Decision(
        score >= threshold,
        score,
        threshold,
        estimated,
        first.view,
        second.view,
        first.quality,
        second.quality,
        notes + [_SAME_PICTURE] * bool(is_copy) + [ROUGH] * (evidence.source == "rules"),
        ratio,
        evidence.source,
        first.sha256,
        second.sha256,
        fmr_bound=fmr_bound,
        ratio_bound=ratios.bound(ratio) if ratios and ratio else None,
    )


def decide_table(
    model: Model, pairs: Sequence[Outcomes], fmr: float, views: tuple[str, str]
) -> list[Decision | Declined]:
    """`decide_all`, with a higher threshold wherever the table's own strangers call for one."""
    decisions, scale = decide_all(model, pairs, fmr, views), model.calibration(*views)
    if not (cohorts := tuple(_too_loose(model, pairs, views))):
        return decisions
    scores, evidence = scoring.score_pairs(replace(model, cohorts=cohorts), pairs, views)
    for row, (usual, pair) in enumerate(zip(decisions, pairs, strict=True)):
        if isinstance(usual, Decision) and evidence[row].source == "calibration":
            own, rise = Evidence("table", evidence[row].calibration), usual.score - scores[row]
            if rise > 0:
                base = own.threshold(fmr, scale)
                raised, rarity = Threshold(base + rise, **vars(base)), scale.rarity(scores[row])
                made = decision_on(model, pair, usual.score, raised, float(rarity), fmr, own)  # type: ignore[arg-type]
                decisions[row] = replace(made, notes=[*made.notes, _RAISED])
    return decisions


def _too_loose(model: Model, pairs: Sequence[Outcomes], views: tuple[str, str]) -> Iterator[Cohort]:
    """The cohorts among a table's images whose people the model scores too high."""
    listed = dict.fromkeys(each for pair in pairs for each in pair if isinstance(each, Template))
    templates = list(listed)[:: len(listed) // MOST_IMAGES + 1]
    tested = model.calibration(*views).threshold(_TESTED_FMR)
    for cohort, first, second, strangers in fit_cohorts(model, find_groups(model, templates)):
        scores = scoring.score_matrix(model, first, second, views)[strangers]
        allowed = 2 * _TESTED_FMR * len(scores)
        if np.sum(scores >= tested) > allowed + 2 * math.sqrt(allowed):
            yield cohort


def records_of(
    pairs: PairList, probe_view: str | None = None, gallery_view: str | None = None
) -> list[tuple[Record, Record]]:
    """A list's pairs as records. A view that is given goes to the rows that state none."""

    @cache
    def record(sample: Sample, view: str | None) -> Record:
        failure = None if sample.name else Failure("an empty cell", "it names no image; fill it in")
        return Record(replace(sample, view=sample.view or view or ""), failure=failure)

    return [(record(a, probe_view), record(b, gallery_view)) for a, b in pairs.samples]


def embed_pairs(
    model: Model, pairs: Sequence[tuple[Record, Record]], views: tuple[str, str]
) -> list[Outcomes]:
    """Each pair's two outcomes. An image is embedded once for each view that it may be taken in.

    Raises:
        ImageError: Most of the images can't be used.
    """
    view_classifier = model.view_classifier
    is_recognised = view_classifier is not None and not view_classifier.confusable

    def key(record: Record, assumed: str) -> Hashable:
        image, view = record.sample.image, record.sample.view
        held = record if image is None else image
        source = image if isinstance(image, Path | bytes) else id(held)
        return source, model.trained and (view, not (view or is_recognised) and assumed)

    jobs = {
        key(record, view): (record, view)
        for pair in pairs
        for record, view in zip(pair, views, strict=True)
    }
    model.gallery.require_room(len(jobs), "split the list of pairs")
    records, assumed = [job[0] for job in jobs.values()], [job[1] for job in jobs.values()]
    made = dict(zip(jobs, embed(model, records, assumed), strict=True))
    split_failures(made.values())

    def outcome(record: Record, assumed: str) -> Template | Failure:
        found = made[key(record, assumed)]
        if model.trained or isinstance(found, Failure):
            return found
        return replace(found, view=model.resolve(record.sample.view or assumed))

    return [(outcome(first, views[0]), outcome(second, views[1])) for first, second in pairs]
