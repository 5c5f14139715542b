"""Learn from sharp photos, degraded to look like the view. No probe is trained on."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from crossface.arrays import Indices
from crossface.datasets import Sample
from crossface.errors import CrossfaceWarning
from crossface.features.records import Record
from crossface.features.store import FeatureStore
from crossface.runtime.weight_change import WeightChange
from crossface.training.adaptation.adapted_view import AdaptedView
from crossface.training.adaptation.camera import Camera
from crossface.training.adaptation.descent import BATCH, Course
from crossface.training.adaptation.examples import DegradedPhotos
from crossface.training.adaptation.portraits import in_grey, is_grey, read_faces, read_portraits
from crossface.training.adaptation.verdict import Verdict, is_memorised
from crossface.training.folds import Roster
from crossface.vision.faces import Face

_MOST_STEPS, _N_PASSES, _RATE = 1700, 30, 0.004
# The first layers are the slowest to train, and moving them gains nothing.
_SPAN = 0.23, 1
_HELD_OUT_SHARE, _FEWEST_HELD_OUT, _MOST_HELD_OUT = 0.15, 15, 300
# A copy of a photo is easier than another picture of the person, so a win on copies is weak
# evidence. It is trusted only from this many photos, which are too many to memorise.
_FEWEST_PHOTOS, _FEWEST_PHOTOS_WITHOUT_LABELS = 40, 300
_AMPLE_PHOTOS = 500
_MOST_PORTRAIT_BYTES = 600_000_000
_N_FOR_CAMERA = 200
_LEAST_FIDELITY, _FULL_FIDELITY = 0.6, 0.9


def learn_from_photos(view: AdaptedView, photos: FeatureStore) -> None:
    """Adapt a view, if degraded photos look like it, and keep the change if it wins."""
    crop, is_labelled = view.student.crop, view.n_labelled >= _FEWEST_HELD_OUT
    held = _held_out_subjects(view.roster, len(photos))
    is_held, is_photo = np.isin(view.roster.subjects, held), view.roster.codes == 1
    photos = _without(photos, view.store.take(is_held))
    fewest = _FEWEST_PHOTOS if is_labelled else _FEWEST_PHOTOS_WITHOUT_LABELS
    if len(photos) < fewest:
        view.lines.append(f"from photos: not tried, as it takes {fewest} beside the held-out ones")
        return

    is_shown = ~is_photo & ~is_held
    shown = view.store.take(is_shown if is_shown.sum() >= _FEWEST_HELD_OUT else ~is_photo)
    probes = read_faces(_draw(view, shown, _N_FOR_CAMERA), lambda face: face)
    sharp = read_portraits(_draw(view, view.store.take(is_photo), _N_FOR_CAMERA), crop)
    assert view.store.locator
    camera = Camera.estimate(probes, sharp, view.store.locator)
    fidelity = _fidelity(view, camera, probes, sharp)
    view.is_explained = fidelity >= _FULL_FIDELITY
    if fidelity < _LEAST_FIDELITY:
        view.lines.append("from photos: not tried, as the view doesn't look like degraded photos")
        return

    if len(photos) < _AMPLE_PHOTOS:
        warnings.warn(
            f"--adapt has only {len(photos)} sharp photos for {view.name}, and seldom gains with "
            f"under {_AMPLE_PHOTOS}; stop and add more, of anybody and with no labels",
            CrossfaceWarning,
            stacklevel=2,
        )
    firsts = is_held & is_photo & (view.roster.places == 0)
    hidden = view.store.take(firsts)
    most = _MOST_PORTRAIT_BYTES // sharp[0].decoded.nbytes
    portraits = read_portraits(_draw(view, photos, most), crop)
    if np.mean(list(map(is_grey, sharp))) > 0.5:
        portraits = list(map(in_grey, portraits))  # Targets should be like the gallery's images.
    examples = DegradedPhotos(view.student, portraits, camera, view.preparations)
    held_out = replace(examples, photos=read_portraits(hidden, crop), varied=False)
    n_steps = view.steps(min(_MOST_STEPS, _N_PASSES * len(portraits) / BATCH))
    course = Course(examples, _SPAN, n_steps, _RATE, view.effort.seed, None, held_out)
    change = view.train(course, [*portraits, *probes], f"Adapting to {view.name} from photos")

    how = f"from {len(portraits):,} photos ({camera})"
    if is_labelled:
        view.settle(change, view.judge(change, held), how)
    else:
        verdict = _judge_on_copies(view, change, camera, hidden)
        view.settle(change, verdict, f"{how}, judged on degraded copies")
    if view.change:
        _set_aside_seen(view, held)


def _held_out_subjects(roster: Roster, n_photos: int) -> Indices:
    photos_each = (roster.codes == 1).sum() / len(roster.subjects_in(roster.views[1]))
    n_held = np.clip(_HELD_OUT_SHARE * n_photos / photos_each, _FEWEST_HELD_OUT, _MOST_HELD_OUT)
    return np.unique(roster.subjects[roster.sample(int(n_held), 1)])


def _without(photos: FeatureStore, held: FeatureStore) -> FeatureStore:
    """The usable photos of other people. A subject may have photos that the plan left out."""
    is_held = np.isin(photos.dataset.subjects, held.dataset.subjects[held.dataset.labelled])
    records = set(held.records)
    is_held |= np.array([record in records for record in photos.records])
    return photos.take(~is_held & photos.usable)


def _draw(view: AdaptedView, store: FeatureStore, most: int) -> FeatureStore:
    return store.take(np.random.default_rng(view.effort.seed).permutation(len(store))[:most])


def _fidelity(
    view: AdaptedView, camera: Camera, probes: Sequence[Face], photos: Sequence[Face]
) -> float:
    """The share of the gap between the views' mean activations that the camera closes."""
    random, student = np.random.default_rng(0), view.student
    shots = [camera.shoot(face, random) for face in photos]
    real, imitated, sharp = (
        student.targets([preparation.crops(face, student.crop)[0] for face in faces])[-1]
        for faces, preparation in zip(
            (probes, shots, photos), (view.preparations[0], *view.preparations), strict=True
        )
    )

    def gap(other: Tensor) -> float:
        by_chance = sum(each.var(dim=0).sum() / len(each) for each in (real, other))
        return float((real.mean(dim=0) - other.mean(dim=0)).square().sum() - by_chance)

    return 1 - gap(imitated) / gap(sharp) if gap(sharp) > 0 else 0


