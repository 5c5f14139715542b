"""Made-up features of two views."""

import numpy as np


def two_views(n_subjects, seed=0, width=40, gap=3.0, n_images=1):
    """Identities under noise. With a `gap`, the views also differ by an offset and a nuisance."""
    world, random = np.random.default_rng(99), np.random.default_rng(seed)
    offset, nuisance = world.normal(size=width) / 2, world.normal(size=(3, width)) / 3
    subject = np.tile(np.arange(n_subjects), 2 * n_images)
    view = np.repeat(["photo", "sketch"], n_subjects * n_images)
    X = random.normal(size=(n_subjects, width))[subject]
    X += 0.7 * random.normal(size=X.shape) + gap * random.normal(size=(len(X), 3)) @ nuisance
    X += gap * np.outer(view == "sketch", offset)
    return {"X": X, "subject": subject, "view": view}


def saved(folder, arrays):
    np.savez(folder / "features.npz", **arrays)
    return folder / "features.npz"


def scores(matcher, arrays, views=("sketch", "photo")):
    probes, gallery = (matcher.embed_vectors(arrays["X"][arrays["view"] == v], v) for v in views)
    return matcher.as_probes(probes) @ gallery.astype(np.float32).T


def rank1(matrix):
    return np.mean(matrix.argmax(axis=1) == np.arange(len(matrix)))
