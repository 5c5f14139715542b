"""Templates to scores, with each pair judged its own way and reported on one scale."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from crossface.arrays import Floats
from crossface.errors import Failure
from crossface.features.quality import DAMAGE, discount
from crossface.learners.rows import row_blocks
from crossface.memory import require_memory
from crossface.model.calibration import SFACE_CALIBRATION, Calibration, Threshold
from crossface.model.model import Model
from crossface.model.recogniser import shared_offset
from crossface.model.template import Kind, Template

_UNFAMILIAR = (
    "neither image is like the model's training images, and its features have no threshold for "
    "others; train on images like these"
)
_HOPELESS = "both images are too poor to tell people apart; one of the two must be clearer"


@dataclass(frozen=True, eq=False)
class Comparator:
    """How two kinds of template are compared.

    Attributes:
        plain: Whether by their plain embeddings, and not in the learnt space.
        calibration: Of the dot products. With none, no pair can be vouched for.
        usual_damage: For SFace's plain cosine, the damage on each side that `calibration` allows
            for. A pair must then also pass SFace's own curve, discounted for the rest.
        discounts_strangeness: Whether two images that both stray from the training ones lose score.
    """

    model: Model
    plain: bool
    calibration: Calibration | None
    usual_damage: tuple[float, float] | None = None
    discounts_strangeness: bool = False

    @classmethod
    def between(cls, model: Model, first: Kind, second: Kind) -> Self:
        """The rule for two kinds. It is the same in either order."""
        if not model.trained:
            if not model.calibrations:
                return cls(model, False, None)
            return cls(model, False, model.calibration(first.view, second.view), (0, 0))
        own = model.plain_calibrations.get(frozenset((first.view, second.view)))
        n_familiar = first.familiar + second.familiar
        # One unfamiliar image is harmless in the learnt space. Two share their offset from the
        # training means, and whitening magnifies it.
        is_learnt = first.view != second.view and not own
        # Through an adapted network even one is unsafe: it makes unfamiliar people look alike.
        adapted = [each for each in (first, second) if model.encoder(each.view).is_adapted]
        tolerates_one = is_learnt and all(each.familiar for each in adapted)
        if model.gallery.embeds_with_sface and n_familiar < (1 if tolerates_one else 2):
            return cls(model, True, SFACE_CALIBRATION, (0, 0))
        if n_familiar == 0:
            return cls(model, model.gallery.embedding is not None, None)
        # A version 1 model's estimates are too rough to change its answers on familiar images.
        strange = model.recogniser is not None and (
            n_familiar < 2 or not model.recogniser.estimated
        )
        if not own:
            return cls(model, False, model.calibration(first.view, second.view), None, strange)
        if not model.gallery.embeds_with_sface:
            return cls(model, True, own, None, strange)
        usual = model.usual_damage(first.view), model.usual_damage(second.view)
        return cls(model, True, own, usual)

    @property
    def declines_all(self) -> bool:
        return self.calibration is None and self.model.trained

    @property
    def reason_for_declining(self) -> str:
        return _UNFAMILIAR if self.declines_all else _HOPELESS

    def rows(self, templates: Sequence[Template]) -> Floats:
        """The part of each template that is compared."""
        parts = [each.embedding if self.plain else each.vector for each in templates]
        return np.array(parts, np.float32)

    def probe_rows(self, templates: Sequence[Template]) -> Floats:
        """The same for probes."""
        rows = self.rows(templates)
        return rows if self.plain else self.model.as_probes(rows)

    def threshold(self, fmr: float, scale: Calibration) -> Threshold:
        """The threshold on `scale`, with the basis of the calibration that really decides."""
        return Threshold(scale.threshold(fmr), **vars((self.calibration or scale).threshold(fmr)))

    def scores(
        self, products: Floats, first: Floats, second: Floats, scale: Calibration | None
    ) -> Floats:
        """The scores on `scale` that strangers reach as rarely as these products; −inf to decline.

        Args:
            first: The probes' traits, along the last axis. The others broadcast against `products`.
            second: The gallery templates' traits.
        """
        if self.declines_all:
            return np.full_like(products, -np.inf)
        if scale is None or self.calibration is None:
            return products
        lowered = products
        if self.discounts_strangeness:
            offset = shared_offset(first, second)
            ceiling = 0 if self.model.gallery.is_euclidean and not self.plain else 1
            lowered = products - np.maximum(ceiling - products, 0) * offset / (1 - offset)
        scores = _convert(lowered, self.calibration, scale)
        if self.usual_damage is None:
            return scores
        first, second = map(_beyond_usual, (first, second), self.usual_damage)
        guarded = _convert(discount(products, first, second), SFACE_CALIBRATION, scale)
        return np.minimum(scores, guarded)


def score_matrix(
    model: Model,
    probes: Sequence[Template | Failure],
    gallery: Sequence[Template | Failure],
    views: tuple[str, str],
) -> Floats:
    """Each probe's score against each gallery image, on the scale of a pair of `views`.

    An image that failed, and a pair that is declined, score −inf.
    """
    n_scores = len(probes) * len(gallery)
    require_memory(4 * n_scores, f"a table of {n_scores:,} scores", "pass fewer probes at once")
    scores = np.full((len(probes), len(gallery)), -np.inf, np.float32)
    scale = model.calibration(*views) if model.calibrations else None
    probe_groups = by_kind(probes)
    for second, columns in by_kind(gallery).items():
        for first, rows in probe_groups.items():
            comparator = Comparator.between(model, first, second)
            ours, theirs = [*rows.values()], [*columns.values()]
            left, right = comparator.probe_rows(ours), comparator.rows(theirs).T
            our_traits, their_traits = traits_of(ours)[:, None], traits_of(theirs)
            for block in row_blocks(len(ours), 8 * len(theirs)):
                found = comparator.scores(
                    left[block] @ right, our_traits[block], their_traits, scale
                )
                scores[np.ix_([*rows][block], [*columns])] = found
    return scores


def by_kind(outcomes: Sequence[Template | Failure]) -> dict[Kind, dict[int, Template]]:
    """The templates of each kind, by their positions."""
    groups: dict[Kind, dict[int, Template]] = defaultdict(dict)
    for position, outcome in enumerate(outcomes):
        if isinstance(outcome, Template):
            groups[outcome.kind][position] = outcome
    return groups


def traits_of(templates: Sequence[Template]) -> Floats:
    return np.array([each.traits for each in templates], np.float32)


def _convert(scores: Floats, source: Calibration, target: Calibration) -> Floats:
    return scores if source == target else target.score_at(source.rarity(scores))


def _beyond_usual(traits: Floats, usual_damage: float) -> Floats:
    excess = traits.copy()
    excess[..., DAMAGE] = np.maximum(traits[..., DAMAGE] - usual_damage, 0)
    return excess
