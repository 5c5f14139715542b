"""False matches on any kind of image: `python -m benchmarks.promise MODEL...`.

Each condition's images of test people are compared with each other, with no view stated, and
judged at the model's threshold for an FMR of 0.1%.
"""

import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.conditions import CONDITIONS, make_images
from benchmarks.harness import real_data
from crossface import Matcher
from crossface.datasets import Dataset
from crossface.errors import ImageError
from crossface.matcher import FeatureStore
from crossface.model.embed import embed
from crossface.model.scoring import score_matrix

FMR = 0.001


def located(name, split, n_people):
    """One image of each person, with no view, and its face found once for all models."""
    images = make_images(name, split, slice(n_people))
    firsts = {sample.subject: replace(sample, view="") for sample in reversed(images.samples)}
    store = FeatureStore.open(Dataset(tuple(firsts.values()), name), CONDITIONS[name].detector)
    store.extract([])
    return store


def rates(matcher, store):
    """The share of pairs of different people that match, and the share that are declined."""
    model = replace(matcher.model, locator=store.locator)
    templates = list(embed(model, store.records, matcher.views[-1]))
    scores = score_matrix(model, templates, templates, (matcher.views[0], matcher.views[-1]))
    strangers = scores[~np.eye(len(scores), dtype=bool)]
    return np.mean(strangers >= matcher.threshold(FMR)), np.mean(np.isneginf(strangers))


def cell(matched, declined):
    return f"{100 * matched:.2f}" + (f" ({declined:.0%})" if declined >= 0.05 else "")


def main(*models):
    matchers = Matcher(), *map(Matcher.load, models)
    print(f"| Condition | Untrained | {' | '.join(Path(each).stem for each in models)} |")
    print("|---" * (1 + len(matchers)) + "|")
    table = []
    for name, condition in CONDITIONS.items():
        try:
            store = located(name, "test", 100)
            row = [rates(matcher, store) for matcher in matchers]
        except ImageError:  # Most of the images show no face.
            row = [(0, 1)] * len(matchers)
        table.append([matched for matched, _ in row])
        cells = " | ".join(cell(*pair) for pair in row)
        print(f"| {name}{' †' * condition.held_out} | {cells} |", flush=True)
    for label, row in (("Mean", np.mean(table, axis=0)), ("Worst", np.max(table, axis=0))):
        print(f"| **{label}** | {' | '.join(f'**{100 * rate:.2f}**' for rate in row)} |")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    os.environ.setdefault("CROSSFACE_MODELS", str(real_data().parent / "models"))
    main(*sys.argv[1:])
