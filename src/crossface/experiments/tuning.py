"""Choose a method's settings on subjects that are held out of its training rows."""

from collections.abc import Sequence

import numpy as np

from crossface.experiments.fitting import FoldData
from crossface.experiments.methods import Method, Settings
from crossface.metrics import Comparisons, Identification, Verification


def tune(
    method: Method, folds: Sequence[FoldData], *, with_scores: bool = False
) -> tuple[Settings, Verification | None]:
    """The candidate with the best mean average precision over `folds`; the earliest on a tie.

    `with_scores` also returns its held-out scores, from which a threshold can be set.
    """
    candidates = method.candidates()
    if not folds or (len(candidates) == 1 and not with_scores):
        return candidates[0], None
    tried = [[_held_out(method, settings, fold) for fold in folds] for settings in candidates]
    best = int(np.argmax([_precision(found) for found in tried]))
    if not with_scores:
        return candidates[best], None
    genuine, impostor = zip(*(found.split() for found in tried[best]), strict=True)
    return candidates[best], Verification(np.concatenate(genuine), np.concatenate(impostor))


def _held_out(method: Method, settings: Settings, fold: FoldData) -> Comparisons:
    subjects = fold.store.dataset.subjects
    scores = fold.score(method, settings).scores
    return Comparisons.from_matrix(scores, subjects[fold.probes], subjects[fold.gallery])


def _precision(folds: Sequence[Comparisons]) -> float:
    return float(np.mean([Identification(found).average_precisions().mean() for found in folds]))
