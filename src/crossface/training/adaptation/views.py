"""Adapt the network to each probe view, and keep each change only if it wins.

A view is adapted in two stages. The first learns from sharp photos, and the second from labelled
pairs. Neither lets the whitening or the thresholds see an image that a network has memorised.
"""

from dataclasses import replace

import numpy as np

from crossface.features.records import Record
from crossface.features.store import FeatureStore
from crossface.training.adaptation.adapted_view import AdaptedView
from crossface.training.adaptation.checkpoints import Checkpoints
from crossface.training.adaptation.effort import Effort
from crossface.training.adaptation.pair_stage import learn_from_pairs
from crossface.training.adaptation.photo_stage import learn_from_photos
from crossface.training.adaptation.student import Student
from crossface.training.plan import Plan


def adapt(
    student: Student, effort: Effort, store: FeatureStore, plan: Plan, checkpoints: Checkpoints
) -> Plan:
    """The plan again, with an adapted network for each view that gains by one.

    Args:
        store: All the training samples. Photos that the plan left out are learnt from too.
    """
    *probe_views, gallery_view = plan.roster.views
    channels = plan.candidates
    lines: list[str] = []
    memorised, flattered = set[Record](), set[Record]()
    for name in probe_views:
        rows = np.isin(plan.store.dataset.views, (name, gallery_view))
        roster = plan.roster.take(rows)
        codes = roster.in_view(gallery_view).astype(np.intp)
        roster = replace(roster, codes=codes, views=(name, gallery_view))
        view = AdaptedView(plan.store.take(rows), roster, channels, student, effort, checkpoints)
        learn_from_photos(view, store.take(store.dataset.views == gallery_view))
        learn_from_pairs(view)
        channels = view.channels_with(view.change)
        memorised |= view.memorised
        flattered |= view.flattered
        outcome = "adapted" if view.change else "kept frozen"
        lines += [f"Network for {name}: {outcome}", *(f"  {line}" for line in view.lines)]
    if channels != plan.candidates and plan.replan:
        kept = np.array([record not in memorised for record in plan.store.records])
        plan = plan.replan(plan.store.take(kept), channels)
    return replace(plan, choices=(*lines, *plan.choices), flattered=frozenset(flattered))
