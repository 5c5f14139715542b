"""Which view an image is in, and whether it is like the images that the model was trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from crossface.arrays import Floats
from crossface.features.extractors import Feature
from crossface.features.records import Record, vectors_of
from crossface.features.traits import CARTOON, DAMAGE, SKETCH, STRANGENESS
from crossface.learners.projection import Projection, squared_lengths
from crossface.model.encoder import Embedding
from crossface.model.template import Template

# An image whose traits exceed its view's usual ones by this much is unfamiliar, however it looks.
_MOST_EXCESS = {DAMAGE: 0.5, SKETCH: 0.3, CARTOON: 0.3}
_STRANGENESS_OF_EXCESS = 2.5
# Only the model's own features reach a score, but texture tells of their shift with less noise.
_TEXTURE_WEIGHT = 0.25
# Weak evidence overrules the likelier view only by this much log distance.
_MARGIN = 0.3


@dataclass(frozen=True, eq=False)
class Profile:
    """What each view's training images looked like, in some features.

    Attributes:
        inputs: Each view's features, which differ only in how the images are prepared.
        whitening: Subtracts a view's mean, and whitens by the views' pooled covariance.
        usual: For each view, the mean and deviation of its own new images' log distances.
    """

    inputs: Mapping[str, tuple[Embedding, ...]]
    whitening: Projection
    usual: Mapping[str, tuple[float, Annotated[float, Meta(gt=0)]]]

    def features(self, view: str) -> list[Feature]:
        return [each.feature for each in self.inputs[view]]

    def log_distances(self, records: Sequence[Record]) -> Floats:
        """(records, views). It is NaN where a record lacks that view's features."""
        found = np.full((len(records), len(self.inputs)), np.nan)
        rows_of: dict[tuple[Embedding, ...], tuple[list[int], Floats]] = {}
        for column, (view, inputs) in enumerate(self.inputs.items()):
            if inputs not in rows_of:
                features = self.features(view)
                kept = [i for i, record in enumerate(records) if record.holds(features)]
                if not kept:
                    continue
                vectors = partial(vectors_of, [records[i] for i in kept])
                rows_of[inputs] = kept, np.hstack([each.rows(vectors) for each in inputs])
            kept, rows = rows_of[inputs]
            found[kept, column] = log_lengths(self.whitening.transform(rows, view))
        return found

    def z_scores(self, log_distances: Floats) -> Floats:
        """Those distances, in deviations from each view's usual one."""
        means, deviations = np.transpose([self.usual[view] for view in self.inputs])
        scores: Floats = (log_distances - means) / deviations
        return scores


def log_lengths(rows: Floats) -> Floats:
    """The logarithm of each row's squared length."""
    lengths: Floats = np.log(squared_lengths(rows) + 1e-12)
    return lengths


class Reading(NamedTuple):
    """An image's view, and its highest and its mean z-score in that view's profiles."""

    view: str
    highest: float
    strangeness: float


@dataclass(frozen=True, eq=False)
class ViewClassifier:
    """Says which view an image is in, from a profile of each.

    Attributes:
        profiles: An image must fit each to be familiar. The first chooses the view.
        limit: The largest z-score of a familiar image.
        confusable: The pairs of views whose held-out images couldn't be told apart.
        usual_traits: For each view, the first traits that few of its training images exceeded.
        tone: Where views are prepared differently, a quick profile that says which to try first.
        is_rough: Whether the profiles were estimated without images, and only tell views apart.
    """

    profiles: tuple[Profile, ...]
    limit: float
    confusable: frozenset[frozenset[str]]
    usual_traits: Mapping[str, tuple[float, float, float]]
    tone: Profile | None = None
    is_rough: bool = False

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
            view: distance - _MARGIN * (self.is_rough and view == assumed)
            for view, distance in zip(self.views, log_distances.tolist(), strict=True)
            if not np.isnan(distance) and frozenset((view, assumed)) not in self.confusable
        }
        return min(distances, key=distances.__getitem__, default=assumed)

    def classify(self, records: Sequence[Record], assumed: Sequence[str]) -> list[Reading]:
        """Each record's view, from the features at hand.

        A stated view stands unless the image is unusual in it, and fits another better. An image
        that fits no view is taken to be in the gallery's, unless it is clearly nearer another.
        """
        distances = [profile.log_distances(records) for profile in self.profiles]
        z = [p.z_scores(d) for p, d in zip(self.profiles, distances, strict=True)]
        highest = np.nan_to_num(np.fmax.reduce(z))
        mean = _TEXTURE_WEIGHT * z[0] + (1 - _TEXTURE_WEIGHT) * z[-1]
        mean = np.where(np.isnan(mean) | self.is_rough, highest, mean)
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
