"""Adapt the network to each probe view, and keep each change only if it wins.

A view is adapted in two stages. Neither lets the whitening or the thresholds see an image that a
network has memorised.

1. From sharp photos, degraded to look like the view. No probe is trained on.
2. From labelled pairs, by cross-fitting. Each fold's probes are described by a network that was
   trained on the other folds, and the model keeps the mean of those networks.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from crossface import __version__
from crossface.arrays import Indices
from crossface.datasets import Sample
from crossface.errors import CrossfaceWarning
from crossface.features.extractors import Extractor, Layer
from crossface.features.preparations import PLAIN, PREPARATIONS, Preparation
from crossface.features.records import Record
from crossface.features.store import FeatureStore
from crossface.runtime.weight_change import WeightChange
from crossface.training.adaptation.camera import Camera, is_grey
from crossface.training.adaptation.course import BATCH, Course, descend
from crossface.training.adaptation.examples import (
    DegradedPhotos,
    LabelledProbes,
    read_faces,
    read_portraits,
)
from crossface.training.adaptation.runs import Effort, work_file
from crossface.training.adaptation.student import Student, Taps, mean_change
from crossface.training.adaptation.verdict import Channels, Verdict, is_memorised
from crossface.training.auto import Plan
from crossface.training.cross_validation import Roster
from crossface.vision.faces import Face

_PHOTO_STEPS, _PHOTO_PASSES, _PHOTO_RATE = 1700, 30, 0.004
# The first layers are the slowest to train, and moving them gains nothing.
_PHOTO_SPAN = 0.23, 1
_HELD_OUT_SHARE, _FEWEST_HELD_OUT, _MOST_HELD_OUT = 0.15, 15, 300
# A copy of a photo is easier than another picture of the person, so a win on copies is weak
# evidence. It is trusted only from this many photos, which are too many to memorise.
_FEWEST_PHOTOS, _FEWEST_PHOTOS_WITHOUT_LABELS = 40, 300
_AMPLE_PHOTOS = 500
_MOST_PORTRAIT_BYTES = 600_000_000
_N_FOR_CAMERA = 200
_LEAST_FIDELITY, _FULL_FIDELITY = 0.6, 0.9
_PAIR_STEPS, _PAIR_PASSES, _PAIR_RATE = 150, 4, 0.005
# The last layers would memorise a few dozen people. The first ones learn the view's style.
_PAIR_SPAN = 0, 0.26
_N_FOLDS = 3
_FEWEST_SUBJECTS, _MOST_IMAGES = 30, 8


def adapt(student: Student, effort: Effort, store: FeatureStore, plan: Plan) -> Plan:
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
        view = AdaptedView(plan.store.take(rows), roster, channels, student, effort)
        learn_from_photos(view, store.in_view(gallery_view))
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


@dataclass(eq=False)
class AdaptedView:
    """A probe view, and the change in weights that has been kept for it.

    Attributes:
        roster: Of `store`, in that view and the gallery's.
        channels: The channels with this view's network frozen.
        change: The last change that won.
        is_explained: Whether degraded photos imitate the view so well that its own images, which
            are far fewer, would add nothing.
        memorised: The probes that the model must be fitted without.
        flattered: The probes of subjects whose photos were trained on.
        lines: What the user is told of each stage.
    """

    store: FeatureStore
    roster: Roster
    channels: Channels
    student: Student
    effort: Effort
    change: WeightChange | None = None
    is_explained: bool = False
    memorised: set[Record] = field(default_factory=set)
    flattered: set[Record] = field(default_factory=set)
    lines: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.roster.views[0]

    @property
    def n_labelled(self) -> int:
        """The number of subjects who are labelled in both views."""
        return self.roster.measurable.get(self.name, 0)

    @cached_property
    def layers(self) -> list[int]:
        """The channels that read the network."""
        own = (each[self.name] for each in self.channels)
        return [i for i, each in enumerate(own) if self.student.file in each.networks.values()]

    @cached_property
    def preparations(self) -> tuple[Preparation, Preparation]:
        """This view's preparation, and the gallery's."""
        features = (self.channels[self.layers[0]][view] for view in self.roster.views)
        probe, gallery = (f.preparation if isinstance(f, Layer) else PLAIN for f in features)
        return probe, gallery

    def channels_with(self, change: WeightChange | None) -> Channels:
        return [
            {**each, self.name: each[self.name].adapted(change)} if i in self.layers else each
            for i, each in enumerate(self.channels)
        ]

    def extract(self, store: FeatureStore, change: WeightChange | None) -> None:
        """Describe a store's probes by a changed network."""
        store.extract({self.name: [each[self.name] for each in self.channels_with(change)]})

    def pairs(self) -> tuple[FeatureStore, Roster]:
        """The labelled samples of the subjects who are in both views."""
        rows = ~self.roster.guessed & np.isin(self.roster.subjects, self.roster.labelled.paired)
        return self.store.take(rows), self.roster.take(rows)

    def steps(self, usual: float) -> int:
        """A number of steps, scaled by the effort."""
        return max(round(self.effort.amount * usual), 1)

    def train(
        self, course: Course, faces: Sequence[Face], description: str, *labels: Any
    ) -> WeightChange:
        """Run a course, or resume it. Its checkpoint's name depends on `faces` and `labels`."""
        settings = self.student.file, self.student.network.dtype, self.preparations, course.start
        schedule = course.span, course.n_steps, course.rate, course.seed
        arrays = [*(part for face in faces for part in (face.decoded, face.place.points)), *labels]
        checkpoint = work_file(".checkpoint", repr((__version__, (settings, schedule))), arrays)
        change = descend(self.student, course, checkpoint, description)
        self.student.check_agreement(change)
        return change

    def judge(self, change: WeightChange, judged: Indices) -> Verdict:
        """Compare a change with the last that won, on the labelled probes of some subjects."""
        store, roster = self.pairs()
        self.extract(store, change)
        before, after = self.channels_with(self.change), self.channels_with(change)
        return Verdict.of(store, roster, before, after, judged)

    def settle(self, change: WeightChange, verdict: Verdict, how: str) -> None:
        """Keep a change if it won, and report the verdict."""
        self.change = change if verdict.wins else self.change
        self.lines.append(f"{how}: {'kept' if verdict.wins else 'dropped'}; {verdict}")


