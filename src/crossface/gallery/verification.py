"""Verify a probe against one enrolled subject."""

import math
from dataclasses import replace

from crossface.errors import ImageError
from crossface.gallery.catalog import Catalog, UnknownSubjectError
from crossface.gallery.entries import subject_name
from crossface.gallery.identification import comparison_fmr
from crossface.gallery.stored_model import StoredModel
from crossface.matcher.decision import Decision, Declined, decide_all
from crossface.model.template import Template


def enrolled_templates(stored: StoredModel, subject: str) -> list[Template]:
    """A subject's templates. Raises if nobody of that name is enrolled."""
    name = subject_name(subject)
    with stored.transaction() as db:
        templates = Catalog(db).templates(name, stored.model.gallery.size)
    if not templates:
        raise UnknownSubjectError(f"no subject {name!r} is enrolled; check the spelling")
    return templates


def verify_subject(
    stored: StoredModel, probe: Template, enrolled: list[Template], fmr: float
) -> Decision:
    """The decision on the best template. Each is a chance of a false match, so they share `fmr`."""
    each_fmr, enrolled = comparison_fmr(fmr, len(enrolled)), stored.against(probe, enrolled)
    outcomes: list[Decision | Declined] = []
    for view in dict.fromkeys(each.view for each in enrolled):
        pairs = [(probe, each) for each in enrolled if each.view == view]
        outcomes += decide_all(stored.model, pairs, each_fmr, (probe.view, view))
    decisions = [each for each in outcomes if isinstance(each, Decision)]
    if not decisions:
        raise ImageError(f"can't judge {outcomes[0]}")
    best = max(decisions, key=lambda each: (each.match, -each.estimated_fmr, each.score))
    # The highest of several likelihood ratios overstates the evidence, so their mean is given.
    ratios = [each.likelihood_ratio for each in decisions if each.likelihood_ratio]
    if best.likelihood_ratio:
        best = replace(best, likelihood_ratio=sum(ratios) / len(ratios))
    if best.estimated_fmr == 1:
        return best
    any_of_them = -math.expm1(len(enrolled) * math.log1p(-best.estimated_fmr))
    return replace(best, estimated_fmr=any_of_them)
