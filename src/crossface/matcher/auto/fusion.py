"""Choose each channel's shrinkage and weight by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.matcher.auto import whitening
from crossface.matcher.auto.separation import Separation, gain, separate
from crossface.matcher.heldout import Cohort, Pairs, ScoredFold
from crossface.matcher.training import plain_folds
from crossface.parallel import run_jobs

_LEAST_SHARE = 0.04
# A channel or a lower shrinkage must raise the separation by this much to be worth its risk.
_WORTHWHILE = 0.02


@dataclass(frozen=True, eq=False)
class Contender:
    """A channel that may join the fusion.

    Attributes:
        source: Which feature it is made from.
        shrinkage: HDA's λ, or None for the feature as it is.
        folds: Its held-out scores.
    """

    source: int
    shrinkage: float | None
    folds: list[ScoredFold]


def choose_fusion(features: Sequence[Floats], cohort: Cohort) -> list[tuple[Contender, float]]:
    """The channels worth keeping and their weights, which sum to 1.

    The first feature is the plain embedding, which stands alone unless learning beats it.
    """
    n_subjects = len(cohort.paired)
    splits = list(cohort.splits())
    jobs = list(enumerate(features))
    learnt = list(run_jobs(partial(_tune, cohort, splits), jobs, "Cross-validating"))
    plain = Contender(0, None, plain_folds(features[0], learnt[0].folds))
    kept = [plain, *learnt]
    fused = _separate(cohort, kept)
    while len(kept) > 1:
        weakest = int(fused.shares.argmin())
        fewer = kept[:weakest] + kept[weakest + 1 :]
        without = _separate(cohort, fewer)
        if fused.shares[weakest] > _LEAST_SHARE and fused.value - without.value > _WORTHWHILE:
            break
        kept, fused = fewer, without
    mean, error = gain(fused, _separate(cohort, [plain]), n_subjects)
    if mean - error < _WORTHWHILE:
        return [(plain, 1.0)]
    return list(zip(kept, (fused.weights / fused.weights.sum()).tolist(), strict=True))


def _tune(
    cohort: Cohort, splits: Sequence[tuple[Indices, Indices]], job: tuple[int, Floats]
) -> Contender:
    source, vectors = job
    # Rounding would swamp features that differ little from a large mean.
    shifted = vectors - vectors.mean(axis=0)
    gram = shifted @ shifted.T
    scores = [whitening.held_out_scores(gram, cohort, *split) for split in splits]
    options = [
        [ScoredFold(held, each[i]) for (_, held), each in zip(splits, scores, strict=True)]
        for i in range(len(whitening.RIDGES))
    ]
    values = np.array([_separate(cohort, [Contender(source, 1, folds)]).value for folds in options])
    best = np.flatnonzero(values >= values.max() - _WORTHWHILE)[-1]
    shrinkage = whitening.shrinkage(gram, cohort, whitening.RIDGES[best], vectors.shape[1])
    return Contender(source, shrinkage, options[best])


def _separate(cohort: Cohort, contenders: Sequence[Contender]) -> Separation:
    pairs = [Pairs.between(cohort, contender.folds, (0, 1)) for contender in contenders]
    return separate(np.array([each.scores for each in pairs]), pairs[0].genuine, len(cohort.paired))
