"""Verification metrics at scale, beside scikit-learn and pyeer."""

import inspect

import numpy as np
from sklearn.metrics import roc_curve

from benchmarks.harness import faster, peer_python, race, run_apart, under
from crossface.metrics import Verification


def make_scores(n_genuine, n_impostor):
    rng = np.random.default_rng(0)
    return rng.normal(3, 1, n_genuine), rng.normal(0, 1, n_impostor)


def every_metric(genuine, impostor):
    scores = Verification(genuine, impostor)
    return {
        "eer": scores.eer(),
        "auc": scores.auc(),
        "tar": [scores.tar(10.0**-power) for power in range(1, 7)],
        "verification_rate": scores.verification_rate(),
        "roc_and_det_points": len(scores.curve().fmr),
    }


PRELUDE = f"import json, time\nimport numpy as np\n{inspect.getsource(make_scores)}\n"

PYEER = """
from pyeer.eer_info import get_eer_stats
genuine, impostor = (scores.tolist() for scores in make_scores(100_000, 9_900_000))
start = time.perf_counter()
stats = get_eer_stats(genuine, impostor)
print(json.dumps([time.perf_counter() - start, float(stats.eer)]))
"""

HUNDRED_MILLION = f"""
from crossface.metrics import Verification
{inspect.getsource(every_metric)}
every_metric(*make_scores(1_000_000, 99_000_000))
"""


def beside_scikit_learn(genuine, impostor):
    pooled = np.concatenate([genuine, impostor])
    labels = np.arange(len(pooled)) < len(genuine)
    return race(
        lambda: every_metric(genuine, impostor), lambda: roc_curve(labels, pooled), rounds=2
    )


def run():
    job = "All verification metrics, 10 million scores"
    usual = make_scores(100_000, 9_900_000)
    ours, peer = beside_scikit_learn(*usual)
    yield faster(f"{job}, 1% genuine", ours, "scikit-learn `roc_curve`", peer, 3)

    # pyeer imports pkg_resources, which setuptools has since dropped.
    python = peer_python("pyeer", "pyeer==0.5.6", "setuptools<80")
    (peer, eer), _ = run_apart(PRELUDE + PYEER, python)
    assert abs(eer - every_metric(*usual)["eer"]) < 1e-4
    yield faster(f"{job}, 1% genuine", ours, "pyeer", peer, 10)

    ours, peer = beside_scikit_learn(*make_scores(5_000_000, 5_000_000))
    yield faster(f"{job}, half genuine", ours, "scikit-learn `roc_curve`", peer, 3)

    _, peak = run_apart(PRELUDE + HUNDRED_MILLION)
    yield under("The same for 100 million float64 scores, themselves included", peak, 2)
