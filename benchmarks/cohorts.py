"""False matches and true accepts in new conditions: `python -m benchmarks.cohorts [OPTION]...`.

A cell is a model, a collection of faces, and one change to all of its images. Twenty of its people
calibrate the model, and the rest are measured. `--help` lists the options.
"""

import argparse
import os
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks import changes
from benchmarks.conditions import listed, strangers
from benchmarks.harness import real_data
from crossface import Gallery, Matcher
from crossface.datasets import Sample, load_dataset
from crossface.features.records import Record
from crossface.gallery import Enrolment
from crossface.gallery.database import load_model
from crossface.gallery.enrolment import commit, with_template
from crossface.gallery.entries import Entry
from crossface.gallery.identification import Search
from crossface.gallery.search import Searcher
from crossface.matcher.matcher import matcher_of
from crossface.model.embed import embed
from crossface.model.scoring import Comparator, Stack, score_matrix
from crossface.model.template import Kind, Template
from crossface.training.cohorts import find_groups, fit_cohorts, with_cohorts
from crossface.vision.images import read_image

FMR, FPIR, N_COHORT, N_ENROLLED, N_DRAWS = 0.001, 0.01, 20, 30, 3
# With --split train, the sketch models learn from this many people, who are then left out.
N_TRAINED = 30


def studio(view, split):
    people = listed("cufs", view, split, slice(100))
    return people if split == "test" else [s for s in people if s.subject not in trained_on(split)]


def women(view, split):
    """The test split has only twenty, so the others join them. The model has seen none."""
    everyone = (s for each in {"train", split} for s in listed("cufs", view, each, slice(100)))
    return sorted((each for each in everyone if each.subject[0] == "f"), key=lambda s: s.subject)


def web(which, split):
    """Only lfw-lowres's training subjects have two photos, so they are split again."""
    people = slice(110) if split == "train" else slice(110, 200)
    return listed("lfw-lowres", "photo", "train", people)[which::2]


def orl(images):
    names = [Path(f"s{n}", f"{image}.pgm") for n in range(1, 41) for image in images]
    return [Sample(str(n), real_data() / "orl" / n, str(n.parent), "photo") for n in names]


# Each has its probes, its gallery images, the point between the eyes and their distance ÷ 50 px.
COLLECTIONS = {
    "web": lambda split: (web(1, split), web(0, split), (125, 114), 0.84),
    "studio": lambda split: (studio("photo", split), studio("photo", split), (100, 125), 1),
    "sketches": lambda split: (studio("sketch", split), studio("photo", split), (100, 125), 1),
    "women": lambda split: (women("sketch", split), women("photo", split), (100, 125), 1),
    "orl": lambda split: (orl((2, 6)), orl((1,)), (46, 52), 0.68),
}
ROWS = {
    "untrained": ("web", "studio", "sketches", "orl"),
    "sketch": ("sketches",),
    "men": ("women",),
    "lfw": ("studio", "orl"),
    "adapted": ("studio", "orl"),
    "mobile": ("web",),
    "mobile sketch": ("sketches",),
}


@cache
def trained_on(split):
    names = sorted({each.subject for each in listed("cufs", "photo", "train", slice(100))})
    return set(np.random.default_rng(0).permutation(names)[: N_TRAINED if split == "train" else 88])


@cache
def model_of(name, split, folder):
    """A default model. The slow ones are kept in `folder`, where `adapted.cfm` must be put."""
    network = (
        f"arcface:{real_data().parent / 'models/mobileface.onnx'}" if "mobile" in name else None
    )
    if name in ("untrained", "mobile"):
        return Matcher(network).model
    if name in ("lfw", "adapted"):
        if name == "lfw" and not (folder / "lfw.cfm").exists():
            Matcher().fit(real_data() / "lfw-lowres").save(folder / "lfw.cfm")
        return Matcher.load(folder / f"{name}.cfm").model
    data = load_dataset(real_data() / "cufs")
    kept = [s for s in trained_on("test") if s[0] == "m"] if name == "men" else [*trained_on(split)]
    return Matcher(network).fit(data.take(np.isin(data.subjects, kept))).model


