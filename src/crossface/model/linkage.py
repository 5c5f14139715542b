"""Average linkage on z-scores: the one way that crossface decides who is who.

A pair's z-score says how many standard deviations it lies above strangers. Two groups are joined
if the mean over all their pairs passes a limit, so one chance resemblance or one poor face can't
chain two people together.
"""

import numpy as np

from crossface.arrays import Floats, Indices, Mask
from crossface.learners.steps import unit_rows
from crossface.model.calibration import NORMAL

# Strangers' upper tail is this much longer than a normal distribution's.
_SKEW = 1.15
_FALSE_LINKS = 0.1
_FALSE_DISCOVERY_RATE = 0.2
_N_GAPS = 7
# A group's z-scores are divided by its mean's squared length, or by the least here, to this power.
_GAIN, _LEAST_LENGTH = 0.7, 0.5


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
