import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import KernelCenterer

from crossface import HDA, KMCM2L, MCM2L
from crossface.errors import InputError
from crossface.learners import make_learner
from crossface.learners.descent import lbfgs, subgradient
from crossface.learners.triplet_loss import TripletLoss, same_subject_pairs
from crossface.learners.views import parse_views
from tests.learners.samples import (
    central_differences,
    draw_views,
    linear_part,
    ragged,
    scores,
)

PAPER = {"solver": "subgradient", "margin": None, "center": False, "metric": "euclidean"}


def triplets(D, focal_subjects, other_subjects, start, n_neighbors, n_impostors):
    """Each focal row's targets, nearest at the start, and its impostors, nearest now."""
    for i, subject in enumerate(focal_subjects):
        mates = [j for j in np.argsort(start[i]) if other_subjects[j] == subject]
        impostors = [k for k in np.argsort(D[i]) if other_subjects[k] != subject]
        for j in mates[:n_neighbors]:
            yield i, j, impostors[:n_impostors]


def literal_loss(U, V, ya, yb, mu=0.4, margin=1, sides="ab", n_neighbors=None, n_impostors=None):
    D = cdist(U, V, "sqeuclidean")
    pairs, hinges = set(), 0
    if "a" in sides:
        for i, j, impostors in triplets(D, ya, yb, D, n_neighbors, n_impostors):
            pairs.add((i, j))
            hinges += sum(max(0, margin + D[i, j] - D[i, k]) for k in impostors)
    if "b" in sides:
        for j, i, impostors in triplets(D.T, yb, ya, D.T, n_neighbors, n_impostors):
            pairs.add((i, j))
            hinges += sum(max(0, margin + D[i, j] - D[k, j]) for k in impostors)
    return mu * sum(D[pair] for pair in pairs) + (1 - mu) * hinges


def outputs(model, samples):
    return *model.transform(samples.X).values(), *samples.y.values()


