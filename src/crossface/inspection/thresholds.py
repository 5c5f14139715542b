"""A model's thresholds for every pair of its views."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

from crossface.matcher import Matcher
from crossface.model.calibration import Threshold
from crossface.model.scores import Comparator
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
        found += [
            PairThreshold(first, second, fmr, comparator.threshold(fmr, scale), comparator.plain)
            for fmr in _FMRS
        ]
    return found
