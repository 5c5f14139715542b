"""An evaluation as JSON values, with rates between 0 and 1."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any, TypeVar

import numpy as np

import crossface
from crossface.experiments.labels import error_counts
from crossface.experiments.results import Evaluation, FoldResult, Result
from crossface.metrics import Estimate, GroupRates

Json = dict[str, Any]
_Value = TypeVar("_Value")
GROUP_RATES = "fnmr", "fmr", "fmr_within"


def as_json(evaluation: Evaluation) -> Json:
    """Everything but curves and scores. A rate that the data can't resolve is null."""
    return {
        "results": [_result(result, evaluation) for result in evaluation.results],
        "source": evaluation.source,
        "version": crossface.__version__,
        "protocol": evaluation.protocol,
        "failures": list(map(asdict, evaluation.failures)),
        "warnings": list(evaluation.warnings),
        "settings": _plain(evaluation.settings),
    }


def _result(result: Result, evaluation: Evaluation) -> Json:
    probe_view, gallery_view = result.views or (None, None)

    def difference(estimate: Estimate) -> Json:
        return {"value": estimate.value, "interval": _interval(estimate)}

    differences = evaluation.differences(result)
    versus = evaluation.differences(result, evaluation.versus) if evaluation.versus else {}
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
        "difference_from_baseline": _nested(differences, difference),
        "difference_from_versus": _nested(versus, difference),
        "fingerprint": result.fingerprint,
        "model": _model(result),
        "rank1_by_gallery_size": None if result.by_size is None else result.by_size.T.tolist(),
        "probe_view": probe_view,
        "gallery_view": gallery_view,
        "sweep": _plain(result.sweep),
        "groups": {by: list(map(group_json, groups)) for by, groups in result.groups.items()},
        "folds": [_fold(fold, result, evaluation) for fold in result.folds],
        "train_command": list(result.train_command) or None,
    }


def _model(result: Result) -> Json | None:
    """The errors at the models' own thresholds. Only a single model has a threshold and bounds."""
    (false_matches, n_impostor, misses, n_genuine), fold = error_counts(result), result.folds[0]
    if not (result.is_model and fold.bounds):
        return None
    own = [None] * 3 if result.folds[1:] else [fold.point.threshold, *fold.bounds]
    return {
        **dict(zip(("threshold", "fmr_upper", "fnmr_upper"), own, strict=True)),
        "threshold_fmr": fold.point.fmr,
        "basis": fold.point.basis,
        "fmr": false_matches / n_impostor,
        "fnmr": misses / n_genuine,
    }


def _fold(fold: FoldResult, result: Result, evaluation: Evaluation) -> Json:
    return {
        **_nested(fold.figures, lambda estimate: estimate.value),
        "n_genuine": fold.n_genuine,
        "n_impostor": fold.n_impostor,
        "failure_to_acquire": fold.failure_to_acquire,
        "threshold": evaluation.as_given(fold.point.threshold),
        "threshold_fmr": fold.point.fmr,
        "model": _model(replace(result, folds=[fold])),
        "parameters": _plain(fold.parameters),
    }


def group_json(group: GroupRates) -> Json:
    """A group's error rates, each with its counts."""
    record: Json = {"group": group.group, "subjects": group.n_subjects}
    for name in GROUP_RATES:
        count = getattr(group, name)
        record[name] = count.rate and count.rate.value
        record |= {f"{name}_errors": count.errors, f"{name}_comparisons": count.total}
        if name == "fnmr":
            record["fnmr_interval"] = count.rate and _interval(count.rate)
    return record


def _interval(estimate: Estimate) -> list[float] | None:
    return list(estimate.interval or ()) or None


def _nested(figures: Mapping[str, _Value | None], read: Callable[[_Value], object]) -> Json:
    """`tar_at_fmr:0.001` goes to `record["tar_at_fmr"]["0.001"]`."""
    record: Json = {}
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
