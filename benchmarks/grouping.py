"""Grouping beside DBSCAN: `python -m benchmarks.grouping [train]`.

Each set's photos are grouped among 1,000 strangers, with the untrained model and no setting.
DBSCAN gets the same embeddings, and its best settings in hindsight. Then sketches are grouped with
photos, and twenty people are planted twice in a gallery.
"""

import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.cluster import DBSCAN

from benchmarks.conditions import listed, strangers
from benchmarks.harness import real_data
from crossface import Gallery, Matcher
from crossface.datasets import Dataset, load_dataset
from crossface.features.records import Record
from crossface.model.embed import embed
from crossface.model.grouping import group
from crossface.model.template import Template
from crossface.training.cohorts import calibrated_on


def bcubed(groups, subjects):
    """Precision, recall and F. A negative group is a face that is in none."""
    groups = np.where(groups < 0, groups.max() + 1 + np.arange(len(groups)), groups)
    together, same = np.equal.outer(groups, groups), np.equal.outer(subjects, subjects)
    precision, recall = (
        ((together & same).sum(1) / each.sum(1)).mean() for each in (together, same)
    )
    return precision, recall, 2 * precision * recall / (precision + recall)


def faces(name, split):
    samples = load_dataset(real_data() / name, one_view=True).samples
    return [s for s in samples if s.split in (split, "") and s.view != "caricature"]


def embedded(model, samples):
    outcomes = embed(model, list(map(Record, samples)), "photo")
    kept = [
        (t, s.subject) for t, s in zip(outcomes, samples, strict=True) if isinstance(t, Template)
    ]
    return [t for t, _ in kept], np.array([subject for _, subject in kept])


def best_dbscan(templates, subjects):
    vectors = np.array([each.vector for each in templates], np.float32)
    distances = np.maximum(1 - vectors @ vectors.T, 0)
    tried = (
        DBSCAN(eps, min_samples=least, metric="precomputed").fit_predict(distances)
        for eps in np.arange(0.36, 0.64, 0.01)
        for least in (1, 3, 4)
    )
    return max((bcubed(each, subjects) for each in tried), key=lambda figures: figures[-1])


def cells(figures):
    return " / ".join(f"{100 * each:.1f}" for each in figures)


def sketches():
    """How many of cufs's test sketches join their photos, with a model of its training people."""
    model = Matcher().fit(real_data() / "cufs").model
    samples = [replace(each, view="") for each in faces("cufs", "test")]
    templates, subjects = embedded(model, samples)
    groups = group(calibrated_on(model, templates), templates)
    n_joined = sum(len(set(groups[subjects == each])) == 1 for each in set(subjects))
    print(f"cufs: {n_joined} sketches join their photos; {cells(bcubed(groups, subjects))}")


def duplicates(split, n_rounds=5):
    """Second photos of twenty people, under other names, in a gallery of 1,000."""
    first = 100 * (split == "test")
    photos = listed("lfw-lowres", "photo", "train", slice(first, first + 20 * n_rounds))
    with tempfile.TemporaryDirectory() as folder:
        gallery = Gallery(Path(folder, "gallery.db"), Matcher())
        gallery.enroll(Dataset(tuple(strangers(split, slice(980)))))
        for start in range(0, len(photos), 40):
            named = [replace(s, subject=f"{s.subject}/{i}") for i, s in enumerate(photos)]
            gallery.enroll(Dataset(tuple(own := named[start : start + 40])))
            pairs = [{name.split("/")[0] for name in d.subjects} for d in gallery.duplicates()]
            n_right = sum(len(each) == 1 for each in pairs)
            print(f"duplicates: {n_right} of 20 found, with {len(pairs) - n_right} false pairs")
            gallery.remove(*(s.subject for s in own if gallery.images(s.subject)))


def main(split="test"):
    model = Matcher().model
    others, names = embedded(model, strangers(split, slice(1000)))
    print("| Set | Faces | crossface | DBSCAN |\n|---|---|---|---|")
    for name in ("caricature", "profile", "orl")[: 2 + (split == "test")]:
        own, subjects = embedded(model, faces(name, split))
        templates, subjects = own + others, np.append(subjects, names)
        ours = bcubed(group(calibrated_on(model, templates), templates), subjects)
        print(
            f"| {name} | {len(own)} | {cells(ours)} | {cells(best_dbscan(templates, subjects))} |"
        )
    duplicates(split)
    if split == "test":
        sketches()


if __name__ == "__main__":
    os.environ.setdefault("CROSSFACE_MODELS", str(real_data().parent / "models"))
    main(*sys.argv[1:])
