"""Choose how each view's images are prepared, by a race over growing numbers of subjects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.learners.steps import unit_rows
from crossface.matcher.auto.separation import Separation, gain, separate
from crossface.matcher.heldout import Cohort
from crossface.matcher.store import FeatureStore
from crossface.vision.alignment import eye_distance
from crossface.vision.faces import Face
from crossface.vision.features import RESTORE, parse_feature, split_concatenation
from crossface.vision.preparations import PREPARATIONS
from crossface.vision.restoration import Restorer

Choice = tuple[str, str]
PLAIN: Choice = ("plain", "plain")

# Each round's number of subjects, and how many preparations go on from it.
_ROUNDS = ((20, 4), (60, 2), (160, 2))
_TINY_EYE_DISTANCE = 10
_FEWEST_TO_RESTORE, _MOST_TO_RESTORE = 30, 500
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
) -> tuple[Choice, Restorer | None]:
    """The preparation of the probe's view and of the gallery's under which `features` do best.

    Every rival changes one view. Those that are clearly no better than plain drop out early, so
    that most cost a few images. The best for each view are then tried together.
    """
    cohort = Cohort.of(store.dataset.subjects, store.dataset.views == views[1])
    start, restorer = _restoration(store, cohort)
    store = replace(store, restorer=restorer)
    rivals = [(name, start[1]) for name in PREPARATIONS if name != start[0]]
    rivals += [(start[0], name) for name in PREPARATIONS if name != start[1]]
    for n_subjects, n_kept in _ROUNDS:
        sample = store.take(cohort.sample(n_subjects, 1))
        gains = _gains(sample, views, features, start, rivals)
        hopeful = [choice for choice, (mean, error) in gains.items() if mean + error > _WORTHWHILE]
        rivals = sorted(hopeful, key=lambda choice: -gains[choice][0])[:n_kept]
        if n_subjects >= len(cohort.paired) or not rivals:
            break
    winners = [choice for choice in rivals if gains[choice][0] - gains[choice][1] > _WORTHWHILE]
    probe, gallery = (
        next((choice[side] for choice in winners if choice[side] != start[side]), start[side])
        for side in (0, 1)
    )
    best = probe, gallery
    if len(winners) > 1 and best not in gains:
        gains |= _gains(sample, views, features, start, [best])
        best = max((winners[0], best), key=lambda choice: gains[choice][0])
    return best, restorer if RESTORE in best else None


def _restoration(store: FeatureStore, cohort: Cohort) -> tuple[Choice, Restorer | None]:
    """The choice to beat: plain images, but restored ones for a view whose faces are tiny."""
    rows = cohort.sample(_ROUNDS[0][0], 1)
    sizes = [
        [eye_distance(face.landmarks) for face in _faces(store, rows[cohort.sides[rows] == side])]
        for side in (0, 1)
    ]
    if len(cohort.paired) < _FEWEST_TO_RESTORE or not all(sizes):
        return PLAIN, None
    eyes = [float(np.median(each)) for each in sizes]
    tiny = int(np.argmin(eyes))
    if eyes[tiny] > _TINY_EYE_DISTANCE or eyes[1 - tiny] < 2.5 * eyes[tiny]:
        return PLAIN, None
    rows = cohort.sample(_MOST_TO_RESTORE, 1)
    rows = rows[cohort.sides[rows] != tiny]
    restorer = Restorer.fit(_faces(store, rows), len(rows), eyes[tiny])
    return ("plain", RESTORE) if tiny else (RESTORE, "plain"), restorer


def _faces(store: FeatureStore, rows: Indices) -> Iterator[Face]:
    store.take(rows).extract({})
    return (face for face in map(store.face, rows.tolist()) if face and not face.place.aligned)


def _gains(
    sample: FeatureStore,
    views: tuple[str, str],
    features: Sequence[str],
    start: Choice,
    rivals: Sequence[Choice],
) -> dict[Choice, tuple[float, float]]:
    """Each rival's gain over `start`, on a sample with one image a subject in each view."""
    choices = [start, *rivals]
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

    plain = measure(start)
    return {choice: gain(measure(choice), plain, n_subjects) for choice in rivals}


def _paired_rows(sample: FeatureStore, views: tuple[str, str]) -> list[Indices]:
    """Each view's usable rows, in the same order of subjects."""
    rows = [np.flatnonzero(sample.usable & (sample.dataset.views == view)) for view in views]
    probes, gallery = (sample.dataset.subjects[own] for own in rows)
    _, *shared = np.intersect1d(probes, gallery, return_indices=True)
    return [own[kept] for own, kept in zip(rows, shared, strict=True)]
