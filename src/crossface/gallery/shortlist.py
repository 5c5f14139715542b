"""Judge a search's hits: against the gallery where it can vouch for them, and else alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from crossface.arrays import Floats, Indices, Mask
from crossface.features.traits import are_copies, look_alike
from crossface.gallery.runners_up import DEPTH, N_LEADERS, Tail
from crossface.gallery.search import Hits
from crossface.model.calibration import Calibration
from crossface.model.impostors import FEWEST_PEOPLE
from crossface.model.model import Model
from crossface.model.scoring import Comparator, Evidence, Stack
from crossface.model.template import Kind

_ONE_DEVIATION_BELOW = 0.16


@dataclass(frozen=True, eq=False)
class Shortlist:
    """One shelf's hits, judged. Arrays are (probes, hits).

    Attributes:
        n_templates: How many templates share the tail.
        scores: On the scale of the tail's calibration. A declined pair is below any stranger's.
        chosen: The position of each hit's evidence in `listed`.
        reason: Why those that are declined are.
    """

    tail: Tail
    n_templates: int
    scores: Floats
    chosen: Indices
    listed: Sequence[Evidence]
    declined: Mask
    reason: str


def comparator_at_hand(model: Model, probe: Kind, enrolled: Kind) -> Comparator:
    """How two kinds are compared with a cohort at hand, which makes the learnt space safe."""
    usual = Comparator.between(model, Kind(probe.view), Kind(enrolled.view))
    alone = Comparator.between(model, probe, enrolled)
    return alone if alone.calibration and usual.plain else usual


def shortlists(model: Model, kind: Kind, probes: Stack, found: Sequence[Hits]) -> list[Shortlist]:
    """Judge each shelf's hits. Shelves whose scores share a scale make one cohort."""
    pools = defaultdict(list)
    for hits in found:
        is_plain = comparator_at_hand(model, kind, hits.kind).plain or not model.trained
        pools[is_plain or hits.kind.view].append(hits)
    ours, judged = probes.take(np.s_[:, None]), dict[Hits, Shortlist]()
    plain = None
    for key, pool in sorted(pools.items(), key=lambda each: each[0] is not True):
        judged.update(zip(pool, _judge(model, kind, ours, pool, found, plain), strict=True))
        plain = judged[pool[0]].tail if key is True else plain
    return [judged[hits] for hits in found]


def _judge(
    model: Model,
    kind: Kind,
    probes: Stack,
    pool: Sequence[Hits],
    found: Sequence[Hits],
    plain: Tail | None,
) -> Iterator[Shortlist]:
    """Judge one cohort's shelves. `plain` is the tail of those that are compared plainly."""
    largest = max(pool, key=lambda hits: hits.n_templates).kind
    comparator = comparator_at_hand(model, kind, largest)
    curve = comparator.calibration or model.calibration(kind.view, largest.view)
    # Every view has a plain embedding, so a few such hits can borrow the other views' strangers.
    cohort = found if comparator.plain and not _are_enough(pool) else pool
    stacks = {hits: Stack(*model.gallery.split(hits.templates)) for hits in cohort}
    tail, vouched = Tail(curve), dict[Hits, Floats]()
    if _are_enough(cohort):
        tail, vouched = _fit(comparator, curve, probes, stacks)
    n_templates = sum(hits.n_templates for hits in pool)
    measured = replace(curve, lowest_measured=min(1 / n_templates, curve.lowest_measured))
    if not all(each.familiar for each in comparator.kinds):
        measured = replace(measured, genuine=())  # Such true pairs may score far lower.
    for hits in pool:
        alone, theirs = Comparator.between(model, kind, hits.kind), stacks[hits]
        scores, chosen, listed = alone.judge(probes, theirs, curve)
        scores, chosen, at_hand = scores[:, 0], chosen[:, 0], np.full(hits.scores.shape, -np.inf)
        declined = np.isneginf(scores)
        # Declined pairs keep their order.
        scores = np.where(declined, curve.scores[0] - 1 + np.tanh(hits.scores), scores)
        if vouched:
            at_hand[:, :DEPTH] = vouched[hits]
            if alone.plain and not comparator.plain:
                # Two unfamiliar images that look alike are of one view, whichever they were given.
                at_hand[look_alike(probes.traits, theirs.traits)[:, 0]] = -np.inf
            # A pair that the model finds nothing wrong with needs no peers.
            at_hand = np.where(
                scores > hits.scores - 1e-4, np.maximum(at_hand, hits.scores), at_hand
            )
            # Any other pair keeps the stricter of the model's threshold and the gallery's.
            scores = np.maximum(at_hand, np.minimum(scores, tail.score_at(curve.rarity(scores))))
        if plain and alone.plain and not comparator.plain:
            # If they are of one view, that view's strangers count against them too.
            most = tail.score_at(plain.rarity(alone.products(probes, theirs)[:, 0]))
            alike = look_alike(probes.traits, theirs.traits, by_blur=False)[:, 0]
            scores = np.where(alike, np.minimum(scores, most), scores)
        chosen = np.where((scores == at_hand) & ~np.asarray(tail.stands), len(listed), chosen)
        listed.append(Evidence("gallery", measured))
        declined &= np.isneginf(at_hand)
        yield Shortlist(
            tail, n_templates, scores, chosen, listed, declined, alone.reason_for_declining
        )


