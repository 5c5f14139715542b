"""The outcome of comparing two images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from crossface.errors import Failure, ImageError
from crossface.model.calibration import Threshold
from crossface.model.likelihood import LikelihoodRatio
from crossface.model.model import Model
from crossface.model.pairs import Outcomes, score_pairs
from crossface.model.scores import Comparator
from crossface.model.template import Kind, Template


@dataclass(frozen=True)
class Decision:
    """The outcome of comparing two images. It is true if they match.

    Attributes:
        estimated_fmr: How often two different people are expected to score this high.
        probe_view: The view that the first image was taken to be in.
        gallery_view: That of the second.
        probe_quality: The first image's, from 0 to 1, or None for a vector.
        gallery_quality: That of the second.
        notes: What to know of the images and the threshold before trusting the answer.
        likelihood_ratio: How many times likelier the score is for one person than for two, or None
            if training had no true pairs like this one.
    """

    match: bool
    score: float
    threshold: Threshold
    estimated_fmr: float
    probe_view: str
    gallery_view: str
    probe_quality: float | None
    gallery_quality: float | None
    notes: list[str]
    likelihood_ratio: float | None = None

    def __bool__(self) -> bool:
        return self.match


class Declined(Failure):
    """A pair that gets no decision, and why. It is false, as a non-match is."""

    match = False

    def __bool__(self) -> bool:
        return False


def decide(
    model: Model, first: Template, second: Template, fmr: float, views: tuple[str, str]
) -> Decision:
    """The decision on two templates, with its score on the scale of a pair of `views`.

    Raises:
        ImageError: The pair is declined.
    """
    (outcome,) = decide_all(model, [(first, second)], fmr, views)
    if isinstance(outcome, Declined):
        raise ImageError(f"can't judge {outcome}")
    return outcome


def decide_all(
    model: Model, pairs: Sequence[Outcomes], fmr: float, views: tuple[str, str]
) -> list[Decision | Declined]:
    """`decide` for many pairs. One that is declined, or has an image that failed, says why."""
    scale, scores = model.calibration(*views), score_pairs(model, pairs, views)

    @cache
    def rules(first: Kind, second: Kind) -> tuple[Threshold, LikelihoodRatio | None, str]:
        comparator = Comparator.between(model, first, second)
        ratio = LikelihoodRatio.between(model, first, second)
        return comparator.threshold(fmr, scale), ratio, comparator.reason_for_declining

    def one(pair: Outcomes, score: float, rarity: float) -> Decision | Declined:
        first, second = pair
        if isinstance(first, Failure):
            return Declined(first.name, first.reason)
        if isinstance(second, Failure):
            return Declined(second.name, second.reason)
        threshold, ratio, reason = rules(first.kind, second.kind)
        if score == -math.inf:
            return Declined(f"{first.name} against {second.name}", reason)
        notes = [f"{each.name}: {note}" for each in (first, second) for note in each.notes]
        return Decision(
            score >= threshold,
            score,
            threshold,
            math.exp(-max(rarity, 0)),
            first.view,
            second.view,
            first.quality,
            second.quality,
            notes + [threshold.note] * bool(threshold.note),
            float(ratio(rarity)) if ratio else None,
        )

    rarities = scale.rarity(np.nan_to_num(scores, neginf=0))
    return list(map(one, pairs, scores.tolist(), rarities.tolist()))
