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
_CENTRED_SKEWNESS = 0.2
# Huber's estimate of spread: a normal distribution, clipped at 1.5, has this variance.
_CLIP, _CLIPPED_VARIANCE = 1.5, 0.7785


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


def fit_bulk(cosines: Floats, caution: float) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """`fit_tail` for a few cosines, among which some true pairs may hide.

    The highest scores can't be trusted, so the whole curve comes from the middle and the spread.
    """
    values = np.arctanh(np.clip(cosines, -0.999, 0.999))
    middle, deviation = np.median(values), max(values.std(), 1e-3)
    for _ in range(5):
        clipped = np.minimum(np.abs(values - middle), _CLIP * deviation)
        deviation = max(float(np.sqrt(np.mean(clipped**2) / _CLIPPED_VARIANCE)), 1e-3)
    rates = np.geomspace(0.99, _LOWEST_MODELLED, _N_MEASURED + _N_MODELLED)
    rises = deviation * caution * _gamma_quantiles(rates, _CENTRED_SKEWNESS)
    return (1, *rates.tolist()), (
        -1,
        *np.tanh(np.clip(middle + rises, -9, 9) + 1e-6 * np.arange(len(rates))).tolist(),
    )


def _gamma_quantiles(rates: Floats, skewness: float) -> Floats:
    """The standard scores that these shares exceed, by Wilson and Hilferty's approximation."""
    from statistics import NormalDist

    normal = -np.array([NormalDist().inv_cdf(rate) for rate in rates])
    cubed: Floats = (1 + skewness * normal / 6 - skewness**2 / 36) ** 3
    return 2 / skewness * (cubed - 1)
