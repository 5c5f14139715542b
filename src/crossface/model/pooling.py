"""Pool several templates of one person into one.

Scores are linear, so averaging templates averages their scores, and raises no FMR. But the mean
is shorter than a template, which makes thresholds too strict for it. Renormalising it would make
them too loose, because the images agree partly on what they share with strangers. So only part of
the lost length is restored, and none if impostor scores aren't centred on 0. The mean of near
copies loses no length, and so is unchanged.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from crossface.arrays import Floats
from crossface.datasets.dataset import some
from crossface.errors import FORCE_ADVICE, Failure, Message
from crossface.model.grouping import odd_ones
from crossface.model.model import Model
from crossface.model.template import Template

# The mean is multiplied by (full length ÷ its length) to this power.
_REGAINED = 0.6
# That power falls to 0 across this range of offsets. An offset is the impostors' median score,
# divided by its distance from the threshold for FMR 0.1%.
_OFFSETS = (0.2, 0.35)
_FAMILIAR_SHARE = 0.6
_N_THUMBNAILS = 4


def pool(model: Model, templates: Sequence[Template]) -> Template:
    """The mean of the templates, weighted by quality. All else is taken from the best of them.

    Views have different thresholds, so only the view with the most total weight is pooled.
    """
    by_view: Counter[str] = Counter()
    for each in templates:
        by_view[each.view] += each.weight  # type: ignore[assignment]
    ((view, total),) = by_view.most_common(1)
    kept = sorted(
        (each for each in templates if each.view == view), key=lambda t: t.weight, reverse=True
    )
    weights, best = np.array([each.weight for each in kept]) / total, kept[0]
    vectors = np.array([each.vector for each in kept], np.float32)
    mean = weights @ vectors
    if length := np.linalg.norm(mean):
        mean *= (weights @ np.linalg.norm(vectors, axis=1) / length) ** _regained(model, view)
    familiar = bool(weights @ [each.familiar for each in kept] >= _FAMILIAR_SHARE)
    typical = next(each for each in kept if each.familiar == familiar)
    origins = [each.source for each in kept]
    origin = replace(
        origins[0],
        n_images=sum(each.n_images for each in origins),
        thumbnails=tuple(jpeg for each in origins for jpeg in each.thumbnails)[:_N_THUMBNAILS],
    )
    return replace(
        best,
        vector=mean.astype(best.vector.dtype),
        embedding=_mean(weights, [each.embedding for each in kept]),
        traits=_mean(weights, [each.traits for each in kept]),
        familiar=familiar,
        notes=typical.notes,
        origin=origin,
    )


def pool_set(
    model: Model, name: str, outcomes: Sequence[Template | Failure], forced: bool = False
) -> Template | Failure:
    """The template of a set whose images gave these outcomes, with notes of what was left out.

    Args:
        forced: Whether to pool them even if they don't agree.
    """
    templates = [each for each in outcomes if isinstance(each, Template)]
    failures = [each for each in outcomes if isinstance(each, Failure)]
    if not templates:
        reason = f"none of the set's images can be used, such as {failures[0]}"
        return Failure(name, reason, failures[0].code)
    if odd := [] if forced else [templates[row].name for row in odd_ones(model, templates)]:
        return Failure(name, f"{describe_odd(odd, len(templates))}; {FORCE_ADVICE}", "mismatch")
    pooled = pool(model, templates)
    notes, of_all = list(pooled.notes), f"of the set's {len(outcomes):,} images"
    for each in templates:
        if each.origin:  # A video's notes say if it was cut.
            notes += [note.about(each.name) for note in each.notes if note not in pooled.notes]
    if failures:
        text = f"left out {len(failures):,} {of_all}, such as {failures[0]}"
        notes.append(Message.of("left-out", text))
    if n_others := sum(each.view != pooled.view for each in templates):
        text = f"left out {n_others:,} {of_all}, for not being {pooled.view} as its best are"
        notes.append(Message.of("left-out", text))
    digests = [each.sha256 for each in templates if isinstance(each.sha256, str)]
    return replace(pooled, name=name, notes=tuple(notes), sha256=digests or None)


def describe_odd(names: Sequence[str], n_images: int) -> str:
    """What is wrong with some images that were given as one person's."""
    if len(names) == n_images:
        return f"these seem to show different people: {some(names)}"
    return f"{some(names)} {'seem' if names[1:] else 'seems'} to show someone else"


def _mean(weights: Floats, rows: Sequence[Floats]) -> Floats:
    mean: Floats = (weights @ np.array(rows)).astype(rows[0].dtype)
    return mean


def _regained(model: Model, view: str) -> float:
    if not model.trained:
        return 0
    offsets = []
    for other in model.views:
        median, mark = model.calibration(view, other).score_at(-np.log([0.5, 0.001]))
        offsets.append(abs(median) / (mark - median))
    return float(np.interp(max(offsets), _OFFSETS, (_REGAINED, 0)))
