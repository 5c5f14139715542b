"""The default matcher beside its peers: `python -m benchmarks.accuracy [accuracy] [thresholds]`."""

import os
import sys
import warnings

import numpy as np

from benchmarks import open_set, peers
from benchmarks.hard_views import SPOILERS, hard_view
from benchmarks.harness import real_data
from crossface import Matcher
from crossface.datasets import load_dataset
from crossface.matcher import FeatureStore
from crossface.metrics import Verification, rank_rate, split_scores

REAL_SETS = ("cufs", "lfw-lowres")
RATES = (0.01, 0.001)
N_DRAWS, N_SPLITS = 5, 10


def load(name):
    return (
        hard_view(name) if name in SPOILERS else load_dataset(real_data() / name / "manifest.csv")
    )


def compare(templates, dataset):
    """Every probe's scores against every photo, and their subjects. A zero row has failed."""
    photo, templates = dataset.views == "photo", templates.astype(np.float32)
    failed = ~templates.any(axis=1)
    scores = templates[~photo] @ templates[photo].T
    scores[failed[~photo]] = scores[:, failed[photo]] = -np.inf
    return scores, dataset.subjects[~photo], dataset.subjects[photo]


def figures(templates, dataset):
    compared = compare(templates, dataset)
    return rank_rate(*compared), Verification(*split_scores(*compared)).tar(0.001)


def draw(store, n_subjects, seed):
    """Which rows belong to a seeded draw of subjects."""
    subjects = store.dataset.subjects
    return np.isin(
        subjects, np.random.default_rng(seed).permutation(np.unique(subjects))[:n_subjects]
    )


def peer_figures(dataset, has_files):
    train, test = dataset.splits == "train", dataset.splits == "test"
    tested = dataset.take(test)
    yield figures(peers.tutorial_embeddings(tested), tested) if has_files else None
    careful = peers.careful_embeddings(dataset)
    yield figures(careful[test], tested)
    # The best on the test subjects, which flatters the peers.
    learnt = peers.learnt_embeddings(careful, dataset, train)
    yield np.max([figures(peers.normalize(X[test]), tested) for X in learnt], axis=0)


def accuracy():
    print("| Set | OpenCV | OpenCV, with care | Best learnt peer | Untrained | 10 | 20 | All |")
    print("|---" * 8 + "|")
    for name in (*REAL_SETS, *SPOILERS):
        store = FeatureStore.open(load(name))
        train, test = store.training(), store.take(store.dataset.splits == "test")

        def ours(matcher, test=test):
            return figures(matcher.embed(test).templates, test.dataset)

        matcher = Matcher().fit_rows(train)
        row = [*peer_figures(store.dataset, name in REAL_SETS), ours(Matcher())]
        for n_subjects in (10, 20):
            draws = (train.take(draw(train, n_subjects, seed)) for seed in range(N_DRAWS))
            row.append(np.mean([ours(Matcher().fit_rows(few)) for few in draws], axis=0))
        row.append(ours(matcher))
        cells = (
            "" if pair is None else f"{100 * pair[0]:.1f} / {100 * pair[1]:.1f}" for pair in row
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        print(name, *matcher.account.choices, sep="\n  ", file=sys.stderr)
        if name == "lfw-lowres":
            print(open_set.measure(matcher), file=sys.stderr)


def thresholds():
    print("\n| Set | Training subjects | FMR ÷ target, at 1% | at 0.1% |\n|---|---|---|---|")
    for name in REAL_SETS:
        store = FeatureStore.open(load(name))
        for n_subjects in (len(set(store.training().dataset.subjects)), 20):
            ratios = []
            for seed in range(N_SPLITS):
                trained = draw(store, n_subjects, seed)
                matcher, new = Matcher().fit_rows(store.take(trained)), store.take(~trained)
                compared = compare(matcher.embed(new).templates, new.dataset)
                rates = Verification(*split_scores(*compared))
                ratios.append([rates.rates(matcher.threshold(fmr))[0] / fmr for fmr in RATES])
            cells = (
                f"{r.mean():.2f} ({r.min():.2f} to {r.max():.2f})" for r in np.transpose(ratios)
            )
            print(f"| {name} | {n_subjects} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    os.environ.setdefault("CROSSFACE_MODELS", str(real_data().parent / "models"))
    warnings.filterwarnings("ignore", module="sklearn")  # Its peers dislike two images a subject.
    tables = {"accuracy": accuracy, "thresholds": thresholds}
    for table in sys.argv[1:] or tables:
        tables[table]()