@dataclass
class Side:
    """Some images' templates and subjects. An image that failed is a miss."""

    outcomes: list
    subjects: np.ndarray

    def of(self, people, inside=True):
        kept = np.isin(self.subjects, people) == inside
        return Side([self.outcomes[i] for i in np.flatnonzero(kept)], self.subjects[kept])

    @property
    def usable(self):
        kept = np.array([isinstance(each, Template) for each in self.outcomes])
        return Side([self.outcomes[i] for i in np.flatnonzero(kept)], self.subjects[kept])


def embedded(model, samples, stated, change=changes.unchanged, *geometry):
    """Only the sketch models' own views can be stated. Any other image's view is recognised."""

    def changed(sample):
        pixels = np.clip(change(read_image(sample.image).copy(), *geometry or (0, 0)), 0, 255)
        view = sample.view * (stated and ("sketch" in model.views or not model.trained))
        return replace(sample, image=np.ascontiguousarray(pixels.round(), np.uint8), view=view)

    outcomes = embed(model, [Record(changed(each)) for each in samples], model.views[-1])
    return Side(list(outcomes), np.array([each.subject for each in samples]))


def bare(model, probes, gallery):
    """The products with no check, as hindsight sees them; −inf for an image that failed."""
    views = ([getattr(t, "view", "") for t in side.outcomes] for side in (probes, gallery))
    comparator = Comparator.between(
        model, *(Kind(max(filter(None, v), key=v.count)) for v in views)
    )
    found = np.full((len(probes.subjects), len(gallery.subjects)), -np.inf)
    rows = ([isinstance(t, Template) for t in side.outcomes] for side in (probes, gallery))
    stacks = (Stack.of(side.usable.outcomes) for side in (probes, gallery))
    found[np.ix_(*rows)] = comparator.products(*stacks)
    return found


def pair_rates(model, probes, gallery, is_genuine):
    """The FMR and the true accepts at the model's threshold."""
    if not model.calibrations:
        return np.nan, np.nan
    views = model.views[0], model.views[-1]
    scores = score_matrix(model, probes.outcomes, gallery.outcomes, views)
    matched = scores >= model.calibration(*views).threshold(FMR)
    same = np.equal.outer(probes.subjects, gallery.subjects)
    return matched[~same].mean(), matched[same].mean() if is_genuine else np.nan


def calibrated(model, probes, gallery, people):
    sides = (side.of(people).usable.outcomes for side in (probes, gallery))
    templates = list(dict.fromkeys(each for side in sides for each in side))
    return with_cohorts(model, [c for c, *_ in fit_cohorts(model, find_groups(model, templates))])


def pairs(model, probes, gallery, is_genuine, _):
    """FMR and true accepts alone and once calibrated, and the true accepts in hindsight."""
    rows = []
    for seed in range(N_DRAWS):
        people = np.random.default_rng(seed).permutation(np.unique(gallery.subjects))[:N_COHORT]
        rest = probes.of(people, False), gallery.of(people, False)
        scores, same = bare(model, *rest), np.equal.outer(*(each.subjects for each in rest))
        best = np.mean(scores[same] > np.quantile(scores[~same], 1 - FMR, method="higher"))
        after = pair_rates(calibrated(model, probes, gallery, people), *rest, is_genuine)
        rows.append([*pair_rates(model, *rest, is_genuine), *after, best if is_genuine else np.nan])
    return np.mean(rows, axis=0)


def gallery_of(model, side, path):
    Gallery(path, matcher_of(model, Matcher), thumbnails=False)
    stored = load_model(path, None)
    entries = (
        with_template(Entry(name, "", None), each)
        for name, each in zip(side.usable.subjects, side.usable.outcomes, strict=True)
    )
    commit(stored, entries, Enrolment())
    return stored


