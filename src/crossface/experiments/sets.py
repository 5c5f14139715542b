"""Test images, pooled into one set for each subject."""

import numpy as np

from crossface.arrays import Floats, Indices, Labels

POOLS = {
    "probes": "each subject's probes pooled",
    "gallery": "each subject's gallery images pooled",
    "both": "each subject's images pooled on both sides",
}


def subject_sets(rows: Indices, subjects: Labels) -> list[Indices]:
    """The rows of each subject, in order of their first."""
    return [rows[subjects[rows] == name] for name in dict.fromkeys(subjects[rows].tolist())]


def firsts(sets: list[Indices]) -> Indices:
    """The row by which each set is named and labelled."""
    return np.array([rows[0] for rows in sets], np.intp)


def mean_scores(scores: Floats, rows: Indices, sets: list[Indices]) -> Floats:
    """The scores of `rows`, averaged over each set. A failed image's −inf is left out."""
    if len(sets) == len(rows):
        return scores
    parts = (np.ma.masked_invalid(scores[np.isin(rows, own)]) for own in sets)
    return np.array([part.mean(axis=0).filled(-np.inf) for part in parts], scores.dtype)
