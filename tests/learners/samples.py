"""Small problems, and what the tests ask of a fitted learner."""

from typing import NamedTuple

import numpy as np


class Samples(NamedTuple):
    X: dict
    y: dict

    def stacked(self):
        view = np.repeat(list(self.X), [len(rows) for rows in self.X.values()])
        return np.concatenate(list(self.X.values())), np.concatenate(list(self.y.values())), view

    def map(self, change):
        return Samples({view: change(rows) for view, rows in self.X.items()}, self.y)

    def arrays(self):
        return self.X["a"], self.X["b"], self.y["a"], self.y["b"]


def draw_views(n_subjects=12, widths=(6, 6), counts=(2, 3), noise=0.3, seed=0, related=True):
    """Views `a`, `b`, … apart by an offset and a nuisance direction. The seed draws subjects."""
    world, random = np.random.default_rng(7), np.random.default_rng(seed)
    identity = random.normal(size=(n_subjects, min(widths)))
    nuisance = world.normal(size=min(widths))
    X, y = {}, {}
    for view, width, count in zip("abcd", widths, counts, strict=False):
        y[view] = random.permutation(np.repeat(np.arange(n_subjects), count))
        rows = identity[y[view]] + noise * random.normal(size=(len(y[view]), min(widths)))
        rows += random.normal(size=(len(rows), 1)) * nuisance
        if not related or len(set(widths)) > 1:
            rows = rows @ np.linalg.qr(world.normal(size=(width, width)))[0][: min(widths)]
        X[view] = rows + 2 * world.normal(size=width)
    return Samples(X, y)


def ragged(widths=(6, 6), seed=0):
    """Unequal counts, single images, and in each view a subject that the other lacks."""
    counts = [0, 1, 1, 2, 4, 3, 2, 1], [2, 1, 3, 2, 1, 4, 0, 2]
    return draw_views(8, widths, counts, seed=seed)


def scores(learner, samples):
    return learner.similarity(samples.X["a"], samples.X["b"], probe_view="a", gallery_view="b")


def linear_part(learner, view):
    """The matrix W of a learner whose map is `(x − mean) @ W`."""
    width = learner.projection_.widths(view)[0]
    return learner.transform(np.eye(width), view) - learner.transform(np.zeros((1, width)), view)


def stacked_weights(learner):
    return np.concatenate([linear_part(learner, view) for view in "ab"])


def assert_same_metric(W, expected, atol=1e-7):
    """Equal up to a rotation of the outputs, which no score sees."""
    np.testing.assert_allclose(W @ W.T, expected @ expected.T, atol=atol)


def central_differences(function, point, step=1e-6):
    nudges = step * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [(function(point + nudge) - function(point - nudge)) / (2 * step) for nudge in nudges]
    return np.reshape(slopes, point.shape)
