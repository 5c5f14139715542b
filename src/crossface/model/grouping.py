"""Who is who: average linkage on z-scores, and the limit that each job gives it.

A pair's z-score says how many standard deviations it lies above strangers. Two groups are joined
if the mean over all their pairs passes a limit, so one chance resemblance can't chain two people.
The limit is high for unknown faces, and low for those that a user or a tracker says are one person.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, combinations, product

import numpy as np

from crossface.arrays import Floats, Indices, Mask
from crossface.features.traits import CARTOON, SKETCH
from crossface.learners.projection import unit_rows
from crossface.model.calibration import NORMAL, Calibration
from crossface.model.model import Model
from crossface.model.scoring import Comparator, Stack, by_kind, score_matrix
from crossface.model.template import Template
from crossface.parallel import run_jobs

# Strangers' upper tail is this much longer than a normal distribution's.
_SKEW = 1.15
_FALSE_LINKS = 0.1
_FALSE_DISCOVERY_RATE = 0.2
_N_GAPS = 7
# A group's z-scores are divided by its mean's squared length, or by the least here, to this power.
_GAIN, _LEAST_LENGTH = 0.7, 0.5
# The share of faces that may be joined to a stranger's, however many there are.
_FALSE_JOINS = 0.006
_FEWEST_COMPARED = 100
# Up to this many faces are linked in one table. More are first cut into neighbourhoods.
_MOST_AT_ONCE, _PACKED = 2000, 64
# A neighbour's bare product passes this FMR, and a face has this many strangers as neighbours.
_NEIGHBOUR_FMR, _NEIGHBOURS = 1e-3, 0.3
_TILE = 256, 4096
# The z-score under which two clear photographs are two people, by a network and by descriptors.
# Any other pair needs only to beat the average stranger.
_PLAUSIBLE, _PLAUSIBLE_BY_DESCRIPTORS = 2, 0.6
# Two clear frames of one track are far more alike than two photographs.
_IN_A_TRACK = 3.7
_GOOD_QUALITY = 0.6


def link(
    deviates: Floats,
    limits: Floats | float,
    weights: Floats | None = None,
    cosines: Floats | None = None,
    people: Indices | None = None,
) -> Indices:
    """Each face's person, numbered in order of appearance.

    Args:
        deviates: (n, n). Each pair's z-score, or −inf for two faces that can't be one person.
        limits: The z-score that each pair needs.
        weights: How much each face counts.
        cosines: (n, n). With them, a group of unlike pictures needs a lower mean, since their
            chance resemblances to others cancel.
        people: Faces that are known to be one person share a number here.
    """
    n_faces = len(deviates)
    weights = np.ones(n_faces) if weights is None else weights
    both = np.outer(weights, weights)
    # Sums over the pairs of two groups. A huge finite score keeps faces apart through any sum.
    parts = np.maximum(deviates, -1e12), limits, 1, 1 if cosines is None else cosines
    sums = np.array([both * each for each in parts], np.float32)
    people = np.arange(n_faces) if people is None else people
    groups = people = _in_order(people)
    while True:
        # Two products with a table of members add up each pair of groups.
        members = np.equal.outer(np.arange(groups.max() + 1), groups).astype(np.float32)
        if len(members) < len(groups):
            sums = members @ sums @ members.T
        if len(members) < 2:
            return people
        scores, needed, total, products = sums
        lengths = np.maximum(products.diagonal() / total.diagonal(), _LEAST_LENGTH) ** _GAIN
        margins = (scores / np.outer(lengths, lengths) - needed) / total
        np.fill_diagonal(margins, -np.inf)
        # All the groups that are each other's best are joined in one round.
        own, best = np.arange(len(margins)), np.minimum(margins, margins.T).argmax(axis=1)
        are_joined: Mask = (best[best] == own) & (margins[own, best] > 0)
        if not are_joined.any():
            return people
        groups = _in_order(np.where(are_joined, np.minimum(own, best), own))
        people = groups[people]


def first_of_each(people: Indices) -> Indices:
    """For each face, the position of its person's first face. People are numbered from 0."""
    firsts: Indices = np.unique(people, return_index=True)[1][people]
    return firsts


def standardise(scores: Floats) -> Floats:
    """Scores as z-scores among the strangers, by their lower half, which true pairs don't reach."""
    low, middle = np.quantile(scores, (0.16, 0.5))
    standard: Floats = (scores - middle) / max(middle - low, 1e-9)
    return standard


def beyond_chance(n_pairs: float) -> float:
    """The z-score from `standardise` that the best of `n_pairs` strangers seldom reaches."""
    return _SKEW * float(NORMAL.score_at(np.log(max(n_pairs, 1) / _FALSE_LINKS)))


