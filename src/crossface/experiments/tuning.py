"""Choose a method's settings on subjects that are held out of its training rows."""

from collections.abc import Sequence

import numpy as np

from crossface.errors import InputError
from crossface.experiments.fold_data import FoldData, Scored
from crossface.metrics import Comparisons, Searches, Verification
from crossface.training.methods import Method, Settings

HeldOut = Sequence[tuple[FoldData, Scored]]


def tune(
    method: Method, folds: Sequence[FoldData], *, always_score: bool = False
) -> tuple[Settings, HeldOut]:
    """The candidate with the best mean average precision over `folds`, and its scores on them.

    The earliest wins a tie, and one that can't be fitted (a step that diverges, say) loses. A lone
    candidate is scored only if `always_score`.
    """
    candidates = method.candidates()
    if not folds or (len(candidates) == 1 and not always_score):
        return candidates[0], ()
    tried, refusals = [], []
    for settings in candidates:
        try:
            held_out = [(fold, each) for fold in folds for each in fold.score(method, settings)]
            tried.append((settings, held_out))
        except InputError as error:
            refusals.append(error)
    if not tried:
        raise refusals[0]
    return max(tried, key=lambda outcome: _precision(outcome[1]))


def pooled_scores(held_out: HeldOut, unit: float) -> Verification:
    """Held-out scores on the scale of a model with this `FoldData.unit`, to set its threshold."""
    genuine, impostor = [], []
    for fold, scored in held_out:
        scale = unit / fold.unit(scored)
        same, different = _comparisons(fold, scored).split()
        genuine.append(scale * same)
        impostor.append(scale * different)
    return Verification(np.concatenate(genuine), np.concatenate(impostor))


def _precision(held_out: HeldOut) -> float:
    searches = (Searches(_comparisons(*pair)) for pair in held_out)
    return float(np.mean([search.average_precisions().mean() for search in searches]))


def _comparisons(fold: FoldData, scored: Scored) -> Comparisons:
    subjects = fold.store.dataset.subjects
    return Comparisons.from_matrix(scored.scores, subjects[scored.probes], subjects[fold.gallery])
