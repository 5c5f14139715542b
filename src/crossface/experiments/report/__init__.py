"""The report of an evaluation, and its plots as functions."""

from crossface.experiments.report.folder import check_folder, write_report
from crossface.experiments.report.plots import (
    plot_cmc,
    plot_det,
    plot_roc,
    plot_scores,
    plot_sweep,
    plot_views,
)

__all__ = [
    "check_folder",
    "plot_cmc",
    "plot_det",
    "plot_roc",
    "plot_scores",
    "plot_sweep",
    "plot_views",
    "write_report",
]
