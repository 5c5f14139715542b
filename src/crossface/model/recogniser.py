"""Which view an image is in, and whether it is like the images that the model was trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from crossface.arrays import Floats
from crossface.features.extractors import Feature
from crossface.features.quality import CARTOON, DAMAGE, SKETCH, STRANGENESS
from crossface.features.records import Record
from crossface.model.profile import Profile
from crossface.model.template import Template

# An image whose traits exceed its view's usual ones by this much is unfamiliar, however it looks.
_MOST_EXCESS = {DAMAGE: 0.5, SKETCH: 0.3, CARTOON: 0.3}
_STRANGENESS_OF_EXCESS = 2.5
# Only the model's own features reach a score, but texture tells of their shift with less noise.
_TEXTURE_WEIGHT = 0.25
# Weak evidence overrules the likelier view only by this much log distance.
_MARGIN = 0.3


class Reading(NamedTuple):
    """An image's view, and its highest and its mean z-score in that view's profiles."""

    view: str
    highest: float
    strangeness: float


@dataclass(frozen=True, eq=False)
class Recogniser:
    """Profiles of the views, and the rules for reading them.

    Attributes:
        profiles: An image must fit each to be familiar. The first chooses the view.
        limit: The largest z-score of a familiar image. It is infinite if the profiles are too rough
            to judge by, and only tell views apart.
        confusable: The pairs of views whose held-out images couldn't be told apart.
        usual_traits: For each view, the first traits that few of its training images exceeded.
        tone: Where views are prepared differently, a quick profile that says which to try first.
    """

    profiles: tuple[Profile, ...]
    limit: float
    confusable: frozenset[frozenset[str]]
    usual_traits: Mapping[str, tuple[float, ...]]
    tone: Profile | None = None

    @property
    def views(self) -> list[str]:
        return list(self.profiles[0].inputs)

    @property
    def doubt(self) -> float:
        """The z-score past which an image's other views are worth measuring."""
        return self.limit * 2 / 3

    def features(self, view: str) -> list[Feature]:
        """What must be extracted to measure an image against a view."""
        return [feature for profile in self.profiles for feature in profile.features(view)]

    def nearest(self, log_distances: Floats, assumed: str) -> str:
        """The view at the least distance, of `assumed` and those that can be told from it."""
        distances = {
            view: distance - _MARGIN * (self.limit == np.inf and view == assumed)
            for view, distance in zip(self.views, log_distances.tolist(), strict=True)
            if not np.isnan(distance) and frozenset((view, assumed)) not in self.confusable
        }
        return min(distances, key=distances.__getitem__, default=assumed)

    def recognise(self, records: Sequence[Record], assumed: Sequence[str]) -> list[Reading]:
        """Reads each record from the features at hand.

        A stated view stands unless the image is unusual in it, and fits another better. An image
        that fits no view is taken to be in the gallery's, unless it is clearly nearer another.
        """
        distances = [profile.log_distances(records) for profile in self.profiles]
        z = [p.z_scores(d) for p, d in zip(self.profiles, distances, strict=True)]
        highest = np.nan_to_num(np.fmax.reduce(z))
        mean = _TEXTURE_WEIGHT * z[0] + (1 - _TEXTURE_WEIGHT) * z[-1]
        mean = np.where(np.isnan(mean) | (self.limit == np.inf), highest, mean)
        totals = np.sum(distances, axis=0)
        totals[:, -1] -= _MARGIN
        found = []
        for i, (record, fallback) in enumerate(zip(records, assumed, strict=True)):
            scores = dict(zip(self.views, highest[i].tolist(), strict=True))
            # Texture is the surer guide to a familiar image, but an odd colour can mislead it.
            guesses = [
                self.nearest(each[i], fallback) for each in distances if not np.isnan(each[i]).all()
            ]
            if record.sample.view:
                guesses, last = [fallback] if scores[fallback] <= self.doubt else guesses, fallback
            else:
                last = self.nearest(totals[i], fallback)
            view = next((each for each in guesses if scores[each] <= self.limit), last)
            found.append(Reading(view, scores[view], float(mean[i, self.views.index(view)])))
        return found

    def judge(self, template: Template, reading: Reading) -> Template:
        """A template with its strangeness, and whether it is familiar."""
        traits, usual = template.traits.copy(), self.usual_traits.get(template.view)
        exceeds = usual and any(traits[i] > usual[i] + most for i, most in _MOST_EXCESS.items())
        traits[STRANGENESS] = np.clip(
            reading.strangeness, _STRANGENESS_OF_EXCESS * bool(exceeds), 100
        )
        return replace(
            template, traits=traits, familiar=reading.highest <= self.limit and not exceeds
        )
