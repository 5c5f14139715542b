"""The outcome of an evaluation: what the terminal, the JSON and the report all read.

A run calls `measurement.measure_fold` for each fold, gathers each method's folds in a `Result`, and
the results in an `Evaluation`. A fold is reduced to figures and curves, to free its scores.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Self

import numpy as np

from crossface.arrays import Floats, Indices, Labels
from crossface.errors import Failure
from crossface.learners.projection import unit_rows
from crossface.metrics import Comparisons, Estimate, Figures, GroupErrors, GroupRates

if TYPE_CHECKING:
    from crossface.model.calibration import Threshold
    from crossface.vision.faces import Face

FMR_GRID = np.concatenate([np.logspace(-7, -1, 241)[:-1], np.logspace(-1, 0, 61)])
"""Where every fold's ROC is taken, so that folds can be averaged."""

MAX_KEPT_SCORES = 20_000_000
"""Past this many scores in a run (about 1 GB of score files), keep those of first folds only."""


Views = tuple[str, str] | None
_Arguments = ParamSpec("_Arguments")
_N_SHOWN = 8
_N_IN_SCATTER = 40


@dataclass(frozen=True)
class OperatingPoint:
    """A threshold, and where it came from.

    Attributes:
        fmr: The rate that it was set for, or None for the EER.
        basis: "test" if it was read off the very scores that it is applied to. Otherwise it is a
            model's own, from training subjects, and this is its `Threshold.basis`.
    """

    threshold: float
    fmr: float | None
    basis: str = "test"

    @classmethod
    def of(cls, threshold: "Threshold", fmr: float) -> "OperatingPoint":
        return cls(float(threshold), fmr, threshold.basis)


@dataclass(frozen=True, eq=False)
class Scatter:
    """One probe and one gallery image of each of a few subjects.

    Attributes:
        before: (2, n_subjects, 2): the probes' points, then the gallery's. None where the views'
            features differ in width, and so share no space.
        after: The same, from the projected vectors.
    """

    before: Floats | None
    after: Floats

    @staticmethod
    def choose(probe_subjects: Labels, gallery_subjects: Labels) -> tuple[Indices, Indices]:
        """The positions of the images to draw. Pass the subjects of usable images only."""
        _, probes, gallery = np.intersect1d(probe_subjects, gallery_subjects, return_indices=True)
        spread = np.linspace(0, len(probes) - 1, min(len(probes), _N_IN_SCATTER)).astype(np.intp)
        return probes[spread], gallery[spread]

    @classmethod
    def of(cls, before: tuple[Floats, Floats], after: tuple[Floats, Floats]) -> Self | None:
        """Flatten the (probe, gallery) vectors of the chosen images; None if they are too few."""
        if len(after[0]) < 2:
            return None
        comparable = before[0].shape == before[1].shape
        return cls(_principal_plane(*before) if comparable else None, _principal_plane(*after))