def link_rows(vectors: Floats) -> Indices:
    """`link` where there is no calibration yet: the rows are their own cohort."""
    centred = unit_rows(vectors - vectors.mean(axis=0))
    cosines = centred @ centred.T
    return link(standardise(cosines), beyond_chance(len(vectors) ** 2 / 2), cosines=cosines)


def pair_up(scores: Floats) -> tuple[Indices, Indices]:
    """For two views' people: the rows whose best column clearly leads, and those columns.

    In an exponential tail, k times the gap below the k-th score has one distribution for every k
    (Rényi, 1953). A row has one mate at most, so the runners-up give that distribution, and each
    lead a p-value. Benjamini and Hochberg's rule then finds few where the views share nobody, and
    with Storey's estimate of the share of rows that have no mate, it finds most where they do.
    """
    top = -np.sort(-scores, axis=1)[:, : 1 + _N_GAPS]
    gaps = -np.diff(top) * np.arange(1, top.shape[1])
    # The second gap is left out, since a mate may have been split into two clusters.
    scale = max(float(gaps[:, 2:].mean()), 1e-9) if gaps[:, 2:].size else np.inf
    chances = np.exp(-gaps[:, :1].sum(axis=1) / scale)
    n_unmated = min(2 * (np.sum(chances > 0.5) + 1), len(chances))
    limits = np.minimum(_FALSE_DISCOVERY_RATE * np.arange(1, len(chances) + 1) / n_unmated, 0.5)
    order = np.argsort(chances)
    rows = order[: np.flatnonzero(chances[order] <= limits).max(initial=-1) + 1]
    return rows, scores[rows].argmax(axis=1)


def _in_order(labels: Indices) -> Indices:
    _, firsts, numbers = np.unique(labels, return_index=True, return_inverse=True)
    ordered: Indices = np.argsort(np.argsort(firsts))[numbers]
    return ordered


def group(model: Model, templates: Sequence[Template]) -> Indices:
    """Each template's person, numbered in order of appearance. It prefers a split to a merge."""
    rarity = math.log(max(len(templates), _FEWEST_COMPARED) / _FALSE_JOINS)
    limit, people = float(NORMAL.score_at(rarity)), np.arange(len(templates))
    for rows in _neighbourhoods(model, templates) if model.calibrations and templates else ():
        some = [templates[row] for row in rows]
        deviates = np.where(_seen_together(some), -np.inf, _deviates(model, some))
        found = link(deviates, limit, _weights(some), _cosines(model, some))
        people[rows] = rows[first_of_each(found)]
    return np.unique(people, return_inverse=True)[1]


def odd_ones(
    model: Model, templates: Sequence[Template], known: Sequence[Template] = ()
) -> list[int]:
    """Of templates that are said to show one person, the positions of those that clearly don't.

    Args:
        known: That person's other templates. Without any, the largest group is taken for them, and
            all are odd if there is a tie.
    """
    if len(templates) > _MOST_AT_ONCE:
        odd = (odd_ones(model, templates[start::2], known) for start in (0, 1))
        return sorted(2 * row + start for start, rows in enumerate(odd) for row in rows)
    faces = [*known[-_PACKED:], *templates]
    if not model.calibrations or len(faces) < 2:
        return []
    n_known = len(faces) - len(templates)
    is_clear = np.array(
        [(t.quality or 0) >= _GOOD_QUALITY and not t.traits[[SKETCH, CARTOON]].any() for t in faces]
    )
    # An untrained model's own two views say only which side an image was on.
    views = np.array([t.view * (model.trained or t.view not in model.views) for t in faces])
    are_unlike = np.not_equal.outer(views, views) & np.outer(views != "", views != "")
    is_easy = np.outer(is_clear, is_clear) & ~are_unlike
    # The rules lower scores to prevent false matches, which is no evidence of two people.
    bare = [replace(each, traits=np.zeros_like(each.traits)) for each in faces]
    limits = is_easy * (_PLAUSIBLE if model.gallery.has_network else _PLAUSIBLE_BY_DESCRIPTORS)
    deviates, given = (
        _deviates(model, bare, _PLAUSIBLE + 1),
        np.arange(len(faces)).clip(n_known - 1),
    )
    people = link(deviates, limits, _weights(faces), _cosines(model, faces), given)
    sizes = np.bincount(people)
    main = 0 if known else sizes.argmax() if np.sum(sizes == sizes.max()) == 1 else -1
    found: list[int] = np.flatnonzero(people[n_known:] != main).tolist()
    return found


