"""The default matcher beside its peers: `python -m benchmarks.accuracy [TABLE]...`.

The tables are accuracy, thresholds, unlabelled, few, degraded, lighting and harm.
"""

import os
import sys
import warnings
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import islice, product, starmap

import numpy as np

from benchmarks import open_set, peers
from benchmarks.hard_views import SPOILERS, hard_view
from benchmarks.harness import real_data
from crossface import Matcher
from crossface.datasets import load_dataset
from crossface.errors import InputError
from crossface.matcher import FeatureStore
from crossface.metrics import Verification, rank_rate, split_scores

REAL_SETS = ("cufs", "caricature", "lfw-lowres", "profile")
GALLERY_VIEWS = ("photo", "lit")
RATES = (0.01, 0.001)
N_SPLITS = 10


def load(name):
    return (
        hard_view(name) if name in SPOILERS else load_dataset(real_data() / name / "manifest.csv")
    )


def compare(templates, dataset):
    """Every probe's scores against every photo, and their subjects. A zero row has failed."""
    photo, templates = np.isin(dataset.views, GALLERY_VIEWS), templates.astype(np.float32)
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


def apart(store):
    """Half of the subjects' photos, and the other half's probes."""
    half = draw(store, len(set(store.dataset.subjects)) // 2, seed=0)
    return store.take(half == (store.dataset.views == "photo"))


def labelled_only(store, rows):
    """The store with no subject outside some rows. It shares the features."""
    store.extract([])
    records = (
        record if kept else replace(record, sample=replace(record.sample, subject=""))
        for record, kept in zip(store.records, rows, strict=True)
    )
    return replace(store, records=tuple(records))


@cache
def opened(name):
    """A set's store. The tables share it, so that each image's features are extracted once."""
    return FeatureStore.open(load(name))


def split(name):
    store = opened(name)
    return store.training(), store.take(store.dataset.splits == "test")


@cache
def default_matcher(name):
    return Matcher().fit(split(name)[0])


def tested(matcher, test):
    """Rank-1 and TAR, then the FMR as a multiple of each of `RATES`, then the last one's TAR."""
    is_photo = np.isin(test.dataset.views, GALLERY_VIEWS)
    probes, photos = test.take(~is_photo), test.take(is_photo)
    compared = matcher.compare(probes, photos), probes.dataset.subjects, photos.dataset.subjects
    rates = Verification(*split_scores(*compared))
    found = [rates.rates(matcher.threshold(fmr)) for fmr in RATES]
    ratios = (fmr / target for (fmr, _), target in zip(found, RATES, strict=True))
    return rank_rate(*compared), rates.tar(0.001), *ratios, 1 - found[-1][1]


def accuracy_cell(found):
    return "" if found is None else f"{100 * found[0]:.1f} / {100 * found[1]:.1f}"


def cells(found):
    return f"{accuracy_cell(found)} | {found[2]:.2f}, {found[3]:.2f} | {100 * found[4]:.1f}"


def peer_figures(dataset, has_files):
    train, test = dataset.splits == "train", dataset.splits == "test"
    new = dataset.take(test)
    yield figures(peers.tutorial_embeddings(new), new) if has_files else None
    careful = peers.careful_embeddings(dataset)
    yield figures(careful[test], new)
    # The best on the test subjects, which flatters the peers.
    learnt = peers.learnt_embeddings(careful, dataset, train)
    yield np.max([figures(peers.normalize(X[test]), new) for X in learnt], axis=0)


def accuracy():
    print("| Set | OpenCV | OpenCV, with care | Best learnt peer ", end="")
    print("| Untrained | No labels | Labels | FMR ÷ target |\n" + "|---" * 8 + "|")
    for name in (*REAL_SETS, *SPOILERS):
        train, test = split(name)

        def ours(matcher, test=test):
            return tested(matcher, test)

        matcher = default_matcher(name)
        row = [*peer_figures(opened(name).dataset, name in REAL_SETS), ours(Matcher())]
        row.append(ours(Matcher(unpaired=True).fit(apart(train))))
        row.append(ours(matcher))
        ratios = f"{row[-2][3]:.1f}, {row[-1][3]:.1f}"
        print(f"| {name} | {' | '.join(map(accuracy_cell, row))} | {ratios} |", flush=True)
        print(name, *matcher.account.choices, sep="\n  ", file=sys.stderr)
        if name == "lfw-lowres":
            print(open_set.measure(matcher), file=sys.stderr)


def thresholds():
    print("\n| Set | Training subjects | FMR ÷ target, at 1% | at 0.1% |\n|---|---|---|---|")
    for name in REAL_SETS:
        store = opened(name)
        for n_subjects in (len(set(store.training().dataset.subjects)), 20):
            ratios = []
            for seed in range(N_SPLITS):
                trained = draw(store, n_subjects, seed)
                matcher, new = Matcher().fit(store.take(trained)), store.take(~trained)
                ratios.append(tested(matcher, new)[2:4])
            spans = (
                f"{r.mean():.2f} ({r.min():.2f} to {r.max():.2f})" for r in np.transpose(ratios)
            )
            print(f"| {name} | {n_subjects} | {' | '.join(spans)} |", flush=True)


def print_header(*names):
    columns = (f"{name} | FMR ÷ target | TAR" for name in names)
    print(f"\n| Set | {' | '.join(columns)} |\n" + "|---" * (1 + 3 * len(names)) + "|")


def unlabelled(names=(*REAL_SETS, *SPOILERS)):
    print_header("Different people")
    for name in names:
        train, test = split(name)
        matcher = Matcher(unpaired=True).fit(apart(train))
        print(f"| {name} | {cells(tested(matcher, test))} |", flush=True)


def few(names=REAL_SETS):
    print_header("Ten labelled", "And the rest unlabelled")
    for name in names:
        train, test = split(name)
        found = []
        # A point is one probe on cufs, so one draw says little there.
        for seed in range(3 if name == "cufs" else 1):
            ten = draw(train, 10, seed)
            stores = train.take(ten), labelled_only(train, ten)
            found.append([tested(Matcher().fit(each), test) for each in stores])
        print(f"| {name} | {' | '.join(map(cells, np.mean(found, axis=0)))} |", flush=True)


def degraded():
    """Train on sharp photos alone, and test on the real tiny probes."""
    print_header("From photos alone")
    train, test = split("lfw-lowres")
    matcher = Matcher(degrade="size=32").fit(train.take(train.dataset.views == "photo"))
    samples = (
        s if s.view == "photo" else replace(s, view="degraded") for s in test.dataset.samples
    )
    test = FeatureStore.open(replace(test.dataset, samples=tuple(samples)))
    print(f"| lfw-lowres | {cells(tested(matcher, test))} |", flush=True)


def ranked(matcher, test):
    """Rank-1 and TAR, which need no threshold. The store keeps the features."""
    matcher.embed(test)
    is_photo = np.isin(test.dataset.views, GALLERY_VIEWS)
    probes, photos = test.take(~is_photo), test.take(is_photo)
    compared = matcher.compare(probes, photos), probes.dataset.subjects, photos.dataset.subjects
    return rank_rate(*compared), Verification(*split_scores(*compared)).tar(0.001)


def networks():
    return {"sface": None, "mobileface": f"arcface:{real_data().parent}/models/mobileface.onnx"}


def lighting():
    """Five folds of four people. Rank-1 is among a fold, and the TAR is of all folds' scores."""
    store, data = opened("lighting"), opened("lighting").dataset
    is_lit, careful = data.views == "lit", peers.careful_embeddings(data, gamma=0.4)
    scored = defaultdict(list)
    for people in np.array_split(np.unique(data.subjects), 5):
        test = np.isin(data.subjects, people)
        lda = peers.normalize(next(islice(peers.learnt_embeddings(careful, data, ~test), 1, None)))
        scored["OpenCV, gamma 0.4 and LDA"].append(compare(lda[test], data.take(test)))
        probes, photos = store.take(test & ~is_lit), store.take(test & is_lit)
        for name, network in networks().items():
            trained = Matcher(network, gallery_view="lit").fit(store.take(~test))
            for how, matcher in (("untrained", Matcher(network)), ("trained", trained)):
                matcher.embed(store.take(test))
                subjects = probes.dataset.subjects, photos.dataset.subjects
                scored[f"{name}, {how}"].append((matcher.compare(probes, photos), *subjects))
    print(f"\nFaces found: {store.usable.mean():.1%}\n\n| Matcher | Rank-1 / TAR |\n|---|---|")
    for name, folds in scored.items():
        rates = Verification(*map(np.concatenate, zip(*starmap(split_scores, folds), strict=True)))
        found = np.mean(list(starmap(rank_rate, folds))), rates.tar(0.001)
        print(f"| {name} | {accuracy_cell(found)} |", flush=True)


def harm(names=REAL_SETS):
    """Training beside the untrained matcher, from few people and many, with labels and without."""
    print("\n| Set | Network | Untrained | 10 | 20 | All | 10, no labels | 20, no labels ", end="")
    print("| All, no labels |\n" + "|---" * 9 + "|")
    for name, (label, network) in product(names, networks().items()):
        train, test = split(name)
        row = [ranked(Matcher(network), test)]
        for unpaired, n_subjects in product((False, True), (10, 20, len(train))):
            few = train.take(draw(train, n_subjects, seed=0))
            try:
                row.append(ranked(Matcher(network, unpaired=unpaired).fit(few), test))
            except InputError as error:
                print(error, file=sys.stderr)
                row.append(None)
        print(f"| {name} | {label} | {' | '.join(map(accuracy_cell, row))} |", flush=True)


if __name__ == "__main__":
    os.environ.setdefault("CROSSFACE_MODELS", str(real_data().parent / "models"))
    warnings.filterwarnings("ignore", module="sklearn")  # Its peers dislike two images a subject.
    every = accuracy, thresholds, unlabelled, few, degraded, lighting, harm
    tables = {each.__name__: each for each in every}
    for table in sys.argv[1:] or tables:
        tables[table]()
