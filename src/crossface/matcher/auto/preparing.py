"""Choose how each view's images are prepared, by a race over growing numbers of subjects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.learners.steps import unit_rows
from crossface.matcher.auto.separation import Separation, gain, separate
from crossface.matcher.heldout import Cohort
from crossface.matcher.store import FeatureStore
from crossface.vision.features import parse_feature, split_concatenation
from crossface.vision.preparations import PREPARATIONS

Choice = tuple[str, str]
PLAIN: Choice = ("plain", "plain")

# Each round's number of subjects, and how many preparations go on from it.
_ROUNDS = ((20, 4), (60, 2), (240, 1))
_WORTHWHILE = 0.15


def prepared(feature: str, preparation: str) -> str:
    """The name of a feature on prepared images. A preparation that the user named stands."""
    parts = map(parse_feature, split_concatenation(feature))
    return "+".join(
        str(replace(part, preparation=preparation) if part.preparation == "plain" else part)
        for part in parts
    )


def choose_preparations(
    store: FeatureStore, views: tuple[str, str], features: Sequence[str]
) -> Choice:
    """The preparation of the probe's view and of the gallery's under which `features` do best.

    Every rival changes one view. Those that are clearly no better than plain drop out early, so
    that most cost a few images. The best for each view are then tried together.
    """
    cohort = Cohort.of(store.dataset.subjects, store.dataset.views == views[1])
    names = [name for name in PREPARATIONS if name != "plain"]
    rivals = [(name, "plain") for name in names] + [("plain", name) for name in names]
    gains: dict[Choice, tuple[float, float]] = {}
    for n_subjects, n_kept in _ROUNDS:
        sample = store.take(cohort.sample(n_subjects, 1))
        gains = _gains(sample, views, features, rivals)
        hopeful = [choice for choice, (mean, error) in gains.items() if mean + error > _WORTHWHILE]
        rivals = sorted(hopeful, key=lambda choice: -gains[choice][0])
        if n_subjects >= len(cohort.paired) or n_kept == 1 or not rivals:
            break
        rivals = rivals[:n_kept]
    winners = [choice for choice in rivals if gains[choice][0] - gains[choice][1] > _WORTHWHILE]
    if not winners:
        return PLAIN
    both = tuple(next((c[side] for c in winners if c[side] != "plain"), "plain") for side in (0, 1))
    gains |= _gains(sample, views, features, [(both[0], both[1])])
    return max((winners[0], (both[0], both[1])), key=lambda choice: gains[choice][0])


def _gains(
    sample: FeatureStore, views: tuple[str, str], features: Sequence[str], rivals: Sequence[Choice]
) -> dict[Choice, tuple[float, float]]:
    """Each rival's gain over plain images, on a sample with one image a subject in each view."""
    choices = [PLAIN, *rivals]
    sample.extract(
        {
            view: [prepared(feature, choice[side]) for feature in features for choice in choices]
            for side, view in enumerate(views)
        }
    )
    rows = _paired_rows(sample, views)
    n_subjects = len(rows[0])
    if n_subjects < 4:
        return {}

    def centred(feature: str, choice: Choice, side: int) -> Floats:
        vectors = sample.take(rows[side]).vectors(prepared(feature, choice[side]))[0]
        return unit_rows(vectors - vectors.mean(axis=0))

    def measure(choice: Choice) -> Separation:
        scores = [(centred(f, choice, 0) @ centred(f, choice, 1).T).ravel() for f in features]
        return separate(np.array(scores), np.eye(n_subjects, dtype=bool).ravel(), n_subjects)

    plain = measure(PLAIN)
    return {choice: gain(measure(choice), plain, n_subjects) for choice in rivals}


def _paired_rows(sample: FeatureStore, views: tuple[str, str]) -> list[Indices]:
    """Each view's usable rows, in the same order of subjects."""
    usable = ~np.isin(np.arange(len(sample.dataset)), list(sample.failures))
    rows = [np.flatnonzero(usable & (sample.dataset.views == view)) for view in views]
    probes, gallery = (sample.dataset.subjects[own] for own in rows)
    _, *shared = np.intersect1d(probes, gallery, return_indices=True)
    return [own[kept] for own, kept in zip(rows, shared, strict=True)]
