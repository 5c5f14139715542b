"""How far an image lies from each view's training images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from crossface.arrays import Floats
from crossface.features.extractors import Feature
from crossface.features.records import Record, vectors_of
from crossface.learners.projection import Projection
from crossface.learners.steps import squared_lengths
from crossface.model.encoder import Embedding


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
    usual: Mapping[str, tuple[float, float]]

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
