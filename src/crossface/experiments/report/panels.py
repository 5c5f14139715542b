"""Which plots a report holds, and their look in print."""

import io
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font

from crossface.experiments import labels
from crossface.experiments.report import plots
from crossface.experiments.results import Evaluation, Result
from crossface.experiments.text_tables import evenly

_COLUMN_WIDTH = 3.5
_LEGEND_WIDTH, _LEGEND_LINES = 40, 3
# Each line of a panel has a marker and a dash of its own, for print without colour.
_MARKERS = "os^Dvx"
_DASHES = ("solid", (0, (6, 1.2)), (0, (1.2, 1)), (0, (4, 1, 1, 1)), "solid", (0, (2.5, 1.5)))
_STYLE = {
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.91",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    # A $ in a name must not start a formula. Publishers refuse the default Type 3 fonts.
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "crossface",
}
MAX_VIEWS = 4


@dataclass(frozen=True)
class Panel:
    """One plot, for the page and for print.

    Attributes:
        heading: What the panels of one row share, or "".
        name: The stem of its file.
    """

    section: str
    heading: str
    name: str
    caption: str
    svg: bytes
    pdf: bytes


def draw_panels(evaluation: Evaluation) -> list[Panel]:
    """Every plot that the evaluation has the data for."""
    with matplotlib.style.context(["default", _STYLE]):
        return [*_curves(evaluation), *_details(evaluation), *_sweeps(evaluation)]


def _by_panel(results: Sequence[Result]) -> list[list[Result]]:
    """Every result, in sets small enough for one panel. A feature's results stay together."""
    sets: list[list[Result]] = [[]]
    for features in dict.fromkeys(result.features for result in results):
        for run in evenly([r for r in results if r.features == features], len(_MARKERS)):
            if len(sets[-1]) + len(run) > len(_MARKERS):
                sets.append([])
            sets[-1] += run
    return sets


def _curves(evaluation: Evaluation) -> Iterator[Panel]:
    def roc(result: Result, ax: Axes, **line: Any) -> None:
        plots.plot_roc(*result.curve("tar"), ax, **line)

    def det(result: Result, ax: Axes, **line: Any) -> None:
        fmr, tar = result.curve("tar")
        plots.plot_det(fmr, 1 - tar, ax, **line)

    def cmc(result: Result, ax: Axes, **line: Any) -> None:
        plots.plot_cmc(result.cmc, ax, **line)

    def open_set(result: Result, ax: Axes, **line: Any) -> None:
        plots.plot_det(*result.curve("fnir"), ax, **line).set(xlabel="FPIR (%)", ylabel="FNIR (%)")

    def by_size(result: Result, ax: Axes, **line: Any) -> None:
        sizes, rates = np.asarray(result.by_size)
        plots.plot_cmc(rates, ax, sizes, **line).set(xlabel="Gallery size", ylabel="Rank-1 (%)")

    kinds: dict[str, tuple[Callable[..., None], str]] = {
        "roc": (roc, "ROC, down to the lowest FMR that the data resolve."),
        "det": (det, "DET, on normal-deviate axes. A curve leaves them where no miss is left."),
        "cmc": (cmc, "CMC. Ties count against the probe."),
    }
    if all(result.by_size is not None for result in evaluation.results):
        kinds["open-set"] = open_set, "Open-set search: misses against false alarms for strangers."
        kinds["gallery-size"] = by_size, "Rank-1 as distractors are added at random."
    number = 0
    for views, results in evaluation.by_views.items():
        sets, n_folds = _by_panel(results), len(results[0].folds)
        # Drawing them all once gives limits that every panel of these views can share.
        whole = {name: _axes() for name in kinds} if len(sets) > 1 else {}
        for name, ax in whole.items():
            for result in results:
                kinds[name][0](result, ax)
        for chosen in sets:
            number += 1
            features = ", ".join(dict.fromkeys(result.features for result in chosen))
            named = whole and not evaluation.of_score_files
            parts = labels.views_text(views, evaluation), features if named else ""
            for name, (plot, caption) in kinds.items():
                if not (shown := [r for r in chosen if name != "cmc" or len(r.cmc)]):
                    continue
                ax = _axes()
                for result in shown:
                    plot(result, ax, **_line_style(chosen.index(result), result.baseline))
                if whole:
                    ax.set(xlim=whole[name].get_xlim(), ylim=whole[name].get_ylim())
                caption += f" Mean of {n_folds} folds." if n_folds > 1 else ""
                caption += _legend(ax, ax.lines, [labels.name_of(r, evaluation) for r in shown])
                heading = ": ".join(filter(None, parts))
                yield _panel("curves", heading, name, number, caption, ax)


