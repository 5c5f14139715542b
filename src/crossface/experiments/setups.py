"""From the data and a protocol to the views that are measured together, and their folds."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from crossface.datasets import Dataset, check_dataset, choose_views
from crossface.datasets.checks import check_leaks
from crossface.datasets.views import choose_gallery_view
from crossface.experiments.protocols import Protocol
from crossface.experiments.protocols.resolution import at_sizes
from crossface.experiments.protocols.splits import Plan, check_fold
from crossface.features.store import FeatureStore


@dataclass(frozen=True, eq=False)
class Setup:
    """Images, their views (the gallery's last) and their folds."""

    store: FeatureStore
    views: tuple[str, ...]
    plan: Plan


def given_views(
    store: FeatureStore, protocol: Protocol, gallery_view: str | None, seed: int
) -> Setup:
    """The data's own views."""
    check_dataset(store.dataset, gallery_view)
    return _planned(store, choose_views(store.dataset, gallery_view), protocol, seed)


def resized_views(
    dataset: Dataset,
    protocol: Protocol,
    gallery_view: str | None,
    seed: int,
    *,
    detector: str,
    fast: bool,
    cache: bool,
) -> list[Setup]:
    """Every pair of the protocol's sizes, the gallery's the larger, from the gallery's view."""
    view = choose_gallery_view(dataset.views.tolist(), gallery_view)
    dataset = dataset.take(dataset.views == view)
    check_leaks(dataset)
    resized, enrolled = at_sizes(dataset, protocol.sizes, detector, fast)
    store = FeatureStore.open(resized, detector, fast, cache).for_features((), exact=True)
    setups = []
    for gallery, probe in combinations(map(str, protocol.sizes), 2):
        rows = np.flatnonzero(resized.views == np.where(enrolled, gallery, probe))
        setups.append(_planned(store.take(rows), (probe, gallery), protocol, seed))
    return setups


def _planned(store: FeatureStore, views: tuple[str, ...], protocol: Protocol, seed: int) -> Setup:
    plan = protocol.split(store.dataset, views[-1], seed)
    for number, fold in enumerate(plan.folds, 1):
        check_fold(store.dataset, views, fold, f"fold {number}" if plan.folds[1:] else "the split")
    if plan.dev:
        check_fold(store.dataset, views, plan.dev, "split_dev")
    return Setup(store, views, plan)
