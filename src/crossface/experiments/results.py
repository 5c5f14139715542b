"""The outcome of an evaluation: what the terminal, the JSON and the report all read.

A run calls `measurement.measure_fold` for each fold, gathers each method's folds in a `Result`, and
the results in an `Evaluation`. A fold is reduced to figures and curves so that its scores can go.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from crossface.arrays import Floats, Indices, Pixels
from crossface.errors import Failure
from crossface.experiments.scatter import Scatter
from crossface.metrics import (
    Comparisons,
    Estimate,
    Figures,
    GroupErrors,
    GroupRates,
)

FMR_GRID = np.concatenate([np.logspace(-7, -1, 241)[:-1], np.logspace(-1, 0, 61)])
"""Where every fold's ROC is taken, so that folds can be averaged."""

MAX_KEPT_SCORES = 20_000_000
"""Past this many scores in a run (about 1 GB of score files), keep those of first folds only."""


@dataclass(frozen=True, eq=False)
class FoldResult:
    """One method on one fold's test subjects.

    Attributes:
        tar: The TAR at each rate of `FMR_GRID`; NaN where the impostors are too few.
        cmc: The identification rate at each rank; empty where there was no search.
        threshold: The threshold at which groups and the worst errors are shown.
        threshold_fmr: Its target: the strictest with a few false matches, or None for the EER's.
        histogram: Bin edges, and the genuine and impostor counts in each bin.
        failed: The probes and gallery images that gave no template, where that is known.
        failure_to_acquire: Their share of the images; else the share of scores that are −inf.
        comparisons: The scores, where they are kept.
        rows: The probes' and the gallery's rows in the data set.
        parameters: The settings that tuning chose.
    """

    figures: Figures
    tar: Floats
    threshold: float
    threshold_fmr: float | None
    histogram: tuple[Floats, Indices, Indices]
    n_genuine: int
    n_impostor: int
    failure_to_acquire: float
    failed: frozenset[tuple[str, str]] | None = None
    cmc: Floats = field(default_factory=lambda: np.empty(0))
    groups: Mapping[str, GroupErrors] = field(default_factory=dict)
    comparisons: Comparisons | None = None
    rows: tuple[Indices, Indices] | None = None
    scatter: Scatter | None = None
    parameters: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Result:
    """One row of the comparison: one feature and one method, over every fold.

    Attributes:
        views: The probe's view and the gallery's.
        baseline: True for no learning. Other rows are compared with the baseline of their views
            and features, or else with the first baseline of their views.
        sweep: The values of the swept parameters, such as {"mu": 0.4}.
        thumbnail: Gives the aligned face at a row of the data set, or None.
    """

    features: str
    method: str
    folds: Sequence[FoldResult]
    views: tuple[str, str] | None = None
    baseline: bool = False
    sweep: Mapping[str, object] = field(default_factory=dict)
    thumbnail: Callable[[int], Pixels | None] | None = None

    @cached_property
    def figures(self) -> Figures:
        """Each figure's mean over the folds, or None unless every fold resolves it."""
        means: Figures = {}
        for name in self.folds[0].figures:
            resolved = [figure for fold in self.folds if (figure := fold.figures.get(name))]
            means[name] = Estimate.mean(resolved) if len(resolved) == len(self.folds) else None
        return means

    @cached_property
    def groups(self) -> dict[str, list[GroupRates]]:
        """For each group column, every group's errors, pooled over the folds."""
        return {
            column: GroupErrors.pooled([fold.groups[column] for fold in self.folds]).rates()
            for column in self.folds[0].groups
        }

    @property
    def n_failed(self) -> int | None:
        """How many different test images gave no template, where the scores say so."""
        failed = [fold.failed for fold in self.folds if fold.failed is not None]
        return len(frozenset().union(*failed)) if failed else None

    @property
    def roc(self) -> tuple[Floats, Floats]:
        """FMRs that every fold resolves, and the mean TAR at each."""
        tar = np.mean([fold.tar for fold in self.folds], axis=0)
        return FMR_GRID[~np.isnan(tar)], tar[~np.isnan(tar)]

    @property
    def cmc(self) -> Floats:
        """The mean identification rate at each rank that every fold has."""
        n_ranks = min(len(fold.cmc) for fold in self.folds)
        return np.asarray(np.mean([fold.cmc[:n_ranks] for fold in self.folds], axis=0))


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Everything that one run found.

    Attributes:
        source: What the data are called.
        protocol: A phrase on how they were split, such as "the manifest's split".
        failures: Every image that gave no template, training images included.
        headline: The figures that the tables show, the most important first. Empty means rank-1,
            the TARs, EER and AUC. See `crossface.metrics.measure` and `measure_fold` for names.
        command: The words of a command line that repeats the run.
        inputs: The files that were read, which the report must not overwrite.
        settings: Seeds, detector and whatever else is needed to repeat it, as JSON values.
    """

    source: str
    results: Sequence[Result]
    protocol: str = ""
    failures: Sequence[Failure] = ()
    headline: Sequence[str] = ()
    command: Sequence[str] = ()
    inputs: Sequence[Path] = ()
    settings: Mapping[str, object] = field(default_factory=dict)

    def baseline_of(self, result: Result) -> Result | None:
        """The row that `result` is compared with, if there is one."""
        if result.baseline:
            return None
        baselines = [each for each in self.results if each.baseline and each.views == result.views]
        return min(baselines, key=lambda other: other.features != result.features, default=None)

    def differences(self, result: Result) -> Figures:
        """Each figure of `result` less its baseline's, with a paired interval."""
        baseline = self.baseline_of(result)
        theirs = baseline.figures if baseline else {}
        return {
            name: ours - other
            for name, ours in result.figures.items()
            if ours and (other := theirs.get(name))
        }
