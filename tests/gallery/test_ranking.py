"""The streamed and the coded search against a literal one."""

import sqlite3
from itertools import pairwise

import numpy as np
import pytest

from crossface.gallery import search
from crossface.gallery.search import Ranking, ResidentBlock, to_float32


def literal_top(probe, templates, owners, top):
    scores = templates.astype(np.float64) @ probe.astype(np.float64)
    best = {}
    for place in sorted(range(len(scores)), key=lambda place: -scores[place]):
        if owners[place]:
            best.setdefault(owners[place], (scores[place], place))
    return list(best.values())[:top]


def vectors(rng, kind, n, size):
    values = rng.standard_normal((n, size))
    if kind == "spiky":
        values = values**5 / 100
    elif kind == "crowded":
        values = 0.01 * values + 1
    elif kind == "uneven":
        values *= np.geomspace(1, 1e-3, size) * rng.uniform(0.1, 3, (n, 1))
    elif kind == "signs":
        values = np.sign(values + 2)
    return values.astype(np.float32)


KINDS = ["normal", "spiky", "crowded", "uneven", "signs"]


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_search_equals_a_literal_one(seed, resident):
    rng = np.random.default_rng(seed)
    kind, size, top = KINDS[seed % 5], rng.choice([1, 7, 128, 300]), rng.choice([1, 10, 60])
    templates = vectors(rng, kind, 2500, size).astype(rng.choice(["f2", "f4"]))
    owners = rng.integers(0, rng.choice([5, 40, 2000]), len(templates))
    probes = vectors(rng, kind, rng.choice([1, 6]), size)
    ranking = Ranking(probes, top)
    cuts = [0, *np.sort(rng.choice(np.arange(1, 2500), 5, replace=False)), 2500]
    parts = [(templates[a:b], owners[a:b], a) for a, b in pairwise(cuts)]
    if resident:
        # Threads can reach blocks in any order.
        for i in rng.permutation(len(parts)):
            some, whose, first = parts[i]
            block, places = ResidentBlock(some, whose, size), first + np.arange(len(some))
            block.scan(ranking, search.encode_probes(probes), whose, places)
    else:
        for some, *whose in parts:
            ranking.scan(np.array_split(some, 3), whose[0], whose[1] + np.arange(len(some)))

    rows, scores, found_owners, places = ranking.best()
    assert (found_owners == owners[places]).all()
    for row, probe in enumerate(probes):
        mine = rows == row
        expected = [score for score, _ in literal_top(probe, templates, owners, top)]
        assert scores[mine] == pytest.approx(expected, rel=1e-5, abs=1e-5)
        assert scores[mine] == pytest.approx(templates[places[mine]] @ probe, rel=1e-5, abs=1e-5)
        assert len(set(found_owners[mine])) == mine.sum()


def test_equal_scores_rank_in_order_of_place():
    ranking = Ranking(np.ones((1, 4), np.float32), 3)
    for first in (100, 0):
        ranking.scan(
            [np.ones((100, 4), np.float32)], np.arange(200, 0, -1)[first:], np.arange(first, 200)
        )
    assert ranking.best()[3].tolist() == [0, 1, 2]


@pytest.mark.parametrize("size", [3, 128, 700])
@pytest.mark.parametrize("kind", KINDS)
def test_a_shortlist_misses_nothing(kind, size):
    rng = np.random.default_rng(size)
    templates = vectors(rng, kind, 333, size)
    # A template with itself, or its opposite, makes the largest sums that the lanes must hold.
    probes = np.vstack([templates[:4], -templates[:2], vectors(rng, kind, 3, size)])
    scores = probes @ templates.T
    for floors in (scores.max(axis=1), np.median(scores, axis=1), scores.min(axis=1)):
        coded = search.encode_probes(probes), search.encode_templates(templates)
        listed = np.zeros(scores.shape, bool)
        listed[*search.shortlist(*coded, floors, scores.size)[::-1]] = True
        assert listed[scores >= floors[:, None]].all()


def test_a_shortlist_is_short_or_says_that_it_has_no_room():
    rng = np.random.default_rng(0)
    templates, probes = vectors(rng, "normal", 5000, 128), vectors(rng, "normal", 5, 128)
    floors = np.sort(probes @ templates.T)[:, -10]
    coded = search.encode_probes(probes), search.encode_templates(templates)
    assert 50 <= search.shortlist(*coded, floors, 5000).shape[1] < 500
    assert search.shortlist(*coded, floors, 49) is None


@pytest.mark.parametrize("shape", [(1, 1), (4, 1), (1, 4), (31, 2048)])
def test_half_floats_convert_exactly(shape):
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    halves = every[np.isfinite(every)][-np.prod(shape) :].reshape(shape)
    assert np.array_equal(to_float32(halves), halves.astype(np.float32))


def test_a_template_that_is_not_a_number_is_damage():
    templates = np.ones((50, 4), np.float16)
    templates[40, 2] = np.nan
    with pytest.raises(sqlite3.DatabaseError):
        Ranking(np.ones((1, 4), np.float32), 1).scan([templates], np.arange(1, 51), np.arange(50))
