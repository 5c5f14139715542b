"""Choose the automatic start on subjects held out from it."""

from dataclasses import replace
from functools import cache

import numpy as np

from crossface.arrays import Floats
from crossface.learners.base import cross_view_ranks
from crossface.learners.csr import CSR
from crossface.learners.folds import subject_folds
from crossface.learners.hda import HDA
from crossface.learners.views import TwoViews

_RIDGES = (1.0, 0.1, 0.01, 0.001)
_N_FOLDS = 3
_ENOUGH_SUBJECTS = 50
_CLEAR_LEAD = 2.5  # standard errors


def ridge_for_separate_maps(data: TwoViews, center: bool) -> float | None:
    """The ridge for a CSR start with one map a view, or None where HDA's shared map will do.

    Equal widths don't prove that the columns correspond: two networks may both give 128 values.
    The candidates run from cautious to bold, and each must clearly beat the one before.
    """
    candidates: list[float | None] = [None, *_RIDGES] if data.comparable else [*_RIDGES]
    paired = np.flatnonzero(data.paired)
    if len(paired) < 2 * _N_FOLDS:
        return candidates[0]
    folds = subject_folds(paired, _N_FOLDS)

    @cache
    def log_ranks(ridge: float | None, fold: int) -> Floats:
        """Each held-out subject's mean log rank."""
        fitted, held_out = (data.of_subjects(paired[side]) for side in folds[fold])
        learner = HDA(center=center) if ridge is None else CSR(ridge=ridge, center=center)
        projection = learner.solve(replace(fitted, comparable=ridge is None))
        ranks = np.concatenate(cross_view_ranks(projection, held_out))
        subjects = np.concatenate([view.subjects for view in held_out])
        return np.bincount(subjects, np.log(ranks)) / np.bincount(subjects)

    def beats(challenger: float | None, holder: float | None) -> bool:
        if not log_ranks(holder, 0).any():
            return False
        leads: list[float] = []
        for fold in range(_N_FOLDS):
            leads.extend(log_ranks(holder, fold) - log_ranks(challenger, fold))
            if np.mean(leads) <= 0 or len(leads) >= _ENOUGH_SUBJECTS:
                break
        return bool(np.mean(leads) > _CLEAR_LEAD * np.std(leads) / np.sqrt(len(leads)))

    while len(candidates) > 1 and beats(candidates[1], candidates[0]):
        del candidates[0]
    return candidates[0]
