"""The learners beside scikit-learn, metric-learn and their own bare matrix products.

The features are synthetic, at the size of a CASIA NIR-VIS 2.0 training fold and above. Their
rank-1 compares two solvers on one problem, and says nothing about faces.
"""

import inspect

import numpy as np
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline

from benchmarks.harness import (
    Row,
    duration,
    faster,
    metric_learn_python,
    race,
    run_apart,
    under,
    within,
)
from crossface import HDA, KMCM2L, MCM2L
from crossface.learners import make_learner
from crossface.learners.triplet_loss import TripletLoss, same_subject_pairs
from crossface.learners.views import parse_views

FOLD = 2499, 6069, 357
LMNN_MIN_ITER = 50


def features(n_a, n_b, n_subjects, width=512, seed=0):
    """Stacked rows, subjects and views. The seed draws the subjects; the views stay the same."""
    world, random = np.random.default_rng(width), np.random.default_rng(seed)
    identity = world.standard_normal((48, width), np.float32) / 7
    nuisance = world.standard_normal((24, width), np.float32) / 4
    distortion = world.standard_normal((48, width), np.float32) / 14
    y = np.concatenate([np.arange(n_a), np.arange(n_b)]) % n_subjects
    view = np.repeat([0, 1], [n_a, n_b])
    faces = random.standard_normal((n_subjects, 48), np.float32)
    X = np.empty((len(y), width), np.float32)
    height = 2**23 // width
    for start in range(0, len(y), height):
        rows = slice(start, start + height)
        size = len(y[rows])
        face = faces[y[rows]] + 0.8 * random.standard_normal((size, 48), np.float32)
        X[rows] = face @ identity + random.standard_normal((size, 24), np.float32) @ nuisance
        X[rows] += random.standard_normal((size, width), np.float32)
        X[rows] += (view[rows, None] == 1) * (face @ distortion + 0.3)
    return X, y, view


def apart(code, **options):
    """Run code in a new process that has `features`."""
    preamble = f"import json, time, warnings\nimport numpy as np\n{inspect.getsource(features)}"
    return run_apart(f"{preamble}\nwarnings.simplefilter('ignore')\n{code}", **options)


def iteration(X, y, view, n_outputs):
    """The time of one loss and gradient over all triplets, and of its seven bare products."""
    a, b = parse_views(X, y, view)
    loss = TripletLoss(a, b, same_subject_pairs(a.subjects, b.subjects), 0.4, 1.0, None)
    random = np.random.default_rng(0)
    Wa, Wb = (random.standard_normal((v.width, n_outputs), np.float32) / 100 for v in (a, b))

    def products():
        U, V = a.X @ Wa, b.X @ Wb
        C = U @ V.T
        return a.X.T @ (C @ V), b.X.T @ (C.T @ U)

    return race(lambda: loss([Wa, Wb]), products, rounds=4)


def iterations_at_the_papers_sizes():
    wide = features(*FOLD, width=2000)
    ours, bare = iteration(*wide, 2000)
    yield within("MCM2L iteration, 2,000 dimensions", ours, "its bare products", bare, 1.25)
    # With each view's own anchors, a row has as many kernel values as its view has rows.
    _, y, view = wide
    random = np.random.default_rng(0)
    values = {v: random.random((n, n), np.float32) for v, n in enumerate(FOLD[:2])}
    ours, bare = iteration(values, {v: y[view == v] for v in values}, None, 1000)
    yield within("KMCM2L iteration, 1,000 dimensions", ours, "its bare products", bare, 1.25)


def metric_learn_lmnn():
    """Its default fit, cut off at the fewest iterations that it ever makes: a lower bound."""
    python = metric_learn_python()
    code = f"""
from metric_learn import LMNN
X, y, _ = features(*{FOLD})
start = time.perf_counter()
model = LMNN(max_iter={LMNN_MIN_ITER}, random_state=0).fit(X.astype(float), y)
print(json.dumps([time.perf_counter() - start, model.n_iter_, model.components_.tolist()]))"""
    seconds, n_iter, components = apart(code, python=python)[0]
    return seconds, seconds / n_iter, np.array(components).T


def against_lmnn():
    X, y, view = features(*FOLD)
    one, bare = iteration(X, y, view, 512)
    job = "MCM2L iteration, 2,499 + 6,069 × 512"
    yield within(job, one, "its seven bare products", bare, 1.25)
    peer, peer_iteration, weights = metric_learn_lmnn()
    yield faster(job, one, "metric-learn LMNN", peer_iteration, 5)

    test, *labels = features(358, 3580, 358, seed=1)
    peer_rank1 = max(
        make_learner("none", metric=metric)
        .fit(test @ weights, *labels)
        .score(test @ weights, *labels)
        for metric in ("cosine", "euclidean")
    )
    for learner in MCM2L(), KMCM2L():
        (ours,) = race(lambda learner=learner: learner.fit(X, y, view=view), rounds=1)
        rank1 = learner.score(test, *labels)
        yield Row(
            f"{type(learner).__name__} whole default fit, the same size",
            f"{duration(ours)}, held-out rank-1 {rank1:.1%}",
            f"metric-learn LMNN, cut off at {LMNN_MIN_ITER} of up to 1,000 iterations: "
            f"{duration(peer)}, {peer_rank1:.1%}",
            f"over {peer / ours:.0f}× faster",
            "≥ 5×, rank-1 no worse",
            peer / ours >= 5 and rank1 >= peer_rank1,
        )


def against_scikit_learn():
    X, y, view = features(*FOLD)
    ours, peer = race(
        lambda: HDA().fit(X, y, view=view), lambda: LinearDiscriminantAnalysis().fit(X, y), rounds=3
    )
    yield faster("HDA fit, 2,499 + 6,069 × 512", ours, "scikit-learn LDA", peer, 4)

    X, y, view = features(600, 600, 300, width=100_000)
    pipeline = make_pipeline(PCA(0.99), LinearDiscriminantAnalysis())
    ours, peer = race(lambda: HDA().fit(X, y, view=view), lambda: pipeline.fit(X, y), rounds=1)
    yield faster("HDA fit, 1,200 × 100,000", ours, "scikit-learn PCA + LDA", peer, 2)


def at_scale():
    for name, call in ("MCM2L, one iteration", "MCM2L(max_iter=1)"), ("KHDA", "KHDA()"):
        code = f"import crossface\ncrossface.{call}.fit(*features(25_000, 60_000, 3570))"
        yield under(f"{name}, 25,000 + 60,000 × 512: peak memory", apart(code)[1], 4)

    code = """
from crossface import HDA
X, y, view = features(500_000, 500_000, 100_000)
tenth = [part[y < 10_000] for part in (X, y, view)]
times = []
for rows in tenth, (X, y, view):
    start = time.perf_counter()
    HDA().fit(*rows)
    times.append(time.perf_counter() - start)
print(json.dumps([*times, (X.nbytes + tenth[0].nbytes) / 1e9]))"""
    (tenth, whole, inputs), peak = apart(code)
    yield within("HDA fit, 1M × 512", whole, "ten times a fit on 100,000 rows", 10 * tenth, 1.25)
    yield under("HDA fit, 1M × 512: peak memory beyond its input", peak - inputs, 1)


def run():
    yield from against_scikit_learn()
    yield from against_lmnn()
    yield from iterations_at_the_papers_sizes()
    yield from at_scale()
