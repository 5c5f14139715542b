"""The strict rules that judge two images when no cohort is like them.

What SFace makes of blur, pencil strokes or a pair of glasses is much the same for everybody, so two
such images of strangers score high. If they share a part ρ, their cosine is ρ + (1 − ρ) × the
cosine of the rest. The rules estimate −ln(1 − ρ), which is called what the pair *shares*, and
`discount` solves for the rest.

Traits come as (..., n, k) and (..., m, k), and give an answer for each pair, as (..., n, m).
"""

from dataclasses import dataclass

import numpy as np

from crossface.arrays import Floats, Mask
from crossface.features.quality import BLUR, CARTOON, DAMAGE, SKETCH, STRANGENESS, shared_pattern
from crossface.model.calibration import Calibration


@dataclass(frozen=True)
class Rules:
    """All that crossface assumes of impostors without having seen them.

    Attributes:
        calibration: Of SFace's cosine, on the hardest ordinary impostors available: photographs of
            one population in one studio.
        sharp: The blur up to which an image has lost no detail.
        loss_weight: What two images share for each unit of the lesser loss.
        usual_pattern: The covariance of patterns that faces reach with nothing on them.
        pattern_weight: What two images share for each unit of covariance beyond that.
        most_shared: The most that loss and pattern were found to make two images share.
        ordinary_loss: The loss up to which an image is an ordinary photograph.
        hopeless_damage: Two images with more than this are declined.
        usual_strangeness: The distance from its training images that a model allows for.
        strangeness_weight: What two images share in its learnt space for each unit beyond that.
    """

    calibration: Calibration
    sharp: float = 2.25
    loss_weight: float = 0.65
    usual_pattern: float = 1.3
    pattern_weight: float = 0.3
    most_shared: float = 0.8
    ordinary_loss: float = 0.35
    hopeless_damage: float = 1.6
    usual_strangeness: float = 0.8
    strangeness_weight: float = 0.17

    def loss(self, traits: Floats) -> Floats:
        """How much each image has lost, by SFace's own measure and by its blur."""
        lost: Floats = traits[..., DAMAGE] + np.maximum(traits[..., BLUR] - self.sharp, 0)
        return lost

    def is_ordinary(self, traits: Floats) -> bool:
        """Whether one image is a clear photograph."""
        return bool(self.loss(traits) <= self.ordinary_loss and not traits[[SKETCH, CARTOON]].any())

    def causes(self, first: Floats, second: Floats, usual_loss: float = 0) -> list[Floats]:
        """What pairs share by being poor, by showing one pattern, and by being drawn.

        Args:
            usual_loss: The loss that a calibration already allows for.
        """
        ours, theirs = self.loss(first), self.loss(second)
        lesser, greater = _lesser(ours, theirs), -_lesser(-ours, -theirs)
        damage = _lesser(first[..., DAMAGE], second[..., DAMAGE])
        # A soft image shares nothing with a far poorer one, and mustn't lose its rank for it.
        alike = np.clip(1 - 2 * (greater - 2 * lesser - self.ordinary_loss), 0, 1)
        loss = self.loss_weight * (damage + alike * (lesser - damage) - usual_loss)
        pattern = self.pattern_weight * (shared_pattern(first, second) - self.usual_pattern)
        drawn = np.maximum(*(_lesser(first[..., i], second[..., i]) for i in (SKETCH, CARTOON)))
        return [*np.clip([loss, pattern], 0, self.most_shared), -np.log1p(-drawn)]

    def shared(self, first: Floats, second: Floats, usual_loss: float = 0) -> Floats:
        """What pairs share in all."""
        poor, pattern, drawn = self.causes(first, second, usual_loss)
        shared: Floats = np.maximum(np.minimum(poor + pattern, self.most_shared), drawn)
        return shared

    def shared_strangeness(self, first: Floats, second: Floats) -> Floats:
        """What pairs share in a learnt space, by straying alike from its training images."""
        both = _lesser(first[..., STRANGENESS], second[..., STRANGENESS]) - self.usual_strangeness
        shared: Floats = self.strangeness_weight * np.maximum(both, 0)
        return shared

    def are_hopeless(self, first: Floats, second: Floats, usual_loss: float = 0) -> Mask:
        """Which pairs are too poor for any score to tell their people apart."""
        return _lesser(first[..., DAMAGE], second[..., DAMAGE]) - usual_loss >= self.hopeless_damage


RULES = Rules(
    Calibration((1, 0.5, 0.1, 0.01, 0.001), (-0.2, 0.12, 0.25, 0.36, 0.44), 0.035, 0, 0.001)
)


def discount(scores: Floats, shared: Floats, ceiling: float = 1) -> Floats:
    """Scores without what their pairs share. A pair that shares nothing keeps its score exactly.

    Args:
        ceiling: The score of an image against itself, which is never lowered.
    """
    lowered: Floats = scores - np.maximum(ceiling - scores, 0) * np.expm1(np.maximum(shared, 0))
    return lowered


def _lesser(first: Floats, second: Floats) -> Floats:
    lesser: Floats = np.minimum(first[..., :, None], second[..., None, :])
    return lesser
