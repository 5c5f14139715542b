"""What figures and rows are called, and how their values are written."""

from collections.abc import Sequence

from crossface.experiments.results import Evaluation, FoldResult, Result
from crossface.metrics import Estimate

UNRESOLVED = "too few"

_TITLES = {
    "rank1": "Rank-1",
    "rank10": "Rank-10",
    "map": "mAP",
    "fnir_at_fpir": "FNIR@",
    "tar_at_fmr": "TAR@",
    "eer": "EER",
    "auc": "AUC",
    "verification_rate": "VR (training threshold)",
    "verification_rate_best": "VR (best threshold)",
}


def title_of(figure: str) -> str:
    """`TAR@0.1%` for `tar_at_fmr:0.001`."""
    kind, _, target = figure.partition(":")
    return _TITLES[kind] + (f"{float(target) * 100:g}%" if target else "")


def is_error_rate(figure: str) -> bool:
    """Whether lower is better."""
    return figure.startswith(("eer", "fnir"))


def figures_of(evaluation: Evaluation) -> list[str]:
    """Every figure that any result has."""
    return list(dict.fromkeys(name for result in evaluation.results for name in result.figures))


def headline_of(evaluation: Evaluation) -> list[str]:
    """The figures for the main table, the most important first."""
    present = figures_of(evaluation)
    usual = [name for name in present if name.startswith(("tar", "eer", "auc")) or name == "rank1"]
    return [name for name in evaluation.headline if name in present] or usual


def lead_of(evaluation: Evaluation) -> str:
    """The first headline figure that some result resolves."""
    headline = headline_of(evaluation)
    resolved = (name for name in headline if any(r.figures.get(name) for r in evaluation.results))
    return next(resolved, "eer")


def decimals_of(figure: str) -> int:
    """How many decimals a figure's percentage needs."""
    return 2 if figure in ("eer", "auc") else 1


def percent(rate: float, decimals: int) -> str:
    """A rate in percent, never rounded to a perfect 0 or 100 that it doesn't reach."""
    step = 10.0**-decimals
    if 0 < rate * 100 <= step / 2:
        return f"<{step:.{decimals}f}"
    if 1e-9 < 100 - rate * 100 <= step / 2:
        return f">{100 - step:.{decimals}f}"
    return f"{rate * 100:.{decimals}f}"


def value_text(estimate: Estimate | None, decimals: int) -> str:
    """`93.0`, or `93.0 ± 1.2` for a mean over folds."""
    if estimate is None:
        return UNRESOLVED
    spread = "" if estimate.deviation is None else f" ± {estimate.deviation * 100:.{decimals}f}"
    return percent(estimate.value, decimals) + spread


def interval_text(estimate: Estimate | None, decimals: int) -> str:
    """`87.6–97.1`, or nothing."""
    interval = estimate.interval if estimate else None
    return "–".join(f"{end * 100:.{decimals}f}" for end in interval or ())


def difference_text(difference: Estimate | None, decimals: int) -> str:
    """`+14.0 (+7.1 to +21.3)`, or nothing."""
    if difference is None:
        return ""
    value, *ends = (
        f"{rate * 100:+z.{decimals}f}" for rate in (difference.value, *(difference.interval or ()))
    )
    return f"{value} ({' to '.join(ends)})" if ends else value


def threshold_text(folds: Sequence[FoldResult]) -> str:
    """Names the threshold at which groups and the worst errors are shown."""
    targets = dict.fromkeys(fold.threshold_fmr for fold in folds)
    purpose = " or ".join("the EER" if fmr is None else f"FMR {fmr * 100:g}%" for fmr in targets)
    if len(folds) > 1:
        return f"each fold's threshold for {purpose}"
    return f"the threshold for {purpose} ({folds[0].threshold:#.4g})"


def first_fold_text(result: Result) -> str:
    """Says that only the first fold is meant, where there are others."""
    return " in the first fold" if len(result.folds) > 1 else ""


def labels_of(evaluation: Evaluation) -> list[dict[str, str]]:
    """What tells each result apart, as the same columns for all of them."""
    results = evaluation.results
    swept = dict.fromkeys(name for result in results for name in result.sweep)
    several_views = len({result.views for result in results}) > 1

    def labels(result: Result) -> dict[str, str]:
        probe, gallery = result.views if result.views and several_views else ("", "")
        return {
            "Gallery": gallery,
            "Probe": probe,
            "Features" if result.method else "Scores": result.features,
            "Method": result.method,
            **{name: str(result.sweep.get(name, "")) for name in swept},
        }

    rows = [labels(result) for result in results]
    used = [column for column in rows[0] if any(row[column] for row in rows)]
    return [{column: row[column] for column in used} for row in rows]


def name_of(result: Result, evaluation: Evaluation, without: str = "") -> str:
    """A result in a few words, for a legend or a caption, `without` one swept parameter."""
    endings = {"": "", result.features: "", "none": " alone"}
    parts = [result.features + endings.get(result.method, f" + {result.method}")]
    parts += [f"{name}={value}" for name, value in result.sweep.items() if name != without]
    if result.views and any(other.views != result.views for other in evaluation.results):
        parts.append(" to ".join(result.views))
    return ", ".join(parts)
