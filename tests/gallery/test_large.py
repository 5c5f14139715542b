"""A gallery of over 32 MB, which is searched from a copy in memory, against a literal search."""

import shutil
import sqlite3
import tracemalloc
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from crossface import Gallery, Matcher
from crossface.datasets import make_faces

N_ROWS = 5000
NAMES = [f"s{i // 2}" for i in range(N_ROWS)]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The gallery's file and its vectors. `one_in_N` marks every Nth of them."""
    matcher = Matcher("hog/4096", method="none", detector="haar").fit(make_faces(8))
    rows = np.random.default_rng(0).standard_normal((N_ROWS, 4096), np.float32)
    notes = [{f"one_in_{n}": i % n == 0 for n in (2, 20, 500)} for i in range(N_ROWS)]
    gallery = Gallery(tmp_path_factory.mktemp("large") / "g.db", matcher)
    assert gallery.enroll_vectors(rows, NAMES, metadata=notes).added == N_ROWS
    return gallery.path, rows


@pytest.fixture
def large(made, tmp_path):
    return Gallery(shutil.copy(made[0], tmp_path))


def assert_literal(gallery, probes, rows, names, **options):
    matcher = gallery.matcher
    queries = matcher.as_probes(matcher.embed_vectors(probes, "sketch")).astype(np.float32)
    scores = queries @ matcher.embed_vectors(rows, "photo").astype(np.float32).T
    for answer, row in zip(gallery.identify_vectors(probes, top=3, **options), scores, strict=True):
        expected = list(dict.fromkeys(names[i] for i in np.argsort(-row)[:6]))[:3]
        assert [each.subject for each in answer.candidates] == expected
        assert answer.n_templates == len(rows)


def test_a_second_search_no_longer_reads_the_templates(made, large):
    rows = made[1]
    for _ in range(2):
        assert_literal(large, rows[-5:], rows, NAMES)
    with closing(sqlite3.connect(large.path)) as db, db:
        db.execute("DELETE FROM templates")
    assert_literal(large, rows[:5], rows, NAMES)


def test_the_copy_in_memory_follows_the_file(made, large):
    rows, other = made[1], Gallery(large.path)
    large.preload()
    other.remove("s0")
    assert_literal(large, rows[:4], rows[2:], NAMES[2:])
    other.enroll_vectors(rows[:2], ["new", "new"])
    assert_literal(large, rows[:4], rows, ["new", "new", *NAMES[2:]])


def test_a_search_in_memory_is_narrowed(made, large):
    rows = made[1]
    large.preload()
    for n in (2, 20, 500):
        assert_literal(large, rows[:4], rows[::n], NAMES[::n], where={f"one_in_{n}": True})


def test_over_a_thousand_probes_keep_their_order(made, large):
    rows = made[1]
    assert_literal(large, rows[:1100], rows[::500], NAMES[::500], where={"one_in_500": True})


def test_a_gallery_too_large_for_memory_is_streamed(made, large, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=5 * 10**7))
    tracemalloc.start()
    large.preload()
    (answer,) = large.identify_vectors(made[1][-1:])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert answer.candidates[0].subject == NAMES[-1]
    assert peak < large.path.stat().st_size / 4
