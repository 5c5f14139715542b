"""Evaluations of random vectors, which need no image pipeline."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from crossface.datasets.dataset import Dataset, Sample
from crossface.experiments.measurement import balanced_figures, measure_fold
from crossface.experiments.results import Result, Scatter

VIEWS = "sketch", "photo"


def dataset_of(subjects):
    """One image a view, the probes first. The group `site` repeats the first three names."""
    return Dataset(
        tuple(
            Sample(f"{subject} {view}.png", None, subject, view, groups={"site": subjects[i % 3]})
            for view in VIEWS
            for i, subject in enumerate(subjects)
        )
    )


def numbered(n_subjects):
    return [f"s{i:03}" for i in range(n_subjects)]


def fold_of(subjects, noise, seed=0, failed=(), parameters=None, **options):
    rng = np.random.default_rng(seed)
    n = len(subjects)
    gallery = rng.normal(size=(n, 32))
    probes = gallery + noise * rng.normal(size=(n, 32))
    scores = np.float32(probes @ gallery.T / np.linalg.norm(gallery, axis=1) / 8)
    scores[list(failed)] = -np.inf
    scatter = Scatter.of((probes + 1, gallery), (probes, gallery))
    rows = np.arange(n)
    pair_seed, balanced = options.pop("pair_seed", None), options.pop("balanced", None)
    fold = measure_fold(dataset_of(subjects), rows, rows + n, scores, **options)
    if pair_seed is not None:
        fold.figures.update(balanced_figures(fold.comparisons, pair_seed, balanced))
    return replace(fold, scatter=scatter, parameters=parameters or {})


def result_of(features, method, noise, n_folds=1, subjects=None, options=None, **labels):
    folds = [
        fold_of(subjects or numbered(40), noise, seed, **options or {}) for seed in range(n_folds)
    ]
    labels = {
        "views": VIEWS,
        "face": lambda row: SimpleNamespace(thumbnail=lambda: grey_face(row)),
    } | labels
    return Result(features, method, folds, baseline=method == "none", **labels)


def grey_face(row):
    return np.full((112, 112, 3), 100 + row % 100, np.uint8)
