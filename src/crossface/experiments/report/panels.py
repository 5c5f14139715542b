"""Which plots a report holds, and their look in print."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from crossface.experiments import labels
from crossface.experiments.report import plots
from crossface.experiments.results import Evaluation, Result
from crossface.experiments.tables import featured, ranking

MAX_CURVES = len(plots.COLOURS)
_COLUMN_WIDTH = 3.5
_STYLE = {
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.91",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.3,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    # Names are text, never formulas; and publishers refuse the default Type 3 fonts.
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "crossface",
}


@dataclass(frozen=True)
class Panel:
    """One plot, for the page and for print. `name` is the stem of its file."""

    section: str
    name: str
    caption: str
    svg: bytes
    pdf: bytes


_Plan = tuple[str, str, str, Callable[[Axes], object]]


def draw_panels(evaluation: Evaluation) -> list[Panel]:
    """Every plot that the evaluation has the data for."""
    plans = [*_curves(evaluation), *_details(evaluation), *_sweeps(evaluation)]
    with matplotlib.style.context(["default", _STYLE]):
        return [_render(*plan) for plan in plans]


def slug(text: str) -> str:
    """`text` as part of a file's name, on any system."""
    return re.sub(r"[^a-z0-9.]+", "-", text.lower())[-100:].strip("-.")


def _render(section: str, name: str, caption: str, draw: Callable[[Axes], object]) -> Panel:
    figure = Figure(figsize=(_COLUMN_WIDTH, 2.7), layout="constrained")
    draw(figure.subplots())
    svg, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Panel(section, name, caption, svg.getvalue(), pdf.getvalue())


def _curves(evaluation: Evaluation) -> Iterator[_Plan]:
    results = featured(evaluation, MAX_CURVES)
    n_folds = max(len(result.folds) for result in results)
    averaged = f" Mean of {n_folds} folds." if n_folds > 1 else ""

    def overlay(plot: Callable[..., object], shown: Sequence[Result], ax: Axes) -> None:
        for result in shown:
            plot(result, ax, **_line_style(result, results))
        _legend(ax, ax.lines, [labels.name_of(result, evaluation) for result in shown])

    def roc(result: Result, ax: Axes, **line: Any) -> None:
        plots.plot_roc(*result.roc, ax, **line)

    def det(result: Result, ax: Axes, **line: Any) -> None:
        fmr, tar = result.roc
        plots.plot_det(fmr, 1 - tar, ax, **line)

    def cmc(result: Result, ax: Axes, **line: Any) -> None:
        plots.plot_cmc(result.cmc, ax, **line)

    searched = [result for result in results if len(result.cmc)]
    for name, caption, plot, shown in (
        ("roc", "ROC, down to the lowest FMR that the data resolve.", roc, results),
        (
            "det",
            "DET, on normal-deviate axes. A curve leaves them where no miss is left.",
            det,
            results,
        ),
        ("cmc", "CMC. Ties count against the probe.", cmc, searched),
    ):
        if shown:
            yield "curves", name, caption + averaged, partial(overlay, plot, shown)


def _details(evaluation: Evaluation) -> Iterator[_Plan]:
    """The score distributions and the two views, for the leading result."""
    leader = ranking(evaluation)[0]
    for name, result in (("scores-baseline", evaluation.baseline_of(leader)), ("scores", leader)):
        if result is not None:
            fold = result.folds[0]
            whose = labels.name_of(result, evaluation) + labels.first_fold_text(result)
            caption = f"Scores of {whose}, with {labels.threshold_text([fold])}."
            yield (
                "scores",
                name,
                caption,
                partial(plots.plot_scores, *fold.histogram, fold.threshold),
            )
    if (scatter := leader.folds[0].scatter) is None:
        return
    views = leader.views or ("probe", "gallery")
    for name, points, caption in (
        ("views-before", scatter.before, "Before projection: the features as extracted."),
        ("views-after", scatter.after, f"After projection: {labels.name_of(leader, evaluation)}."),
    ):
        if points is not None:
            caption += f" A line joins the two images of each of {points.shape[1]} test subjects."
            yield "views", name, caption, partial(plots.plot_views, points[0], points[1], views)


def _sweeps(evaluation: Evaluation) -> Iterator[_Plan]:
    lead = labels.lead_of(evaluation)
    swept = dict.fromkeys(name for result in evaluation.results for name in result.sweep)
    for parameter in swept:
        series: dict[str, list[Result]] = {}
        for result in evaluation.results:
            if parameter in result.sweep and result.figures.get(lead):
                name = labels.name_of(result, evaluation, without=parameter)
                series.setdefault(name, []).append(result)
        bars = "standard deviations" if len(evaluation.results[0].folds) > 1 else "95% intervals"
        names = list(series)
        for start in range(0, len(names), MAX_CURVES):
            shown = {name: series[name] for name in names[start : start + MAX_CURVES]}
            stem = f"sweep-{slug(parameter)}" + (f"-{start // MAX_CURVES + 1}" if start else "")
            caption = f"{labels.title_of(lead)} against {parameter}. Bars are {bars}."
            yield "sweeps", stem, caption, partial(_draw_sweep, shown, parameter, lead)


def _draw_sweep(series: dict[str, list[Result]], parameter: str, figure: str, ax: Axes) -> None:
    for results, colour in zip(series.values(), plots.COLOURS, strict=False):
        estimates = [estimate for result in results if (estimate := result.figures[figure])]
        plots.plot_sweep([r.sweep[parameter] for r in results], estimates, ax, color=colour)
    ax.set(xlabel=parameter, ylabel=f"{labels.title_of(figure)} (%)")
    _legend(ax, ax.containers, list(series))


def _line_style(result: Result, results: Sequence[Result]) -> dict[str, Any]:
    """Baselines are grey and broken. The others differ in dash too, for print without colour."""
    position = [other for other in results if other.baseline == result.baseline].index(result)
    if result.baseline:
        grey = ("0.35", "0.68")[position % 2]
        return {"color": grey, "linestyle": (0, (4, 1.5, *(1, 1.5) * (position // 2)))}
    dashes = ("solid", (0, (7, 1)), (0, (1.2, 0.8)))
    return {"color": plots.COLOURS[position], "linestyle": dashes[position % len(dashes)]}


def _legend(ax: Axes, handles: Sequence[Any], names: Sequence[str]) -> None:
    """Below the axes, where it hides no curve. The figure grows to hold it."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    names = [name if len(name) <= 50 else f"…{name[-49:]}" for name in names]
    n_columns = 2 if max(map(len, names)) <= 21 else 1
    figure.legend(handles, names, loc="outside lower center", ncols=n_columns, handlelength=2.6)
    figure.set_figheight(2.6 + 0.16 * -(-len(names) // n_columns))
