"""One view's way from feature vectors to templates."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from crossface.arrays import Floats
from crossface.features.compression import compress
from crossface.features.extractors import Feature, Layer, Vectors, join
from crossface.features.preparations import PLAIN
from crossface.features.quality import N_TRAITS, SFACE_OUTPUT, Traits
from crossface.learners.projection import Projection
from crossface.learners.steps import squared_lengths, unit_rows
from crossface.model.normaliser import Normaliser
from crossface.model.template import Template


@dataclass(frozen=True, eq=False)
class Channel:
    """One part of a template.

    Attributes:
        projection: What was learnt. A channel's views share it.
        weight: The square of this part's length. With 0, its feature isn't computed.
        width: If not 0, vectors are first compressed to this width and scaled to unit length.
    """

    feature: Feature
    projection: Projection
    weight: float = 1.0
    width: int = 0


@dataclass(frozen=True)
class Embedding:
    """A feature with nothing learnt, at unit length and compressed to `size` values, if not 0."""

    feature: Feature
    size: int

    def rows(self, vectors: Vectors) -> Floats:
        return condition(vectors(self.feature), self.size)


@dataclass(frozen=True, eq=False)
class Encoder:
    """Channels, fused so that a weighted sum of their cosines is one dot product."""

    view: str
    channels: tuple[Channel, ...]
    normaliser: Normaliser | None = None
    embedding: Embedding | None = None

    @cached_property
    def features(self) -> list[Feature]:
        """The features that this view's images need."""
        used = [channel.feature for channel in self.channels if channel.weight]
        return list(dict.fromkeys([*used, *([self.embedding.feature] if self.embedding else [])]))

    @cached_property
    def traits(self) -> Traits:
        """The traits that come with this view's features."""
        return Traits.beside(
            join([*([self.embedding.feature] if self.embedding else []), *self.features])
        )

    @cached_property
    def has_network(self) -> bool:
        """Whether any of its features comes from a network file."""
        return any(isinstance(part, Layer) for each in self.features for part in each.walk())

    @cached_property
    def embeds_with_sface(self) -> bool:
        """Whether the plain embedding is SFace's, whose scores are known for any image."""
        feature = self.embedding and self.embedding.feature
        return isinstance(feature, Layer) and replace(feature, preparation=PLAIN) == SFACE_OUTPUT

    @cached_property
    def is_plain_sface(self) -> bool:
        """Whether the vector itself is SFace's embedding, as in an untrained default model."""
        return self.embedding is None and self.features == [SFACE_OUTPUT]

    @cached_property
    def is_adapted(self) -> bool:
        """Whether this view has its own copy of a network."""
        parts = (part for feature in self.features for part in feature.walk())
        return any(isinstance(each, Layer) and each.preparation.change for each in parts)

    @property
    def is_euclidean(self) -> bool:
        return self.channels[0].projection.metric == "euclidean"

    @property
    def dtype(self) -> np.dtype[np.floating]:
        """Half precision is ample for a cosine, but not for a difference of squared lengths."""
        return np.dtype(np.float32 if self.is_euclidean else np.float16)

    @cached_property
    def size(self) -> int:
        """The number of values in a template's vector."""
        widths = (channel.projection.widths(self.view)[1] for channel in self.channels)
        return sum(widths) + 2 * self.is_euclidean

    @property
    def stored_size(self) -> int:
        """The number of values in a template's `row`."""
        return self.size + (self.embedding.size if self.embedding else 0) + N_TRAITS

    def split(self, rows: Floats) -> list[Floats]:
        """The vectors, embeddings and traits in templates' rows, as float32.

        An earlier release's rows are shorter, and what they lack is 0.
        """
        whole = np.zeros((*rows.shape[:-1], self.stored_size), np.float32)
        whole[..., : rows.shape[-1]] = rows
        return np.split(whole, [self.size, self.stored_size - N_TRAITS], axis=-1)

    def project(self, vectors: Vectors) -> Floats:
        """The learnt vectors of some images."""
        parts = {
            channel: self._project(channel, vectors) for channel in self.channels if channel.weight
        }
        n_rows = len(next(iter(parts.values())))
        fused = np.hstack(
            [
                parts[channel]
                if channel.weight
                else np.zeros((n_rows, channel.projection.widths(self.view)[1]), np.float32)
                for channel in self.channels
            ]
        )
        return (self.normaliser(fused) if self.normaliser else fused).astype(self.dtype)

    def embed(self, vectors: Vectors, n_rows: int) -> Floats:
        """The plain embeddings of some images."""
        if self.embedding is None:
            return np.empty((n_rows, 0), self.dtype)
        rows = self.embedding.rows(vectors).astype(self.dtype)
        # Another view's vectors may be wider.
        return np.pad(rows, ((0, 0), (0, self.embedding.size - rows.shape[1])))

    def encode(self, vectors: Vectors) -> list[Template]:
        """The templates of some images."""
        learnt = self.project(vectors)
        pairs = zip(learnt, self.embed(vectors, len(learnt)), strict=True)
        traits = np.zeros(N_TRAITS, self.dtype)
        return [Template(vector, self.view, embedding, traits) for vector, embedding in pairs]

    def _project(self, channel: Channel, vectors: Vectors) -> Floats:
        rows = condition(vectors(channel.feature), channel.width)
        rows = channel.projection.transform(rows, self.view)
        if not self.is_euclidean:
            weighted: Floats = channel.weight**0.5 * unit_rows(rows)
            return weighted
        # With the last two columns swapped in a probe, the dot product is −‖u − v‖².
        return np.hstack([2**0.5 * rows, -squared_lengths(rows)[:, None], np.ones((len(rows), 1))])


def condition(vectors: Floats, width: int) -> Floats:
    """Rows at unit length, and no wider than `width`. A width of 0 leaves them as they are."""
    return unit_rows(compress(vectors, width)) if width else vectors
