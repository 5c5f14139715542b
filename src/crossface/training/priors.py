"""Each feature's ridge and weight where there are too few labelled pairs to choose them."""

from dataclasses import dataclass

from crossface.features.extractors import Feature, Layer

# Narrower vectors are taken for a network's embedding.
_WIDE = 1024


@dataclass(frozen=True)
class Prior:
    """Settings that did well on the training subjects of every benchmark set.

    Attributes:
        total: Whether to whiten by the scatter between subjects too. An embedding's axes are
            balanced already, whereas a wide feature's largest are pose and lighting.
        is_output: Whether this is a network's output, which counts for less in a view that it
            maps into a narrow cone.
        is_inner: Whether it is an inner layer. Whitened gently, one repeats the output, so a larger
            ridge than the prior's may do better alone but does worse in the fusion.
    """

    total: bool
    ridge: float
    weight: float
    is_output: bool = False
    is_inner: bool = False

    @classmethod
    def of(cls, feature: Feature, width: int) -> "Prior":
        if isinstance(feature, Layer) and not feature.depth:
            return cls(False, 3.0, 0.55, is_output=True)
        if isinstance(feature, Layer):
            ridge, weight = (0.3, 0.35) if feature.depth == 100 else (0.1, 0.1)
            return cls(True, ridge, weight, is_inner=True)
        return cls(True, 0.1, 0.1) if width > _WIDE else cls(False, 1.0, 0.1)
