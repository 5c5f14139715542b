"""One view's adaptation so far, and the steps that both of its stages take."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from crossface.arrays import Indices
from crossface.features.extractors import Layer
from crossface.features.preparations import PLAIN, Preparation
from crossface.features.records import Record
from crossface.features.store import FeatureStore
from crossface.runtime.weight_change import WeightChange
from crossface.training.adaptation.checkpoints import Checkpoints
from crossface.training.adaptation.descent import Course, descend
from crossface.training.adaptation.effort import Effort
from crossface.training.adaptation.student import Student
from crossface.training.adaptation.verdict import Channels, Verdict
from crossface.training.folds import Roster
from crossface.vision.faces import Face


@dataclass(eq=False)
class AdaptedView:
    """A probe view, and the change in weights that it has earned.

    Attributes:
        roster: Of `store`, in that view and the gallery's.
        channels: The channels with this view's network frozen.
        change: The last change that won.
        is_explained: Whether degraded photos are so like the view that its own images, which are
            far fewer, have nothing to add.
        memorised: The probes that the model must be fitted without.
        flattered: The probes of subjects whose photos were trained on.
        lines: What the user is told of each stage.
    """

    store: FeatureStore
    roster: Roster
    channels: Channels
    student: Student
    effort: Effort
    checkpoints: Checkpoints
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
        """Run a course, or resume it. `faces` and `labels` tell its checkpoint from others'."""
        settings = self.student.file, self.student.network.dtype, self.preparations, course.start
        schedule = course.span, course.n_steps, course.rate, course.seed
        arrays = [*(part for face in faces for part in (face.decoded, face.place.points)), *labels]
        checkpoint = self.checkpoints.open((settings, schedule), arrays)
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
        """Keep a change if it won, and say so either way."""
        self.change = change if verdict.wins else self.change
        self.lines.append(f"{how}: {'kept' if verdict.wins else 'dropped'}; {verdict}")
