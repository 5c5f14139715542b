"""Choose each channel's ridge, and its weight for each probe view.

Cross-validation chooses them where there are labelled pairs enough, and priors stand in elsewhere.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from crossface.arrays import Floats
from crossface.parallel import run_jobs
from crossface.training.cross_validation import Pairs, ScoredFold, plain_folds
from crossface.training.folds import Fold, Roster
from crossface.training.priors import Prior
from crossface.training.separation import Separation, gain, separate
from crossface.training.whitening import RIDGES, held_out_scores

_LEAST_SHARE = 0.04
# A channel or a lower ridge must raise the separation by this much to be worth its risk.
_WORTHWHILE = 0.02
# A network's priors count for as much as this many labelled pairs, until there are enough.
_PRIOR_PAIRS, _ENOUGH_PAIRS = 30, 60


@dataclass(frozen=True)
class Whitening:
    """A way to make a channel.

    Attributes:
        source: Which feature it is made from.
        ridge: How gently it is whitened, or None for the feature as it is.
    """

    source: int
    ridge: float | None


_Scored = dict[Whitening, list[ScoredFold]]


def choose_fusion(
    features: Sequence[Floats], priors: Sequence[Prior], roster: Roster
) -> dict[str, dict[Whitening, float]]:
    """For each probe view, the channels worth keeping and their weights, which sum to 1.

    The first feature is the plain embedding, which stands alone unless learning beats it.
    """
    enough = _ENOUGH_PAIRS if priors[0].is_output else 0
    decided = [view for view, n_pairs in roster.measurable.items() if n_pairs >= enough]
    channels = [Whitening(source, prior.ridge) for source, prior in enumerate(priors)]
    if roster.measurable:
        learnt = _cross_validate(features, priors, roster, decided)
        channels = list(learnt)
    fusion = {}
    for view in roster.views[:-1]:
        if view in decided:
            plain = plain_folds(features[0], learnt[channels[0]])
            fusion[view] = _choose_weights(roster, view, {Whitening(0, None): plain, **learnt})
            continue
        weights = _prior_weights(features, priors, roster, view)
        if n_pairs := roster.measurable.get(view):
            found = _separate(roster, view, list(learnt.values())).weights
            weights = _PRIOR_PAIRS * weights + n_pairs * found / found.sum()
        fusion[view] = dict(zip(channels, (weights / weights.sum()).tolist(), strict=True))
    return fusion


def prior_fusion(
    features: Sequence[Floats], priors: Sequence[Prior], roster: Roster
) -> dict[str, dict[Whitening, float]]:
    """The fusion that needs no label."""
    return choose_fusion(features, priors, replace(roster, guessed=np.ones(len(roster), bool)))


def folds_at_priors(
    features: Sequence[Floats], priors: Sequence[Prior], roster: Roster
) -> list[list[ScoredFold]]:
    """Each feature's held-out scores, when it is whitened at its prior's ridge."""
    return list(_cross_validate(features, priors, roster, []).values())


def _cross_validate(
    features: Sequence[Floats], priors: Sequence[Prior], roster: Roster, views: Sequence[str]
) -> _Scored:
    work = partial(_choose_ridge, roster, list(roster.repeated_folds()), views)
    jobs = list(zip(range(len(priors)), features, priors, strict=True))
    return dict(run_jobs(work, jobs, "Cross-validating"))


def _prior_weights(
    features: Sequence[Floats], priors: Sequence[Prior], roster: Roster, view: str
) -> Floats:
    weights = np.array([prior.weight for prior in priors])
    for source, prior in enumerate(priors):
        if prior.is_output:
            weights[source] *= max(features[source][roster.in_view(view)].var(axis=0).sum(), 0.1)
    shares: Floats = weights / weights.sum()
    return shares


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
    values = np.array([[_separate(roster, v, [each]).value for v in views] for each in options])
    totals = values.sum(axis=1)
    best = np.flatnonzero(totals >= totals.max() - _WORTHWHILE * len(views))[-1]
    return Whitening(source, ridges[best]), options[best]


def _choose_weights(roster: Roster, view: str, scored: _Scored) -> dict[Whitening, float]:
    def fuse(channels: Sequence[Whitening]) -> Separation:
        return _separate(roster, view, [scored[each] for each in channels])

    kept = list(scored)
    plain, fused = kept[0], fuse(kept)
    while len(kept) > 1:
        weakest = int(fused.shares.argmin())
        fewer = kept[:weakest] + kept[weakest + 1 :]
        without = fuse(fewer)
        if fused.shares[weakest] > _LEAST_SHARE and fused.value - without.value > _WORTHWHILE:
            break
        kept, fused = fewer, without
    mean, error = gain(fused, fuse([plain]), roster.measurable[view])
    if mean - error < _WORTHWHILE:
        return {plain: 1.0}
    return dict(zip(kept, (fused.weights / fused.weights.sum()).tolist(), strict=True))


def _separate(roster: Roster, view: str, channels: Sequence[Sequence[ScoredFold]]) -> Separation:
    pairs = [Pairs.between(roster, folds, view, roster.views[-1]) for folds in channels]
    scores = np.array([each.scores for each in pairs])
    return separate(scores, pairs[0].genuine, roster.measurable[view])
