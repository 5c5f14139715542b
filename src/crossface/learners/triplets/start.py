"""Where the descent begins: the coordinates that it works in, and the first weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from crossface.arrays import Floats
from crossface.learners.base import cross_view_ranks, require_comparable
from crossface.learners.csr import CSR
from crossface.learners.eigen import principal_axes, training_span
from crossface.learners.folds import subject_folds
from crossface.learners.hda import HDA, between_axes
from crossface.learners.projection import Stage
from crossface.learners.steps import Linear, LowRank, Step
from crossface.learners.views import TwoViews

_N_FOLDS = 3
_CLEAR_LEAD = 3.0  # standard errors


@dataclass(frozen=True, eq=False)
class Start:
    """`data` is the samples after `front`, then `span`. `weights` are Wa and Wb."""

    data: TwoViews
    front: tuple[Stage, ...]
    span: tuple[Stage, ...]
    weights: Sequence[Floats]
    keeps_every_direction: bool

    def stages(self, weights: Sequence[Floats]) -> tuple[Stage, ...]:
        """The whole projection, with learnt weights in place of the first ones."""
        steps: list[Step]
        if self.keeps_every_direction and self.span and isinstance(span := self.span[0], Linear):
            # No gradient leaves the training span, so what lies outside it passes unchanged.
            steps = [LowRank(span.weights, W - np.eye(len(W), dtype=W.dtype)) for W in weights]
            return *self.front, self.data.each(*steps)
        return *self.front, *self.span, self.data.each(*map(Linear, weights))


def make_start(data: TwoViews, init: str, size: int | None, center: bool) -> Start:
    """The start called `init`, with `size` outputs at most."""
    if init == "auto":
        data = replace(data, comparable=data.comparable and not _separate_maps_win(data, center))
        init = "hda" if data.comparable else "csr"
    if init != "csr":
        require_comparable(data, f"init={init!r}", "use init='csr'")
    front = HDA(center=center).solve(data).stages if init == "hda" else (data.centering(center),)
    data, span = training_span(data.through(*front))
    if init == "csr":
        return Start(data, front, span, CSR(size).weights(data), keeps_every_direction=False)
    if size is None:
        weights = np.eye(data.a.width, dtype=data.dtype)
    elif init == "hda":
        weights = between_axes(data, size)
    else:
        weights = principal_axes(data.pooled().X)[1][:, :size]
    return Start(data, front, span, (weights, weights), keeps_every_direction=size is None)


def _separate_maps_win(data: TwoViews, center: bool) -> bool:
    """Whether a map a view clearly beats one shared map, on subjects held out from both.

    Equal widths don't prove that the columns correspond: two networks may both give 128 values.
    """
    paired = np.flatnonzero(data.paired)
    if len(paired) < 2 * _N_FOLDS:
        return False
    leads: list[float] = []
    for train, test in subject_folds(paired, _N_FOLDS):
        fitted, held_out = data.of_subjects(paired[train]), data.of_subjects(paired[test])
        shared = _log_ranks(HDA(center=center), fitted, held_out)
        if not leads and not shared.any():
            return False
        separate = _log_ranks(CSR(center=center), replace(fitted, comparable=False), held_out)
        leads.extend(shared - separate)
        if np.mean(leads) <= 0:
            return False
    return bool(np.mean(leads) > _CLEAR_LEAD * np.std(leads) / np.sqrt(len(leads)))


def _log_ranks(learner: HDA | CSR, fitted: TwoViews, held_out: TwoViews) -> Floats:
    """Each held-out subject's mean log rank."""
    ranks = np.concatenate(cross_view_ranks(learner.solve(fitted), held_out))
    subjects = np.concatenate([view.subjects for view in held_out])
    return np.bincount(subjects, np.log(ranks)) / np.bincount(subjects)
