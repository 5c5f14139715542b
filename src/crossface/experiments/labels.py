"""What figures and rows are called, and how their values are written."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from pathlib import PurePath
from typing import Any

from crossface.experiments.results import Evaluation, FoldResult, Result, Views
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
    "accuracy": "Accuracy",
    "cllr": "Cllr",
    "verification_rate": "VR (training threshold)",
    "verification_rate_best": "VR (best threshold)",
}


def title_of(figure: str) -> str:
    """`TAR@0.1%` for `tar_at_fmr:0.001`."""
    kind, _, target = figure.partition(":")
    return _TITLES[kind] + (f"{float(target) * 100:g}%" if target else "")


def decimals_of(figure: str) -> int:
    """How many decimals a figure's percentage needs."""
    return 2 if figure in ("eer", "auc", "accuracy") else 1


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


def score_texts(scores: Sequence[float], digits: int) -> list[str]:
    """Scores to `digits` digits, or more if two would look equal or one would look an integer."""
    for n in range(digits, 18):
        texts = [f"{score:.{n}g}" for score in scores]
        pairs = zip(scores, map(float, texts), strict=True)
        if len(set(texts)) == len(set(scores)) and all(a == b or b % 1 for a, b in pairs):
            break
    return [text.replace("-", "−") for text in texts]


def target_text(fmr: float | None) -> str:
    """What a threshold was set for."""
    return "the EER" if fmr is None else f"FMR {fmr * 100:g}%"


def threshold_text(folds: Sequence[FoldResult]) -> str:
    """Names the threshold at which errors are counted."""
    target = " or ".join(dict.fromkeys(target_text(fold.point.fmr) for fold in folds))
    if folds[0].point.basis == "test":
        scores = "each fold's own scores" if len(folds) > 1 else "these scores"
        return f"the threshold that gives {target} on {scores}"
    whose = "each fold's model's" if len(folds) > 1 else "the model's"
    return f"{whose} threshold for {target}"


def views_text(views: Views, evaluation: Evaluation) -> str:
    """`sketch to photo`, or nothing where the run has just one pair of views."""
    return " to ".join(views) if views and len(evaluation.by_views) > 1 else ""


def labels_of(evaluation: Evaluation) -> list[dict[str, str]]:
    """Each result's labels by column, such as Features and Method. Empty columns are dropped."""
    results = evaluation.results
    swept = dict.fromkeys(name for result in results for name in result.sweep)
    several_views = len(evaluation.by_views) > 1

    def labels(result: Result) -> dict[str, str]:
        probe, gallery = result.views if result.views and several_views else ("", "")
        return {
            "Gallery": gallery,
            "Probe": probe,
            "Features" if result.method else "Scores": _features(result, evaluation),
            "Method": result.method,
            **{name: str(result.sweep.get(name, "")) for name in swept},
        }

    rows = [labels(result) for result in results]
    used = [column for column in rows[0] if any(row[column] for row in rows)]
    return [{column: row[column] for column in used} for row in rows]


def labelled_rows(
    evaluation: Evaluation, rows_of: Callable[[Result], Iterable[Sequence[object]]]
) -> tuple[list[str], list[list[Any]]]:
    """The label columns' titles, and every result's rows, each preceded by the result's labels."""
    names = labels_of(evaluation)
    labelled = zip(names, evaluation.results, strict=True)
    return [*names[0]], [[*label.values(), *row] for label, r in labelled for row in rows_of(r)]


def name_of(result: Result, evaluation: Evaluation, without: str = "") -> str:
    """A result's short name. It omits the views, and the swept parameter named by `without`."""
    endings = {"": "", result.features: "", "none": " alone"}
    parts = [_features(result, evaluation) + endings.get(result.method, f" + {result.method}")]
    parts += [f"{name}={value}" for name, value in result.sweep.items() if name != without]
    return ", ".join(parts)


def full_name_of(result: Result, evaluation: Evaluation, without: str = "") -> str:
    """`name_of`, and the views where there are several pairs."""
    parts = name_of(result, evaluation, without), views_text(result.views, evaluation)
    return ", ".join(filter(None, parts))


def command_line(name: str, arguments: Sequence[object], **options: object) -> list[str]:
    """The words of a command. True is a flag, a tuple repeats, and None and False are left out."""
    words = ["crossface", name, *map(str, arguments)]
    for option, given in options.items():
        flag = "-o" if option == "output" else f"--{option.replace('_', '-')}"
        for value in given if isinstance(given, tuple) else [given]:
            if value is not None and value is not False:
                words += [flag] if value is True else [flag, str(value)]
    return words


def one_line(text: str) -> str:
    """`text` with a space for each control character."""
    return "".join(char if char.isprintable() else " " for char in text)


def slug(text: str) -> str:
    """`text` as part of a file's name on any system, or of a LaTeX label."""
    return re.sub(r"[^a-z0-9.]+", "-", text.lower())[-100:].strip("-.")


def mistakes_text(result: Result) -> str:
    """The false matches and misses of every fold, as counts and rates; with bounds for one fold."""
    false_matches, n_impostor, misses, n_genuine = error_counts(result)
    text = (
        f"{false_matches:,} of {n_impostor:,} pairs of different people matched "
        f"(FMR {_rate(false_matches / n_impostor)}), and {misses:,} of {n_genuine:,} pairs of the "
        f"same person were missed (FNMR {_rate(misses / n_genuine)})"
    )
    if len(result.folds) == 1 and (bounds := result.folds[0].bounds):
        fmr, fnmr = map(_rate, bounds)
        text += f". With 95% confidence, the FMR is under {fmr} and the FNMR under {fnmr}"
    return text


def error_counts(result: Result) -> list[int]:
    """False matches, impostor pairs, misses and genuine pairs, over every fold."""
    counts = [(f.n_false_matches, f.n_impostor, f.n_misses, f.n_genuine) for f in result.folds]
    return list(map(sum, zip(*counts, strict=True)))


def _rate(rate: float) -> str:
    return f"{percent(rate, 3 if 0 < rate < 0.01 else 1)}%"


def _features(result: Result, evaluation: Evaluation) -> str:
    """The features, or the score file without the folders that all the files share."""
    if not evaluation.of_score_files:
        return result.features
    paths = [path for other in evaluation.results for path in other.features.split(", ")]
    folders = zip(*(PurePath(path).parent.parts for path in paths), strict=False)
    n_shared = len(list(takewhile(lambda names: len(set(names)) == 1, folders)))
    own = (PurePath(path).parts[n_shared:] for path in result.features.split(", "))
    return ", ".join(map("/".join, own))
