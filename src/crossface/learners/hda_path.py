"""HDA's held-out scores at every shrinkage, from one Gram matrix and one decomposition a fold.

With `S_W = RᵀR`, whitening by `S_W + rI` makes the dot product of two samples proportional to
`x·y − (Rx)ᵀ (RRᵀ + rI)⁻¹ (Ry)`, in which only dot products appear.

`subjects` and `views` are integer codes, one for each row of `gram`. As in `HDA`, the training
subjects must link every view to the others.
"""

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.learners.cells import Cells

# Ridges in units of S_W's typical large eigenvalue, which suits any width and number of subjects.
RIDGES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)


def held_out_scores(
    gram: Floats, subjects: Indices, views: Indices, train: Indices, held: Indices
) -> list[Floats]:
    """For each of `RIDGES`, the cosines among the `held` rows after HDA on the `train` rows."""
    rows, n_train = np.concatenate([train, held]), len(train)
    cells = Cells(subjects[train], views[train], int(views.max()) + 1)
    centered = _center(gram[np.ix_(rows, rows)], views[rows], cells)
    products = cells.residuals(centered[:n_train])
    values, axes = np.linalg.eigh(cells.residuals(products[:, :n_train].T.copy()))
    values = np.maximum(values, 0)
    inside = products[:, n_train:].T @ axes
    unit = max(float(values @ values), 1e-30) / max(float(values.sum()), 1e-15)
    scores = []
    for ridge in RIDGES:
        dots = centered[n_train:, n_train:] - (inside / (values + ridge * unit)) @ inside.T
        lengths = np.sqrt(np.maximum(dots.diagonal(), 1e-15))
        scores.append(dots / np.outer(lengths, lengths))
    return scores


def shrinkage(gram: Floats, subjects: Indices, views: Indices, ridge: float, width: int) -> float:
    """The λ that gives HDA this ridge, when it is fitted on all the rows, of this width."""
    cells = Cells(subjects, views, int(views.max()) + 1)
    scatter = cells.residuals(cells.residuals(_center(gram, views, cells)).T.copy())
    odds = ridge * width * float(np.square(scatter).sum()) / max(float(scatter.trace()) ** 2, 1e-30)
    return odds / (1 + odds) if odds else 1.0


def _center(gram: Floats, views: Indices, cells: Cells) -> Floats:
    """Subtract from each sample its view's mean over the cells, whose samples come first."""
    weights = cells.mean_weights().astype(gram.dtype)
    gram = gram - (weights @ gram[: weights.shape[1]])[views]
    gram -= np.take(gram[:, : weights.shape[1]] @ weights.T, views, axis=1)
    return gram
