import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.decomposition import KernelPCA
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel

from crossface import HDA, KHDA, KMCM2L
from crossface.learners import make_learner
from tests.learners.samples import Samples, assert_same_metric, draw_views, scores


def test_kpca_is_scikit_learns():
    X, y, view = draw_views().stacked()
    new, _, new_view = draw_views(seed=1).stacked()
    ours = make_learner("kpca", n_components=4, sigma=3).fit(X, y, view).transform(new, new_view)
    assert_same_metric(ours, KernelPCA(4, kernel="rbf", gamma=1 / 18).fit(X).transform(new))


@pytest.mark.parametrize(
    ("name", "twin", "settings", "own"),
    [
        ("khda", "hda", {"shrinkage": 0.5, "n_components": 8}, False),
        ("kda", "lda", {"shrinkage": 0.5}, False),
        ("kcsr", "csr", {}, False),
        ("kcsr", "csr", {"n_components": 4}, True),
        ("kcca", "cca", {}, True),
        ("kmcm2l", "mcm2l", {"init": "pca", "n_components": 8}, False),
        ("kmcm2l", "mcm2l", {"init": "csr", "max_iter": 0}, True),
    ],
)
def test_a_kernel_method_is_its_twin_on_scikit_learns_feature_map(name, twin, settings, own):
    train, test = draw_views(), draw_views(seed=1)
    model = make_learner(name, sigma=3, **settings)
    if own and name != "kcca":
        model.set_params(anchors="own")
    means = {view: rows.mean(axis=0) * (name != "kda") for view, rows in train.X.items()}
    anchors = {view: rows - means[view] for view, rows in train.X.items()}
    if not own:
        anchors = dict.fromkeys("ab", np.concatenate(list(anchors.values())))

    def mapped(samples):
        X = {}
        for view, Z in anchors.items():
            nystroem = Nystroem(gamma=1 / 18, n_components=len(Z), random_state=0).fit(Z)
            X[view] = nystroem.transform(samples.X[view] - means[view])
        return Samples(X, samples.y)

    expected = scores(make_learner(twin, **settings).fit(*mapped(train)), mapped(test))
    assert_allclose(scores(model.fit(*train), test), expected, atol=1e-5)


def test_bandwidth_is_in_units_of_the_distance_between_rows():
    samples = draw_views()
    X = samples.stacked()[0]
    kernel = make_learner("kpca", bandwidth=0.7).fit(*samples).projection_.stages[1]
    assert kernel.sigma == pytest.approx(0.7 * np.sqrt(cdist(X, X, "sqeuclidean").mean()))


@pytest.mark.parametrize("learner", [KHDA, KMCM2L])
def test_many_rows_are_mapped_on_a_seeded_draw_of_anchors(learner):
    train, test = draw_views(60), draw_views(30, seed=1)
    first, again, other = (learner(max_anchors=40, random_state=s).fit(*train) for s in (0, 0, 1))
    assert len(first.projection_.stages[1].anchors) == 40
    assert_allclose(scores(first, test), scores(again, test))
    assert not np.allclose(scores(first, test), scores(other, test))
    assert first.score(*test) > learner().fit(*train).score(*test) - 0.05


def test_the_split_map_is_exact_at_the_anchors_and_beats_nystroem_between_new_rows():
    train, test = (draw_views(5, (60, 60), (1, 1), seed=seed) for seed in (0, 1))
    centering, split = KHDA().fit(*train).projection_.stages[:2]
    rows, gamma = centering["a"](test.X["a"]), 0.5 / split.sigma**2
    assert_allclose(split(rows) @ split(split.anchors).T, rbf_kernel(rows, split.anchors, gamma))
    plain = Nystroem(gamma=gamma, n_components=10).fit(split.anchors).transform(rows)
    ours, theirs = (np.abs(M @ M.T - rbf_kernel(rows, gamma=gamma)) for M in (split(rows), plain))
    assert ours.max() < 0.2 * theirs.max()


@pytest.mark.parametrize("learner", [KHDA, KMCM2L])
def test_a_kernel_matches_what_no_linear_map_can(learner):
    def mirrored(seed):
        """A row's sign says nothing of its subject."""
        random = np.random.default_rng(seed)
        samples = draw_views(80, (4, 4), (3, 3), seed=seed)
        faces = random.normal(size=(80, 4))
        for view, y in samples.y.items():
            samples.X[view] = faces[y] * random.choice([-1, 1], (len(y), 1))
            samples.X[view] += 0.05 * random.normal(size=(len(y), 4))
        samples.X["a"], samples.y["a"] = samples.X["a"][:40], samples.y["a"][:40]
        return samples

    train, test = mirrored(0), mirrored(1)
    assert learner(bandwidth=1).fit(*train).score(*test) > HDA().fit(*train).score(*test) + 0.1
