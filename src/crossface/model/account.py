"""What training chose and what it gained, for the user to read."""

from collections.abc import Mapping
from dataclasses import dataclass

from crossface.errors import Failure, InputError

_FAILURES_LISTED = 20


@dataclass(frozen=True)
class CrossValidated:
    """Figures on `n_subjects` held-out subjects. Rank-1 is among the `n_rivals` of a fold."""

    rank1: float
    tar: float
    eer: float
    n_rivals: int
    n_subjects: int

    @property
    def is_chance(self) -> bool:
        """Whether this is no better than guessing, given how many subjects were measured."""
        margin = min(max(0.6 / max(self.n_subjects, 1) ** 0.5, 0.07), 0.17)
        return self.eer > 0.5 - margin

    def is_worse_than(self, other: "CrossValidated") -> bool:
        """Whether its EER is higher by two standard errors, with each subject as one trial."""
        variance = sum(each.eer * (1 - each.eer) for each in (self, other)) / self.n_subjects
        return bool(self.eer - other.eer > 2 * variance**0.5)

    def __str__(self) -> str:
        """Rank-1 among so few would flatter, and so would a rate without its interval."""
        z2, n = 1.96**2, max(self.n_subjects, 1)
        middle = (self.tar * n + z2 / 2) / (n + z2)
        half = (z2 * (abs(self.tar * (1 - self.tar)) * n + z2 / 4)) ** 0.5 / (n + z2)
        interval = f"95% interval {max(middle - half, 0):.0%} to {middle + half:.0%}"
        return f"TAR {self.tar:.1%} at FMR 1% ({interval}), EER {self.eer:.1%}"


@dataclass(frozen=True)
class Account:
    """The outcome of training.

    Attributes:
        plain_features: The feature whose plain cosine is the unlearnt baseline.
        choices: A line for each thing that was chosen.
        figures: For each probe view against the gallery's, the baseline's figures and the model's.
        failures: The images that couldn't be used. They aren't saved with the model.
        n_unlabelled: How many of the images have no subject. `n_subjects` counts those of the rest.
        unmeasured: The probe views that lack figures, for want of labelled pairs.
        mistakes: The probable mistakes in the labels, and what was done. They aren't saved either.
    """

    method: str
    n_subjects: int
    n_images: int
    plain_features: str
    choices: tuple[str, ...]
    figures: Mapping[str, tuple[CrossValidated, CrossValidated]]
    failures: tuple[Failure, ...] = ()
    n_unlabelled: int = 0
    unmeasured: tuple[str, ...] = ()
    mistakes: tuple[str, ...] = ()

    @property
    def before(self) -> CrossValidated:
        """The baseline's figures for the first probe view."""
        return self._main_figures[0]

    @property
    def after(self) -> CrossValidated:
        """The model's figures for the first probe view."""
        return self._main_figures[1]

    @property
    def _main_figures(self) -> tuple[CrossValidated, CrossValidated]:
        if not self.figures:
            raise InputError("no accuracy was measured; that takes people labelled in both views")
        return next(iter(self.figures.values()))

    def lines(self) -> list[str]:
        """The account as text."""
        images = f"{self.n_images - self.n_unlabelled:,} images of {self.n_subjects:,} subjects"
        if self.n_unlabelled:
            unlabelled = f"{self.n_unlabelled:,} unlabelled images"
            images = f"{images} and {unlabelled}" if self.n_subjects else unlabelled
        lines = [f"Trained {self.method} on {images}.", *(f"  {each}" for each in self.choices)]
        for view, (before, after) in self.figures.items():
            lines += [
                f"Cross-validated for {view}, on {after.n_subjects:,} held-out subjects:",
                f"  before  {before}",
                f"  after   {after}",
            ]
        lines += [
            *(
                f"Not measured for {view}: accuracy and miss rates, which take people labelled in "
                "both views. Its thresholds come from images that seem to show different people."
                for view in self.unmeasured
            ),
            f"Images that couldn't be used: {len(self.failures) or 'none'}",
            *(f"  {failure}" for failure in self.failures[:_FAILURES_LISTED]),
        ]
        if len(self.failures) > _FAILURES_LISTED:
            lines.append(f"  and {len(self.failures) - _FAILURES_LISTED} more; --json lists all")
        return lines
