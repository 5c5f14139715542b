"""Template files: what `extract --model` writes for a vector database, and reads back.

The dot product of two vectors is `compare`'s score only for some pairs (see `scoring`). So the file
marks the rows for which it is, and holds all that `compare` needs to score any other pair.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from crossface.datasets import Sample
from crossface.errors import Failure, InputError
from crossface.features.feature_file import is_template_file, read_arrays, write_arrays
from crossface.features.traits import LOOK, N_TRAITS, PATTERN
from crossface.files import StrPath
from crossface.model.model import Model
from crossface.model.scoring import Comparator, by_kind
from crossface.model.storage import fingerprint
from crossface.model.template import Kind, Template

FORMAT_VERSION = 2
_FMRS = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8)


def write_templates(
    path: StrPath, model: Model, samples: Sequence[Sample], outcomes: Sequence[Template | Failure]
) -> dict[str, Any]:
    """Write an `.npz` file that only its owner can read, and return its header.

    An image that failed gets no row, since a row of zeros can outscore real ones.
    """
    kept = [(s, t) for s, t in zip(samples, outcomes, strict=True) if isinstance(t, Template)]
    templates, encoder = [template for _, template in kept], model.gallery
    ordinary = _ordinary(model, templates)
    header = {
        "version": FORMAT_VERSION,
        "model": fingerprint(model),
        "metric": "inner product",
        "size": encoder.size,
        "dtype": encoder.dtype.name,
        "gallery_view": model.views[-1],
        "thresholds": {view: _thresholds(model, view) for view in model.views[:-1]},
        "n_templates": len(templates),
        "n_ordinary": sum(ordinary),
        "failures": [vars(each) for each in outcomes if isinstance(each, Failure)],
    }
    arrays = {
        "vector": [_as_query(model, each.vector, each.view) for each in templates],
        "name": [each.name for each in templates],
        "subject": [sample.subject for sample, _ in kept],
        "view": [each.view for each in templates],
        "ordinary": ordinary,
        "quality": np.array([each.quality or 0 for each in templates], np.float32),
        "embedding": [each.embedding for each in templates],
        "traits": [each.traits for each in templates],
        "familiar": [each.familiar for each in templates],
        "templates": json.dumps(header),
    }
    write_arrays(path, arrays, [sample for sample, _ in kept])
    return header


def read_templates(path: StrPath, model: Model) -> list[Template]:
    """The templates that this model wrote to a file, one for each row."""
    arrays = read_arrays(Path(path))
    if not is_template_file(arrays):
        raise InputError(f"{path} holds no templates; write them with 'crossface extract --model'")
    encoder = model.gallery
    widths = encoder.size, encoder.stored_size - encoder.size - N_TRAITS, N_TRAITS
    try:
        header = json.loads(str(arrays["templates"]))
        version, maker = int(header["version"]), header["model"]
        parts = [arrays[name].astype(encoder.dtype) for name in ("vector", "embedding", "traits")]
        if version == 1:
            parts[-1] = np.pad(parts[-1], ((0, 0), (0, N_TRAITS - LOOK.start)))
        labels = [arrays[name].tolist() for name in ("view", "familiar", "name")]
        shapes = [(len(labels[0]), width) for width in widths]
        rows = list(zip(*parts, *labels, strict=True))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged; extract the templates again") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer crossface; upgrade to read it")
    if maker != fingerprint(model):
        raise InputError(f"{path} holds templates of another model; extract them with this one")
    if [part.shape for part in parts] != shapes or not all(np.isfinite(p).all() for p in parts):
        raise InputError(f"{path} is damaged; extract the templates again")
    return [
        Template(_as_query(model, vector, view), model.resolve(view), plain, traits, *rest)
        for vector, plain, traits, view, *rest in rows
    ]


def _as_query(model: Model, vector: Any, view: str) -> Any:
    """A probe view's vector as a query, or back again: `as_probes` is its own inverse."""
    return vector if view == model.views[-1] else model.as_probes(vector).astype(vector.dtype)


def _thresholds(model: Model, view: str) -> dict[str, Any]:
    if not model.calibrations:
        return {}
    calibration = model.calibration(view, model.views[-1])
    found = {f"{fmr:g}": calibration.threshold(fmr) for fmr in _FMRS}
    return {fmr: {"score": float(each), "basis": each.basis} for fmr, each in found.items()}


def _ordinary(model: Model, templates: Sequence[Template]) -> list[bool]:
    """Which templates score their plain dot product against an ordinary one of the other side.

    A score is discounted for the defects that both images share. So a template that gets no
    discount against its own traits gets none against another such template.
    """
    ordinary = np.zeros(len(templates), bool)
    for kind, rows, stack in by_kind(templates):
        other = Kind(model.views[0 if kind.view == model.views[-1] else -1])
        comparator = Comparator.between(model, kind, other)
        if kind.familiar and comparator.calibration and not comparator.plain:
            traits = stack.traits[:, None]
            # Two images' patterns, and a cohort's means, can't be allowed for one row at a time.
            alone = np.where(np.arange(N_TRAITS) < PATTERN.start, traits, 0)
            sides = [side for cohort in model.cohorts for side in cohort.sides if not cohort.plain]
            admitted = np.any([side.admits(traits) for side in sides], axis=0)
            ordinary[rows] = ((comparator.shared(alone, alone)[:, 0] == 0) & ~admitted).ravel()
    marks: list[bool] = ordinary.tolist()
    return marks
