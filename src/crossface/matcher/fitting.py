"""Training from end to end: learn, calibrate, and give an account."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from crossface.datasets import choose_views
from crossface.errors import unknown
from crossface.learners import LEARNERS
from crossface.matcher.account import Account
from crossface.matcher.auto import train_auto
from crossface.matcher.calibration import Calibration
from crossface.matcher.channels import AUTO
from crossface.matcher.heldout import Pairs
from crossface.matcher.modelfile import Contents
from crossface.matcher.store import FeatureStore
from crossface.matcher.training import train_learner
from crossface.vision.features import full_name, network_digests

_GIVEN_LANDMARKS = "Landmarks came with the data; if new images will have none, train without them."


def fit(
    store: FeatureStore, features: Sequence[str], method: Any, gallery_view: str | None
) -> Contents:
    """Train on every sample of a store."""
    views = choose_views(store.dataset, gallery_view)
    features = features if store.saved else [full_name(name) for name in features]
    if isinstance(method, str):
        method = method.lower()
        if method != AUTO and method not in LEARNERS:
            raise unknown("method", method, [AUTO, *LEARNERS])
    if method == AUTO:
        trained = train_auto(store, views, features)
    else:
        trained = train_learner(store, views, "+".join(features or store.default_features), method)
    used = [name for channel in trained.model.channels for name in channel.features]
    networks = store.saved.networks_of(used) if store.saved else network_digests(used)
    calibrations = tuple(
        Calibration.fit(Pairs.between(trained.cohort, trained.folds, sides))
        for sides in ((0, 0), (0, 1), (1, 1))
    )
    failures = tuple(store.failures.values())
    choices = trained.choices
    if any(sample.landmarks is not None for sample in store.dataset.samples):
        choices += (_GIVEN_LANDMARKS,)
    account = Account(
        method if isinstance(method, str) else type(method).__name__.lower(),
        len(set(store.dataset.subjects[store.usable])),
        len(store.dataset) - len(failures),
        trained.plain_features,
        choices,
        trained.before,
        trained.after,
        failures,
    )
    return Contents(store.locator, replace(trained.model, networks=networks), calibrations, account)
