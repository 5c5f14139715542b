"""Learn from labelled pairs, by cross-fitting.

Each fold's probes are described by a network that was trained on the other folds, and the model
keeps the mean of those networks. So every subject is learnt from, and none is scored from memory.
"""

from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional

from crossface.arrays import Indices
from crossface.features.extractors import Extractor
from crossface.features.store import FeatureStore
from crossface.runtime.weight_change import WeightChange
from crossface.training.adaptation.adapted_view import AdaptedView
from crossface.training.adaptation.descent import BATCH, Course
from crossface.training.adaptation.examples import LabelledProbes
from crossface.training.adaptation.portraits import read_portraits, read_probes
from crossface.training.adaptation.student import Taps, mean_change

_MOST_STEPS, _N_PASSES, _RATE = 150, 4, 0.005
# The last layers would memorise a few dozen people. The first ones learn the view's style.
_SPAN = 0, 0.26
_N_FOLDS = 3
_FEWEST_SUBJECTS, _MOST_IMAGES = 30, 8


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
    rows = roster.sample(_MOST_STEPS * BATCH, _MOST_IMAGES)
    learnt, taught = store.take(rows), roster.take(rows)
    numbers, is_probe = np.searchsorted(taught.paired, taught.subjects), taught.codes == 0
    probes = read_probes(learnt.take(is_probe), student.crop)
    targets = _mean_taps(view, learnt.take(~is_probe), numbers[~is_probe])

    changes, folds = [], list(roster.folds(_N_FOLDS, seed))
    for number, fold in enumerate(folds, 1):
        own = np.flatnonzero(np.isin(taught.subjects[is_probe], roster.subjects[fold.train]))
        faces, subjects = [probes[i] for i in own.tolist()], numbers[is_probe][own]
        examples = LabelledProbes(student, faces, subjects, targets, view.preparations[0])
        n_steps = view.steps(min(_MOST_STEPS, _N_PASSES * len(own) / BATCH))
        course = Course(examples, _SPAN, n_steps, _RATE, seed + number, view.change)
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
    """Each subject's mean over its photos and their mirror images."""
    student, preparation = view.student, view.preparations[1]
    faces = read_portraits(photos, student.crop)
    crops = [crop for face in faces for crop in preparation.crops(face, student.crop, True)]
    rows = torch.from_numpy(subjects.repeat(2)).to(student.network.device)
    shares = functional.one_hot(rows).T.float()
    shares /= shares.sum(dim=1, keepdim=True)
    return [shares @ each for each in student.targets(crops)]


def _describe_as(
    view: AdaptedView, probes: FeatureStore, used: WeightChange, named: WeightChange
) -> None:
    """Give some probes the features of one network, under the name of another."""
    view.extract(probes, used)
    for record in probes.records:
        for feature in list(record.vectors):
            if isinstance(feature, Extractor) and feature.preparation.change == used:
                renamed = replace(feature, preparation=replace(feature.preparation, change=named))
                record.vectors[renamed] = record.vectors.pop(feature)
