"""The outcome of comparing two images."""

import math
from dataclasses import dataclass

from crossface.errors import ImageError
from crossface.model.calibration import Threshold
from crossface.model.model import Model
from crossface.model.scores import Comparator, score_matrix
from crossface.model.template import Template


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

    def __bool__(self) -> bool:
        return self.match


def decide(
    model: Model, first: Template, second: Template, fmr: float, views: tuple[str, str]
) -> Decision:
    """The decision on two templates, with its score on the scale of a pair of `views`.

    Raises:
        ImageError: The pair is declined.
    """
    scale, comparator = (
        model.calibration(*views),
        Comparator.between(model, first.kind, second.kind),
    )
    score = score_matrix(model, [first], [second], views).item()
    if score == -math.inf:
        raise ImageError(
            f"can't judge {first.name} against {second.name}: {comparator.reason_for_declining}"
        )
    threshold = comparator.threshold(fmr, scale)
    notes = [f"{each.name}: {note}" for each in (first, second) for note in each.notes]
    return Decision(
        score >= threshold,
        score,
        threshold,
        float(scale.fmr(score)),
        first.view,
        second.view,
        first.quality,
        second.quality,
        notes + [threshold.note] * bool(threshold.note),
    )
