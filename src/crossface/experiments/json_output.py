"""An evaluation as JSON values, with rates between 0 and 1."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any, TypeVar

import numpy as np

from crossface.experiments.results import Evaluation, FoldResult, Result
from crossface.metrics import Estimate, GroupRates
from crossface.metrics.groups import ErrorCount

Record = dict[str, Any]
_Value = TypeVar("_Value")


def as_json(evaluation: Evaluation) -> Record:
    """Everything but curves and scores. A rate that the data can't resolve is null."""
    return {
        "results": [_result(result, evaluation) for result in evaluation.results],
        "source": evaluation.source,
        "protocol": evaluation.protocol,
        "failures": list(map(asdict, evaluation.failures)),
        "warnings": list(evaluation.warnings),
        "settings": _plain(evaluation.settings),
    }


def _result(result: Result, evaluation: Evaluation) -> Record:
    probe_view, gallery_view = result.views or (None, None)
    differences = evaluation.differences(result)
    baselines = {name: evaluation.baseline_of(result, name) for name in differences}
    return {
        "features": result.features,
        "method": result.method,
        "rank1": None,
        **_nested(result.figures, lambda estimate: estimate.value),
        "failed": result.n_failed,
        "unresolved": [name for name, estimate in result.figures.items() if estimate is None],
        "std": _nested(result.figures, lambda estimate: estimate.deviation),
        "intervals": _nested(result.figures, _interval),
        "baseline": result.baseline,
        "compared_with": _nested(baselines, lambda baseline: baseline.features),
        "difference_from_baseline": _nested(
            differences,
            lambda estimate: {"value": estimate.value, "interval": _interval(estimate)},
        ),
        "probe_view": probe_view,
        "gallery_view": gallery_view,
        "sweep": _plain(result.sweep),
        "groups": {column: list(map(_group, groups)) for column, groups in result.groups.items()},
        "folds": [_fold(fold, evaluation) for fold in result.folds],
        "train_command": list(result.train_command) or None,
    }


def _fold(fold: FoldResult, evaluation: Evaluation) -> Record:
    model = {
        "threshold": fold.point.threshold,
        "threshold_fmr": fold.point.fmr,
        "basis": fold.point.basis,
        "fmr": fold.n_false_matches / fold.n_impostor,
        "fnmr": fold.n_misses / fold.n_genuine,
    }
    return {
        **_nested(fold.figures, lambda estimate: estimate.value),
        "n_genuine": fold.n_genuine,
        "n_impostor": fold.n_impostor,
        "failure_to_acquire": fold.failure_to_acquire,
        "threshold": evaluation.as_given(fold.threshold),
        "threshold_fmr": fold.threshold_fmr,
        "model": None if fold.point.basis == "test" else model,
        "parameters": _plain(fold.parameters),
    }


def _group(group: GroupRates) -> Record:
    def tally(name: str, count: ErrorCount) -> Record:
        return {
            name: count.rate.value if count.rate else None,
            f"{name}_errors": count.errors,
            f"{name}_comparisons": count.total,
        }

    return {
        "group": group.group,
        "subjects": group.n_subjects,
        **tally("fnmr", group.fnmr),
        "fnmr_interval": _interval(group.fnmr.rate) if group.fnmr.rate else None,
        **tally("fmr", group.fmr),
        **tally("fmr_within", group.fmr_within),
    }


def _interval(estimate: Estimate) -> list[float] | None:
    return list(estimate.interval or ()) or None


def _nested(figures: Mapping[str, _Value | None], read: Callable[[_Value], object]) -> Record:
    """`tar_at_fmr:0.001` goes to `record["tar_at_fmr"]["0.001"]`."""
    record: Record = {}
    for name, value in figures.items():
        kind, _, target = name.partition(":")
        holder = record.setdefault(kind, {}) if target else record
        holder[target or kind] = read(value) if value else None
    return record


def _plain(value: object) -> object:
    """Settings as strict JSON, whatever a user's own estimator holds."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    is_number = isinstance(value, int) or (isinstance(value, float) and np.isfinite(value))
    return value if value is None or is_number else str(value)
