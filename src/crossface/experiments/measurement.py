"""From one fold's scores to its `FoldResult`."""

import unicodedata
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.datasets.dataset import Dataset
from crossface.errors import CrossfaceWarning, unknown
from crossface.experiments.results import FMR_GRID, FoldResult, OperatingPoint
from crossface.experiments.scatter import Scatter
from crossface.metrics import (
    Comparisons,
    Estimate,
    Figures,
    GroupErrors,
    Searches,
    Side,
    Verification,
)
from crossface.metrics.figures import (
    FMRS,
    MIN_FALSE_MATCHES,
    identification_figures,
    verification_figures,
)

_N_BINS = 40


def measure_fold(
    dataset: Dataset,
    probes: Indices,
    gallery: Indices,
    scores: Floats,
    *,
    by: Sequence[str] = (),
    pair_seed: int | None = None,
    training: Verification | None = None,
    scatter: Scatter | None = None,
    parameters: Mapping[str, object] | None = None,
    keep_scores: bool = True,
    point: OperatingPoint | None = None,
) -> FoldResult:
    """Measure one method on one fold.

    Args:
        dataset: The data that `probes` and `gallery` are rows of.
        probes: The test probes.
        gallery: The test gallery.
        scores: (n_probes, n_gallery), with −inf for an image that failed.
        by: Group columns.
        pair_seed: Asks for `verification_rate_best`, on every genuine pair and as many impostor
            pairs drawn with this seed. Give every method of a fold the same one.
        training: Out-of-fold scores of training subjects. Adds `verification_rate`: the same
            pairs, at the threshold that is best for these.
        scatter: Points for the before-and-after picture. Only a first fold's are drawn.
        parameters: The settings that tuning chose.
        keep_scores: Whether the scores are wanted later, for score files.
        point: The model's own threshold, set without the test subjects.
    """
    comparisons = Comparisons(scores, _side(dataset, probes, by), _side(dataset, gallery, by))
    fold = measure_comparisons(comparisons, by, point=point)
    paired = {} if pair_seed is None else _balanced_pairs(comparisons, pair_seed, training)
    return replace(
        fold,
        figures=fold.figures | paired,
        comparisons=comparisons if keep_scores else None,
        rows=(probes, gallery),
        scatter=scatter,
        parameters=parameters or {},
    )


def measure_comparisons(
    comparisons: Comparisons,
    by: Sequence[str] = (),
    fmrs: Sequence[float] = FMRS,
    point: OperatingPoint | None = None,
) -> FoldResult:
    """Measure scores whose subjects are known."""
    fold = measure_scores(Verification(*comparisons.split()), fmrs, comparisons, point)
    ranked = identification_figures(comparisons)
    probes, gallery = comparisons.failed()
    failed = [("probe", str(name)) for name in comparisons.probes.names[probes]]
    failed += [("gallery", str(name)) for name in comparisons.gallery.names[gallery]]
    return replace(
        fold,
        figures=ranked | fold.figures,
        cmc=Searches(comparisons).cmc() if ranked else fold.cmc,
        groups={column: GroupErrors.at(fold.threshold, comparisons, column) for column in by},
        failed=frozenset(failed),
        failure_to_acquire=len(failed) / (len(probes) + len(gallery)),
        hardest=_hardest(comparisons, fold.point.threshold),
        comparisons=comparisons,
    )


