"""The one subject-disjoint split."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from crossface.arrays import Indices, Mask
from crossface.errors import InputError
from crossface.learners.rows import encode_labels


def subject_folds(
    subjects: Any, n_folds: int, seed: int = 0, strata: Sequence[Mask] = ()
) -> list[tuple[Indices, Indices]]:
    """Split rows into folds so that no subject is on both sides of any of them.

    Args:
        subjects: Each row's subject.
        n_folds: How many folds. Their numbers of test subjects differ by one at most.
        seed: Decides which subjects go together. The order of the rows doesn't.
        strata: Masks of the rows whose subjects are to be spread evenly. The last matters most.

    Returns:
        The training rows and the test rows of each fold. Each row is tested once.
    """
    names, codes = encode_labels(subjects, len(subjects), "subjects")
    if not 2 <= n_folds <= len(names):
        raise InputError(
            f"can't make {n_folds} folds from {len(names)} subjects; "
            "ask for at least 2 folds, and no more than there are subjects"
        )
    places = np.random.default_rng(seed).permutation(len(names))
    dealt = np.lexsort([places, *(np.bincount(codes, each) == 0 for each in strata)])
    folds = (np.argsort(dealt) % n_folds)[codes]
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(n_folds)]
