"""Which faces are one person."""

from statistics import NormalDist

import numpy as np

from crossface.arrays import Floats, Indices

# Impostors' upper tail is this much longer than a normal distribution's.
_SKEW = 1.15
_FALSE_LINKS = 0.1


def standardise(scores: Floats) -> Floats:
    """Scores as z-scores among the impostors, by their lower half, which true pairs don't reach."""
    low, middle = np.quantile(scores, (0.16, 0.5))
    standard: Floats = (scores - middle) / max(middle - low, 1e-9)
    return standard


def beyond_chance(n_pairs: float) -> float:
    """The z-score that seldom any of so many impostor pairs reaches."""
    return -_SKEW * NormalDist().inv_cdf(_FALSE_LINKS / max(n_pairs, 1))


def link(deviates: Floats) -> Indices:
    """Each face's person, from every pair's z-score, by average linkage."""
    from scipy.cluster.hierarchy import fcluster, linkage

    pairs = deviates[np.triu_indices(len(deviates), 1)]
    if not len(pairs):
        return np.zeros(len(deviates), np.intp)
    tree = linkage(pairs.max() - pairs, "average")
    people: Indices = fcluster(tree, pairs.max() - beyond_chance(len(pairs)), "distance") - 1
    return people