def measure_scores(
    scores: Verification,
    fmrs: Sequence[float] = FMRS,
    comparisons: Comparisons | None = None,
    point: OperatingPoint | None = None,
) -> FoldResult:
    """Measure verification alone, which needs no subjects."""
    steady = (fmr for fmr in fmrs if scores.resolves(fmr / MIN_FALSE_MATCHES))
    strictest = min(steady, default=None)
    threshold = scores.eer_threshold() if strictest is None else scores.threshold(strictest)
    point = point or OperatingPoint(_shortest(threshold, scores), strictest)
    fmr, fnmr = scores.rates(point.threshold)
    scored = scores.impostor[np.searchsorted(scores.impostor, -np.inf, side="right") :]
    edges, genuine, impostor = scores.histogram(_N_BINS)
    n_scores = len(scores.genuine) + len(scores.impostor)
    return FoldResult(
        figures=verification_figures(scores, comparisons, fmrs),
        tar=np.where(scores.lowest_fmr <= FMR_GRID, scores.curve_at(FMR_GRID).tar, np.nan),
        threshold=threshold,
        threshold_fmr=strictest,
        point=point,
        n_misses=round(fnmr * len(scores.genuine)),
        n_false_matches=round(fmr * len(scores.impostor)),
        spread=float(scored.std() if len(scored) else 0) or 1,
        histogram=(edges, genuine, impostor),
        failure_to_acquire=1 - int(genuine.sum() + impostor.sum()) / n_scores,
        n_genuine=len(scores.genuine),
        n_impostor=len(scores.impostor),
    )


def check_groups(dataset: Dataset, by: Sequence[str]) -> None:
    """Refuse a group column that the data lack. Call it before the work starts."""
    known = sorted({column for sample in dataset.samples for column in sample.groups})
    for column in by:
        if column not in known:
            raise unknown("group column", column, known or ["the columns of a manifest"])
        warn_of_merged_groups(dataset.source, column, _groups_of(dataset, column))


def merged_groups(spellings: Iterable[str]) -> dict[str, str]:
    """The group of each spelling. Those that differ only in case or spaces are one group."""
    first: dict[str, str] = {}
    return {
        name: first.setdefault(
            "".join(unicodedata.normalize("NFKC", name).casefold().split()), name
        )
        for name in sorted(set(spellings))
    }


def warn_of_merged_groups(source: str, column: str, groups: Mapping[str, str]) -> None:
    """Say which spellings `merged_groups` joined."""
    for name, group in groups.items():
        if name != group:
            message = f"{source}: in {column}, {name!r} is counted as {group!r}"
            warnings.warn(message, CrossfaceWarning, stacklevel=3)


def _groups_of(dataset: Dataset, column: str) -> dict[str, str]:
    return merged_groups(sample.groups.get(column, "") for sample in dataset.samples)


def _side(dataset: Dataset, rows: Indices, by: Sequence[str]) -> Side:
    samples, groups = [dataset.samples[row] for row in rows], {}
    for column in by:
        group_of = _groups_of(dataset, column)
        groups[column] = np.array([group_of[sample.groups.get(column, "")] for sample in samples])
    return Side(dataset.subjects[rows], np.array([sample.name for sample in samples]), groups)


def _shortest(threshold: float, scores: Verification) -> float:
    """A threshold that can be written down: the fewest digits, from four, that decide alike."""
    rounded = (
        float(Context(digits, rounding).create_decimal(threshold))
        for digits in range(4, 17)
        for rounding in (ROUND_FLOOR, ROUND_CEILING)
    )
    rates = scores.rates(threshold)
    return next((short for short in rounded if scores.rates(short) == rates), threshold)


def _hardest(comparisons: Comparisons, threshold: float) -> Comparisons:
    scores, genuine = comparisons.scores, comparisons.genuine()
    floor = np.minimum(comparisons.highest(scores, ~genuine), np.float64(threshold))
    kept = genuine | ((scores >= comparisons.of_probe(floor)) & (scores > -np.inf))
    probes = comparisons.of_probe(np.arange(len(comparisons.probes)))[kept]
    gallery = comparisons.of_gallery(np.arange(len(comparisons.gallery)))[kept]
    return replace(comparisons, scores=scores[kept].astype(np.float64), pairs=(probes, gallery))


def _balanced_pairs(comparisons: Comparisons, seed: int, training: Verification | None) -> Figures:
    genuine, impostor = comparisons.split()
    n_drawn = min(len(genuine), len(impostor))
    pairs = Verification(genuine, np.random.default_rng(seed).choice(impostor, n_drawn, False))
    figures: Figures = {"verification_rate_best": Estimate(pairs.verification_rate())}
    if training is not None:
        figures["verification_rate"] = Estimate(pairs.verification_rate(training.best_threshold()))
    return figures
