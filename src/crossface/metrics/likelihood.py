"""The cost of likelihood ratios."""

import numpy as np
from numpy.typing import ArrayLike

from crossface.errors import InputError


def cllr(genuine: ArrayLike, impostor: ArrayLike) -> float:
    """The log-likelihood-ratio cost, in bits: 0 is perfect, and 1 is uninformative.

    It takes the ratios themselves, not their logarithms, and punishes confident mistakes.

    Example:
        >>> cllr(genuine=[1, 1], impostor=[1])
        1.0
    """
    same, different = np.asarray(genuine, np.float64), np.asarray(impostor, np.float64)
    if not (same.size and different.size and same.min() >= 0 and different.min() >= 0):
        raise InputError(
            "Cllr takes genuine and impostor likelihood ratios of 0 or more, not their logarithms; "
            "give 1 for a pair that has none"
        )
    with np.errstate(divide="ignore"):
        return float(np.log2(1 + 1 / same).mean() + np.log2(1 + different).mean()) / 2
