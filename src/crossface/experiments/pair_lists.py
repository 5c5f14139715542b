"""Measure matchers on a labelled list of pairs. Such a list has no training split."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from crossface.arrays import Floats, Indices, Labels, Mask
from crossface.datasets.manifest import SIDES, PairList, read_pairs
from crossface.errors import Failure, InputError
from crossface.experiments.evaluation import result_of
from crossface.experiments.measurement import measure_comparisons
from crossface.experiments.results import Evaluation, OperatingPoint, keeps_warnings
from crossface.files import StrPath
from crossface.matcher import Decision, Matcher
from crossface.matcher.decision import decide_all, embed_pairs, records_of
from crossface.metrics import Comparisons, Estimate, Figures, Side, Verification, cllr
from crossface.model.scoring import Outcomes, score_pairs

_HEADLINE = ("accuracy", "tar_at_fmr:0.01", "tar_at_fmr:0.001", "eer", "auc", "cllr")


@keeps_warnings
def evaluate_pairs(
    pairs: StrPath, matchers: Sequence[Matcher], images: StrPath | None = None, fmr: float = 1e-3
) -> Evaluation:
    """Measure matchers on a labelled list of pairs. An untrained one is a baseline.

    Args:
        pairs: A file in LFW's format, or a table with `probe`, `gallery`, `same` and maybe `fold`.
        images: The folder that its paths start from; by default the file's own.
        fmr: The rate at whose threshold errors are counted.
    """
    listed = read_pairs(pairs, images)
    same, folds = listed.same(), listed.column("fold")
    _check_kinds(listed, same, folds)
    named = {sample.image: sample for pair in listed.samples for sample in pair}
    samples, numbers = list(named.values()), {image: row for row, image in enumerate(named)}
    if not any(isinstance(image, Path) and image.exists() for image in named):
        raise InputError(
            f"no image of {pairs} is found, such as {samples[0].image!s}; give their folder with "
            "--images"
        )
    rows = np.array([[numbers[sample.image] for sample in pair] for pair in listed.samples])
    names = np.array([sample.name for sample in samples])
    subjects = _subjects(listed, names, rows, same)
    (probes, first), (gallery, second) = (np.unique(side, return_inverse=True) for side in rows.T)
    sides = Side(subjects[probes], names[probes]), Side(subjects[gallery], names[gallery])

    results = []
    failures: dict[Failure, None] = {}
    for matcher in matchers:
        model, views = matcher.model, matcher.model.main_views
        outcomes = embed_pairs(model, records_of(listed), views)
        failures |= {each: None for pair in outcomes for each in pair if isinstance(each, Failure)}
        scores, point = score_pairs(model, outcomes, views)[0], None
        figures: Figures = {} if folds is None else {"accuracy": _accuracy(scores, same, folds)}
        if model.calibrations:
            point = OperatingPoint.of(matcher.threshold(fmr), fmr)
            figures |= _cost(matcher, outcomes, same) if model.trained else {}
        fold = measure_comparisons(Comparisons(scores, *sides, (first, second)), point=point)
        fold = replace(fold, figures=fold.figures | figures, rows=(probes, gallery))
        results.append(result_of(matcher, fold, samples))
    protocol = f"{len(same):,} listed pairs"
    return Evaluation(str(pairs), results, protocol, [*failures], _HEADLINE, inputs=[Path(pairs)])


def _check_kinds(pairs: PairList, same: Mask, folds: Labels | None) -> None:
    groups = {"the list": same}
    if folds is not None:
        groups |= {f"fold {fold}": same[folds == fold] for fold in np.unique(folds)}
        if len(groups) == 2:
            raise InputError(f"{pairs.table.source} has one fold; remove that column")
    for name, labels in groups.items():
        if labels.all() or not labels.any():
            raise InputError(
                f"{pairs.table.source}: {name} has no pair of "
                f"{'different people' if labels.any() else 'one person'}; error rates need both"
            )


def _subjects(pairs: PairList, names: Labels, rows: Indices, same: Mask) -> Labels:
    """Each image's subject: as the list names it, or else the images that true pairs link it to."""
    links = coo_array((np.ones(same.sum()), tuple(rows[same].T)), shape=(len(names), len(names)))
    _, groups = connected_components(links, directed=False)
    subjects: Labels = names[np.unique(groups, return_index=True)[1]][groups]
    first, second = (pairs.column(f"{side}_subject") for side in SIDES)
    if first is not None and second is not None:
        stated = dict(zip(rows.T.ravel().tolist(), [*first, *second], strict=True))
        subjects = np.array([stated[row] for row in range(len(names))])
    if len(clashes := np.flatnonzero((subjects[rows[:, 0]] == subjects[rows[:, 1]]) != same)):
        said, implied = ("one person", "two") if same[clashes[0]] else ("two people", "one")
        raise InputError(
            f"{pairs.table.where(int(clashes[0]))}: this pair is labelled as {said}, and the rest "
            f"of the list makes it {implied}; correct the labels"
        )
    return subjects


def _accuracy(scores: Floats, same: Mask, folds: Labels) -> Estimate:
    """LFW's figure: each fold's right answers at the threshold that is best for the others."""
    shares = []
    for fold in np.unique(folds):
        own = folds == fold
        threshold = Verification(scores[~own & same], scores[~own & ~same]).best_threshold()
        accepted = scores[own] >= np.float64(threshold)
        shares.append(Estimate(float(np.mean(accepted == same[own]))))
    return Estimate.mean(shares)


def _cost(matcher: Matcher, outcomes: Sequence[Outcomes], same: Mask) -> Figures:
    """Cllr, if any pair has a likelihood ratio. A pair without one counts as a ratio of 1."""
    decisions = decide_all(matcher.model, outcomes, 1e-3, matcher.model.main_views)
    given = [each.likelihood_ratio if isinstance(each, Decision) else None for each in decisions]
    ratios = np.array([ratio or 1 for ratio in given])
    return {"cllr": Estimate(cllr(ratios[same], ratios[~same]))} if any(given) else {}