def part_track(model: Model, frames: Sequence[Template]) -> Indices:
    """Each frame's person, where a track may have switched. A poor frame follows the nearest."""
    (good,) = np.nonzero([(each.quality or 0) >= _GOOD_QUALITY for each in frames])
    if not model.calibrations or len(good) < 2:
        return np.zeros(len(frames), np.intp)
    clear = [frames[row] for row in good.tolist()]
    people = link(_deviates(model, clear, _IN_A_TRACK + 1), _IN_A_TRACK, _weights(clear))
    nearest: Indices = people[np.abs(np.arange(len(frames))[:, None] - good).argmin(axis=1)]
    return nearest


def _deviates(model: Model, templates: Sequence[Template], declined: float = 0) -> Floats:
    scores, scale = score_matrix(model, templates, templates), model.calibration(*model.main_views)
    deviates = NORMAL.score_at(scale.rarity(np.maximum(scores, -1e6)))
    return np.where(np.isneginf(scores), declined, np.clip(deviates, -3, 8))


def _weights(templates: Sequence[Template]) -> Floats:
    return np.array([each.weight for each in templates])


def _cosines(model: Model, templates: Sequence[Template]) -> Floats:
    rows = unit_rows(Stack.of(templates).centrable(model, model.gallery.embeds_with_sface))
    cosines: Floats = rows @ rows.T
    return cosines


def _seen_together(templates: Sequence[Template]) -> Mask:
    together, scenes = np.zeros((len(templates),) * 2, bool), defaultdict(list)
    for row, each in enumerate(templates):
        if each.origin and each.origin.scene:
            scenes[each.origin.scene].append((row, each.origin))
    for (i, first), (j, second) in chain(*(combinations(each, 2) for each in scenes.values())):
        together[i, j] = together[j, i] = first.is_seen_with(second)
    return together


def _neighbourhoods(model: Model, templates: Sequence[Template]) -> Iterator[Indices]:
    """Sets of rows such that no person is likely to be in two. No table of all pairs is held."""
    if len(templates) <= _MOST_AT_ONCE:
        yield np.arange(len(templates))
        return
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first, second, scores = _neighbours(model, templates)
    while True:
        graph = coo_array((np.ones(len(first)), (first, second)), (len(templates),) * 2)
        components = connected_components(graph, directed=False)[1]
        sizes = np.bincount(components)
        (crowded,) = np.nonzero(sizes[components[first]] > _MOST_AT_ONCE)
        if not len(crowded):
            break
        # A neighbourhood that is too large loses its weakest links.
        weakest = crowded[np.argsort(scores[crowded])[: len(crowded) // 8 + 1]]
        kept = np.delete(np.arange(len(first)), weakest)
        first, second, scores = first[kept], second[kept], scores[kept]
    rows = np.argsort(components, kind="stable")
    rows = rows[sizes[components[rows]] > 1]
    starts = np.flatnonzero(np.diff(components[rows], prepend=-1))
    cuts = starts[np.flatnonzero(np.diff(starts // _PACKED)) + 1]
    yield from (np.sort(each) for each in np.split(rows, cuts) if len(each))


def _neighbours(model: Model, templates: Sequence[Template]) -> tuple[Indices, Indices, Floats]:
    """Each template's best match in each tile of the others, where it is a likely one."""
    scale = model.calibration(*model.main_views)
    least, found = scale.threshold(_NEIGHBOURS / len(templates)), []
    for (kind, rows, ours), (other, columns, theirs) in product(by_kind(templates), repeat=2):
        comparator = Comparator.between(model, kind, other)
        search = partial(_best_in_tiles, comparator, ours, theirs, scale)
        tops = range(0, len(rows), _TILE[0])
        found += [(rows[i], columns[j], s) for i, j, s in run_jobs(search, tops, "Comparing faces")]
    first, second, scores = map(np.concatenate, zip(*found, strict=True))
    return first[scores >= least], second[scores >= least], scores[scores >= least]


def _best_in_tiles(
    comparator: Comparator, ours: Stack, theirs: Stack, scale: Calibration, top: int
) -> tuple[Indices, Indices, Floats]:
    """The pairs and scores for the rows from `top`. Within one stack, each pair comes once."""
    floor, pairs = (comparator.calibration or scale).threshold(_NEIGHBOUR_FMR), []
    some, are_same = ours.take(np.s_[top : top + _TILE[0]]), ours is theirs
    for left in range(top * are_same, len(theirs.traits), _TILE[1]):
        products = comparator.products(some, theirs.take(np.s_[left : left + _TILE[1]]))
        if are_same and left == top:
            products[np.tril_indices(len(products))] = -np.inf
        best = products.argmax(axis=1)
        (kept,) = np.nonzero(products[np.arange(len(best)), best] >= floor)
        pairs.append((top + kept, left + best[kept]))
    first, second = np.hstack(pairs)
    scores, *_ = comparator.judge(ours.take(first[:, None]), theirs.take(second[:, None]), scale)
    return first, second, scores.ravel()
