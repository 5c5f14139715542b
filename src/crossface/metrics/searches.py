"""One-to-many rates: ranks, average precision and open-set errors.

A probe's *mates* are the gallery images of its subject. Its rank is one more than the number of
other images that score at least as high as its best mate, so ties count against it. A probe whose
mates all score −inf is a miss at every rank.
"""

import numpy as np
from numpy.typing import ArrayLike

from crossface.arrays import Floats, Mask
from crossface.errors import InputError
from crossface.metrics.comparisons import Comparisons
from crossface.metrics.verification import Verification


class Searches:
    """Every identification metric of one set of searches.

    Attributes:
        mated: Which probes have a mate. Only they count toward ranks and precision.
        ranks: Each mated probe's rank, or infinity for a failure.
        n_rivals: How many other subjects' images each mated probe met.
    """

    def __init__(self, comparisons: Comparisons) -> None:
        self._comparisons = comparisons
        self._genuine = genuine = comparisons.genuine()
        self._n_mates = comparisons.count(genuine)
        self.mated = self._n_mates > 0
        if not self.mated.any():
            raise InputError("no probe's subject is in the gallery; check the subjects' names")
        best = comparisons.highest(comparisons.scores, genuine)
        ahead = comparisons.count(~genuine & (comparisons.scores >= comparisons.of_probe(best)))
        self._best_mate = best[self.mated]
        self.ranks: Floats = np.where(best > -np.inf, ahead + 1, np.inf)[self.mated]
        self.n_rivals = comparisons.count(~genuine)[self.mated]

    @property
    def is_search(self) -> bool:
        """Whether probes were compared with a gallery, and not with a few chosen images each."""
        n_met = self.n_rivals + self._n_mates[self.mated]
        return bool(self.n_rivals.min() > 0 and n_met.mean() >= len(self._comparisons.gallery) / 4)

    def rate(self, rank: int = 1) -> float:
        """The share of mated probes at or above a rank."""
        return float(np.mean(self.ranks <= rank))

    def cmc(self) -> Floats:
        """The cumulative match characteristic: `rate` at rank 1, 2, … up to the last there is."""
        found = self.ranks[np.isfinite(self.ranks)].astype(np.intp)
        counts = np.bincount(found - 1, minlength=self.n_rivals.max() + 1)
        return np.cumsum(counts) / len(self.ranks)

    def rates_by_size(self, n_points: int = 12) -> tuple[Floats, Floats]:
        """Gallery sizes, and the rank-1 rate expected at each as distractors are added at random.

        Distractors are the gallery's subjects who have no probe. With none, both are empty.
        """
        comparisons = self._comparisons
        extra = ~np.isin(comparisons.gallery.subjects, comparisons.probes.subjects)
        n_own, n_extra = np.count_nonzero(~extra), np.count_nonzero(extra)
        sizes = np.geomspace(n_own, n_own + n_extra, n_points * bool(n_extra)).round()
        best = comparisons.of_probe(comparisons.highest(comparisons.scores, self._genuine))
        ahead = comparisons.count(comparisons.of_gallery(extra) & (comparisons.scores >= best))
        ahead = ahead[self.mated][self.ranks == ahead[self.mated] + 1]
        # The chance that none of the k distractors who are ahead is among those added.
        factors = 1 - (sizes[:, None] - n_own) / np.arange(n_extra, 0, -1)
        chances = np.cumulative_prod(np.maximum(factors, 0), axis=1, include_initial=True)
        return sizes, chances[:, ahead].sum(axis=1) / len(self.ranks)

    def average_precisions(self) -> Floats:
        """Each mated probe's mean, over its mates, of the precision at that mate's score."""
        comparisons = self._comparisons
        if self._n_mates.max() == 1:
            return 1 / self.ranks
        # Nothing below a probe's lowest mate matters, which usually leaves little to sort.
        scores, usable = comparisons.scores, comparisons.scores > -np.inf
        floor = -comparisons.highest(-scores, self._genuine & usable)
        kept = scores >= comparisons.of_probe(floor)
        probe = comparisons.of_probe(np.arange(len(comparisons.probes)))[kept]
        level = np.unique(-scores[kept], return_inverse=True)[1]
        everyone = probe * len(probe) + level
        mates = np.sort(everyone[self._genuine[kept]])
        everyone.sort()
        owner = mates // max(len(probe), 1)
        hits, retrieved = (
            np.searchsorted(keys, mates, side="right") - np.searchsorted(keys, owner * len(probe))
            for keys in (mates, everyone)
        )
        sums = np.bincount(owner, hits / retrieved, minlength=len(self.mated))
        return sums[self.mated] / self._n_mates[self.mated]

    def open_set(self, fpir: float) -> tuple[Floats, Floats, Mask]:
        """Searches as genuine and impostor scores, whose FMR is the FPIR and FNMR the FNIR.

        Returns:
            Each mated probe's best mate's score if that comes first, else −inf; the top score of
            each search without a mate; and which probes made those searches. Where too few probes
            lack a mate to resolve `fpir`, every probe is searched with its mates left out.
        """
        strangers = ~self.mated
        if not strangers.any() or 1 / strangers.sum() > fpir:
            strangers = np.ones_like(strangers)
        top = self._comparisons.highest(self._comparisons.scores, ~self._genuine)
        return np.where(self.ranks == 1, self._best_mate, -np.inf), top[strangers], strangers

    def fnir(self, fpir: float) -> float:
        """The share of mated probes not found first and at or above the threshold for `fpir`."""
        found, false_alarms, _ = self.open_set(fpir)
        return 1 - Verification(found, false_alarms).tar(fpir)


def rank_rate(
    scores: ArrayLike, probe_subjects: ArrayLike, gallery_subjects: ArrayLike, rank: int = 1
) -> float:
    """The share of probes (rows) whose subject is among the first `rank` gallery images."""
    return _searches(scores, probe_subjects, gallery_subjects).rate(rank)


def cmc(scores: ArrayLike, probe_subjects: ArrayLike, gallery_subjects: ArrayLike) -> Floats:
    """The identification rate at rank 1, 2, …"""
    return _searches(scores, probe_subjects, gallery_subjects).cmc()


def mean_average_precision(
    scores: ArrayLike, probe_subjects: ArrayLike, gallery_subjects: ArrayLike
) -> float:
    """The mean over probes of scikit-learn's average precision; a failed mate is never found."""
    return float(_searches(scores, probe_subjects, gallery_subjects).average_precisions().mean())


def fnir_at_fpir(
    scores: ArrayLike, probe_subjects: ArrayLike, gallery_subjects: ArrayLike, fpir: float
) -> float:
    """The open-set miss rate when `fpir` of the searches for strangers may return someone."""
    return _searches(scores, probe_subjects, gallery_subjects).fnir(fpir)


def _searches(scores: ArrayLike, probes: ArrayLike, gallery: ArrayLike) -> Searches:
    return Searches(Comparisons.from_matrix(scores, probes, gallery))