@pytest.mark.parametrize("n_outputs", [2, 5])
@pytest.mark.parametrize("n_impostors", [None, 3, 100])
@pytest.mark.parametrize("sides", ["ab", "a", "b"])
@pytest.mark.usefixtures("tiny_blocks")
def test_the_fast_form_equals_a_triple_loop_and_finite_differences(n_outputs, n_impostors, sides):
    samples = ragged((4, 5))
    X, Y, ya, yb = samples.arrays()
    a, b = parse_views(*samples, None)
    targets = same_subject_pairs(a.subjects, b.subjects).keep("a" in sides, "b" in sides)
    loss = TripletLoss(a, b, targets, 0.3, 1.5, n_impostors)

    def literal(W):
        return literal_loss(X @ W[:4], Y @ W[4:], ya, yb, 0.3, 1.5, sides, None, n_impostors)

    W = np.random.default_rng(0).normal(size=(9, n_outputs)) / 2
    value, gradients = loss([W[:4], W[4:]])
    assert value == pytest.approx(literal(W))
    assert_allclose(np.concatenate(gradients), central_differences(literal, W), atol=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_single_precision_agrees_on_random_shapes(seed):
    random = np.random.default_rng(seed)
    counts = random.integers(0, 12, (2, 5)) + np.array([1, 1, 0, 0, 0])
    samples = draw_views(5, (3, 3), counts, seed=seed).map(np.float32)
    a, b = parse_views(*samples, None)
    loss = TripletLoss(a, b, same_subject_pairs(a.subjects, b.subjects), 0.4, 1, None)
    value, gradients = loss([np.eye(3, dtype=np.float32)] * 2)
    assert value == pytest.approx(literal_loss(*samples.arrays()), rel=1e-4)
    assert gradients[0].dtype == np.float32
    assert loss.n_triplets == sum(m * n * (len(a) - m + len(b) - n) for m, n in counts.T)


@pytest.mark.parametrize(
    ("name", "settings", "sides"),
    [
        ("mcm2l", {"init": "pca"}, "ab"),
        ("kmcm2l", {"init": "csr", "anchors": "own"}, "ab"),
        ("mmcm", {"focal_view": "a"}, "a"),
        ("mmcm", {}, "b"),
    ],
)
@pytest.mark.parametrize("limits", [{}, {"n_neighbors": 1}, {"n_neighbors": 2, "n_impostors": 3}])
def test_each_method_descends_its_literal_loss(name, settings, sides, limits):
    samples = ragged()
    model = make_learner(name, n_components=3, mu=0.3, max_iter=0, **PAPER, **settings, **limits)
    expected = literal_loss(*outputs(model.fit(*samples), samples), 0.3, sides=sides, **limits)
    assert model.loss_curve_ == pytest.approx([expected])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_subgradient_solver_takes_the_papers_steps():
    samples = ragged((3, 3))
    settings = {"init": "pca", "step": 1e-4, "max_step": 1.015e-4, **PAPER}
    X, Y, ya, yb = samples.map(lambda rows: rows - samples.stacked()[0].mean(axis=0)).arrays()
    W = np.array([linear_part(MCM2L(2, max_iter=0, **settings).fit(*samples), v) for v in "ab"])
    for step in 1e-4, 1.01e-4, 1.015e-4:
        W -= step * central_differences(lambda W: literal_loss(X @ W[0], Y @ W[1], ya, yb), W)
    model = MCM2L(2, max_iter=3, **settings).fit(*samples)
    assert_allclose([linear_part(model, view) for view in "ab"], W, atol=1e-8)
    assert model.n_iter_ == 3


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_papers_kernel_solver_steps_on_the_coefficients_of_kernel_values():
    samples = ragged((3, 4))
    X, Y, ya, yb = samples.arrays()
    settings = {"sigma": 1.5, "step": 1e-4, "max_step": 1e-4, **PAPER}
    start = KMCM2L(2, max_iter=0, **settings).fit_transform(*samples)
    kernels = [np.exp(-cdist(rows, rows, "sqeuclidean") / (2 * 1.5**2)) for rows in (X, Y)]
    Ka, Kb = (KernelCenterer().fit_transform(K) for K in kernels)

    def literal(A):
        return literal_loss(start["a"] + Ka @ A[: len(X)], start["b"] + Kb @ A[len(X) :], ya, yb)

    moved = -1e-4 * central_differences(literal, np.zeros((len(X) + len(Y), 2)))
    found = KMCM2L(2, max_iter=1, **settings).fit_transform(*samples)
    assert_allclose(found["a"] - start["a"], Ka @ moved[: len(X)], atol=1e-8)
    assert_allclose(found["b"] - start["b"], Kb @ moved[len(X) :], atol=1e-8)


@pytest.mark.parametrize("width", [3, 40])
def test_the_default_solver_minimises_the_regularised_loss(width):
    samples = draw_views(5, (width, width), noise=2).map(lambda rows: rows / width**0.5)
    settings = {"init": "pca", "margin": None, "regularization": 0.5, "coupling": 3, "tol": 1e-7}
    model = MCM2L(metric="euclidean", max_iter=999, **settings).fit(*samples)
    X, Y, ya, yb = samples.map(lambda rows: rows - rows.mean(axis=0)).arrays()
    n_triplets = 5 * 6 * (8 + 12)

    def objective(W):
        penalty = ((W - np.eye(width)) ** 2).sum() + 3 * ((W[0] - W[1]) ** 2).sum()
        return 10 / n_triplets * literal_loss(X @ W[0], Y @ W[1], ya, yb) + 0.5 * penalty

    W = np.array([linear_part(model, view) for view in "ab"])
    assert model.loss_curve_[-1] == pytest.approx(objective(W))
    assert np.all(np.diff(model.loss_curve_) < 0)
    nudges = np.random.default_rng(0).normal(size=(20, *W.shape)) * 0.01 / width
    for nudge in *nudges, 0.02 * (W - np.eye(width)), 0.02 * (W - W[::-1]):
        assert min(objective(W + nudge), objective(W - nudge)) > objective(W) - 1e-6


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_the_margin_is_a_share_of_the_distance_between_strangers(metric):
    samples = draw_views(5, noise=1)
    model = MCM2L(margin=0.3, metric=metric, solver="subgradient", max_iter=0).fit(*samples)
    U, V, ya, yb = outputs(model, samples)
    lengths = np.linalg.norm(np.concatenate([U, V]), axis=1, keepdims=True)
    scale = lengths if metric == "cosine" else np.sqrt(np.mean(lengths**2))
    U, V = np.split(np.concatenate([U, V]) / scale / np.sqrt(2), [len(U)])
    assert model.loss_curve_[0] == pytest.approx(literal_loss(U, V, ya, yb, margin=0.3))


def test_lmnn_has_one_map_and_the_pooled_literal_loss():
    samples = draw_views(5, (3, 3))
    model = make_learner("lmnn", n_neighbors=2, margin=None, regularization=0.1).fit(*samples)
    W = linear_part(model, "a")
    assert_allclose(linear_part(model, "b"), W)
    X, y, _ = samples.stacked()
    start, D = cdist(X, X), cdist(X @ W, X @ W, "sqeuclidean")
    listed = [(i, j, ks) for i, j, ks in triplets(D, y, y, start, 3, None) if i != j]
    loss = sum(D[i, j] + np.maximum(0, 1 + D[i, j] - D[i, ks]).sum() for i, j, ks in listed) / 2
    expected = 10 / (50 * 20) * loss + 0.1 * 2 * ((W - np.eye(3)) ** 2).sum()
    assert model.loss_curve_[-1] == pytest.approx(expected)
    assert model.loss_curve_[-1] < 0.7 * model.loss_curve_[0]


@pytest.mark.parametrize("width", [6, 80])
@pytest.mark.parametrize(("init", "twin"), [("hda", {}), ("csr", {}), ("pca", {"center": False})])
def test_each_start_is_the_closed_form_of_its_name(init, twin, width):
    train, test = ragged((width, width)), draw_views(4, (width, width), seed=1)
    start = MCM2L(3, init=init, max_iter=0, **twin).fit(*train)
    closed_form = make_learner(init, n_components=3).fit(*train)
    assert_allclose(scores(start, test), scores(closed_form, test), atol=1e-7)


@pytest.mark.parametrize("learner", [MCM2L, KMCM2L])
def test_views_of_one_width_but_unrelated_columns_get_a_map_each(learner):
    train, test = (draw_views(60, (8, 8), related=False, seed=seed) for seed in (0, 1))
    assert HDA().fit(*train).score(*test) < 0.2
    assert learner().fit(*train).score(*test) > 0.7


def test_the_automatic_start_drops_the_ridge_that_clean_data_does_not_need():
    train, test = (draw_views(60, (8, 12), noise=0.02, seed=seed) for seed in (0, 1))
    for samples in train, test:
        samples.X["a"] *= np.geomspace(1, 0.05, 8)
    cautious, chosen = (MCM2L(init=init).fit(*train).score(*test) for init in ("csr", "auto"))
    assert chosen > cautious + 0.1


def test_training_improves_on_the_start_for_new_subjects():
    bend = np.eye(12) + np.random.default_rng(0).normal(size=(12, 12)) / 5
    train, test = (draw_views(200, (12, 12), seed=seed) for seed in (0, 1))
    train.X["b"], test.X["b"] = train.X["b"] @ bend, test.X["b"] @ bend
    start, trained = (MCM2L(init="hda", max_iter=n).fit(*train).score(*test) for n in (0, 200))
    assert trained > start + 0.03


def test_a_solver_that_fails_says_so():
    samples = draw_views(noise=1)
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        MCM2L(max_iter=1).fit(*samples)
    with pytest.raises(InputError, match=r"diverged.*lower step"):
        MCM2L(step=1, max_step=1, **PAPER).fit(*samples)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("mcm2l", {"init": "pca"}), ("kmcm2l", {}), ("kmcm2l", {"anchors": "own", "max_iter": 3000})],
)
@pytest.mark.parametrize("unit", [1e-3, 1e3])
@pytest.mark.filterwarnings("error")
def test_the_papers_settings_converge_on_features_of_any_scale(name, settings, unit):
    samples = draw_views(15, (40, 40), (1, 1), noise=2).map(lambda rows: unit * rows)
    settings = {**PAPER, "margin": 0.5, "init": "csr", "max_iter": 2000, **settings}
    model = make_learner(name, n_components=450, **settings).fit(*samples)
    assert 0 < model.n_iter_ < model.max_iter
    assert model.loss_curve_[-1] < 0.2 * model.loss_curve_[0]


