"""What a method hands the trainer once its choices are made."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from crossface.arrays import Indices
from crossface.errors import InputError
from crossface.features.extractors import Feature
from crossface.features.records import Record
from crossface.features.store import FeatureStore
from crossface.model.model import Model
from crossface.training.folds import MIN_SUBJECTS, Roster

MAX_EMBEDDING_SIZE = 1024

_MIN_UNPAIRED = 10


@dataclass(frozen=True, eq=False)
class Plan:
    """A model that is yet to be fitted.

    Attributes:
        store: The usable samples.
        fit: Makes an uncalibrated model from some rows of the store.
        baseline: The feature whose plain cosine is the unlearnt baseline.
        embeddings: Each view's feature for the pairs that learning doesn't serve.
        choices: A line for each thing that was chosen.
        candidates: Every feature that was considered, as each view prepares it.
        flattered: Probes whose subjects' photos a network was trained on. They are learnt from,
            and serve as impostors, but their genuine scores are too high to count.
        replan: Makes the plan again from other samples and candidates, if the method can.
        unlike: Unpaired samples of another kind than the pairs. They calibrate, and don't teach.
    """

    store: FeatureStore
    roster: Roster
    fit: Callable[[Indices], Model]
    baseline: Feature
    embeddings: Mapping[str, Feature]
    choices: tuple[str, ...]
    candidates: Sequence[Mapping[str, Feature]]
    replan: "Callable[[FeatureStore, Sequence[Mapping[str, Feature]]], Plan] | None" = None
    flattered: frozenset[Record] = frozenset()
    unlike: tuple[Record, ...] = ()


def roster_of(store: FeatureStore, views: Sequence[str]) -> Roster:
    """A store's samples, if each probe view has enough labelled pairs, or unlabelled images."""
    roster = Roster.of(store.dataset, views)
    for view in views[:-1]:
        if view not in roster.measurable and not roster.guessed.any():
            raise InputError(
                f"{store.source} has {len(roster.paired_in(view))} training subjects with a usable "
                f"image in both {view} and {views[-1]}; a threshold takes at least {MIN_SUBJECTS}, "
                "and ten or more are needed to learn much. Without pairs, use --unpaired"
            )
    check_enough_people(roster, store.source)
    return roster


def check_enough_people(roster: Roster, source: str) -> None:
    """Refuse a view that has no labelled pairs to rely on, and too few people to do without."""
    for probes in roster.views[:-1]:
        for view in () if probes in roster.measurable else (probes, roster.views[-1]):
            if (n_people := len(roster.subjects_in(view))) < _MIN_UNPAIRED:
                raise InputError(
                    f"the usable {view} images of {source} show about {n_people} people; training "
                    f"without pairs takes at least {_MIN_UNPAIRED} in each view, and 50 do better"
                )
