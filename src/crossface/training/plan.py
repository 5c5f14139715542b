"""What a method hands the trainer once its choices are made."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from crossface.arrays import Indices
from crossface.errors import InputError
from crossface.features.extractors import Feature
from crossface.features.store import FeatureStore
from crossface.model.model import Model
from crossface.training.folds import Cohort

MIN_SUBJECTS = 4
MAX_EMBEDDING_SIZE = 1024


@dataclass(frozen=True, eq=False)
class Plan:
    """A model that is yet to be fitted.

    Attributes:
        store: The usable samples.
        fit: Makes an uncalibrated model from some rows of the store.
        baseline: The feature whose plain cosine is the unlearnt baseline.
        embeddings: Each view's feature for the pairs that learning doesn't serve.
        choices: A line for each thing that was chosen.
    """

    store: FeatureStore
    cohort: Cohort
    fit: Callable[[Indices], Model]
    baseline: Feature
    embeddings: Mapping[str, Feature]
    choices: tuple[str, ...]


def cohort_of(store: FeatureStore, views: Sequence[str]) -> Cohort:
    """A store's samples, if each probe view shares enough subjects with the gallery's."""
    cohort = Cohort.of(store.dataset, views)
    for view in views[:-1]:
        if (n_paired := len(cohort.paired_in(view))) < MIN_SUBJECTS:
            raise InputError(
                f"{store.source} has {n_paired} training subjects with a usable image in both "
                f"{view} and {views[-1]}; a threshold takes at least {MIN_SUBJECTS}, and ten or "
                "more are needed to learn much"
            )
    return cohort