def test_steps_too_short_to_learn_are_not_called_convergence():
    with pytest.warns(ConvergenceWarning):
        model = MCM2L(step=1e-12, max_step=1e-9, **PAPER).fit(*draw_views(noise=1))
    assert model.n_iter_ == model.max_iter


@pytest.mark.parametrize("limit", [None, 0.001])
def test_the_subgradient_solver_stops_at_a_kink(limit):
    def objective(x):
        return 1 + np.abs(x - 1).sum(), np.sign(x - 1)

    descent = subgradient(objective, np.array([0.7, 1.2]), 9999, 1e-5, 0.001, limit)
    assert descent.converged
    assert_allclose(descent.point, 1, atol=0.002)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_mmcm_takes_the_same_first_step_as_mcm2l():
    samples = draw_views(noise=1)

    def move(name, **settings):
        models = (make_learner(name, max_iter=n, init="pca", **PAPER, **settings) for n in (1, 0))
        return np.subtract(*(linear_part(model.fit(*samples), "a") for model in models))

    # With μ = 0, MCM²L's loss is the sum of MMCM's two.
    halves = [move("mmcm", mu=0, focal_view=view) for view in "ab"]
    assert np.abs(halves[0]).max() > 1e-3
    assert_allclose(sum(halves), move("mcm2l", mu=0), atol=1e-9)


def test_lbfgs_finds_the_bottom_of_a_curved_valley():
    descent = lbfgs(lambda x: (rosen(x), rosen_der(x)), np.zeros(4), max_iter=100, tol=1e-9)
    assert_allclose(descent.point, 1, atol=1e-5)
