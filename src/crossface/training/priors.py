"""Each feature's ridge and weight where there are too few labelled pairs to choose them."""

from collections.abc import Sequence
from dataclasses import dataclass

from crossface.arrays import Floats
from crossface.features.extractors import Feature, Layer
from crossface.features.quality import SFACE
from crossface.learners.steps import unit_rows
from crossface.training.folds import Roster

# Narrower vectors are taken for a network's embedding.
_WIDE = 1024


@dataclass(frozen=True)
class Prior:
    """Settings that did well on the training subjects of every benchmark set.

    Attributes:
        total: How far to whiten by the scatter between subjects too. It is 0 for an embedding,
            whose axes are balanced already.
        is_output: Whether this is a network's output, which counts for less in a view that it
            maps into a narrow cone.
        is_inner: Whether it is an inner layer. Whitened gently, one repeats the output, so a larger
            ridge than the prior's may do better alone but does worse in the fusion.
    """

    total: float
    ridge: float
    weight: float
    is_output: bool = False
    is_inner: bool = False


def priors_of(
    features: Sequence[Feature], matrices: Sequence[Floats], roster: Roster
) -> list[Prior]:
    """Each feature's prior, given its rows. The first feature is the plain embedding.

    Where the embedding maps a view into a narrow cone, as it does sketches, the largest axes of the
    wide features are style. Elsewhere they tell people apart, and whitening them costs accuracy.
    """
    means = (unit_rows(matrices[0][roster.in_view(v)]).mean(axis=0) for v in roster.views[:-1])
    narrowness = max(float(mean @ mean) for mean in means)

    def prior(feature: Feature, matrix: Floats) -> Prior:
        if isinstance(feature, Layer) and not feature.depth:
            return Prior(0, 3.0, 0.55, is_output=True)
        if isinstance(feature, Layer):
            ridge, weight = (0.3, 0.35) if feature.depth == 100 else (0.1, 0.1)
            # Another network's inner layers are trusted only as far as its output fails.
            weight *= 1 if feature.network == SFACE else narrowness
            return Prior(narrowness, ridge, weight, is_inner=True)
        return Prior(narrowness, 0.1, 0.1) if matrix.shape[1] > _WIDE else Prior(0, 1.0, 0.1)

    return list(map(prior, features, matrices))
