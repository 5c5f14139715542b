"""One view's way from feature vectors to templates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from crossface.arrays import Floats
from crossface.features.extractors import Feature, Layer, Vectors, join
from crossface.features.preparations import PLAIN
from crossface.features.traits import N_TRAITS, SFACE_OUTPUT, Traits
from crossface.learners.projection import Projection, condition, squared_lengths, unit_rows
from crossface.memory import require_memory
from crossface.model.template import Template

_MOST_AXES = 96
# With an axis for each subject, the axes would span their templates, and match no better.
_SUBJECTS_AN_AXIS = 4
# With this many subjects, the spread that they show is trusted as much as the average one.
_EVEN_TRUST = 60

_Width = Annotated[int, Meta(ge=0, le=1 << 24)]


@dataclass(frozen=True, eq=False)
class Normaliser:
    """Damps the templates that resemble everybody.

    It divides each by the root of its impostor scores' spread against the other view.
    Both sides are scaled so, which normalises the score and leaves it a dot product.

    Attributes:
        axes: The leading axes of the other view's training templates, scaled by their spread.
        floor: The variance outside those axes. An average template's total is 1.
    """

    axes: Floats
    floor: Annotated[float, Meta(gt=0, le=1)]

    @classmethod
    def fit(cls, own: Floats, other: Floats, n_subjects: int) -> Self:
        """From the training templates of the view to scale, and of the other."""
        n_axes = np.clip(n_subjects // _SUBJECTS_AN_AXIS, 1, _MOST_AXES)
        axes = other.T @ np.linalg.eigh(other @ other.T)[1][:, -n_axes:]
        total = max(float(np.square(own @ other.T).sum()) / len(own), 1e-12)
        axes *= (n_subjects / (n_subjects + _EVEN_TRUST) / total) ** 0.5
        return cls(axes, 1 - float(squared_lengths(own @ axes).mean()))

    def __call__(self, templates: Floats) -> Floats:
        return templates * (squared_lengths(templates @ self.axes) + self.floor)[:, None] ** -0.25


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
    weight: Annotated[float, Meta(ge=0)] = 1.0
    width: _Width = 0


@dataclass(frozen=True)
class Embedding:
    """A feature with nothing learnt, at unit length and compressed to `size` values, if not 0."""

    feature: Feature
    size: _Width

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
        """Whether any of its features comes from a network."""
        return any(each.networks for each in self.features)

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

    def require_room(self, n_templates: int, cure: str) -> None:
        """Refuse to hold more templates than fit in memory."""
        size = 2 * n_templates * self.stored_size * self.dtype.itemsize
        require_memory(size, f"holding {n_templates:,} templates", cure)

    def split(self, rows: Floats) -> list[Floats]:
        """The vectors, embeddings and traits in stored rows, as float32. What they lack is 0."""
        whole = np.zeros((*rows.shape[:-1], self.stored_size), np.float32)
        whole[..., : rows.shape[-1]] = rows
        return np.split(whole, [self.size, self.stored_size - N_TRAITS], axis=-1)

    def project(self, vectors: Vectors) -> Floats:
        """The learnt vectors of some images."""
        parts = {each: self._project(each, vectors) for each in self.channels if each.weight}
        n_rows = len(next(iter(parts.values())))
        for unused in (each for each in self.channels if not each.weight):
            parts[unused] = np.zeros((n_rows, unused.projection.widths(self.view)[1]), np.float32)
        fused = np.hstack([parts[each] for each in self.channels])
        return (self.normaliser(fused) if self.normaliser else fused).astype(self.dtype)

    def encode(self, vectors: Vectors) -> list[Template]:
        """The templates of some images."""
        learnt = self.project(vectors)
        plain = np.zeros((len(learnt), self.embedding.size if self.embedding else 0), self.dtype)
        if self.embedding:
            rows = self.embedding.rows(vectors)
            plain[:, : rows.shape[1]] = rows  # Another view's vectors may be wider.
        traits = np.zeros(N_TRAITS, self.dtype)
        return [Template(a, self.view, b, traits) for a, b in zip(learnt, plain, strict=True)]

    def _project(self, channel: Channel, vectors: Vectors) -> Floats:
        rows = condition(vectors(channel.feature), channel.width)
        rows = channel.projection.transform(rows, self.view)
        if not self.is_euclidean:
            weighted: Floats = channel.weight**0.5 * unit_rows(rows)
            return weighted
        # With the last two columns swapped in a probe, the dot product is −‖u − v‖².
        return np.hstack([2**0.5 * rows, -squared_lengths(rows)[:, None], np.ones((len(rows), 1))])
