"""Choose each channel's ridge, and its weight for each probe view.

The weights start from priors, and move toward those that cross-validation finds as labelled pairs
are added.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from crossface.arrays import Floats
from crossface.features.extractors import Feature, Layer
from crossface.features.traits import SFACE
from crossface.learners.steps import unit_rows
from crossface.parallel import run_jobs
from crossface.training.cross_validation import Fold, Pairs, Roster, ScoredFold, plain_folds
from crossface.training.separation import Separation, gain, separate
from crossface.training.whitening import RIDGES, held_out_scores

# Narrower vectors are taken for a network's embedding.
_WIDE = 1024
_LEAST_SHARE = 0.04
# Learning, or a lower ridge, must raise the separation by this much to be worth its risk.
_WORTHWHILE = 0.02
# A network's priors count for as much as this many labelled pairs.
_PRIOR_PAIRS = 5
_OUTPUT_BONUS = 0.25
_FEWEST_TO_CHOOSE_RIDGES = 60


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
