"""One function a plot. Each draws on `ax`, or on pyplot's current axes, and returns the axes.

Further keyword arguments, such as `label` and `color`, go to Matplotlib's line.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from crossface.arrays import Floats, Indices
from crossface.metrics import Estimate

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#000000")

_PERCENT = FuncFormatter(lambda rate, _: f"{rate * 100:.6f}".rstrip("0").rstrip("."))
_FMR_TICKS = (1e-6, 1e-4, 1e-3, 0.01, 0.05, 0.2, 0.5)
_FNMR_TICKS = (1e-5, 1e-4, 1e-3, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 0.95, 0.99)


def plot_roc(fmr: ArrayLike, tar: ArrayLike, ax: Axes | None = None, **line: Any) -> Axes:
    """TAR against FMR, on a logarithmic axis."""
    ax = _axes(ax)
    fmr, tar = np.asarray(fmr), np.asarray(tar)
    ax.plot(fmr[fmr > 0], tar[fmr > 0], drawstyle="steps-post", **line)
    ax.set(xscale="log", xlabel="FMR (%)", ylabel="TAR (%)", xmargin=0)
    ax.xaxis.set_major_formatter(_PERCENT)
    ax.xaxis.set_minor_formatter(NullFormatter())
    _rate_axis(ax)
    return ax


def plot_det(fmr: ArrayLike, fnmr: ArrayLike, ax: Axes | None = None, **line: Any) -> Axes:
    """FNMR against FMR, on normal-deviate axes. Rates of zero lie off the axes."""
    ax = _axes(ax)
    scale = (lambda rate: ndtri(np.clip(rate, 1e-12, 1 - 1e-12))), ndtr
    ax.set_xscale("function", functions=scale)
    ax.set_yscale("function", functions=scale)
    fmr, fnmr = np.asarray(fmr), np.asarray(fnmr)
    ax.plot(fmr[fmr > 0], fnmr[fmr > 0], drawstyle="steps-post", **line)
    for axis, ticks in ((ax.xaxis, _FMR_TICKS), (ax.yaxis, _FNMR_TICKS)):
        axis.set_ticks(ticks)
        axis.set_major_formatter(_PERCENT)
    across, up = np.concatenate([np.asarray(curve.get_xydata()) for curve in ax.lines]).T
    lowest, highest = up[up > 0].min(initial=0.01), up.max(initial=0.2)
    ax.set_xlim(across.min(initial=0.01), 0.6)
    ax.set_ylim(lowest * 0.7, min(ndtr(ndtri(highest) + 0.15), 0.999))
    ax.set(xlabel="FMR (%)", ylabel="FNMR (%)")
    return ax


def plot_cmc(
    rates: ArrayLike, ax: Axes | None = None, ranks: Floats | None = None, **line: Any
) -> Axes:
    """The identification rate against the rank, on a logarithmic axis."""
    ax, rates = _axes(ax), np.asarray(rates)
    ranks = np.arange(1.0, len(rates) + 1) if ranks is None else ranks
    ax.plot(ranks, rates, **line)
    ax.set(xscale="log", xlabel="Rank", ylabel="Identification rate (%)", xmargin=0)
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if ranks[-1] <= 1e3 * ranks[0] else (1,)))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.xaxis.set_minor_formatter(NullFormatter())
    _rate_axis(ax)
    return ax


def plot_scores(
    edges: Floats,
    genuine: Indices,
    impostor: Indices,
    threshold: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The two distributions, from `Verification.histogram`, each as shares of its own kind."""
    ax = _axes(ax)
    # One is shaded and the other outlined, for print without colour.
    kinds = ("Impostor", impostor, COLOURS[1], 0.35, 0.5), ("Genuine", genuine, COLOURS[0], 0, 1.3)
    for name, counts, colour, shade, width in kinds:
        shares = counts / max(counts.sum(), 1)
        label = f"{name} ({counts.sum():,})"
        ax.stairs(shares, edges, fill=True, fc=(colour, shade), ec=colour, lw=width, label=label)
    if threshold is not None and abs(threshold - edges.mean()) <= np.ptp(edges):
        ax.axvline(threshold, ymax=0.72, color="black", ls=":", lw=1, label="Threshold")
    ax.set(xlabel="Score", ylabel="Share of comparisons (%)", ymargin=0.38)
    ax.yaxis.set_major_formatter(_PERCENT)
    ax.xaxis.set_major_formatter("{x:z.9g}")
    # Scores that differ only in their last digits have long labels.
    ax.locator_params(nbins=6 if np.ptp(edges) > abs(edges).max() / 100 else 3, steps=[1, 2, 5, 10])
    ax.legend(loc="upper right")
    return ax


def plot_views(
    probes: Floats,
    gallery: Floats,
    views: Sequence[str] = ("probe", "gallery"),
    ax: Axes | None = None,
) -> Axes:
    """Two views' (n_subjects, 2) points, with a line that joins each subject's two."""
    ax = _axes(ax)
    ax.plot(*np.stack([probes, gallery]).transpose(2, 0, 1), color="0.7", lw=0.6, zorder=1)
    marks = [
        ax.scatter(x, y, s=20, marker=marker, color=colour, lw=0.4, edgecolor="white")
        for (x, y), marker, colour in ((probes.T, "^", COLOURS[1]), (gallery.T, "o", COLOURS[0]))
    ]
    ax.set(xlabel="First principal component", ylabel="Second principal component")
    ax.set_aspect("equal", adjustable="datalim")
    ax.locator_params(nbins=6, steps=[1, 2, 5, 10])
    ax.grid(False)
    ax.legend(marks, views, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, handletextpad=0)
    return ax


def plot_sweep(
    values: Sequence[object], estimates: Sequence[Estimate], ax: Axes | None = None, **line: Any
) -> Axes:
    """A rate against a parameter. Bars are the deviation over folds, or else the 95% interval."""
    ax = _axes(ax)
    numbers = [v for v in values if isinstance(v, int | float) and not isinstance(v, bool)]
    if len(numbers) == len(values):
        positions, order = np.array(numbers), np.argsort(numbers)
        if 0 < 50 * min(numbers) <= max(numbers):
            ax.set_xscale("log")
            ax.xaxis.set_major_formatter("{x:g}")
    else:
        positions, order = np.array(list(map(str, values))), np.arange(len(values))
        line = {**line, "linestyle": "none"}
        ax.set_xmargin(0.2)
    rates = np.array([estimate.value for estimate in estimates])
    bars = np.array(list(map(_bar, estimates)))[order].T
    style = {"marker": "o", "markersize": 3.5, "elinewidth": 0.7, "capsize": 2, **line}
    ax.errorbar(positions[order], rates[order], bars, **style)
    ax.yaxis.set_major_formatter(_PERCENT)
    return ax


def _bar(estimate: Estimate) -> tuple[float, float]:
    if estimate.deviation is not None:
        return estimate.deviation, estimate.deviation
    low, high = estimate.interval or (estimate.value, estimate.value)
    return estimate.value - low, high - estimate.value


def _rate_axis(ax: Axes) -> None:
    """From a little under the lowest curve to 100%."""
    lowest = min(np.min(curve.get_ydata(), initial=0.95) for curve in ax.lines)
    span = 1 - lowest
    ax.set_ylim(max(lowest - 0.05 * span, 0), 1 + 0.02 * span)
    ax.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_formatter(_PERCENT)


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        return pyplot.gca()
    return ax
