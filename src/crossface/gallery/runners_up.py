"""A gallery as its own cohort: how strangers score against a probe, read from its runners-up.

Nearly all of a gallery's subjects are strangers to any probe, so their best scores show where the
strangers' upper tail lies. Nothing is stored, and so an erased subject has no part in it. A hit
that the runners-up can't vouch for is judged by the model alone. Arrays are (probes, hits) unless
they say otherwise.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from crossface.arrays import Floats, Indices, Mask
from crossface.features.traits import BLUR, are_copies, look_alike
from crossface.gallery.search import Hits
from crossface.model.calibration import NORMAL, Calibration
from crossface.model.impostors import ALLOWANCE, FEWEST_PEOPLE, RULES
from crossface.model.model import Model
from crossface.model.scoring import Comparator, Evidence, Stack
from crossface.model.template import Kind

DEPTH = 24
"""How many subjects of each shelf a search fetches at least."""

N_LEADERS = 3
"""The first few subjects may all be the probe's person, under several names."""

# The spread among the runners-up themselves counts as much as this many scores of the probe.
_POOLED_WEIGHT = 8
# This many standard errors, or deviations, from what was expected counts as significant.
_SURPRISE = 2
# A runner-up this many deviations below the first is of another population.
_GAP = 3
# The strangers' tail is this much wider than that of a normal distribution of the same spread.
_WIDENING = 1.06
# Past this cosine the angle goes on in a straight line, since a normalised score may exceed 1.
_BEND = 0.95
_STEEPEST = (1 - _BEND**2) ** -0.5
_LOWEST = NORMAL.scores[0]
_ONE_DEVIATION_BELOW = 0.16


