"""From the data and a protocol to the views that are measured together, and their folds."""

import warnings
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import numpy as np

from crossface.datasets import Dataset, check_dataset, choose_views
from crossface.datasets.checks import check_leaks
from crossface.datasets.views import choose_gallery_view
from crossface.errors import CrossfaceWarning, InputError
from crossface.experiments.protocols import Plan, Protocol, at_sizes, check_fold
from crossface.features.records import Record
from crossface.features.sources import Images, gather
from crossface.features.store import FeatureStore
from crossface.training.folds import Fold


@dataclass(frozen=True, eq=False)
class Setup:
    """Images, their views (the gallery's last) and their folds.

    Attributes:
        pool: Which side's test images are pooled by subject: one of `fold_data.POOLS`, or None.
    """

    store: FeatureStore
    views: tuple[str, ...]
    plan: Plan
    pool: str | None = None

    def with_distractors(self, images: Images) -> "Setup":
        """With some further people in every fold's gallery."""
        store = self.store
        added = distractors_of(images, store, self.views[-1])
        rows = len(store) + np.arange(len(added))
        folds = [Fold(fold.train, np.append(fold.test, rows)) for fold in self.plan.folds]
        phrase = f"{self.plan.phrase}, and {len(added):,} distractors"
        plan = replace(self.plan, folds=folds, phrase=phrase)
        return replace(self, store=replace(store, records=(*store.records, *added)), plan=plan)


def distractors_of(images: Images, store: FeatureStore, view: str) -> list[Record]:
    """Each image as a subject of its own, less those whom the data name or hold already."""
    given = gather(images, store.locator, (), view)
    files = {s.image for s in store.dataset.samples if isinstance(s.image, Path)}
    known = files | set(store.dataset.subjects.tolist()) - {""}
    kept = [r for r in given if known.isdisjoint([r.sample.subject, Path(str(r.sample.image))])]
    if n_known := len(given) - len(kept):
        message = f"{n_known:,} distractors are in {store.source} too, and were left out"
        warnings.warn(message, CrossfaceWarning, stacklevel=2)
    return [
        replace(each, sample=replace(each.sample, subject=f"distractor {number}", groups={}))
        for number, each in enumerate(kept, 1)
    ]


def given_views(
    store: FeatureStore, protocol: Protocol, gallery_view: str | None, seed: int
) -> Setup:
    """The data's own views."""
    if not store.dataset.labelled.all():
        check_leaks(store.dataset)
    check_dataset(_labelled(store.dataset), gallery_view)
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
    dataset = _labelled(dataset.take(dataset.views == view))
    check_leaks(dataset)
    resized, enrolled = at_sizes(dataset, protocol.sizes, detector, fast)
    store = FeatureStore.open(resized, detector, fast, cache).for_features((), exact=True)
    setups = []
    for gallery, probe in combinations(map(str, protocol.sizes), 2):
        rows = np.flatnonzero(resized.views == np.where(enrolled, gallery, probe))
        setups.append(_planned(store.take(rows), (probe, gallery), protocol, seed))
    return setups


def _labelled(dataset: Dataset) -> Dataset:
    if not dataset.labelled.any():
        raise InputError(
            f"{dataset.source} names no subject, and nothing can be measured without them; add a "
            "subject column for some people who are in both views"
        )
    return dataset.take(dataset.labelled)


def _planned(store: FeatureStore, views: tuple[str, ...], protocol: Protocol, seed: int) -> Setup:
    """Folds of the labelled rows. The unlabelled training rows join every fold's training."""
    dataset = _labelled(store.dataset)
    plan = protocol.split(dataset, views[-1], seed)
    for number, fold in enumerate(plan.folds, 1):
        check_fold(dataset, views, fold, f"fold {number}" if plan.folds[1:] else "the split")
    if plan.dev:
        check_fold(dataset, views, plan.dev, "split_dev")
    rows = np.flatnonzero(store.dataset.labelled)
    extra = np.flatnonzero(~store.dataset.labelled & (store.dataset.splits != "test"))

    def placed(fold: Fold) -> Fold:
        return Fold(np.concatenate([rows[fold.train], extra]), rows[fold.test])

    folds = list(map(placed, plan.folds))
    return Setup(store, views, replace(plan, folds=folds, dev=plan.dev and placed(plan.dev)))
