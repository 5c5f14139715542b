"""Scores, with the subjects and images that each one compares."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from crossface.arrays import Floats, Indices, Labels, Mask
from crossface.errors import InputError
from crossface.metrics.intervals import upper_bound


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