@dataclass(frozen=True, eq=False)
class Tail:
    """The upper tail of strangers' scores against each probe. Its arrays are (probes, 1).

    Cosines are fitted as angles, whose spread changes less with their mean.

    Attributes:
        calibration: The model's own calibration for these views.
        stands: The probes whose runners-up agree with `calibration`, which is then used.
        are_cosines: False for negated squared distances.
        middle: The mean of the population that the runners-up come from.
        spread: Its deviation.
        share: Its share of the templates.
    """

    calibration: Calibration
    stands: Mask | bool = True
    are_cosines: bool = True
    middle: Floats | float = 0
    spread: Floats | float = 1
    share: Floats | float = 1

    @classmethod
    def fit(
        cls,
        calibration: Calibration,
        scores: Floats,
        mutual: Floats,
        n_templates: int,
        *,
        are_cosines: bool,
        is_known: bool,
    ) -> "Tail":
        """Regress the runners-up's scores on a normal population's expected best ones.

        They may be the best of the whole gallery, or all of a few who look like the probe. The
        size that is chosen is the one under which their spread is most like the pooled one.

        Args:
            scores: The runners-up's, best first, without the leaders'.
            mutual: (probes, hits, hits). Their scores against each other.
            is_known: Whether the calibration was measured on such images, and so may be kept.
        """
        found, n_found = _angles(scores, are_cosines), scores.shape[1]
        others = _angles(mutual[:, ~np.eye(n_found, dtype=bool)], are_cosines)
        deviations = others.reshape(*scores.shape, -1).std(axis=2, ddof=1)
        pooled = np.median(deviations, axis=1, keepdims=True) + 1e-6
        kept = found > found[:, :1] - _GAP * pooled
        n_kept = kept.sum(axis=1, keepdims=True)

        def rarities(size: Floats | int) -> Floats:
            """Where the runners-up are expected, by Blom's approximation."""
            return np.log((size + 0.25) / (N_LEADERS + np.arange(n_found) + 0.625))

        fewest = N_LEADERS + n_kept
        sizes = fewest * np.where(n_kept == n_found, n_templates / fewest, 1) ** np.linspace(
            0, 1, 8
        )
        expected = NORMAL.score_at(rarities(sizes[..., None])) * kept[:, None]
        means = expected.sum(axis=2) / n_kept
        centred = (expected - means[..., None]) * kept[:, None]
        slopes = np.vecdot(found[:, None], centred) / np.maximum(np.vecdot(centred, centred), 1e-9)
        best = np.abs(slopes - pooled).argmin(axis=1, keepdims=True)
        slope, mean, size = (np.take_along_axis(each, best, 1) for each in (slopes, means, sizes))

        variance = (n_kept * slope**2 + _POOLED_WEIGHT * pooled**2) / (n_kept + _POOLED_WEIGHT)
        middle = found.mean(axis=1, keepdims=True, where=kept) - np.sqrt(variance) * mean
        spread = _WIDENING * np.sqrt(variance * (1 + 1 / n_kept))
        usual = _angles(calibration.score_at(rarities(n_templates)), are_cosines)
        errors = np.mean(found - usual, axis=1, keepdims=True) / spread * n_found**0.5
        stands = is_known & (np.abs(errors) < _SURPRISE)
        return cls(calibration, stands, are_cosines, middle, spread, size / n_templates)

    def rarity(self, scores: Floats) -> Floats:
        """−ln of the share of the templates whose strangers reach each score."""
        deviates = self._deviates(scores)
        # The other templates score below this population, so there the rate keeps rising to 1.
        below = np.interp(deviates, (2 * _LOWEST, _LOWEST), (0, 1))
        own = NORMAL.rarity(deviates) - np.log(self.share) * below
        return np.where(self.stands, self.calibration.rarity(scores), own)

    def score_at(self, rarities: Floats | float) -> Floats:
        """The inverse of `rarity`."""
        own = rarities + np.log(self.share)
        below = _LOWEST * (1 - own / np.maximum(-np.log(self.share), 1e-9))
        deviates = np.where(own > 0, NORMAL.score_at(own), np.maximum(below, 2 * _LOWEST))
        angles = self.middle + self.spread * deviates
        inner = np.clip(angles, -np.arcsin(_BEND), np.arcsin(_BEND)) * self.are_cosines
        scores = np.sin(inner) + (angles - inner) / _STEEPEST
        return np.where(self.stands, self.calibration.score_at(rarities), scores)

    def vouch(
        self, scores: Floats, probes: Floats, hits: Floats, familiar: Mask, n_templates: int
    ) -> Floats:
        """The scores that the gallery vouches for, and −inf for the others.

        A hit needs peers: hits that look like it, and share as much with the probe. If its few
        peers lead the list too, they may all owe their scores to their look.

        Args:
            probes: Their traits, as (probes, 1, k).
            hits: Their traits, as (probes, hits, k).
            familiar: (hits,). Which are like the model's training images.
        """
        if not hits.any():
            return scores
        ranks: Indices = np.argsort(np.argsort(-scores))
        causes, deviates = np.array(RULES.causes(probes, hits)), self._deviates(scores)
        as_much = (causes >= causes.mT - ALLOWANCE).all(axis=0) & ~np.eye(len(ranks.T), dtype=bool)
        as_much &= familiar[:, None] <= familiar
        # One camera's blurred images differ widely in how blurred they are.
        are_blurred = hits[..., BLUR, None] > RULES.sharp
        are_alike = look_alike(hits, hits, by_blur=False) & are_blurred & are_blurred.mT
        peers = as_much & (are_alike | look_alike(hits, hits))
        are_behind = (ranks > N_LEADERS) | (deviates < _SURPRISE)
        n_peers, n_behind = peers.sum(axis=2), (peers & are_behind[:, None]).sum(axis=2)
        is_vouched = (2 * n_behind > n_peers) | (n_behind > N_LEADERS)
        # Peers who are a minority hardly move the tail, so the hit must stand out from them too.
        is_rare = 2 * (as_much & (ranks[:, None] < DEPTH)).sum(axis=2) < min(DEPTH, len(ranks.T))
        ordered = np.sort(np.where(peers, deviates[:, None], np.inf))
        theirs = np.take_along_axis(ordered, 3 * n_peers[..., None] // 4, axis=2)[..., 0]
        rarities = NORMAL.rarity(deviates - np.where(n_peers, theirs, 0))
        among_peers = self.score_at(rarities + np.log(n_templates / (n_peers + 1)))
        lowered = np.where(is_rare, np.minimum(scores, among_peers), scores)
        return np.where(is_vouched, lowered, -np.inf)

    def _deviates(self, scores: Floats) -> Floats:
        return (_angles(scores, self.are_cosines) - self.middle) / self.spread


def _angles(scores: Floats, are_cosines: bool) -> Floats:
    inner = np.clip(scores, -_BEND, _BEND) * are_cosines
    angles: Floats = np.arcsin(inner) + (scores - inner) * _STEEPEST
    return angles


@dataclass(frozen=True, eq=False)
class Shortlist:
    """One shelf's hits, judged.

    Attributes:
        n_templates: How many templates share the tail.
        scores: On the scale of the tail's calibration. A declined pair is below any stranger's.
        chosen: The position of each hit's evidence in `listed`.
        reason: The reason to give for a declined hit.
    """

    tail: Tail
    n_templates: int
    scores: Floats
    chosen: Indices
    listed: Sequence[Evidence]
    declined: Mask
    reason: str


def comparator_at_hand(model: Model, probe: Kind, enrolled: Kind) -> Comparator:
    """How a search compares two kinds. With a cohort, unfamiliar ones can use the learnt space."""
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
            # If the two look like one view, they must also stand out from that view's strangers.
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