def _judge_on_copies(
    view: AdaptedView, change: WeightChange, camera: Camera, photos: FeatureStore
) -> Verdict:
    """Without labels, the probes are held-out photos, one a subject, through the view's camera."""
    random = np.random.default_rng(view.effort.seed)
    shots = [camera.shoot(face, random) for face in read_portraits(photos, view.student.crop)]
    copies = [Record(Sample("a degraded copy", s.decoded, "", view.name), s.place) for s in shots]
    store = replace(photos, records=(*copies, *photos.records), cache=False)
    subjects, codes = np.tile(np.arange(len(shots)), 2), np.repeat([0, 1], len(shots))
    roster = Roster(subjects, codes, view.roster.views, np.zeros(len(store), bool))
    view.extract(store, None)
    view.extract(store, change)
    store, roster = store.take(store.usable), roster.take(store.usable)
    return Verdict.of(store, roster, view.channels, view.channels_with(change), subjects)


def _set_aside_seen(view: AdaptedView, held: Indices) -> None:
    """Mark the probes of subjects who were trained on, and drop them if they are copies."""
    store, roster, first = view.store, view.roster, view.layers[0]
    is_seen = (roster.codes == 0) & ~np.isin(roster.subjects, held) & roster.is_paired
    view.flattered = set(store.take(is_seen).records)
    before, after = view.channels[first], view.channels_with(view.change)[first]
    if is_memorised(store, roster, before, after, held):
        view.memorised = view.flattered
        view.store, view.roster = store.take(~is_seen), roster.take(~is_seen)
        view.lines.append(
            f"left out {is_seen.sum():,} {view.name} images, whose photos it had memorised"
        )
