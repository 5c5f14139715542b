"""What training chose and what it gained, for the user to read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from crossface.errors import Failure
from crossface.matcher.heldout import Cohort, Pairs, ScoredFold
from crossface.metrics import Verification, rank_rate

_FAILURES_LISTED = 20


@dataclass(frozen=True)
class CrossValidated:
    """Figures on held-out training subjects. Rank-1 is among the `n_rivals` subjects of a fold."""

    rank1: float
    tar: float
    eer: float
    n_rivals: int

    @classmethod
    def of(cls, cohort: Cohort, folds: Sequence[ScoredFold]) -> Self:
        hits, sizes = [], []
        for fold in folds:
            held = cohort.take(fold.rows)
            probes, gallery = held.sides == 0, held.sides == 1
            scores = fold.scores[np.ix_(probes, gallery)]
            hits.append(rank_rate(scores, held.subjects[probes], held.subjects[gallery]))
            sizes.append(len(held.paired))
        pairs = Pairs.between(cohort, folds, (0, 1))
        rates = Verification(pairs.scores[pairs.genuine], pairs.scores[~pairs.genuine])
        return cls(float(np.mean(hits)), rates.tar(0.01), rates.eer(), round(np.mean(sizes)))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        rank1, tar, eer = (float(fields[name]) for name in ("rank1", "tar", "eer"))
        return cls(rank1, tar, eer, int(fields["n_rivals"]))

    def __str__(self) -> str:
        return f"rank-1 {self.rank1:.1%}, TAR {self.tar:.1%} at FMR 1%, EER {self.eer:.1%}"


@dataclass(frozen=True)
class Account:
    """The outcome of training.

    Attributes:
        plain_features: The feature whose plain cosine is the unlearnt baseline.
        choices: A line for each thing that was chosen.
        before: The baseline's figures.
        after: The learnt model's figures.
        failures: The images that couldn't be used. They aren't saved with the model.
    """

    method: str
    n_subjects: int
    n_images: int
    plain_features: str
    choices: tuple[str, ...]
    before: CrossValidated
    after: CrossValidated
    failures: tuple[Failure, ...] = ()

    def lines(self) -> list[str]:
        """The account as text."""
        lines = [
            f"Trained {self.method} on {self.n_images:,} images of {self.n_subjects:,} subjects.",
            *(f"  {choice}" for choice in self.choices),
            f"Cross-validated, on {self.after.n_rivals} held-out subjects at a time:",
            f"  before  {self.before}",
            f"  after   {self.after}",
            f"Images that couldn't be used: {len(self.failures) or 'none'}",
            *(f"  {failure}" for failure in self.failures[:_FAILURES_LISTED]),
        ]
        if len(self.failures) > _FAILURES_LISTED:
            lines.append(f"  and {len(self.failures) - _FAILURES_LISTED} more; --json lists all")
        return lines

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(
            str(fields["method"]),
            int(fields["n_subjects"]),
            int(fields["n_images"]),
            str(fields["plain_features"]),
            tuple(map(str, fields["choices"])),
            CrossValidated.from_json(fields["before"]),
            CrossValidated.from_json(fields["after"]),
        )
