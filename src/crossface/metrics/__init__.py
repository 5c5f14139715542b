"""Scores to error rates, with the conventions of bob.measure."""

from crossface.metrics.comparisons import (
    Comparisons,
    Searches,
    Side,
    cmc,
    failure_to_acquire_rate,
    fnir_at_fpir,
    mean_average_precision,
    rank_rate,
    split_scores,
)
from crossface.metrics.figures import Estimate, Figures, GroupErrors, GroupRates, measure
from crossface.metrics.verification import (
    Curve,
    Verification,
    auc,
    cllr,
    eer,
    tar_at_fmr,
    threshold_at_fmr,
)
from crossface.odds import one_in

__all__ = [
    "Comparisons",
    "Curve",
    "Estimate",
    "Figures",
    "GroupErrors",
    "GroupRates",
    "Searches",
    "Side",
    "Verification",
    "auc",
    "cllr",
    "cmc",
    "eer",
    "failure_to_acquire_rate",
    "fnir_at_fpir",
    "mean_average_precision",
    "measure",
    "one_in",
    "rank_rate",
    "split_scores",
    "tar_at_fmr",
    "threshold_at_fmr",
]
