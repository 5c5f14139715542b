"""What the checks on each image cost and buy: `python -m benchmarks.safeguards [TABLE]...`.

The tables are accepts, tails, quality and cost.
"""

import os
import sys
import time
from copy import copy
from dataclasses import replace

import numpy as np

from benchmarks.accuracy import REAL_SETS, default_matcher, draw, split, tested
from benchmarks.conditions import in_gray
from benchmarks.hard_views import SPOILERS
from benchmarks.harness import real_data
from crossface import Matcher
from crossface.datasets import Dataset, load_dataset
from crossface.features.records import Record, extract, vectors_of
from crossface.matcher import FeatureStore
from crossface.model.embed import embed
from crossface.vision.images import read_image

N_DRAWS = 10
LOW_RATES = (1e-4, 1e-5)


def sides(matcher, test):
    probes, photos = (test.take(test.dataset.views == view) for view in matcher.views)
    return probes, photos, np.equal.outer(probes.dataset.subjects, photos.dataset.subjects)


def unstated(store):
    """The same images and features, with no view."""
    records = tuple(replace(each, sample=replace(each.sample, view="")) for each in store.records)
    return [replace(store, records=records)]


def true_accepts(matcher, test):
    """At the model's own threshold: unchecked, checked, swapped with no views, and turned."""
    probes, photos, same = sides(matcher, test)
    checked = matcher.compare(probes, photos)
    unchecked = copy(matcher)
    unchecked._model = replace(matcher.model, view_classifier=None)
    turned = [
        np.rot90(read_image(s.image), 1 + i % 3) for i, s in enumerate(probes.dataset.samples)
    ]
    matrices = (
        unchecked.compare(probes, photos),
        checked,
        matcher.compare(unstated(photos), unstated(probes)).T,
        matcher.compare(turned, photos),
    )
    return [100 * np.mean(each[same] >= matcher.threshold()) for each in matrices]


def accepts():
    print("| Set | FMR ÷ target | Unchecked | Checked | Swapped, views unstated | Turned |")
    print("|---" * 6 + "|")
    for name in (*REAL_SETS, *SPOILERS):
        matcher, test = default_matcher(name), split(name)[1]
        ratios = ", ".join(f"{x:.2f}" for x in tested(matcher, test)[2:4])
        row = " | ".join(f"{x:.1f}" for x in true_accepts(matcher, test))
        print(f"| {name} | {ratios} | {row} |", flush=True)


def low_rates(train, test, others=None):
    """From 30 subjects: FMR ÷ target, and true accepts ÷ the best in hindsight."""
    found = []
    for seed in range(N_DRAWS):
        matcher = Matcher().fit(train.take(draw(train, 30, seed)))
        probes, photos, same = sides(matcher, test)
        scores = matcher.compare(probes, photos)
        genuine, impostor = scores[same], scores[~same]
        if others:
            impostor = np.append(impostor, matcher.compare(probes, others))
        ranked = np.sort(impostor)[::-1]
        found.append([])
        for fmr in LOW_RATES:
            threshold, best = matcher.threshold(fmr), ranked[int(fmr * len(ranked))]
            share = np.mean(genuine >= threshold) / np.mean(genuine > best)
            found[-1] += [np.mean(impostor >= threshold) / fmr, share]
    cells = (f"{ratio:.1f} | {share:.0%}" for ratio, share in np.mean(found, axis=0).reshape(-1, 2))
    return f"{len(impostor):,} | {' | '.join(cells)}"


def gray_strangers(n_people):
    samples = load_dataset(real_data() / "strangers", one_view=True).samples[-n_people:]
    gray = in_gray(lambda pixels, _: pixels)
    return FeatureStore.open(
        Dataset(tuple(replace(s, image=gray(read_image(s.image), None)) for s in samples))
    )


def tails():
    columns = " | ".join(f"FMR ÷ target at {fmr:g} | True accepts" for fmr in LOW_RATES)
    print(f"\n| Set | Impostor pairs | {columns} |\n" + "|---" * 6 + "|")
    print(f"| cufs | {low_rates(*split('cufs'))} |", flush=True)
    print(f"| lfw-lowres | {low_rates(*split('lfw-lowres'), gray_strangers(1000))} |", flush=True)


def errors_after_rejection(matcher, test, shares=(0, 0.1, 0.2, 0.4)):
    """The miss rate once the true pairs of lowest quality are set aside."""
    probes, photos, same = sides(matcher, test)
    missed = matcher.compare(probes, photos)[same] < matcher.threshold()
    pair_quality = np.minimum.outer(*(matcher.embed(each).qualities for each in (probes, photos)))
    missed = missed[np.argsort(pair_quality[same], kind="stable")]
    return " | ".join(f"{100 * missed[int(share * len(missed)) :].mean():.1f}" for share in shares)


def quality():
    print("\n| Set | None rejected | 10% | 20% | 40% |\n|---|---|---|---|---|")
    for name in ("caricature", "lfw-lowres"):
        cells = errors_after_rejection(default_matcher(name), split(name)[1])
        print(f"| {name} | {cells} |", flush=True)


def added_time(matcher, samples, rounds=5):
    """The processor time that the checks add outside the network, as a share of the whole."""
    model, encoder = matcher.model, matcher.model.gallery

    def bare(records):
        extract(model.locator, records, encoder.features)
        encoder.encode(lambda feature: vectors_of(records, feature))

    def checked(records):
        list(embed(model, records, model.views[-1]))

    best = {bare: np.full(len(samples), np.inf), checked: np.full(len(samples), np.inf)}
    for _ in range(rounds):
        for i, sample in enumerate(samples):
            for job, times in best.items():
                start = time.thread_time()
                job([Record(replace(sample, view=""))])
                times[i] = min(times[i], time.thread_time() - start)
    return best[checked].sum() / best[bare].sum() - 1


def cost():
    for name in ("cufs", "lfw-lowres"):
        test = split(name)[1]
        photos = test.take(test.dataset.views == "photo").dataset.samples[:30]
        print(f"{name}: the checks add {added_time(default_matcher(name), photos):.1%}")


if __name__ == "__main__":
    os.environ.setdefault("CROSSFACE_MODELS", str(real_data().parent / "models"))
    tables = {each.__name__: each for each in (accepts, tails, quality, cost)}
    for table in sys.argv[1:] or tables:
        tables[table]()
