"""Choose each channel's shrinkage, and its weight for each probe view, by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from crossface.arrays import Floats
from crossface.learners import hda_path
from crossface.parallel import run_jobs
from crossface.training.cross_validation import Pairs, ScoredFold, plain_folds
from crossface.training.folds import Cohort, Fold
from crossface.training.separation import Separation, gain, separate

_LEAST_SHARE = 0.04
# A channel or a lower shrinkage must raise the separation by this much to be worth its risk.
_WORTHWHILE = 0.02


@dataclass(frozen=True)
class Whitening:
    """A way to make a channel.

    Attributes:
        source: Which feature it is made from.
        shrinkage: HDA's λ, or None for the feature as it is.
    """

    source: int
    shrinkage: float | None


_Scored = dict[Whitening, list[ScoredFold]]


def choose_fusion(features: Sequence[Floats], cohort: Cohort) -> dict[str, dict[Whitening, float]]:
    """For each probe view, the channels worth keeping and their weights, which sum to 1.

    The first feature is the plain embedding, which stands alone unless learning beats it.
    """
    work = partial(_choose_shrinkage, cohort, list(cohort.repeated_folds()))
    learnt = dict(run_jobs(work, list(enumerate(features)), "Cross-validating"))
    plain = plain_folds(features[0], next(iter(learnt.values())))
    scored = {Whitening(0, None): plain, **learnt}
    return {view: _choose_weights(cohort, view, scored) for view in cohort.views[:-1]}


def _choose_shrinkage(
    cohort: Cohort, folds: Sequence[Fold], job: tuple[int, Floats]
) -> tuple[Whitening, list[ScoredFold]]:
    source, vectors = job
    # Rounding would swamp features that differ little from a large mean.
    shifted = vectors - vectors.mean(axis=0)
    samples = shifted @ shifted.T, cohort.subjects, cohort.codes
    scores = [hda_path.held_out_scores(*samples, fold.train, fold.test) for fold in folds]
    options = [
        [ScoredFold(fold.test, each[i]) for fold, each in zip(folds, scores, strict=True)]
        for i in range(len(hda_path.RIDGES))
    ]
    values = np.mean(
        [[_separate(cohort, view, [each]).value for each in options] for view in cohort.views[:-1]],
        axis=0,
    )
    best = np.flatnonzero(values >= values.max() - _WORTHWHILE)[-1]
    shrinkage = hda_path.shrinkage(*samples, hda_path.RIDGES[best], vectors.shape[1])
    return Whitening(source, shrinkage), options[best]


def _choose_weights(cohort: Cohort, view: str, scored: _Scored) -> dict[Whitening, float]:
    def fuse(channels: Sequence[Whitening]) -> Separation:
        return _separate(cohort, view, [scored[each] for each in channels])

    kept = list(scored)
    plain, fused = kept[0], fuse(kept)
    while len(kept) > 1:
        weakest = int(fused.shares.argmin())
        fewer = kept[:weakest] + kept[weakest + 1 :]
        without = fuse(fewer)
        if fused.shares[weakest] > _LEAST_SHARE and fused.value - without.value > _WORTHWHILE:
            break
        kept, fused = fewer, without
    mean, error = gain(fused, fuse([plain]), len(cohort.paired_in(view)))
    if mean - error < _WORTHWHILE:
        return {plain: 1.0}
    return dict(zip(kept, (fused.weights / fused.weights.sum()).tolist(), strict=True))


def _separate(cohort: Cohort, view: str, channels: Sequence[Sequence[ScoredFold]]) -> Separation:
    pairs = [Pairs.between(cohort, folds, view, cohort.views[-1]) for folds in channels]
    scores = np.array([each.scores for each in pairs])
    return separate(scores, pairs[0].genuine, len(cohort.paired_in(view)))
