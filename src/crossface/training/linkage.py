"""Guess which unlabelled images show one person.

Left as strangers, such images would pass for impostors and push every threshold up. Linking two
true strangers would pull it down, which is worse, so both steps ask for strong evidence.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform

from crossface.arrays import Floats, Indices
from crossface.learners.cells import averaging
from crossface.learners.steps import unit_rows
from crossface.training.folds import Roster

# How many standard deviations above a view's usual cosine its images of one person must be.
_SAME_PERSON = 4.5
# This cosine is always enough. A view of only a few people has an inflated standard deviation.
_SURELY_SAME = 0.75
_FALSE_DISCOVERY_RATE = 0.2
_N_GAPS = 7
_MOST_LABELLED = 2000


def guess_subjects(
    roster: Roster, embeddings: Floats, learn: Callable[[Roster], Floats], copies: Indices
) -> Roster:
    """The roster with its unlabelled samples grouped, first within views and then across them.

    Args:
        embeddings: The samples' plain vectors.
        learn: Gives their vectors in the space that is learnt from a roster.
        copies: Pairs of rows that are known to show one person, as two rows of indices.
    """
    rows = np.union1d(np.flatnonzero(roster.guessed), roster.sample(_MOST_LABELLED, 1))
    in_views = [rows[roster.codes[rows] == code] for code in range(len(roster.views))]
    roster = _merged(roster, [copies, *(own[_clusters(embeddings[own])] for own in in_views)])

    vectors, people = learn(roster), []
    for own in in_views:
        _, firsts, groups = np.unique(roster.subjects[own], return_index=True, return_inverse=True)
        people.append((own[firsts], unit_rows(averaging(groups, len(firsts)) @ vectors[own])))
    links = []
    for (probes, first), (gallery, second) in combinations(people, 2):
        i, j = _standouts(first @ second.T)
        links.append(np.array([probes[i], gallery[j]]))
    return _merged(roster, links)


def _clusters(embeddings: Floats) -> Indices:
    """Cluster one view by average linkage. Returns (2, n): each row, and its cluster's first."""
    centred = unit_rows(embeddings - embeddings.mean(axis=0))
    distances = squareform(1 - centred @ centred.T, checks=False).clip(0)
    if not len(distances):
        return np.zeros((2, 0), np.intp)
    usual = np.median(distances)
    deviation = 1.4826 * np.median(np.abs(distances - usual))
    limit = max(usual - _SAME_PERSON * deviation, 1 - _SURELY_SAME)
    labels = fcluster(linkage(distances, "average"), limit, "distance")
    _, firsts, groups = np.unique(labels, return_index=True, return_inverse=True)
    return np.array([np.arange(len(labels)), firsts[groups]])


def _standouts(scores: Floats) -> tuple[Indices, Indices]:
    """The rows whose best column leads the next by more than chance, and those columns.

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


def _merged(roster: Roster, links: list[Indices]) -> Roster:
    """The roster with the subjects of linked rows made one. A label is never changed."""
    first, second = roster.subjects[np.hstack(links)]
    named = roster.labelled.subjects
    kept = ~(np.isin(first, named) & np.isin(second, named))
    size = int(roster.subjects.max()) + 1
    graph = sparse.coo_array((np.ones(kept.sum()), (first[kept], second[kept])), (size, size))
    components = connected_components(graph, directed=False)[1]
    # Labelled subjects have the lowest numbers, so a group takes its label if it has one.
    lowest = np.unique(components, return_index=True)[1][components]
    lowest[named] = named
    return replace(roster, subjects=lowest[roster.subjects])
