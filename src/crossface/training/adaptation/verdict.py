"""Whether an adapted network beats the one before it, on people that it wasn't trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from scipy.special import expit
from scipy.stats import sem

from crossface.arrays import Floats, Indices
from crossface.features.extractors import Feature
from crossface.features.store import FeatureStore
from crossface.learners.projection import unit_rows
from crossface.metrics import Verification
from crossface.training.cross_validation import Pairs, Roster
from crossface.training.fusion import priors_of, score_channels, separate

Channels: TypeAlias = Sequence[Mapping[str, Feature]]
"""Each channel's feature in every view."""

_WIDTH = 4096
_MOST_SUBJECTS, _MOST_IMAGES = 500, 8
# The z-score of the threshold for an FMR of 0.1%, and the least gain in TAR that is worth having.
_THRESHOLD, _WORTHWHILE = 3.1, 0.002
# A copy of a photo that was trained on gains about 0.17 more in cosine than a stranger's probe
# does. Another picture of the same person gains about 0.05 more.
_MEMORISED = 0.1


@dataclass(frozen=True)
class Verdict:
    """The rise in TAR, its standard error, and the equal error rate before and after.

    The TAR is smoothed: a pair counts by its distance from the threshold. So every probe adds
    evidence, and a few dozen subjects can show a gain of one percentage point.
    """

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
        accepted, rates = [], []
        for channels in (before, after):
            matrices = [store.matrix(each, _WIDTH) for each in channels]
            priors = priors_of([each[roster.views[0]] for each in channels], matrices, roster)
            channels_folds = score_channels(matrices, priors, roster).values()
            pairs = [Pairs.between(roster, folds, *roster.views) for folds in channels_folds]
            kept = np.isin(pairs[0].first, judged)
            scores, genuine = np.array([p.scores[kept] for p in pairs]), pairs[0].genuine[kept]
            subjects = np.unique(pairs[0].first[kept][genuine], return_inverse=True)[1]
            fused = separate(scores, genuine, subjects.max() + 1).weights @ scores
            deviates = (fused[genuine] - fused[~genuine].mean()) / fused[~genuine].std()
            chances = expit(2 * (deviates - _THRESHOLD))
            accepted.append(np.bincount(subjects, chances) / np.bincount(subjects))
            rates.append(Verification(fused[genuine], fused[~genuine]).eer())
        rises = accepted[1] - accepted[0]
        return cls(float(rises.mean()), float(sem(rises)), rates[0], rates[1], len(rises))

    @property
    def wins(self) -> bool:
        return self.gain - self.error > _WORTHWHILE

    def __str__(self) -> str:
        return (
            f"on {self.n_subjects:,} held-out subjects, TAR {100 * self.gain:+.1f} ± "
            f"{100 * self.error:.1f} points, EER {self.before:.1%} to {self.after:.1%}"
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
        rows = store.matrix(features, _WIDTH)
        first, second = (unit_rows(rows[own] - rows[own].mean(axis=0)) for own in (probes, gallery))
        cosines: Floats = (first @ second.T).max(axis=1, where=same, initial=-1)
        return cosines

    rises = nearest(after) - nearest(before)
    seen, new = rises[~is_new], rises[is_new]
    error = np.sqrt(seen.var() / len(seen) + new.var() / len(new))
    return bool(seen.mean() - new.mean() > max(2 * error, _MEMORISED))