def searches(model, probes, gallery, is_genuine, others, n_enrolled=N_ENROLLED):
    """FPIR, hits and hindsight's hits: for a gallery alone, and then among strangers."""
    if not model.calibrations or len(set(gallery.subjects)) < n_enrolled + 10:
        return np.full(6, np.nan)
    figures = []
    for extra in (Side([], gallery.subjects[:0]), others()):
        columns = []
        for seed in range(N_DRAWS):
            people = np.random.default_rng(seed).permutation(gallery.subjects)[:n_enrolled]
            own, asked = gallery.of(people), probes.usable
            held = Side(own.outcomes + extra.outcomes, np.append(own.subjects, extra.subjects))
            with tempfile.TemporaryDirectory() as folder:
                stored = gallery_of(model, held, Path(folder, "gallery.db"))
                answers = Search(stored, Searcher(), 1, FPIR, False).run(asked.outcomes)
            matches, scores = np.array([a.match or "" for a in answers]), bare(model, asked, held)
            is_first = held.subjects[scores.argmax(axis=1)] == asked.subjects
            known = np.isin(asked.subjects, people)
            columns.append(
                [known, matches != "", matches == asked.subjects, is_first, scores.max(1)]
            )
        known, called, right, is_first, best = (
            np.concatenate(c) for c in zip(*columns, strict=True)
        )
        hindsight = is_first & (best > np.quantile(best[~known], 1 - FPIR))
        hits = [each[known].mean() if is_genuine else np.nan for each in (right, hindsight)]
        figures += [called[~known].mean(), *hits]
    return np.array(figures)


def cells(models, split, folder, stated):
    """Each cell's names, and what a table needs to measure it."""
    for name in models:
        model = model_of(name, split, folder)
        others = cache(lambda model=model: embedded(model, strangers(split, slice(1000)), False))
        for collection in (each for each in ROWS[name] if split == "test" or each != "orl"):
            probes, gallery, *geometry = COLLECTIONS[collection](split)
            for change in changes.TUNED + changes.HELD_OUT * (split == "test"):
                second = first = embedded(model, gallery, stated, change, *geometry)
                if is_genuine := probes[0].name != gallery[0].name:
                    first = embedded(model, probes, stated, change, *geometry)
                yield (name, collection, change), (model, first, second, is_genuine, others)


def text(figures, rates):
    cells = (f"{100 * x:.{2 if i in rates else 0}f}" for i, x in enumerate(figures))
    return " | ".join(cells).replace("nan", "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--split", default="test", help="train is for choosing constants")
    parser.add_argument("--folder", type=Path, default=Path(), help="where slow models are kept")
    parser.add_argument("--unstated", action="store_true", help="state no image's view")
    asked = parser.parse_args()
    columns = "Alone: FMR | Accepts | Calibrated: FMR | Accepts | Hindsight | Gallery: FPIR | Hits "
    columns += "| Hindsight | Among strangers: FPIR | Hits | Hindsight"
    print(f"| Model | Faces | Change | {columns} |\n" + "|---" * 14 + "|")
    table, rates = {}, (0, 2, 5, 8)
    for names, cell in cells(asked.models, asked.split, asked.folder, not asked.unstated):
        table[names] = np.append(pairs(*cell), searches(*cell))
        change = names[2].__name__ + " †" * (names[2] in changes.HELD_OUT)
        print(f"| {names[0]} | {names[1]} | {change} | {text(table[names], rates)} |", flush=True)
    for row in dict.fromkeys(names[:2] for names in table):
        own = np.ma.masked_invalid([each for names, each in table.items() if names[:2] == row])
        print(f"| {' | '.join(row)} | mean | {text(own.mean(axis=0).filled(np.nan), rates)} |")
        worst = np.where(np.isin(range(11), rates), own.max(axis=0).filled(np.nan), np.nan)
        print(f"| {' | '.join(row)} | worst | {text(worst, rates)} |")


if __name__ == "__main__":
    os.environ.setdefault("CROSSFACE_MODELS", str(real_data().parent / "models"))
    main()
