"""Verify a probe against one enrolled subject, with those who look like them as the cohort."""

import math
import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from crossface.errors import ImageError, Message
from crossface.features.quality import LOOK, LOOK_UNITS, N_TRAITS, shared_pattern
from crossface.gallery.blocks import Blocks, Shelf
from crossface.gallery.catalog import Catalog, UnknownSubjectError
from crossface.gallery.database import provenance_of, read_settings
from crossface.gallery.entries import subject_name
from crossface.gallery.identification import comparison_fmr
from crossface.gallery.runners_up import DEPTH
from crossface.gallery.search import Hits
from crossface.gallery.shortlist import comparator_at_hand, shortlists
from crossface.gallery.stored_model import StoredModel
from crossface.matcher.decision import Decision, decision_on
from crossface.model.calibration import Threshold
from crossface.model.scores import Stack, convert
from crossface.model.template import Template

# The cohort is chosen among this many templates, so that the time doesn't grow with the gallery.
_MOST_READ = 2000


def enrolled_templates(stored: StoredModel, subject: str) -> list[Template]:
    """A subject's templates. Raises if nobody of that name is enrolled."""
    name = subject_name(subject)
    with stored.transaction() as db:
        templates = Catalog(db).templates(name, stored.model.gallery)
    if not templates:
        raise UnknownSubjectError(f"no subject {name!r} is enrolled; check the spelling")
    return templates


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
        score, needed = convert(both, tail.calibration, scale).tolist()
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
    """Each template, and hits that hold it first and then the subjects who look most like it."""
    blocks, encoder = Blocks(db, read_settings(db)), stored.model.gallery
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
        yield template, Hits(Shelf(template.kind), scores.size, scores, listed, listed, chosen)
