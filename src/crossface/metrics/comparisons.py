"""Scores with the subjects that they compare, and the ranks and open-set errors that follow.

A probe's *mates* are the gallery images of its subject. Its rank is one more than the number of
other images that score at least as high as its best mate. If they all score −inf, it is a miss.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from crossface.arrays import Floats, Indices, Labels, Mask
from crossface.errors import InputError
from crossface.metrics.verification import Verification, upper_bound


@dataclass(frozen=True, eq=False)
class Side:
    """The probes or the gallery: each image's subject, name and value in each group column."""

    subjects: Labels
    names: Labels
    groups: Mapping[str, Labels] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.subjects)


@dataclass(frozen=True, eq=False)
class Comparisons:
    """Scores of probes against gallery images, as a full matrix or as a list of pairs.

    Attributes:
        scores: (n_probes, n_gallery), or (n_pairs,) with `pairs`.
        pairs: Each listed score's probe and gallery image, as positions in the two sides.
    """

    scores: Floats
    probes: Side
    gallery: Side
    pairs: tuple[Indices, Indices] | None = None

    def __post_init__(self) -> None:
        shape = self.pairs[0].shape if self.pairs else (len(self.probes), len(self.gallery))
        if self.scores.shape != shape:
            raise InputError(
                f"the scores have shape {self.scores.shape} and their subjects call for {shape}; "
                "give one row a probe and one column a gallery image"
            )
        if not self.scores.max(initial=-np.inf) < np.inf:
            raise InputError("the scores hold NaN or +inf; score a failed comparison as -inf")

    @classmethod
    def from_matrix(
        cls, scores: ArrayLike, probe_subjects: ArrayLike, gallery_subjects: ArrayLike
    ) -> Self:
        """Every probe (a row) against every gallery image (a column)."""
        scores = np.asarray(scores)
        probes, gallery = (
            Side(subjects, np.arange(len(subjects)))
            for subjects in map(np.asarray, (probe_subjects, gallery_subjects))
        )
        return cls(scores.astype(np.result_type(scores, 0.0), copy=False), probes, gallery)

    def of_probe(self, values: Labels) -> Labels:
        """One value a probe, spread to the shape of `scores`."""
        if self.pairs:
            return values[self.pairs[0]]
        return np.broadcast_to(values[:, None], self.scores.shape)

    def of_gallery(self, values: Labels) -> Labels:
        """One value a gallery image, spread to the shape of `scores`."""
        if self.pairs:
            return values[self.pairs[1]]
        return np.broadcast_to(values, self.scores.shape)

    def same(self, probe_labels: Labels, gallery_labels: Labels) -> Mask:
        """Which comparisons are between images that have the same label."""
        codes = np.unique(np.concatenate([probe_labels, gallery_labels]), return_inverse=True)[1]
        probe_codes, gallery_codes = np.split(codes, [len(probe_labels)])
        same: Mask = self.of_probe(probe_codes) == self.of_gallery(gallery_codes)
        return same

    def genuine(self) -> Mask:
        """Which comparisons are within a subject."""
        return self.same(self.probes.subjects, self.gallery.subjects)

    def split(self) -> tuple[Floats, Floats]:
        """The genuine scores and the impostor scores."""
        genuine = self.genuine()
        return self.scores[genuine], self.scores[~genuine]

    def accepted(self, threshold: float) -> Mask:
        """Which comparisons are matches."""
        return (self.scores >= np.float64(threshold)) & (self.scores > -np.inf)

    def upper_bounds(self, threshold: float) -> tuple[float, float]:
        """The 95% upper confidence bounds of the FMR and the FNMR at a threshold."""
        subjects = np.concatenate([self.probes.subjects, self.gallery.subjects])
        ours, theirs = np.split(np.unique(subjects, return_inverse=True)[1], [len(self.probes)])
        first, second = self.of_probe(ours), self.of_gallery(theirs)
        genuine = first == second
        wrong = self.accepted(threshold) != genuine
        fmr, fnmr = (upper_bound(wrong[k], first[k], second[k]) for k in (~genuine, genuine))
        return fmr, fnmr

    def count(self, chosen: Mask) -> Indices:
        """How many of each probe's comparisons are `chosen`."""
        if self.pairs:
            return np.bincount(self.pairs[0][chosen], minlength=len(self.probes))
        counts: Indices = np.count_nonzero(chosen, axis=1)
        return counts

    def highest(self, scores: Floats, chosen: Mask) -> Floats:
        """Each probe's highest of the `chosen` among `scores`, or −inf where it has none."""
        highest = np.full(len(self.probes), -np.inf, scores.dtype)
        if self.pairs:
            np.maximum.at(highest, self.pairs[0][chosen], scores[chosen])
        else:
            scores.max(axis=1, where=chosen, initial=-np.inf, out=highest)
        return highest

    def failed(self) -> tuple[Mask, Mask]:
        """The probes and the gallery images that have no score but −inf: failures to acquire."""
        scored = self.scores > -np.inf
        gallery = np.ones(len(self.gallery), bool)
        gallery[self.pairs[1][scored] if self.pairs else scored.any(axis=0)] = False
        return self.count(scored) == 0, gallery


def split_scores(
    scores: ArrayLike, probe_subjects: ArrayLike, gallery_subjects: ArrayLike
) -> tuple[Floats, Floats]:
    """The genuine and the impostor scores of an (n_probes, n_gallery) matrix."""
    return Comparisons.from_matrix(scores, probe_subjects, gallery_subjects).split()


def failure_to_acquire_rate(scores: ArrayLike) -> float:
    """The share of the probes and gallery images of a matrix that scored nothing but −inf."""
    failed = np.asarray(scores) == -np.inf
    return float(np.concatenate([failed.all(axis=1), failed.all(axis=0)]).mean())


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