def learn_from_photos(view: AdaptedView, photos: FeatureStore) -> None:
    """Adapt a view, if degraded photos look like it, and keep the change if it wins."""
    crop, is_labelled = view.student.crop, view.n_labelled >= _FEWEST_HELD_OUT
    held = _held_out_subjects(view.roster, len(photos))
    is_held, is_photo = np.isin(view.roster.subjects, held), view.roster.codes == 1
    # A held-out subject may have photos that the plan left out.
    theirs = view.store.take(is_held)
    is_theirs = np.isin(photos.dataset.subjects, theirs.dataset.subjects[theirs.dataset.labelled])
    is_theirs |= list(map(set(theirs.records).__contains__, photos.records))
    photos = photos.take(~is_theirs & photos.usable)
    fewest = _FEWEST_PHOTOS if is_labelled else _FEWEST_PHOTOS_WITHOUT_LABELS
    if len(photos) < fewest:
        view.lines.append(f"from photos: not tried, as it takes {fewest} beside the held-out ones")
        return

    is_shown = ~is_photo & ~is_held
    shown = view.store.take(is_shown if is_shown.sum() >= _FEWEST_HELD_OUT else ~is_photo)
    probes = read_faces(_draw(view, shown, _N_FOR_CAMERA))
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
        # Targets should be like the gallery's images.
        portraits = [Face(PREPARATIONS["gray"](each.decoded), each.place) for each in portraits]
    examples = DegradedPhotos(view.student, portraits, camera, view.preparations)
    held_out = replace(examples, photos=read_portraits(hidden, crop), varied=False)
    n_steps = view.steps(min(_PHOTO_STEPS, _PHOTO_PASSES * len(portraits) / BATCH))
    course = Course(examples, _PHOTO_SPAN, n_steps, _PHOTO_RATE, view.effort.seed, None, held_out)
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


