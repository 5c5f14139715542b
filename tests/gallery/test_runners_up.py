"""A gallery as its own cohort, on made-up embeddings under the untrained model."""

from itertools import pairwise

import numpy as np
import pytest

from crossface import Gallery, Matcher
from crossface.datasets import make_faces
from crossface.gallery.runners_up import DEPTH, N_LEADERS, Tail
from crossface.model.impostors import RULES

N_ENROLLED, N_PROBES = 40, 1500


def population(n_people, seed, shared=0.0, noise=1.0):
    """Two embeddings of each person. Everybody's have one direction in common."""
    random = np.random.default_rng(seed)
    people = random.normal(size=(n_people, 128)) + shared * np.random.default_rng(9).normal(
        size=128
    )
    return people + noise * random.normal(size=(2, n_people, 128))


@pytest.fixture
def gallery(tmp_path):
    return Gallery(tmp_path / "g.db", Matcher())


def figures(gallery, probes, **options):
    """The FPIR as a multiple of its target, and the share of hits."""
    matches = [each.match for each in gallery.identify_vectors(probes, **options)]
    hits = np.mean([match == str(n) for n, match in enumerate(matches[:N_ENROLLED])])
    return np.mean([bool(each) for each in matches[N_ENROLLED:]]) / 0.01, hits


@pytest.mark.parametrize("n_others", [0, 1000])
@pytest.mark.parametrize("shared", [0, 0.7, 1.5])
def test_the_rate_holds_alone_and_among_others(gallery, shared, n_others):
    enrolled, probes = population(N_PROBES, 0, shared)
    gallery.enroll_vectors(enrolled[:N_ENROLLED], range(N_ENROLLED))
    gallery.enroll_vectors(population(1000, 1)[0][:n_others], [f"x{i}" for i in range(n_others)])
    strangers, hits = figures(gallery, probes)
    assert strangers < 2
    assert hits > 0.85


def test_a_narrowed_search_is_judged_among_its_own(gallery):
    enrolled, probes = population(N_PROBES, 0, 1.5)
    gallery.enroll_vectors(population(500, 1)[0], [f"x{i}" for i in range(500)])
    gallery.enroll_vectors(enrolled[:40], range(40), metadata=[{"site": "north"}] * 40)
    strangers, hits = figures(gallery, probes, where={"site": "north"})
    assert strangers < 2
    assert hits > 0.85


def test_a_person_under_three_names_matches_under_each(gallery):
    enrolled, probes = population(N_ENROLLED, 0, noise=0.7)
    copies = enrolled[0] + 0.3 * np.random.default_rng(1).normal(size=(2, 128))
    gallery.enroll_vectors(np.vstack([enrolled, copies]), [*range(N_ENROLLED), "b", "c"])
    (answer,) = gallery.identify_vectors(probes[:1])
    assert {each.subject for each in answer.candidates if each.match} == {"0", "b", "c"}


def test_a_small_gallery_leans_on_the_model_and_erasing_undoes_a_cohort(gallery):
    enrolled, probes = population(N_ENROLLED, 0, 1.5)
    gallery.enroll_vectors(enrolled, range(N_ENROLLED))
    (before,) = gallery.identify_vectors(probes[:1])
    gallery.remove(*range(5, N_ENROLLED))
    (after,) = gallery.identify_vectors(probes[:1])
    assert (before.candidates[0].evidence, after.candidates[0].evidence) == ("gallery", "rules")
    assert before.thresholds["gallery"] > 0.6
    assert after.thresholds["gallery"] == pytest.approx(Matcher().threshold(1 - 0.99**0.2))


@pytest.mark.parametrize("top", [1, 60])
def test_order_scores_rates_and_verdicts_agree_at_any_depth(gallery, top):
    enrolled, probes = population(100, 0, 0.7)
    gallery.enroll_vectors(enrolled[:80], range(80))
    usual = gallery.identify_vectors(probes)
    for answer, other in zip(gallery.identify_vectors(probes, top=top), usual, strict=True):
        assert answer.thresholds == pytest.approx(other.thresholds)
        scores, rates = np.transpose([(c.score, c.estimated_fmr) for c in answer.candidates])
        assert (np.diff(scores) <= 0).all()
        assert (np.diff(rates) >= 0).all()
        assert rates.min() >= 1e-6
        assert [c.match for c in answer.candidates] == list(rates <= 1 - 0.99 ** (1 / 80))


@pytest.mark.parametrize("n_templates", [30, 1000, 30_000])
def test_the_tail_of_a_normal_population_is_recovered(n_templates):
    random = np.random.default_rng(0)
    scores = -np.sort(-random.normal(3, 2, (200, n_templates)))[:, N_LEADERS:DEPTH]
    mutual = random.normal(0, 2, (*scores.shape, scores.shape[1]))
    tail = Tail.fit(
        RULES.calibration, scores, mutual, n_templates, are_cosines=False, is_known=False
    )
    rarity = np.log(100 * n_templates)
    true = 3 + 2 * {30: 3.4, 1000: 4.26, 30_000: 4.97}[n_templates]
    assert true < np.median(tail.score_at(rarity)) < true + 1.2
    for each in (0.5, 3, rarity):
        np.testing.assert_allclose(tail.rarity(tail.score_at(each)), each, atol=1e-3)


def test_verifying_a_subject_is_judged_among_the_others(tmp_path):

    faces = make_faces(30, ["photo"], n_images=2, seed=4)
    matcher = Matcher("hog", detector="haar").calibrate(make_faces(20, ["sketch"]))
    gallery = Gallery(tmp_path / "g.db", matcher)
    gallery.enroll(faces.take(np.arange(0, 60, 2)))

    def verify(probe, subject):
        return gallery.verify(probe.image, subject, fmr=0.01, landmarks=probe.landmarks)

    probes = faces.samples[1::2]
    claims = [verify(each, each.subject) for each in probes]
    assert {each.evidence for each in claims} == {"gallery"}
    assert np.mean(list(map(bool, claims))) > 0.7
    assert sum(bool(verify(a, b.subject)) for a, b in pairwise(probes)) <= 1
