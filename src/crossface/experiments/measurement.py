"""From one fold's scores to its `FoldResult`."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from crossface import metrics
from crossface.arrays import Floats, Indices
from crossface.datasets.dataset import Dataset, bare_name
from crossface.errors import CrossfaceWarning, unknown
from crossface.experiments.results import FMR_GRID, FoldResult, OperatingPoint
from crossface.metrics.comparisons import Comparisons, Searches, Side
from crossface.metrics.figures import (
    FMRS,
    FPIR,
    MIN_FALSE_MATCHES,
    identification_figures,
    verification_figures,
)
from crossface.metrics.verification import Verification

_N_BINS = 40


def measure_fold(
    dataset: Dataset,
    probes: Indices,
    gallery: Indices,
    scores: Floats,
    *,
    by: Sequence[str] = (),
    fmr: float = FMRS[-1],
    point: OperatingPoint | None = None,
) -> FoldResult:
    """Measure one method on one fold.

    Args:
        dataset: The data that `probes` and `gallery` are rows of.
        scores: (n_probes, n_gallery), with −inf for an image that failed.
        by: Group columns.
        fmr: A further rate at which to give the TAR.
        point: The model's own threshold, set without the test subjects.
    """
    comparisons = Comparisons(scores, _side(dataset, probes, by), _side(dataset, gallery, by))
    fold = measure_comparisons(comparisons, by, sorted({*FMRS, fmr}, reverse=True), point)
    return replace(fold, rows=(probes, gallery))


def measure_comparisons(
    comparisons: Comparisons,
    by: Sequence[str] = (),
    fmrs: Sequence[float] = FMRS,
    point: OperatingPoint | None = None,
) -> FoldResult:
    """Measure scores whose subjects are known."""
    fold = measure_scores(Verification(*comparisons.split()), fmrs, comparisons, point)
    ranked, threshold = identification_figures(comparisons), fold.point.threshold
    if ranked:
        searches = Searches(comparisons)
        fold = replace(fold, cmc=searches.cmc())
        if len((by_size := searches.rates_by_size())[0]):
            found = _tars(Verification(*searches.open_set(FPIR)[:2]))
            fold = replace(fold, by_size=by_size, fnir=1 - found)
    probes, gallery = comparisons.failed()
    failed = [("probe", str(name)) for name in comparisons.probes.names[probes]]
    failed += [("gallery", str(name)) for name in comparisons.gallery.names[gallery]]
    return replace(
        fold,
        figures=ranked | fold.figures,
        bounds=comparisons.upper_bounds(threshold) if point else None,
        groups={column: metrics.GroupErrors.at(threshold, comparisons, column) for column in by},
        failed=frozenset(failed),
        failure_to_acquire=len(failed) / (len(probes) + len(gallery)),
        hardest=_hardest(comparisons, threshold),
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
        tar=_tars(scores),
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
        merged_groups(_spellings(dataset, column), f"{dataset.source}: in {column}")


def merged_groups(spellings: Iterable[str], where: str = "") -> dict[str, str]:
    """Map each spelling to its group, ignoring case and spaces. Given `where`, warn of merges."""
    first: dict[str, str] = {}
    groups = {name: first.setdefault(bare_name(name), name) for name in sorted(set(spellings))}
    for name, group in groups.items():
        if where and name != group:
            warnings.warn(f"{where}, {name!r} is counted as {group!r}", CrossfaceWarning, 3)
    return groups


def _tars(scores: Verification) -> Floats:
    return np.where(scores.lowest_fmr <= FMR_GRID, scores.curve_at(FMR_GRID).tar, np.nan)


def _spellings(dataset: Dataset, column: str) -> list[str]:
    return [sample.groups.get(column, "") for sample in dataset.samples]


def _side(dataset: Dataset, rows: Indices, by: Sequence[str]) -> Side:
    samples, groups = [dataset.samples[row] for row in rows], {}
    for column in by:
        group_of = merged_groups(spellings := _spellings(dataset, column))
        groups[column] = np.array([group_of[spellings[row]] for row in rows])
    return Side(dataset.subjects[rows], np.array([sample.name for sample in samples]), groups)


def _shortest(threshold: float, scores: Verification) -> float:
    """Round a threshold to the fewest digits, at least four, that give the same error rates."""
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


def balanced_figures(
    comparisons: Comparisons, seed: int, threshold: float | None
) -> metrics.Figures:
    """The accuracy on every genuine pair and as many impostor pairs, drawn with a fold's seed.

    It is given at the best threshold, and at any `threshold` from the training subjects.
    """
    genuine, impostor = comparisons.split()
    n_drawn = min(len(genuine), len(impostor))
    pairs = Verification(genuine, np.random.default_rng(seed).choice(impostor, n_drawn, False))
    figures: metrics.Figures = {
        "verification_rate_best": metrics.Estimate(pairs.verification_rate())
    }
    if threshold is not None:
        figures["verification_rate"] = metrics.Estimate(pairs.verification_rate(threshold))
    return figures
