"""Whether an adapted network beats the one before it, on people that it wasn't trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.features.extractors import Feature
from crossface.features.store import FeatureStore
from crossface.learners.steps import unit_rows
from crossface.metrics import Verification
from crossface.model.encoder import condition
from crossface.training.cross_validation import Pairs, by_view
from crossface.training.folds import Roster
from crossface.training.fusion import folds_at_priors
from crossface.training.priors import Prior
from crossface.training.separation import gain, separate

Channels: TypeAlias = Sequence[Mapping[str, Feature]]
"""Each channel's feature in every view."""

_WIDTH = 4096
_MOST_SUBJECTS, _MOST_IMAGES = 500, 8
# A gain in separation of 0.1 is about half a point of accuracy.
_WORTHWHILE = 0.05
# A copy of a photo that was trained on gains about 0.17 more in cosine than a stranger's probe
# does. Another picture of the same person gains about 0.05 more.
_MEMORISED = 0.1


@dataclass(frozen=True)
class Verdict:
    """The rise in separation, its standard error, and the equal error rate before and after."""

    gain: float
    error: float
    before: float
    after: float
    n_subjects: int

    @classmethod
    def of(
        cls, store: FeatureStore, roster: Roster, before: Channels, after: Channels, judged: Indices
    ) -> Self:
        """Compare two sets of channels, each whitened and fused as the default method would.

        Args:
            roster: Pairs in two views, from all of which the whitening is cross-validated.
            judged: The subjects whose probes count.
        """
        rows = np.union1d(
            roster.sample(_MOST_SUBJECTS, _MOST_IMAGES),
            np.flatnonzero(np.isin(roster.subjects, judged) & (roster.places < _MOST_IMAGES)),
        )
        store, roster = store.take(rows), roster.take(rows)
        separations, rates = [], []
        for channels in (before, after):
            matrices = [_matrix(store, each) for each in channels]
            priors = [
                Prior.of(c[roster.views[0]], m.shape[1])
                for c, m in zip(channels, matrices, strict=True)
            ]
            pairs = [
                Pairs.between(roster, folds, *roster.views)
                for folds in folds_at_priors(matrices, priors, roster)
            ]
            kept = np.isin(pairs[0].first, judged)
            scores, genuine = (
                np.array([each.scores[kept] for each in pairs]),
                pairs[0].genuine[kept],
            )
            n_subjects = len(np.unique(pairs[0].first[kept][genuine]))
            separations.append(separate(scores, genuine, n_subjects))
            fused = separations[-1].weights @ scores
            rates.append(Verification(fused[genuine], fused[~genuine]).eer())
        return cls(
            *gain(separations[1], separations[0], n_subjects), rates[0], rates[1], n_subjects
        )

    @property
    def wins(self) -> bool:
        return self.gain - self.error > _WORTHWHILE

    def __str__(self) -> str:
        return (
            f"on {self.n_subjects:,} held-out subjects, separation {self.gain:+.2f} ± "
            f"{self.error:.2f}, EER {self.before:.1%} to {self.after:.1%}"
        )


def is_memorised(
    store: FeatureStore,
    roster: Roster,
    before: Mapping[str, Feature],
    after: Mapping[str, Feature],
    held_out: Indices,
) -> bool:
    """Whether probes moved much nearer their own photos where the network had trained on those.

    That happens when a probe is a degraded copy of a photo, and not another picture of the person.
    """
    probes, gallery = (np.flatnonzero(roster.in_view(view)) for view in roster.views)
    probes = probes[np.isin(roster.subjects[probes], roster.subjects[gallery])]
    is_new = np.isin(roster.subjects[probes], held_out)
    if min(is_new.sum(), (~is_new).sum()) < 2:
        return False
    same = np.equal.outer(roster.subjects[probes], roster.subjects[gallery])

    def nearest(features: Mapping[str, Feature]) -> Floats:
        rows = _matrix(store, features)
        first, second = (unit_rows(rows[own] - rows[own].mean(axis=0)) for own in (probes, gallery))
        cosines: Floats = (first @ second.T).max(axis=1, where=same, initial=-1)
        return cosines

    rises = nearest(after) - nearest(before)
    seen, new = rises[~is_new], rises[is_new]
    error = np.sqrt(seen.var() / len(seen) + new.var() / len(new))
    return bool(seen.mean() - new.mean() > max(2 * error, _MEMORISED))


def _matrix(store: FeatureStore, features: Mapping[str, Feature]) -> Floats:
    return by_view(store, lambda view, part: condition(part.vectors(features[view])[0], _WIDTH))
