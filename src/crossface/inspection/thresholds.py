"""A model's thresholds for every pair of its views, and its cohorts."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import ClassVar

from crossface.matcher import Matcher
from crossface.model.calibration import Threshold
from crossface.model.scores import Comparator, Evidence
from crossface.model.template import Kind

_FMRS = (1e-2, 1e-3, 1e-4, 1e-5)


@dataclass(frozen=True)
class PairThreshold:
    """The threshold for one pair of views at one false match rate.

    Attributes:
        plain: Whether the pair is judged by its plain embeddings, and not in the learnt space.
    """

    probe_view: str
    gallery_view: str
    fmr: float
    threshold: Threshold
    plain: bool


def thresholds_of(matcher: Matcher) -> list[PairThreshold]:
    """The thresholds at FMR 1e-2 to 1e-5. Pairs of a probe view and the gallery's come first."""
    model = matcher.model
    pairs = list(combinations_with_replacement(model.views, 2)) if model.trained else [model.views]
    found = []
    for first, second in sorted(pairs, key=lambda pair: not pair[0] != pair[1] == model.views[-1]):
        comparator = Comparator.between(model, Kind(first), Kind(second))
        scale = model.calibration(first, second)
        evidence = Evidence.of(comparator.calibration or scale)
        found += [
            PairThreshold(first, second, fmr, evidence.threshold(fmr, scale), comparator.plain)
            for fmr in _FMRS
        ]
    return found


@dataclass(frozen=True)
class CohortSummary:
    """The views that a cohort serves, and the number of people on each of its distinct sides."""

    HEADER: ClassVar = ("Calibrated for", "People")

    views: tuple[str, ...]
    n_people: tuple[int, ...]

    def cells(self) -> tuple[str, ...]:
        """Its row under `HEADER`."""
        return " against ".join(self.views), " and ".join(f"{each:,}" for each in self.n_people)


def cohorts_of(matcher: Matcher) -> list[CohortSummary]:
    """The cohorts that calibrating has added, oldest first."""
    model, unnamed = matcher.model, () if matcher.trained else matcher.views
    return [
        CohortSummary(
            tuple("images" if each.views[0] in unnamed else each.views[0] for each in cohort.sides),
            tuple(each.n_people for each in dict.fromkeys(cohort.sides)),
        )
        for cohort in model.cohorts
        # The others only back these up, for images that are taken for the wrong view.
        if cohort.plain == model.judges_plainly(*(each.views[0] for each in cohort.sides))
    ]