def _are_enough(found: Sequence[Hits]) -> bool:
    return len(np.unique(np.hstack([hits.owners[0] for hits in found]))) >= FEWEST_PEOPLE


def _fit(
    comparator: Comparator, curve: Calibration, probes: Stack, stacks: dict[Hits, Stack]
) -> tuple[Tail, dict[Hits, Floats]]:
    """The tail of some shelves' best hits, and the scores of those that it vouches for."""
    best = [each.take(np.s_[:, :DEPTH]) for each in stacks.values()]
    stack = Stack(*map(np.hstack, zip(*best, strict=True)))
    scores, model = comparator.products(probes, stack)[:, 0], comparator.model
    runners_up = np.arange(len(scores))[:, None], np.argsort(-scores)[:, N_LEADERS:DEPTH]
    against = comparator.products(stack, stack.take(runners_up))
    mutual = against[runners_up]
    are_apart = np.zeros(scores.shape, bool)
    if model.trained and not comparator.plain:
        # The runners-up can't vouch for a hit who is much less like them than they are each other.
        least = np.quantile(mutual, _ONE_DEVIATION_BELOW, axis=(1, 2))
        are_apart = np.median(against, axis=2) < least[:, None]
        # Pairs within a view have another spread in the learnt space, so it is rescaled.
        within = model.calibration(*[comparator.kinds[1].view] * 2)
        ratio = np.divide(*(np.diff(c.score_at(-np.log([0.5, 0.1]))) for c in (curve, within)))
        middle = np.median(mutual, axis=(1, 2), keepdims=True)
        mutual = middle + ratio * (mutual - middle)
    n_templates = sum(hits.n_templates for hits in stacks)
    is_known = model.trained and all(each.familiar for each in comparator.kinds)
    settings = {"are_cosines": bool(comparator.ceiling), "is_known": is_known}
    tail = Tail.fit(curve, scores[runners_up], mutual, n_templates, **settings)
    scores[are_copies(probes.traits, stack.traits)[:, 0]] = comparator.ceiling
    widths = [each.traits.shape[1] for each in best]
    familiar = np.repeat([hits.kind.familiar for hits in stacks], widths)
    vouched = tail.vouch(scores, probes.traits, stack.traits, familiar, n_templates)
    parts = np.split(np.where(are_apart, -np.inf, vouched), np.cumsum(widths), axis=1)
    return tail, dict(zip(stacks, parts, strict=False))
