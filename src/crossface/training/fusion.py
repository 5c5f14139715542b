"""Choose each channel's ridge and weights, by the separation that they give held-out subjects.

Take a softmax over one genuine score and M impostors. The *separation* is roughly the logarithm of
the largest M at which the hardest quarter of probes still win. Unlike rank-1, it tells settings
apart when every probe is right. Weights start from priors, and move as labelled pairs are added.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

from crossface.arrays import Floats, Mask
from crossface.features.extractors import Feature, Layer
from crossface.features.traits import SFACE
from crossface.learners.projection import unit_rows
from crossface.parallel import run_jobs
from crossface.training.cross_validation import Fold, Pairs, Roster, ScoredFold, plain_folds
from crossface.training.whitening import RIDGES, held_out_scores

_HARD_SHARE = 0.25
_FEWEST_HARD = 6
_SMALLEST_GALLERY = 30
_MOST_IMPOSTORS = 200_000
# Trusting the channels' correlations a little less spreads the weight, which is safer.
_DECORRELATION = 0.1
# Narrower vectors are taken for a network's embedding.
_WIDE = 1024
_LEAST_SHARE = 0.04
# Learning, or a lower ridge, must raise the separation by this much to be worth its risk.
_WORTHWHILE = 0.02
# A network's priors count for as much as this many labelled pairs.
_PRIOR_PAIRS = 5
_OUTPUT_BONUS = 0.25
_FEWEST_TO_CHOOSE_RIDGES = 60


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


@dataclass(frozen=True)
class Prior:
    """Settings that did well on the training subjects of every benchmark set.

    Attributes:
        total: How far to whiten by the scatter between subjects too. It is 0 for an embedding,
            whose axes are balanced already.
        is_output: Whether this is a network's output, which counts for less in a view that it
            maps into a narrow cone.
        is_inner: Whether it is an inner layer. Its ridge never exceeds the prior's, since a larger
            one makes it resemble the output, and so add less to the fusion.
    """

    total: float
    ridge: float
    weight: float
    is_output: bool = False
    is_inner: bool = False


def priors_of(
    features: Sequence[Feature], matrices: Sequence[Floats], roster: Roster
) -> list[Prior]:
    """Each feature's prior, given its rows. The first feature is the plain embedding.

    Where the embedding maps a view into a narrow cone, as it does sketches, the largest axes of the
    wide features are style. Elsewhere they tell people apart, and whitening them costs accuracy.
    """
    means = (unit_rows(matrices[0][roster.in_view(v)]).mean(axis=0) for v in roster.views[:-1])
    narrowness = max(float(mean @ mean) for mean in means)

    def prior(feature: Feature, matrix: Floats) -> Prior:
        if isinstance(feature, Layer) and not feature.depth:
            return Prior(0, 3.0, 0.55, is_output=True)
        if isinstance(feature, Layer):
            ridge, weight = (0.3, 0.35) if feature.depth == 100 else (0.1, 0.1)
            # Another network's inner layers are trusted only as far as its output fails.
            weight *= 1 if feature.network == SFACE else narrowness
            return Prior(narrowness, ridge, weight, is_inner=True)
        return Prior(narrowness, 0.1, 0.1) if matrix.shape[1] > _WIDE else Prior(0, 1.0, 0.1)

    return list(map(prior, features, matrices))


@dataclass(frozen=True)
class Whitening:
    """A way to make a channel.

    Attributes:
        source: Which feature it is made from.
        ridge: How gently it is whitened, or None for the feature as it is.
    """

    source: int
    ridge: float | None


_PLAIN = Whitening(0, None)


def choose_fusion(
    features: Sequence[Floats], priors: Sequence[Prior], roster: Roster
) -> dict[str, dict[Whitening, float]]:
    """For each probe view, the channels worth keeping and their weights, which sum to 1.

    The first feature is the plain embedding. It is a channel as it is, as well as whitened, so
    the fusion stays close to it where there is little to learn or little to learn from.
    """
    is_network = priors[0].is_output
    fewest = _FEWEST_TO_CHOOSE_RIDGES * is_network
    decided = [view for view, n_pairs in roster.measurable.items() if n_pairs >= fewest]
    channels = [Whitening(source, prior.ridge) for source, prior in enumerate(priors)]
    if roster.measurable:
        learnt = score_channels(features, priors, roster, decided)
        channels = list(learnt)
        scored = [plain_folds(features[0], learnt[channels[0]]), *learnt.values()]
    fusion = {}
    for view in roster.views[:-1]:
        weights = _prior_weights(features[0], priors, roster, view)
        if view in roster.measurable:
            weights = _measured_weights(roster, view, scored, weights if is_network else None)
        if is_network and weights[1]:
            # Held-out scores undervalue the output, unless it maps the view into a narrow cone.
            weights[1] += _OUTPUT_BONUS * weights.sum() * _variance(features[0], roster, view) ** 2
        shares = zip([_PLAIN, *channels], (weights / weights.sum()).tolist(), strict=True)
        fusion[view] = {channel: share for channel, share in shares if share}
    return fusion


def score_channels(
    features: Sequence[Floats], priors: Sequence[Prior], roster: Roster, views: Sequence[str] = ()
) -> dict[Whitening, list[ScoredFold]]:
    """Each feature's held-out scores, at the ridge that is best for some views, or its prior's."""
    work = partial(_choose_ridge, roster, list(roster.repeated_folds()), views)
    jobs = list(zip(range(len(priors)), features, priors, strict=True))
    return dict(run_jobs(work, jobs, "Cross-validating"))


def _prior_weights(
    embeddings: Floats, priors: Sequence[Prior], roster: Roster, view: str
) -> Floats:
    """The weight of the plain embedding, and then of each whitened feature.

    Most of what is learnt is the view's mean. So the plain embedding gets the share of that mean
    which is sampling error, as in James and Stein's estimator.
    """
    variance = _variance(embeddings, roster, view)
    weights = np.array([p.weight * (max(variance, 0.1) if p.is_output else 1) for p in priors])
    error = variance / len(roster.subjects_in(view))
    # The rows have unit length, so their mean's squared length is 1 − variance.
    plain = error / (error + max(1 - variance, 0)) * priors[0].is_output
    plain *= plain >= _LEAST_SHARE
    return np.append(plain, (1 - plain) * weights / weights.sum())


def _measured_weights(
    roster: Roster, view: str, scored: Sequence[Sequence[ScoredFold]], prior: Floats | None
) -> Floats:
    """The channels' weights from their held-out scores. The first channel is the plain one.

    With a prior, the learnt channels are kept unless they clearly do harm. Without one, they must
    clearly help.
    """
    found, n_pairs = _separate(roster, view, scored), roster.measurable[view]
    weights, shares = found.weights / found.weights.sum(), found.shares
    mean, error = gain(found, _separate(roster, view, scored[:1]))
    if mean < (error + _WORTHWHILE if prior is None else -2 * error):
        return np.append(1, np.zeros(len(scored) - 1))
    if prior is not None:
        trust = n_pairs / (n_pairs + _PRIOR_PAIRS)
        weights, shares = (trust * each + (1 - trust) * prior for each in (weights, shares))
    return np.where(shares >= min(_LEAST_SHARE, shares.max()), weights, 0)


def _choose_ridge(
    roster: Roster, folds: Sequence[Fold], views: Sequence[str], job: tuple[int, Floats, Prior]
) -> tuple[Whitening, list[ScoredFold]]:
    """The ridge that is best for some views, or the prior's if there are none, and its scores."""
    source, vectors, prior = job
    allowed = [ridge for ridge in RIDGES if ridge <= prior.ridge or not prior.is_inner]
    ridges = allowed if views else [prior.ridge]
    # Rounding would swamp features that differ little from a large mean.
    shifted = vectors - vectors.mean(axis=0)
    gram = shifted @ shifted.T
    scores = [held_out_scores(gram, roster, fold, prior.total, ridges) for fold in folds]
    options = [
        [ScoredFold(fold.test, each[i]) for fold, each in zip(folds, scores, strict=True)]
        for i in range(len(ridges))
    ]
    values = [[_separate(roster, v, [each]).terms.mean() for v in views] for each in options]
    totals = np.sum(values, axis=1)
    best = np.flatnonzero(totals >= totals.max() - _WORTHWHILE * len(views))[-1]
    return Whitening(source, ridges[best]), options[best]


def _separate(roster: Roster, view: str, channels: Sequence[Sequence[ScoredFold]]) -> Separation:
    pairs = [Pairs.between(roster, folds, view, roster.views[-1]) for folds in channels]
    scores = np.array([each.scores for each in pairs])
    return separate(scores, pairs[0].genuine, roster.measurable[view])


def _variance(rows: Floats, roster: Roster, view: str) -> float:
    return float(rows[roster.in_view(view)].var(axis=0, ddof=1).sum())