@dataclass(frozen=True, eq=False)
class FoldResult:
    """One method on one fold's test subjects.

    Attributes:
        tar: The TAR at each rate of `FMR_GRID`; NaN where the impostors are too few.
        cmc: The identification rate at each rank; empty where there was no search.
        point: Where mistakes and groups' errors are counted: the model's own threshold, or else the
            one for the lowest FMR that gives a few false matches, or else the EER's.
        bounds: For a model's own threshold, the upper 95% bounds on the FMR and the FNMR.
        fnir: The open-set miss rate at each FPIR of `FMR_GRID`, if the gallery has distractors.
        by_size: In that case, gallery sizes and the rank-1 rate at each.
        hardest: Every genuine pair, every false match and each probe's best impostor, where the
            images are named. They are kept even when `comparisons` is not.
        spread: The impostor scores' standard deviation, by which folds' mistakes are compared.
        histogram: Bin edges, and the genuine and impostor counts in each bin.
        failed: The probes and gallery images that gave no template, where that is known.
        failure_to_acquire: Their share of the images; else the share of scores that are −inf.
        comparisons: The scores, where they are kept.
        rows: The probes' and the gallery's rows in the data set.
        parameters: The settings that tuning chose.
    """

    figures: Figures
    tar: Floats
    point: OperatingPoint
    n_misses: int
    n_false_matches: int
    spread: float
    histogram: tuple[Floats, Indices, Indices]
    n_genuine: int
    n_impostor: int
    failure_to_acquire: float
    failed: frozenset[tuple[str, str]] | None = None
    cmc: Floats = field(default_factory=lambda: np.empty(0))
    bounds: tuple[float, float] | None = None
    fnir: Floats | None = None
    by_size: tuple[Floats, Floats] | None = None
    groups: Mapping[str, GroupErrors] = field(default_factory=dict)
    hardest: Comparisons | None = None
    comparisons: Comparisons | None = None
    rows: tuple[Indices, Indices] | None = None
    scatter: Scatter | None = None
    parameters: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Result:
    """One row of the comparison: one feature and one method, over every fold.

    Attributes:
        views: The probe's view and the gallery's.
        baseline: True for no learning. Other rows are compared with the best baseline of their
            views.
        sweep: The values of the swept parameters, such as {"mu": 0.4}.
        face: Gives the face at a row of the data set, or None.
        train_command: The words of the command that makes this model, if it is worth making.
        fingerprint: The model's fingerprint, if the model was given and not trained in the run.
    """

    features: str
    method: str
    folds: Sequence[FoldResult]
    views: Views = None
    baseline: bool = False
    sweep: Mapping[str, object] = field(default_factory=dict)
    face: "Callable[[int], Face | None] | None" = None
    train_command: Sequence[str] = ()
    fingerprint: str | None = None

    @property
    def is_model(self) -> bool:
        """Whether its scores and thresholds are a whole model's, and not a method's bare ones."""
        return all(fold.point.basis != "test" for fold in self.folds)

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

    def curve(self, name: Literal["tar", "fnir"]) -> tuple[Floats, Floats]:
        """The FMRs or FPIRs that every fold resolves, and the mean TAR or FNIR at each."""
        rates = np.mean([getattr(fold, name) for fold in self.folds], axis=0)
        return FMR_GRID[~np.isnan(rates)], rates[~np.isnan(rates)]

    @property
    def by_size(self) -> Floats | None:
        """Gallery sizes and rank-1 rates, as two rows, if every fold has distractors."""
        folds = [fold.by_size for fold in self.folds if fold.by_size]
        return np.mean(folds, axis=0) if len(folds) == len(self.folds) else None

    @property
    def cmc(self) -> Floats:
        """The mean identification rate at each rank that every fold has."""
        n_ranks = min(len(fold.cmc) for fold in self.folds)
        return np.asarray(np.mean([fold.cmc[:n_ranks] for fold in self.folds], axis=0))

    def accuracy(self, figure: str) -> float:
        """A figure, or 1 minus an error rate, so that higher is better. −1 if it is unresolved."""
        estimate = self.figures.get(figure)
        if estimate is None:
            return -1
        return round(1 - estimate.value if is_error_rate(figure) else estimate.value, 9)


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
        warnings: The warnings that the run showed.
        distances: The scores were given as distances, and are held negated.
        versus: A method that every other is compared with, besides the baseline.
    """

    source: str
    results: Sequence[Result]
    protocol: str = ""
    failures: Sequence[Failure] = ()
    headline: Sequence[str] = ()
    command: Sequence[str] = ()
    inputs: Sequence[Path] = ()
    settings: Mapping[str, object] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    distances: bool = False
    versus: str = ""

    @property
    def of_score_files(self) -> bool:
        """Whether the scores were made elsewhere."""
        return not self.results[0].method

    @cached_property
    def figure_names(self) -> list[str]:
        """Every figure that any result has."""
        return list(dict.fromkeys(name for result in self.results for name in result.figures))

    @cached_property
    def main_figures(self) -> list[str]:
        """The figures for the main table, the most important first."""
        present = self.figure_names
        kinds = ("tar", "eer", "auc") + ("fnir",) * (self.results[0].by_size is not None)
        usual = [n for n in present if n.startswith(kinds) or n == "rank1"]
        return [name for name in self.headline if name in present] or usual

    @cached_property
    def lead_figure(self) -> str:
        """The first main figure that every result resolves. Results are ranked by it."""
        resolved = (n for n in self.main_figures if all(r.figures.get(n) for r in self.results))
        return next(resolved, "eer")

    @cached_property
    def by_views(self) -> dict[Views, list[Result]]:
        """The results of each pair of views."""
        found: dict[Views, list[Result]] = {}
        for result in self.results:
            found.setdefault(result.views, []).append(result)
        return found

    @cached_property
    def leaders(self) -> list[Result]:
        """The results of the learnt method, or the score file, that did best over all views."""
        learnt = [r for r in self.results if self.of_score_files or not r.baseline]
        methods: dict[str, list[Result]] = {}
        for result in learnt or self.results:
            key = repr((result.features, result.method, result.sweep))
            methods.setdefault(key, []).append(result)
        return max(methods.values(), key=lambda results: _standing(results, self.lead_figure))

    def baseline_of(self, result: Result, figure: str = "", method: str = "") -> Result | None:
        """What `result` is compared with: the first file, or the best untrained row at a figure.

        With a `method`, it is that method's best row, on the same features if it has any.
        """
        rivals = self.by_views[result.views]
        rows = [r for r in rivals if (r.method == method if method else r.baseline)]
        rows = [r for r in rows if method and r.features == result.features] or rows
        if result in rows or not rows:
            return None
        return max(rows, key=lambda row: _standing([row], figure or self.lead_figure))

    def as_given(self, score: float) -> float:
        """A score or threshold on the scale that the user gave."""
        return 0 - score if self.distances else score

    def differences(self, result: Result, method: str = "") -> Figures:
        """Each figure of `result` minus the baseline's or a method's, with a paired interval."""
        return {
            name: ours - theirs
            for name, ours in result.figures.items()
            if (baseline := self.baseline_of(result, name, method))
            and (theirs := baseline.figures.get(name))
            and ours
        }

    def telling_figures(self, result: Result) -> list[str]:
        """The lead figure and a verification figure, since rank-1 saturates in a small gallery."""
        tar = result.figures.get("tar_at_fmr:0.01")
        verification = "tar_at_fmr:0.01" if tar and tar.interval else "eer"
        return list(dict.fromkeys([self.lead_figure, verification]))

    def effects(self, result: Result) -> set[int]:
        """Each telling figure against the baseline: 1 if better, −1 if worse, 0 if unclear."""
        gains = self.differences(result)
        return {
            ((gain.interval[0] > 0) - (gain.interval[1] < 0)) * (-1 if is_error_rate(name) else 1)
            for name in self.telling_figures(result)
            if (gain := gains.get(name)) and gain.interval
        }


def _standing(results: Sequence[Result], figure: str) -> list[float]:
    """A key to rank by. The EER breaks ties."""
    return [fmean(result.accuracy(name) for result in results) for name in (figure, "eer")]


def is_error_rate(figure: str) -> bool:
    """Whether lower is better."""
    return figure.startswith(("eer", "fnir", "cllr"))


def keeps_warnings(run: Callable[_Arguments, Evaluation]) -> Callable[_Arguments, Evaluation]:
    """A decorator that records the warnings of a run in the `Evaluation` that it returns."""

    @wraps(run)
    def noted(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> Evaluation:
        messages, show = [], warnings.showwarning

        def note(message: Warning | str, *where: Any, **more: Any) -> None:
            messages.append(str(message))
            show(message, *where, **more)

        with warnings.catch_warnings():
            warnings.showwarning = note
            evaluation = run(*arguments, **options)
        return replace(evaluation, warnings=list(dict.fromkeys(messages)))

    return noted


@dataclass(frozen=True)
class Portrait:
    """One image of a pair. `row` is its row in the data set, if there is one."""

    name: str
    subject: str
    row: int | None


@dataclass(frozen=True)
class Pair:
    """A probe and a gallery image, their score, and whether their fold's threshold errs on it."""

    probe: Portrait
    gallery: Portrait
    score: float
    fold: int
    wrong: bool