def _details(evaluation: Evaluation) -> Iterator[Panel]:
    """The score distributions and the two views, for the leading results."""
    for number, leader in enumerate(described(evaluation), 1):
        heading = labels.views_text(leader.views, evaluation)
        first = " in the first fold" if len(leader.folds) > 1 else ""
        for name, result in ("scores-baseline", evaluation.baseline_of(leader)), ("scores", leader):
            if result is not None:
                caption = (
                    f"{'Distances' if evaluation.distances else 'Scores'} of "
                    f"{labels.name_of(result, evaluation)}{first}. The dotted line is "
                    f"{labels.threshold_text(result.folds[:1])}."
                )
                ax = _distributions(result, evaluation)
                yield _panel("scores", heading, name, number, caption, ax)
        if (scatter := leader.folds[0].scatter) is None:
            continue
        views = leader.views if leader.views and all(map(_fits, leader.views)) else None
        learnt = labels.name_of(leader, evaluation)
        for name, points, caption in (
            ("views-before", scatter.before, "Before projection: the features as extracted."),
            ("views-after", scatter.after, f"After projection: {learnt}."),
        ):
            if points is not None:
                caption += f" A line joins the two images of each of {points.shape[1]} subjects."
                ax = plots.plot_views(points[0], points[1], views or ("probe", "gallery"), _axes())
                yield _panel("views", heading, name, number, caption, ax)


def _distributions(result: Result, evaluation: Evaluation) -> Axes:
    fold = result.folds[0]
    edges, genuine, impostor = fold.histogram
    if evaluation.distances:
        edges, genuine, impostor = -edges[::-1], genuine[::-1], impostor[::-1]
    threshold = evaluation.as_given(fold.point.threshold)
    ax = plots.plot_scores(edges, genuine, impostor, threshold, _axes())
    ax.set_xlabel("Distance" if evaluation.distances else "Score")
    return ax


def _sweeps(evaluation: Evaluation) -> Iterator[Panel]:
    figure = evaluation.lead_figure
    bars = "standard deviations" if len(evaluation.results[0].folds) > 1 else "95% intervals"
    for parameter in dict.fromkeys(name for result in evaluation.results for name in result.sweep):
        series: dict[str, list[Result]] = {}
        for result in evaluation.results:
            if parameter in result.sweep:
                name = labels.full_name_of(result, evaluation, without=parameter)
                series.setdefault(name, []).append(result)
        for number, names in enumerate(evenly(list(series), len(_MARKERS)), 1):
            ax = _axes()
            for position, results in enumerate(map(series.__getitem__, names)):
                values = [result.sweep[parameter] for result in results]
                estimates = [found for result in results if (found := result.figures[figure])]
                style = _line_style(position) | {"markevery": None}
                plots.plot_sweep(values, estimates, ax, **style)
            ax.set(xlabel=parameter, ylabel=f"{labels.title_of(figure)} (%)")
            caption = f"{labels.title_of(figure)} against {parameter}. Bars are {bars}."
            caption += _legend(ax, ax.containers, names)
            yield _panel("sweeps", "", f"sweep-{labels.slug(parameter)}", number, caption, ax)


def _axes() -> Axes:
    return Figure(figsize=(_COLUMN_WIDTH, 2.7), layout="constrained").subplots()


def _panel(section: str, heading: str, name: str, number: int, caption: str, ax: Axes) -> Panel:
    figure = ax.get_figure(root=True)
    assert figure is not None
    svg, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    figure.set_layout_engine("none")
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    stem = f"{name}-{number}" if number > 1 else name
    return Panel(section, heading, stem, caption, svg.getvalue(), pdf.getvalue())


def _line_style(position: int, baseline: bool = False) -> dict[str, Any]:
    return {
        "color": "0.5" if baseline else plots.COLOURS[position],
        "linestyle": _DASHES[position],
        "marker": _MARKERS[position],
        "markerfacecolor": "white" if position % 2 else "auto",
        # Staggered, so that curves which coincide don't hide each other's markers.
        "markevery": (0.03 + 0.035 * position, 0.21),
    }


def _legend(ax: Axes, handles: Sequence[Any], names: Sequence[str]) -> str:
    """Put a legend below the axes, where it hides no curve. The figure grows to hold it.

    Returns:
        Text for the caption, which spells out each name that the legend replaces by a letter.
    """
    letters = {name: chr(ord("A") + i) for i, name in enumerate(names) if not _fits(name)}
    texts = [letters.get(name) or textwrap.fill(name, _LEGEND_WIDTH) for name in names]
    n_columns = 2 if max(map(len, texts)) <= 19 else 1
    figure = ax.get_figure(root=True)
    assert figure is not None
    figure.legend(handles, texts, loc="outside lower center", ncols=n_columns, handlelength=3.4)
    n_lines = sum(text.count("\n") + 1 for text in texts)
    figure.set_figheight(2.6 + 0.16 * -(-n_lines // n_columns))
    return "".join(f" {letter} is {name}." for name, letter in letters.items())


def _fits(name: str) -> bool:
    """Whether a name is short enough for a legend, and the plots' font has its characters."""
    glyphs = get_font(findfont(FontProperties())).get_charmap()
    return len(name) <= _LEGEND_WIDTH * _LEGEND_LINES and all(ord(char) in glyphs for char in name)


def described(evaluation: Evaluation) -> list[Result]:
    """The results that the page details: the best method's, for the hardest few pairs of views."""
    leaders = evaluation.leaders
    hardest = sorted(leaders, key=lambda r: (r.accuracy(evaluation.lead_figure), r.accuracy("eer")))
    return [result for result in leaders if result in hardest[:MAX_VIEWS]]
