"""Choose how each view's images are prepared.

Labelled pairs choose by a race over growing numbers of subjects. Without them, the choice is the
one under which a network's features vary along the same directions in both views.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.features.extractors import Feature
from crossface.features.preparations import PLAIN, PREPARATIONS, RESTORE, Preparation, Restorer
from crossface.features.store import FeatureStore
from crossface.features.traits import SFACE
from crossface.learners.projection import unit_rows
from crossface.training.cross_validation import MIN_SUBJECTS, Roster
from crossface.training.fusion import Separation, gain, separate
from crossface.vision.alignment import eye_distance
from crossface.vision.faces import Face

# The preparation of a probe view, and that of the gallery's.
_Choice = tuple[Preparation, Preparation]

# Each round's number of subjects, and how many preparations go on from it.
_ROUNDS = ((20, 4), (60, 2), (160, 2))
_TINY_EYE_DISTANCE = 10
_FEWEST_TO_RESTORE, _MOST_TO_RESTORE = 30, 500
_WORTHWHILE = 0.15
_N_OVERLAP_IMAGES = 40
_WORTHWHILE_OVERLAP = 1.03
# The overlap is known to be a good guide only for SFace.
_CLEARLY_NEARER = 0.9
_NEGATED = -0.2


def choose_preparations(
    store: FeatureStore, views: Sequence[str], features: Sequence[Feature]
) -> dict[str, Preparation]:
    """Each view's preparation under which `features` do best.

    A gallery view that serves several probe views stays plain, so that it favours none.
    """
    chosen = {}
    for view in views[:-1]:
        pair = view, views[-1]
        both = store.take(np.isin(store.dataset.views, pair))
        roster, fix_gallery = Roster.of(both.dataset, pair), len(views) > 2
        choice = _starting_choice(both, roster, fix_gallery)
        n_pairs = roster.measurable.get(view, 0)
        by_overlap = None
        # With less than one round's subjects, a race is noisier than the overlap.
        if n_pairs < _ROUNDS[0][0] and features[0].networks:
            # The last activation shows the overlap most clearly, and comes after the output.
            by_overlap = _most_overlap(both, roster, features[:2][-1], choice)
        if by_overlap:
            choice = by_overlap
        elif n_pairs:
            choice = _race(both.take(roster.is_paired), pair, features, choice, fix_gallery)
        chosen[view], gallery = choice
    return chosen | {views[-1]: gallery}


def _most_overlap(
    store: FeatureStore, roster: Roster, feature: Feature, start: _Choice
) -> _Choice | None:
    """Change the probes' preparation if that clearly raises the spread of cross-view scores.

    Of rows that have lost their views' means, that spread is √tr(C₁C₂) for covariances C₁ and C₂.
    It is large when probes and gallery images vary along the same directions. It ignores their
    sign, so the result is None if the best preparation mostly negates the features.
    """
    if start != (PLAIN, PLAIN):
        return start
    sample, views = store.take(roster.sample(_N_OVERLAP_IMAGES, 1)), roster.views
    named = list(dict.fromkeys([PLAIN, *map(Preparation, PREPARATIONS)]))
    sample.extract({views[0]: [feature.prepared(each) for each in named], views[1]: [feature]})
    probes, gallery = map(sample.take(sample.usable).in_view, views)
    if min(len(probes), len(gallery)) < MIN_SUBJECTS:
        return start

    rows = np.array([probes.vectors(feature.prepared(each))[0] for each in named])
    photos = gallery.vectors(feature)[0]
    centred = rows - rows.mean(axis=1, keepdims=True)
    overlaps = (centred @ (photos - photos.mean(axis=0)).T).std(axis=(1, 2))
    overlaps[0] *= _WORTHWHILE_OVERLAP
    gaps = np.linalg.norm(rows.mean(axis=1) - photos.mean(axis=0), axis=1)
    # Mere noise spreads the scores too, but it moves the probes away from the gallery's images.
    most = gaps[0] * (1 if SFACE in feature.networks.values() else _CLEARLY_NEARER)
    overlaps[1:] *= gaps[1:] <= most
    best = int(overlaps.argmax())
    agreement = np.vecdot(unit_rows(centred[best]), unit_rows(centred[0])).mean()
    return None if agreement < _NEGATED else (named[best], PLAIN)


def _race(
    store: FeatureStore,
    views: tuple[str, str],
    features: Sequence[Feature],
    start: _Choice,
    fix_gallery: bool,
) -> _Choice:
    """The best choice on labelled pairs, among rivals that each change one view's preparation.

    Rivals that are clearly no better than `start` drop out early, so most are tried on few images.
    The best for each view are then tried together.
    """
    roster = Roster.of(store.dataset, views)
    named = list(map(Preparation, PREPARATIONS))
    rivals = [(each, start[1]) for each in named if each != start[0]]
    rivals += [(start[0], each) for each in named if each != start[1] and not fix_gallery]
    for n_subjects, n_kept in _ROUNDS:
        sample = store.take(roster.sample(n_subjects, 1))
        gains = _gains(sample, views, features, start, rivals)
        hopeful = [choice for choice, (mean, error) in gains.items() if mean + error > _WORTHWHILE]
        rivals = sorted(hopeful, key=lambda choice: -gains[choice][0])[:n_kept]
        if n_subjects >= len(roster.paired) or not rivals:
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
    return best


def _starting_choice(store: FeatureStore, roster: Roster, fix_gallery: bool) -> _Choice:
    """The choice to beat: plain images, but restored ones for a view whose faces are tiny."""
    counts = [len(roster.subjects_in(view)) for view in roster.views]
    if max(counts) < _FEWEST_TO_RESTORE:
        return PLAIN, PLAIN
    rows = roster.sample(_ROUNDS[0][0], 1)
    sizes = [
        [eye_distance(face.landmarks) for face in _faces(store, rows[roster.codes[rows] == side])]
        for side in (0, 1)
    ]
    if not all(sizes):
        return PLAIN, PLAIN
    eyes = [float(np.median(each)) for each in sizes]
    tiny = int(np.argmin(eyes))
    is_tiny = eyes[tiny] <= min(_TINY_EYE_DISTANCE, eyes[1 - tiny] / 2.5)
    if not is_tiny or (tiny and fix_gallery) or counts[1 - tiny] < _FEWEST_TO_RESTORE:
        return PLAIN, PLAIN
    rows = roster.sample(_MOST_TO_RESTORE, 1)
    rows = rows[roster.codes[rows] != tiny]
    restored = Preparation(RESTORE, Restorer.fit(_faces(store, rows), len(rows), eyes[tiny]))
    return (PLAIN, restored) if tiny else (restored, PLAIN)


def _faces(store: FeatureStore, rows: Indices) -> Iterator[Face]:
    store.take(rows).extract([])
    return (face for face in map(store.face, rows.tolist()) if face and not face.place.aligned)


def _gains(
    sample: FeatureStore,
    views: tuple[str, str],
    features: Sequence[Feature],
    start: _Choice,
    rivals: Sequence[_Choice],
) -> dict[_Choice, tuple[float, float]]:
    """Each rival's gain over `start`, on a sample with one image a subject in each view."""
    choices = list(zip(start, *rivals, strict=True))
    sample.extract(
        {v: [f.prepared(p) for f in features for p in choices[i]] for i, v in enumerate(views)}
    )
    sides = list(map(sample.take(sample.usable).in_view, views))
    shared, *rows = np.intersect1d(
        sides[0].dataset.subjects, sides[1].dataset.subjects, return_indices=True
    )
    if (n_subjects := len(shared)) < MIN_SUBJECTS:
        return {}

    def centred(feature: Feature, choice: _Choice, side: int) -> Floats:
        vectors = sides[side].take(rows[side]).vectors(feature.prepared(choice[side]))[0]
        return unit_rows(vectors - vectors.mean(axis=0))

    def measure(choice: _Choice) -> Separation:
        scores = [(centred(f, choice, 0) @ centred(f, choice, 1).T).ravel() for f in features]
        return separate(np.array(scores), np.eye(n_subjects, dtype=bool).ravel(), n_subjects)

    plain = measure(start)
    return {choice: gain(measure(choice), plain) for choice in rivals}