def hardest_pairs(result: Result, genuine: bool) -> Iterator[Pair]:
    """Genuine or impostor pairs: every mistake, the worst first, and then the closest calls.

    Folds' scores differ in scale, so they are compared by their distance from the threshold, in
    standard deviations of the impostor scores.
    """
    ranked: list[tuple[bool, float, int, int]] = []
    for k, fold in enumerate(result.folds):
        if fold.hardest:
            chosen = np.flatnonzero(fold.hardest.genuine() == genuine)
            scores, threshold = fold.hardest.scores[chosen], fold.point.threshold
            right = ((scores >= threshold) == genuine).tolist()
            margins = ((scores - threshold) / (fold.spread if genuine else -fold.spread)).tolist()
            ranked += zip(right, margins, [k] * len(chosen), chosen.tolist(), strict=True)
    for is_right, _, k, at in sorted(ranked):
        hardest, rows = result.folds[k].hardest, result.folds[k].rows
        assert hardest
        assert hardest.pairs
        portraits = []
        for i, side in enumerate((hardest.probes, hardest.gallery)):
            image = hardest.pairs[i][at]
            row = int(rows[i][image]) if rows else None
            portraits.append(Portrait(str(side.names[image]), str(side.subjects[image]), row))
        yield Pair(portraits[0], portraits[1], float(hardest.scores[at]), k, not is_right)


def worst_pairs(result: Result, genuine: bool) -> list[Pair]:
    """The hardest few pairs, one a probe. Failed images are left out, and listed elsewhere."""
    shown: dict[Portrait, Pair] = {}
    for pair in hardest_pairs(result, genuine):
        if len(shown) == _N_SHOWN:
            break
        if pair.score > -np.inf:
            shown.setdefault(pair.probe, pair)
    return list(shown.values())


def _principal_plane(probes: Floats, gallery: Floats) -> Floats:
    """Both views on the first two principal components of their pooled directions."""
    vectors = unit_rows(np.concatenate([probes, gallery]).astype(np.float64))
    left, lengths, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    return np.pad(left * lengths, ((0, 0), (0, 1)))[:, :2].reshape(2, -1, 2)
