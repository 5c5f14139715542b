"""Templates to scores, with each pair of views judged its own way and reported on one scale."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from crossface.arrays import Floats
from crossface.errors import Failure
from crossface.memory import require_memory
from crossface.model.calibration import Calibration, Threshold
from crossface.model.model import Model
from crossface.model.template import Template


@dataclass(frozen=True)
class Comparator:
    """How the templates of two views are compared.

    Attributes:
        plain: Whether by their plain embeddings, and not in the learnt space.
        calibration: Of the dot products. An untrained model may have none.
    """

    model: Model
    plain: bool
    calibration: Calibration | None

    @classmethod
    def between(cls, model: Model, first: str, second: str) -> "Comparator":
        if plain := model.plain_calibrations.get(frozenset((first, second))):
            return cls(model, True, plain)
        return cls(model, False, model.calibration(first, second) if model.calibrations else None)

    def rows(self, templates: Sequence[Template]) -> Floats:
        """The part of each template that is compared."""
        parts = [each.embedding if self.plain else each.vector for each in templates]
        return np.array(parts, np.float32)

    def probe_rows(self, templates: Sequence[Template]) -> Floats:
        """The same for probes."""
        rows = self.rows(templates)
        return rows if self.plain else self.model.as_probes(rows)

    def queries(self, templates: Sequence[Template]) -> Floats:
        """Probes' rows, padded so that they can be multiplied with a gallery's stored ones."""
        rows, encoder = self.probe_rows(templates), self.model.gallery
        start = encoder.size if self.plain else 0
        return np.pad(rows, ((0, 0), (start, encoder.stored_size - start - rows.shape[1])))

    def threshold(self, fmr: float, scale: Calibration) -> Threshold:
        """The threshold on `scale`, with the basis of the calibration that really decides."""
        return Threshold(scale.threshold(fmr), **vars((self.calibration or scale).threshold(fmr)))

    def rescale(self, products: Floats, scale: Calibration | None) -> Floats:
        """The scores on `scale` that impostors reach as rarely as they reach these products."""
        if scale is None or self.calibration is None or scale == self.calibration:
            return products
        return scale.score_at(self.calibration.rarity(products))


def score_matrix(
    model: Model,
    probes: Sequence[Template | Failure],
    gallery: Sequence[Template | Failure],
    views: tuple[str, str],
) -> Floats:
    """Each probe's score against each gallery image, on the scale of a pair of `views`.

    An image that failed scores −inf.
    """
    n_scores = len(probes) * len(gallery)
    require_memory(8 * n_scores, f"a table of {n_scores:,} scores", "pass fewer probes at once")
    scores = np.full((len(probes), len(gallery)), -np.inf, np.float32)
    scale = model.calibration(*views) if model.calibrations else None
    for first, rows in by_view(probes).items():
        for second, columns in by_view(gallery).items():
            comparator = Comparator.between(model, first, second)
            products = (
                comparator.probe_rows([*rows.values()]) @ comparator.rows([*columns.values()]).T
            )
            scores[np.ix_([*rows], [*columns])] = comparator.rescale(products, scale)
    return scores


def by_view(outcomes: Sequence[Template | Failure]) -> dict[str, dict[int, Template]]:
    """The templates of each view, by their positions."""
    groups: dict[str, dict[int, Template]] = defaultdict(dict)
    for position, outcome in enumerate(outcomes):
        if isinstance(outcome, Template):
            groups[outcome.view][position] = outcome
    return groups
