"""One model for two probe views, against a model for each: `python -m benchmarks.many_views`.

A third of each caricature subject's photos are shrunk, and make the third view.
"""

import os
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.conditions import shrink
from benchmarks.harness import real_data
from crossface import Gallery, Matcher
from crossface.datasets import Dataset, load_dataset
from crossface.matcher import FeatureStore
from crossface.metrics import rank_rate
from crossface.vision.images import read_image

TINY_WIDTH = 32


def three_views():
    seen, samples = Counter(), []
    for sample in load_dataset(real_data() / "caricature").samples:
        seen[sample.subject] += sample.view == "photo"
        if sample.view == "photo" and seen[sample.subject] % 3 == 0:
            tiny = shrink(TINY_WIDTH)(read_image(sample.image), None)
            sample = replace(sample, image=tiny, view="tiny")
        samples.append(sample)
    return FeatureStore.open(Dataset(tuple(samples), "caricature"))


def rank1(matcher, probes, gallery):
    scores = matcher.compare(probes, gallery)
    return 100 * rank_rate(scores, probes.dataset.subjects, gallery.dataset.subjects)


def searched(gallery, probes):
    answers = gallery.identify_all(probes, top=1)
    firsts = [getattr(each, "candidates", [None])[0] for each in answers]
    return 100 * np.mean(
        np.equal([each and each.subject for each in firsts], probes.dataset.subjects)
    )


def main():
    store = three_views()
    train, test = store.training(), store.take(store.dataset.splits == "test")
    one = Matcher().fit(train)
    photos = test.take(test.dataset.views == "photo")
    is_first = np.isin(np.arange(len(photos)), np.unique(photos.dataset.subjects, True)[1])
    print("| Probes | One model | The same, from one gallery | Trained apart |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        gallery, enrolled = Gallery(Path(folder) / "g.db", one), photos.take(is_first)
        one.embed(enrolled)
        gallery.enroll(enrolled)
        for view in one.views:
            if view == "photo":
                probes, apart = photos.take(~is_first), Matcher()
            else:
                probes = test.take(test.dataset.views == view)
                apart = Matcher().fit(train.take(np.isin(train.dataset.views, (view, "photo"))))
            row = (
                rank1(one, probes, enrolled),
                searched(gallery, probes),
                rank1(apart, probes, enrolled),
            )
            print(f"| {len(probes)} {view} | {' | '.join(f'{x:.1f}' for x in row)} |", flush=True)


if __name__ == "__main__":
    os.environ.setdefault("CROSSFACE_MODELS", str(real_data().parent / "models"))
    main()
