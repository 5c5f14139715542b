"""A probe against one enrolled subject."""

import math
from dataclasses import replace

from crossface.errors import ImageError
from crossface.gallery.catalog import Catalog, UnknownSubjectError
from crossface.gallery.entries import subject_name
from crossface.gallery.identification import comparison_fmr
from crossface.gallery.stored_model import StoredModel
from crossface.matcher.decision import Decision, decide
from crossface.model.template import Template


def enrolled_templates(stored: StoredModel, subject: str) -> list[Template]:
    """A subject's templates, as they were before they were stored."""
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
    each_fmr, decisions, refusals = comparison_fmr(fmr, len(enrolled)), [], []
    for template in enrolled:
        other = replace(template, familiar=stored.kind(template.kind, probe.kind).familiar)
        try:
            decisions.append(decide(stored.model, probe, other, each_fmr, (probe.view, other.view)))
        except ImageError as error:
            refusals.append(error)
    if not decisions:
        raise refusals[0]
    best = max(decisions, key=lambda each: (each.match, -each.estimated_fmr, each.score))
    # The best of several ratios would flatter a stranger, and their mean doesn't.
    ratios = [each.likelihood_ratio for each in decisions if each.likelihood_ratio]
    if best.likelihood_ratio:
        best = replace(best, likelihood_ratio=sum(ratios) / len(ratios))
    if best.estimated_fmr == 1:
        return best
    any_of_them = -math.expm1(len(enrolled) * math.log1p(-best.estimated_fmr))
    return replace(best, estimated_fmr=any_of_them)
