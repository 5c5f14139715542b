from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize

from crossface import Matcher
from crossface.datasets import make_faces
from crossface.features.preparations import PREPARATIONS
from crossface.matcher import FeatureStore
from crossface.model.calibration import count_repeats
from crossface.model.encoder import Normaliser
from crossface.training import preparation_choice as preparation
from crossface.training.cross_validation import Roster
from crossface.training.fusion import separate
from tests.matcher.vectors import rank1, saved, scores, two_views


@pytest.mark.parametrize("n_views", [2, 4])
@pytest.mark.parametrize("seed", range(4))
def test_held_out_subjects_are_never_trained_on(seed, n_views):
    random = np.random.default_rng(seed)
    subjects, codes = random.integers([30, n_views], size=(45 * n_views, 2)).T
    roster = Roster(subjects, codes, tuple("abcd")[:n_views], np.zeros(len(codes), bool))
    tested = []
    for fold in roster.repeated_folds():
        assert not set(subjects[fold.train]) & set(subjects[fold.test])
        assert roster.take(fold.train).fewest_paired >= 2
        tested += set(subjects[fold.test])
    assert sorted(tested) == np.unique(subjects).repeat(count_repeats(roster.size)).tolist()


def test_the_fusion_is_the_optimum_of_its_literal_criterion():
    random = np.random.default_rng(0)
    genuine = np.arange(5000) < 200
    channels = (random.normal(size=(3, 5000)) + np.outer([4, 2, 0], genuine)) * [[1], [10], [1]]
    found = separate(channels, genuine, 200)
    impostors = channels[:, ~genuine]
    covariance = 0.9 * np.cov(impostors, ddof=0) + 0.1 * np.diag(impostors.var(axis=1))

    def criterion(point):
        weights, log_gallery = np.abs(point[:3]), point[3]
        normal = np.exp(weights @ impostors.mean(axis=1) + weights @ covariance @ weights / 2)
        rivals = log_gallery + np.log((normal + np.exp(weights @ impostors).mean()) / 2)
        return log_gallery - 4 * np.mean(np.logaddexp(0, rivals - weights @ channels[:, genuine]))

    best = minimize(lambda point: -criterion(point), [3, 0.2, 0.1, 5], method="Nelder-Mead")
    assert criterion([*found.weights, best.x[3]]) == pytest.approx(-best.fun, abs=0.01)
    assert found.terms.mean() == pytest.approx(-best.fun, abs=0.1)
    assert found.shares == pytest.approx([2 / 3, 1 / 3, 0], abs=0.08)


@pytest.mark.parametrize("seed", range(3))
def test_ten_subjects_already_help(tmp_path, seed):
    matcher = Matcher().fit(saved(tmp_path, two_views(10, seed)))
    new = two_views(200, seed=50)
    plain = Matcher(method="none").fit(tmp_path / "features.npz")
    assert rank1(scores(matcher, new)) > rank1(scores(plain, new)) + 0.2


def test_where_learning_cant_help_the_plain_embedding_stays(tmp_path):
    matcher = Matcher().fit(saved(tmp_path, two_views(12, gap=0)))
    assert "plain X embedding is kept" in " ".join(matcher.account.lines())
    new = two_views(20, seed=50, gap=0)
    unit = new["X"] / np.linalg.norm(new["X"], axis=1, keepdims=True)
    np.testing.assert_allclose(scores(matcher, new), unit[20:] @ unit[:20].T, atol=2e-3)


def test_a_useless_channel_is_dropped_and_a_wide_one_is_compressed(tmp_path):
    data = two_views(60, width=20_000, gap=1)
    noise = np.random.default_rng(0).normal(size=(120, 30))
    matcher = Matcher().fit(saved(tmp_path, {**data, "noise": noise}))
    assert matcher.account.choices[-1] == "Dropped, as they didn't help: noise"
    assert matcher.embed_vectors(data["X"][:1]).nbytes <= 16 * 1024


def test_each_view_gets_its_own_preparation():
    faces = make_faces(30, ["photo"], n_images=2)
    samples = [
        replace(sample, view="negative", image=~sample.image) if i % 2 else sample
        for i, sample in enumerate(faces.samples)
    ]
    faces = replace(faces, samples=tuple(samples))
    matcher = Matcher("pixels").fit(faces)
    assert sum(line.endswith(": invert") for line in matcher.account.choices) == 1
    assert matcher.account.after.rank1 > matcher.account.before.rank1 + 0.5


def test_tiny_faces_are_restored_alike_from_a_file_and_from_a_store(
    real_data, tmp_path, monkeypatch
):
    faces = make_faces(30, ["photo"], n_images=2)
    tiny = [
        replace(s, view="lowres", image=s.image[2::8, 2::8], landmarks=(s.landmarks - 2) / 8)
        for s in faces.samples[1::2]
    ]
    faces = replace(faces, samples=(*faces.samples[::2], *tiny))
    monkeypatch.setattr(preparation, "PREPARATIONS", [])
    matcher = Matcher("sface").fit(faces)
    assert "Preparation of lowres: restore" in matcher.account.choices
    matcher.save(tmp_path / "tiny.cfm")
    streamed = Matcher.load(tmp_path / "tiny.cfm").embed(faces).templates
    store = FeatureStore.open(faces).for_features(matcher.model.gallery.features)
    np.testing.assert_allclose(streamed, matcher.embed(store).templates, atol=1e-3)


def test_the_normaliser_evens_out_the_spread_of_impostor_scores():
    own, other, new = np.random.default_rng(0).normal(size=(3, 500, 30)) * np.geomspace(5, 0.5, 30)
    own, other, new = (X / np.linalg.norm(X, axis=1, keepdims=True) for X in (own, other, new))
    factors = np.linalg.norm(Normaliser.fit(own, other, 10**9)(new), axis=1)
    typical = np.sqrt(np.mean((own @ other.T) ** 2))
    spreads = np.sqrt(np.mean((new @ other.T) ** 2, axis=1))
    np.testing.assert_allclose(factors, (spreads / typical) ** -0.5, rtol=1e-4)


def test_the_normalisers_axes_dont_span_the_training_templates():
    own, other = np.random.default_rng(0).normal(size=(2, 40, 500))
    basis = np.linalg.qr(Normaliser.fit(own, other, 40).axes)[0]
    shares = np.square(other @ basis).sum(axis=1) / np.square(other).sum(axis=1)
    assert shares.mean() < 0.4
    assert shares.max() < 0.7


@pytest.mark.parametrize("name", ["gamma", "relight"])
def test_a_shadowed_half_is_brought_nearer_to_the_lit_one(name):
    face = make_faces(1, ["photo"]).samples[0].image
    middle = face.shape[1] // 2
    shadowed = np.hstack([face[:, :middle], face[:, middle:] // 16])
    lit, dark = np.split(PREPARATIONS[name](shadowed), [middle], axis=1)
    assert dark.mean() > lit.mean() / 4
    assert dark.std() > 3 * shadowed[:, middle:].std()
