"""The smooth criterion behind every choice, and the channel weights that maximise it.

Take a softmax over one genuine score and M impostors. The *separation* is roughly the logarithm of
the largest M at which the hardest quarter of probes still win. Unlike rank-1 or a plain softmax
loss, it keeps telling settings apart when every held-out probe is already right.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

from crossface.arrays import Floats, Mask

_HARD_SHARE = 0.25
_FEWEST_HARD = 6
_SMALLEST_GALLERY = 30
_MOST_IMPOSTORS = 200_000
# Trusting the channels' correlations a little less spreads the weight, which is safer.
_DECORRELATION = 0.1


@dataclass(frozen=True, eq=False)
class Separation:
    """The best fusion of some channels.

    Attributes:
        weights: Each channel's factor on its raw scores.
        shares: Each channel's part in the fused score's spread. They sum to 1.
        terms: One for each genuine pair. Their mean is the separation.
        n_subjects: How many people those pairs show.
    """

    weights: Floats
    shares: Floats
    terms: Floats
    n_subjects: int


def separate(scores: Floats, genuine: Mask, n_subjects: int) -> Separation:
    """Fuse channels, given a row of scores for each and which columns are genuine pairs."""
    impostors = scores[:, ~genuine].astype(np.float64)
    spread = np.maximum(impostors.std(axis=1), 1e-15)
    gaps = (scores[:, genuine].T - impostors.mean(axis=1)) / spread
    correlation = np.atleast_2d(np.cov(impostors, ddof=0)) / np.outer(spread, spread)
    correlation = (1 - _DECORRELATION) * correlation + _DECORRELATION * np.eye(len(scores))
    hard = min(max(_HARD_SHARE, _FEWEST_HARD / n_subjects), 0.6)

    stride = impostors.shape[1] // _MOST_IMPOSTORS + 1
    seen = (impostors.T - impostors.mean(axis=1))[::stride] / spread

    def impostor_mass(weights: Floats) -> tuple[float, Floats]:
        """The log of the impostors' mean exponential score, and its gradient.

        It averages the observed scores, which show the tail's shape, with a normal curve, which
        goes on past them.
        """
        normal = weights @ correlation @ weights / 2
        logs = np.append(seen @ weights - math.log(len(seen)), normal)
        total = float(logsumexp(logs))
        shares = np.exp(logs - total)
        return total - math.log(2), shares[:-1] @ seen + shares[-1] * correlation @ weights

    def terms_and_slope(point: Floats) -> tuple[Floats, Floats]:
        weights, log_gallery = point[:-1], point[-1]
        rivals, rise = impostor_mass(weights)
        deficit = log_gallery + rivals - gaps @ weights
        misses = expit(deficit) / hard
        slope = misses @ gaps / len(gaps) - misses.mean() * rise
        return log_gallery - np.logaddexp(0, deficit) / hard, np.append(slope, 1 - misses.mean())

    def loss(point: Floats) -> tuple[float, Floats]:
        terms, slope = terms_and_slope(point)
        return -float(terms.mean()), -slope

    start = np.append(np.full(len(scores), 3 / len(scores)), 5)
    bounds = [(1e-6, 50)] * len(scores) + [(math.log(_SMALLEST_GALLERY), 1000)]
    best = minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B").x
    weights = best[:-1] / spread
    if len(scores) > 1:
        # The fused score is judged alone, so that two copies of a channel don't beat one.
        terms = separate((weights @ scores)[None], genuine, n_subjects).terms
    else:
        terms = terms_and_slope(best)[0]
    return Separation(weights, best[:-1] / best[:-1].sum(), terms, n_subjects)


def gain(better: Separation, worse: Separation) -> tuple[float, float]:
    """How much the separation rises on the same genuine pairs, and its standard error."""
    differences = better.terms - worse.terms
    return float(differences.mean()), float(differences.std()) / math.sqrt(better.n_subjects - 1)
