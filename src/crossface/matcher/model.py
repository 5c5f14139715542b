"""What a matcher has learnt: feature vectors to templates."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from crossface.arrays import Floats
from crossface.datasets import resolve_view
from crossface.learners.projection import Projection
from crossface.learners.steps import squared_lengths, unit_rows
from crossface.matcher.crowding import Crowding
from crossface.vision.faces import Face
from crossface.vision.features import compress, describe_all
from crossface.vision.restoration import Restorer

UNTRAINED_VIEWS = ("probe", "gallery")


@dataclass(frozen=True, eq=False)
class Channel:
    """One part of a template.

    Attributes:
        features: The feature of the probe's view, and that of the gallery's.
        projection: What was learnt.
        weight: This channel's share of the score.
        width: If not 0, vectors are first scaled to unit length and compressed to this width.
    """

    features: tuple[str, str]
    projection: Projection
    weight: float = 1.0
    width: int = 0


def condition(vectors: Floats, width: int) -> Floats:
    """Rows at unit length, and no wider than `width`. A width of 0 leaves them as they are."""
    if 0 < width < vectors.shape[1]:
        vectors = np.array([compress(row, width) for row in vectors]).reshape(-1, width)
    return unit_rows(vectors) if width else vectors


@dataclass(frozen=True, eq=False)
class Model:
    """Channels, fused so that a weighted sum of their cosines is one dot product.

    Attributes:
        views: The probe's view and the gallery's.
        networks: The SHA-256 of the network behind each feature that has one.
        restorer: What the `restore` preparation uses.
        crowding: Each view's score normalisation, or nothing.
    """

    views: tuple[str, str]
    channels: tuple[Channel, ...]
    networks: Mapping[str, str] = field(default_factory=dict)
    restorer: Restorer | None = None
    crowding: tuple[Crowding, ...] = ()

    def side(self, view: str) -> int:
        """0 for the probe's view, and 1 for the gallery's."""
        return self.views.index(resolve_view(view, self.views))

    def features(self, side: int) -> list[str]:
        """The features that a view's images need."""
        return list(dict.fromkeys(channel.features[side] for channel in self.channels))

    @property
    def is_euclidean(self) -> bool:
        return self.channels[0].projection.metric == "euclidean"

    @property
    def dtype(self) -> np.dtype[np.floating]:
        """Half precision is ample for a cosine, but not for a difference of squared lengths."""
        return np.dtype(np.float32 if self.is_euclidean else np.float16)

    @cached_property
    def size(self) -> int:
        """The number of values in a template."""
        widths = (channel.projection.widths(self.views[0])[1] for channel in self.channels)
        return sum(widths) + 2 * self.is_euclidean

    def describe(self, face: Face, side: int, mirror: bool) -> dict[str, Floats]:
        """A face's vector for each feature of its view."""
        return describe_all(face, self.features(side), mirror, self.restorer)

    def templates(self, vectors: Mapping[str, Floats], side: int) -> Floats:
        """The templates of one view's samples, from their rows for each feature."""
        parts = []
        for channel in self.channels:
            rows = condition(vectors[channel.features[side]], channel.width)
            rows = channel.projection.transform(rows, self.views[side])
            if self.is_euclidean:
                # With these two columns swapped in a probe, the dot product is −‖u − v‖².
                parts += [2**0.5 * rows, -squared_lengths(rows)[:, None], np.ones((len(rows), 1))]
            else:
                parts.append(channel.weight**0.5 * unit_rows(rows))
        fused = np.hstack(parts)
        return (self.crowding[side](fused) if self.crowding else fused).astype(self.dtype)

    def as_probes(self, templates: Floats) -> Floats:
        """The rows whose dot products with gallery templates are the scores."""
        probes = np.array(templates, np.float32)
        if self.is_euclidean:
            probes[..., [-2, -1]] = probes[..., [-1, -2]]
        return probes