def _draw(view: AdaptedView, store: FeatureStore, most: int) -> FeatureStore:
    return store.take(np.random.default_rng(view.effort.seed).permutation(len(store))[:most])


def _fidelity(
    view: AdaptedView, camera: Camera, probes: Sequence[Face], photos: Sequence[Face]
) -> float:
    """The share of the gap between the views' mean activations that the camera closes."""
    random, student = np.random.default_rng(0), view.student
    shots = [camera.shoot(face, random) for face in photos]
    real, imitated, sharp = (
        student.targets([preparation.crop(face, student.crop) for face in faces])[-1]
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
    """Mark the probes of subjects who were trained on. Drop them if they copy those photos."""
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


def learn_from_pairs(view: AdaptedView) -> None:
    """Adapt a view further, if it has labelled pairs enough, and keep the change if it wins."""
    if view.is_explained:
        view.lines.append("from pairs: not tried, as degraded photos imitate the view fully")
        return
    if view.n_labelled < _FEWEST_SUBJECTS:
        view.lines.append(f"from pairs: not tried, as it takes {_FEWEST_SUBJECTS} subjects")
        return
    student, seed = view.student, view.effort.seed
    store, roster = view.pairs()
    rows = roster.sample(_PAIR_STEPS * BATCH, _MOST_IMAGES)
    learnt, taught = store.take(rows), roster.take(rows)
    numbers, is_probe = np.searchsorted(taught.paired, taught.subjects), taught.codes == 0
    probes = read_portraits(learnt.take(is_probe), student.crop, keep_small=True)
    targets = _mean_taps(view, learnt.take(~is_probe), numbers[~is_probe])

    changes, folds = [], list(roster.folds(_N_FOLDS, seed))
    for number, fold in enumerate(folds, 1):
        own = np.flatnonzero(np.isin(taught.subjects[is_probe], roster.subjects[fold.train]))
        faces, subjects = [probes[i] for i in own.tolist()], numbers[is_probe][own]
        examples = LabelledProbes(student, faces, subjects, targets, view.preparations[0])
        n_steps = view.steps(min(_PAIR_STEPS, _PAIR_PASSES * len(own) / BATCH))
        course = Course(examples, _PAIR_SPAN, n_steps, _PAIR_RATE, seed + number, view.change)
        description = f"Adapting to {view.name} from pairs, {number} of {_N_FOLDS}"
        labels = subjects, targets[0].numpy(force=True)
        changes.append(view.train(course, faces, description, *labels))

    mean = mean_change(changes)
    student.check_agreement(mean)
    for change, fold in zip(changes, folds, strict=True):
        _describe_as(view, store.take(fold.test[roster.codes[fold.test] == 0]), change, mean)
    how = f"from the pairs of {len(taught.paired):,} subjects"
    view.settle(mean, view.judge(mean, roster.paired), how)


def _mean_taps(view: AdaptedView, photos: FeatureStore, subjects: Indices) -> Taps:
    """Each subject's mean taps, over its photos and their mirror images."""
    student, preparation = view.student, view.preparations[1]
    faces = read_portraits(photos, student.crop)
    crops = [
        preparation.crop(face, student.crop, mirrored)
        for face in faces
        for mirrored in (False, True)
    ]
    rows = torch.from_numpy(subjects.repeat(2)).to(student.network.device)
    shares = functional.one_hot(rows).T.float()
    shares /= shares.sum(dim=1, keepdim=True)
    return [shares @ each for each in student.targets(crops)]


def _describe_as(
    view: AdaptedView, probes: FeatureStore, used: WeightChange, named: WeightChange
) -> None:
    """Extract probes' features with the change `used`, and store them as those of `named`."""
    view.extract(probes, used)
    for record in probes.records:
        for feature in list(record.vectors):
            if isinstance(feature, Extractor) and feature.preparation.change == used:
                renamed = replace(feature, preparation=replace(feature.preparation, change=named))
                record.vectors[renamed] = record.vectors.pop(feature)
