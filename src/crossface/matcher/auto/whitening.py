"""HDA's held-out scores at every shrinkage, from one Gram matrix and one decomposition a fold.

With R the rows whose products sum to S_W, whitening by `S_W + rI` makes the dot product of two
samples proportional to `x·y − (Rx)ᵀ (RRᵀ + rI)⁻¹ (Ry)`, in which only dot products appear.
"""

import numpy as np
from scipy import sparse

from crossface.arrays import Floats, Indices
from crossface.matcher.heldout import Cohort

# Ridges in units of S_W's typical large eigenvalue, which suits any width and number of subjects.
RIDGES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)


def held_out_scores(gram: Floats, cohort: Cohort, train: Indices, held: Indices) -> list[Floats]:
    """For each of `RIDGES`, the cosines among the `held` rows after HDA on the `train` rows."""
    rows = np.concatenate([train, held])
    centred = _center(gram[np.ix_(rows, rows)], cohort.sides[rows], cohort.take(train))
    residuals = _residuals(cohort.take(train))
    products = residuals @ centred[: len(train)]
    values, axes = np.linalg.eigh(residuals @ products[:, : len(train)].T)
    values = np.maximum(values, 0)
    inside = products[:, len(train) :].T @ axes
    unit = max(float(values @ values), 1e-30) / max(float(values.sum()), 1e-15)
    scores = []
    for ridge in RIDGES:
        dots = centred[len(train) :, len(train) :] - (inside / (values + ridge * unit)) @ inside.T
        lengths = np.sqrt(np.maximum(dots.diagonal(), 1e-15))
        scores.append(dots / np.outer(lengths, lengths))
    return scores


def shrinkage(gram: Floats, cohort: Cohort, ridge: float, width: int) -> float:
    """The λ that gives HDA this ridge, on all of a cohort's features of this width."""
    residuals = _residuals(cohort)
    scatter = residuals @ (residuals @ _center(gram, cohort.sides, cohort)).T
    odds = ridge * width * float(np.square(scatter).sum()) / max(float(scatter.trace()) ** 2, 1e-30)
    return odds / (1 + odds) if odds else 1.0


def _center(gram: Floats, sides: Indices, train: Cohort) -> Floats:
    """Subtract from each sample its view's mean over `train`, whose samples come first."""
    groups = 2 * train.subjects + train.sides
    weights = (
        np.isin(train.subjects, train.paired) / np.bincount(groups)[groups] / len(train.paired)
    )
    by_view = (weights * (train.sides == [[0], [1]])).astype(gram.dtype)
    for _ in range(2):
        gram = (gram - (by_view @ gram[: len(groups)])[sides]).T
    return gram


def _residuals(cohort: Cohort) -> sparse.csr_array:
    """The matrix that turns centred samples into R: the gap between each subject's two means,
    then each sample's deviation from its own."""
    groups, group = np.unique(2 * cohort.subjects + cohort.sides, return_inverse=True)
    counts = np.bincount(group)[group]
    means = sparse.csr_array((1 / counts, (group, np.arange(len(group)))))
    probe_means = np.flatnonzero((groups % 2 == 0) & np.isin(groups + 1, groups))
    several = np.flatnonzero((counts > 1) & np.isin(cohort.subjects, cohort.paired))
    deviations = sparse.eye_array(len(group), format="csr")[several] - means[group[several]]
    scaled = deviations * (2.0 * counts[several, None]) ** -0.5
    rows = sparse.vstack([means[probe_means] - means[probe_means + 1], scaled], format="csr")
    return rows.astype(np.float32)
