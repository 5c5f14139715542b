"""Evaluate scores that were made elsewhere."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from crossface.errors import CrossfaceWarning, InputError
from crossface.experiments.measuring import measure_comparisons, measure_scores
from crossface.experiments.results import Evaluation, FoldResult, Result
from crossface.experiments.score_files import read_score_list, read_scores
from crossface.files.tables import column_name
from crossface.metrics import Verification
from crossface.metrics.figures import FMRS


def evaluate_score_files(
    files: Sequence[Path] = (),
    *,
    genuine: Path | None = None,
    impostor: Path | None = None,
    fmrs: Sequence[float] = FMRS,
    by: Sequence[str] = (),
    distances: bool = False,
) -> Evaluation:
    """Measure bob's score files, each against the first, and a pair of pyeer's.

    Args:
        files: Score files in any of bob's formats.
        genuine: pyeer's list of genuine scores.
        impostor: pyeer's list of impostor scores.
        fmrs: The false match rates at which to give the TAR.
        by: Group columns.
        distances: Lower values are more alike.
    """
    if (genuine is None) != (impostor is None) or not (files or genuine):
        raise InputError("give a score file, or both --genuine and --impostor")
    if genuine and by:
        raise InputError("lists of scores name no groups; leave out --by")
    for fmr in fmrs:
        if not 0 < fmr < 1:
            raise InputError(f"--fmr lies between 0 and 1, not {fmr:g}; for 0.1%, give 0.001")
    by = [column_name(name) for name in by]
    folds: dict[str, FoldResult] = {}
    for path in files:
        scores = read_scores(path, by, distances)
        folds[str(path)] = (
            measure_scores(scores, fmrs)
            if isinstance(scores, Verification)
            else measure_comparisons(scores, by, fmrs)
        )
    if genuine and impostor:
        lists = Verification(*(read_score_list(path, distances) for path in (genuine, impostor)))
        folds[f"{genuine}, {impostor}"] = measure_scores(lists, fmrs)
    for name, fold in folds.items():
        if (auc := fold.figures["auc"]) and auc.value < 0.4:
            cure = "leave out --distances" if distances else "for distances, add --distances"
            message = (
                f"{name}: impostors score above genuine pairs; check which is which, or {cure}"
            )
            warnings.warn(message, CrossfaceWarning, stacklevel=2)
    compared = len(folds) > 1
    results = [
        Result(name, "", [fold], baseline=compared and i == 0)
        for i, (name, fold) in enumerate(folds.items())
    ]
    return Evaluation(
        ", ".join(folds),
        results,
        inputs=[*files, *filter(None, (genuine, impostor))],
        settings={"fmr": list(fmrs), "by": by, "distances": distances},
    )
