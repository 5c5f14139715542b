"""The impostor scores' upper tail, measured as far as it goes and modelled beyond.

On the scale −log(ceiling − score), impostors are close to a shifted gamma distribution, for
cosines and for negated squared distances alike. Its mean, deviation and skewness come from all of
the scores, so they are far steadier than anything read off the highest few.
"""

import math

import numpy as np

from crossface.arrays import Floats

_N_MEASURED, _N_MODELLED = 48, 32
_LOWEST_MODELLED = 1e-12
_USUAL_SKEWNESS = 0.4
# At this many pairs, the measured skewness and the usual one get equal weight.
_EVEN_TRUST = 700


def fit_tail(
    impostors: Floats, lowest: float, n_pairs: int, ceiling: float, caution: float
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Falling rates, and the rising score at each. None reaches the ceiling.

    Args:
        lowest: The lowest rate that the scores can measure.
        n_pairs: How many distinct pairs of subjects they come from.
        ceiling: The score of an image against itself.
        caution: The factor on the modelled rise beyond `lowest`.
    """
    gaps = ceiling - impostors
    least_gap = 1e-3 * (float(np.abs(gaps).mean()) or 1)
    values = -np.log(np.maximum(gaps, least_gap))
    measured = np.geomspace(1, lowest, _N_MEASURED)
    modelled = np.geomspace(lowest, _LOWEST_MODELLED, _N_MODELLED + 1)
    knots = np.quantile(values, 1 - measured)

    # Clip outliers, such as one person filed under two names, before taking moments.
    low, middle, high = np.quantile(values, (0.16, 0.5, 0.84))
    body = np.clip(values, middle - 2.5 * (high - low), middle + 2.5 * (high - low))
    deviation = max(float(body.std()), 1e-6)
    skewness = float(np.mean((body - body.mean()) ** 3)) / deviation**3
    skewness += (_USUAL_SKEWNESS - skewness) * _EVEN_TRUST / (_EVEN_TRUST + n_pairs)
    quantiles = _gamma_quantiles(modelled, max(skewness, 0.01))
    rises = deviation * caution * (quantiles[1:] - quantiles[0])

    rates = np.concatenate([measured, modelled[1:]])
    knots = np.minimum(np.concatenate([knots, knots[-1] + rises]), -math.log(least_gap))
    scores = ceiling - np.exp(-knots - 1e-6 * np.arange(1, len(rates) + 1))
    return tuple(rates.tolist()), tuple(scores.tolist())


def _gamma_quantiles(rates: Floats, skewness: float) -> Floats:
    """The standard scores that these shares exceed, by Wilson and Hilferty's approximation."""
    from statistics import NormalDist

    normal = -np.array([NormalDist().inv_cdf(rate) for rate in rates])
    cubed: Floats = (1 + skewness * normal / 6 - skewness**2 / 36) ** 3
    return 2 / skewness * (cubed - 1)
