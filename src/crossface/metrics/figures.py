"""The figures of one set of comparisons, each with its interval."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from crossface.arrays import Floats
from crossface.metrics.comparisons import Comparisons
from crossface.metrics.identification import Searches
from crossface.metrics.intervals import Estimate, ResampledCurves, clusters_of, resample_ratio
from crossface.metrics.verification import Verification

FMRS = (0.01, 0.001)
FPIR = 0.01
# With fewer false matches than this, resampling understates a threshold's uncertainty.
MIN_FALSE_MATCHES = 5
# The range between a perfect matcher and chance, where it isn't 0 to 1.
_EXTREMES = {"eer": (0, 0.5), "auc": (0.5, 1)}

Figures: TypeAlias = dict[str, Estimate | None]
"""Estimates by name. None marks a rate that the data are too few to resolve."""


def measure(comparisons: Comparisons, fmrs: Sequence[float] = FMRS) -> Figures:
    """Measure a matcher.

    Returns:
        `eer`, `auc` and `tar_at_fmr:0.001` (one for each of `fmrs`). Where the probes were
        searched against a gallery, also `rank1`, `rank10`, `map` and `fnir_at_fpir:0.01`.
        Subtract two matchers' estimates for a paired interval.
    """
    scores = Verification(*comparisons.split())
    return identification_figures(comparisons) | verification_figures(scores, comparisons, fmrs)


def verification_figures(
    scores: Verification, comparisons: Comparisons | None, fmrs: Sequence[float]
) -> Figures:
    """TARs, EER and AUC. They have intervals if `comparisons` gives the subjects."""
    tars = {f"tar_at_fmr:{fmr:g}": fmr for fmr in fmrs}
    values = {name: scores.tar(fmr) for name, fmr in tars.items() if scores.resolves(fmr)}
    values |= {"eer": scores.eer(), "auc": scores.auc()}
    figures: Figures = dict.fromkeys(tars)
    if comparisons is None:
        return figures | {name: Estimate(value) for name, value in values.items()}
    genuine = comparisons.genuine()
    probes = comparisons.of_probe(clusters_of(comparisons.probes.subjects))
    gallery = comparisons.of_gallery(clusters_of(comparisons.gallery.subjects))
    curves = ResampledCurves(
        scores,
        (comparisons.scores[genuine], probes[genuine]),
        (comparisons.scores[~genuine], [probes[~genuine], gallery[~genuine]]),
    )
    draws = {
        name: curves.tar(fmr)
        for name, fmr in tars.items()
        if scores.resolves(fmr / MIN_FALSE_MATCHES)
    }
    draws |= {"eer": curves.eer(), "auc": curves.auc()}
    mated = frozenset(np.unique(probes[genuine]).tolist())
    return figures | {
        name: Estimate.resampled(value, draws[name], mated, _EXTREMES.get(name, (0, 1)))
        if name in draws
        else Estimate(value)
        for name, value in values.items()
    }


def identification_figures(comparisons: Comparisons) -> Figures:
    """Ranks, precision and the open-set rate; empty if the probes met no whole gallery."""
    searches = Searches(comparisons)
    if not searches.is_search:
        return {}
    clusters = clusters_of(comparisons.probes.subjects)
    mated = clusters[searches.mated]
    subjects = frozenset(mated.tolist())

    def mean_of(values: Floats) -> Estimate:
        draws = resample_ratio(values, np.ones(len(values)), mated)
        return Estimate.resampled(float(values.mean()), draws, subjects)

    figures: Figures = {
        f"rank{rank}": mean_of(np.where(searches.ranks <= rank, 1.0, 0.0))
        if rank <= searches.n_rivals.max()
        else None
        for rank in (1, 10)
    }
    figures["map"] = mean_of(searches.average_precisions())
    found, alarms, strangers = searches.open_set(FPIR)
    decisions, fnir = Verification(found, alarms), None
    if decisions.resolves(FPIR):
        fnir = Estimate(1 - decisions.tar(FPIR))
    if fnir and decisions.resolves(FPIR / MIN_FALSE_MATCHES):
        curves = ResampledCurves(decisions, (found, mated), (alarms, [clusters[strangers]]))
        fnir = Estimate.resampled(fnir.value, 1 - curves.tar(FPIR), subjects)
    return figures | {f"fnir_at_fpir:{FPIR:g}": fnir}
