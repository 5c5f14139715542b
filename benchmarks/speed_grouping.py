"""Grouping made-up templates against scikit-learn's DBSCAN."""

import tracemalloc
from dataclasses import replace

import numpy as np
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score

from benchmarks.conditions import strangers
from benchmarks.grouping import embedded
from benchmarks.harness import Row, faster, race, under
from crossface import Matcher
from crossface.learners.projection import unit_rows
from crossface.model.grouping import group
from crossface.training.cohorts import calibrated_on


def made_up(model, n_faces):
    """People of five faces on average, who vary as real embeddings do and have real traits."""
    random, (real, _) = np.random.default_rng(0), embedded(model, strangers("train", slice(600)))
    rows = np.array([each.vector for each in real], np.float64)
    subjects = random.integers(n_faces // 5, size=n_faces)
    people, noise = (
        random.multivariate_normal(np.zeros(rows.shape[1]), np.cov(rows.T), n_faces) for _ in "12"
    )
    vectors = unit_rows(rows.mean(axis=0) + 0.83 * people[subjects] + 0.56 * noise)
    vectors = vectors.astype(real[0].vector.dtype)
    return [replace(real[i % len(real)], vector=v) for i, v in enumerate(vectors)], subjects


def run(n_faces=50_000):
    model, found = Matcher().model, {}
    templates, subjects = made_up(model, n_faces)
    vectors = np.array([each.vector for each in templates], np.float32)
    # On unit vectors this is a cosine of 0.6, and is quicker than metric="cosine".
    dbscan = DBSCAN(0.894, min_samples=1, algorithm="brute", n_jobs=-1)
    ours, peer = race(
        lambda: found.update(ours=group(calibrated_on(model, templates), templates)),
        lambda: found.update(peer=dbscan.fit_predict(vectors)),
        rounds=2,
    )
    job = f"Grouping {n_faces:,} templates"
    yield faster(job, ours, "DBSCAN", peer, 2)
    ours, peer = (adjusted_rand_score(subjects, each) for each in found.values())
    yield Row("Its adjusted Rand index", f"{ours:.3f}", f"DBSCAN: {peer:.3f}", "", "", True)
    tracemalloc.start()
    group(calibrated_on(model, templates), templates)
    yield under(f"{job}: peak memory beyond them", tracemalloc.get_traced_memory()[1] / 1e9, 2)
    tracemalloc.stop()
