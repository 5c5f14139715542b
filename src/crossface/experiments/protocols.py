"""Every protocol: how it splits the subjects, the views that it makes, and what it reports."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image

from crossface.arrays import Mask
from crossface.datasets import Dataset, Sample, check_dataset, choose_views
from crossface.datasets.dataset import check_leaks, choose_gallery_view
from crossface.datasets.folders import natural_order
from crossface.datasets.manifest import FOLD_COLUMN
from crossface.errors import CrossfaceWarning, ImageError, InputError, unknown
from crossface.features.records import Record
from crossface.features.sources import Images, gather
from crossface.features.store import FeatureStore
from crossface.memory import require_memory
from crossface.parallel import run_jobs
from crossface.training.cross_validation import Fold, Roster
from crossface.vision.alignment import MEAN_FACE, Crop, align, move_points
from crossface.vision.faces import Locator
from crossface.vision.images import read_image

MIN_SUBJECTS = 2
"""The fewest subjects seen in both views that can be learnt from, or measured on."""
_MEAN_FACE_SIDE = 112


@dataclass(frozen=True, eq=False)
class Plan:
    """The folds, a phrase that describes them, and the data's own fold for tuning, if any."""

    folds: Sequence[Fold]
    phrase: str
    dev: Fold | None = None


def check_fold(dataset: Dataset, views: Sequence[str], fold: Fold, name: str) -> None:
    """Refuse a fold that shares a subject, or has too few."""
    shared = np.intersect1d(dataset.subjects[fold.train], dataset.subjects[fold.test])
    if len(shared):
        who = f"{dataset.source}: {name} has subject {str(shared[0])!r}"
        raise InputError(f"{who} in both training and test; keep each subject in one")
    for part, rows in (("training", fold.train), ("test", fold.test)):
        if Roster.of(dataset.take(rows), views).fewest_paired < MIN_SUBJECTS:
            raise InputError(
                f"{dataset.source}: {name} has fewer than {MIN_SUBJECTS} {part} subjects seen in "
                "both views; add some, or split them anew with --protocol folds"
            )


def as_given(dataset: Dataset, gallery_view: str, seed: int) -> Plan:
    """The `split` column, else the columns `split_1`, `split_2`, ..., else five folds."""
    if "test" not in dataset.splits:
        return _given_folds(dataset) or disjoint_folds(dataset, gallery_view, seed, n_folds=5)
    fold = Fold.where(dataset.splits == "train", dataset.splits == "test")
    return Plan([fold], f"the data's split: {_sizes(dataset, fold)}")


def casia(dataset: Dataset, gallery_view: str, seed: int) -> Plan:
    """The given folds, else ten random halves that keep one gallery image of a test subject."""
    if given := _given_folds(dataset):
        return given
    halves = random_splits(dataset, gallery_view, seed, n_splits=10, share=1 / 2)
    rng, folds = np.random.default_rng(seed), []
    for fold in halves.folds:
        enrolled = dataset.views[fold.test] == gallery_view
        shuffled = rng.permutation(fold.test[enrolled])
        one_each = shuffled[np.unique(dataset.subjects[shuffled], return_index=True)[1]]
        folds.append(Fold(fold.train, np.union1d(fold.test[~enrolled], one_each)))
    return Plan(folds, f"{halves.phrase}, one gallery image each")


def disjoint_folds(dataset: Dataset, gallery_view: str, seed: int, *, n_folds: int) -> Plan:
    """Folds that test each probe once. Subjects with no probe are in every fold's gallery."""
    roster = _enough_subjects(dataset, gallery_view)
    rows, others = np.flatnonzero(roster.is_probed), np.flatnonzero(~roster.is_probed)
    folds = [
        Fold(rows[fold.train], np.union1d(rows[fold.test], others))
        for fold in roster.take(rows).folds(n_folds, seed)
    ]
    return Plan(folds, f"{len(folds)} subject-disjoint folds of {len(roster.paired):,} subjects")


def random_splits(
    dataset: Dataset, gallery_view: str, seed: int, *, n_splits: int, share: float
) -> Plan:
    """Splits that each train on a random `share` of the subjects."""
    roster = _enough_subjects(dataset, gallery_view)
    paired, single = roster.paired, np.setdiff1d(roster.subjects[roster.is_probed], roster.paired)
    n_train = min(max(round(share * len(paired)), MIN_SUBJECTS), len(paired) - MIN_SUBJECTS)
    rng, folds = np.random.default_rng(seed), []
    for _ in range(n_splits):
        chosen = rng.permutation(paired)[:n_train]
        extra = rng.permutation(single)[: round(share * len(single))]
        trained = np.isin(roster.subjects, [*chosen, *extra])
        folds.append(Fold.where(trained, ~trained))
    splits = "one random split" if n_splits == 1 else f"{n_splits} random splits"
    return Plan(folds, f"{splits}: {_sizes(dataset, folds[0])}")


def _given_folds(dataset: Dataset) -> Plan | None:
    columns = {column for sample in dataset.samples for column in sample.groups}
    folds = {}
    for column in sorted(filter(FOLD_COLUMN.fullmatch, columns), key=natural_order):
        parts = np.array([sample.groups.get(column, "") for sample in dataset.samples])
        folds[column] = Fold.where(parts == "train", parts == "test")
    dev = folds.pop("split_dev", None)
    return Plan(list(folds.values()), f"the data's {len(folds)} folds", dev) if folds else None


def _enough_subjects(dataset: Dataset, gallery_view: str) -> Roster:
    roster = Roster.of(dataset, choose_views(dataset, gallery_view))
    if roster.fewest_paired < 2 * MIN_SUBJECTS:
        raise InputError(
            f"{dataset.source} has {roster.fewest_paired} subjects in both views, too few to split "
            f"into training and test; give at least {2 * MIN_SUBJECTS}"
        )
    return roster


def _sizes(dataset: Dataset, fold: Fold) -> str:
    train, test = (len(set(dataset.subjects[rows])) for rows in (fold.train, fold.test))
    return f"{train:,} training and {test:,} test subjects"


def _gallery_half(dataset: Dataset) -> Mask:
    """The first half of each subject's images. The rest are its probes."""
    counts, seen = Counter(dataset.subjects), Counter[str]()
    if max(counts.values()) < 2:
        raise InputError(
            f"{dataset.source} has one image a subject, and the cross-resolution protocol needs "
            "two; lay the folder out as <subject>/*"
        )
    enrolled = np.empty(len(dataset), bool)
    for row, subject in enumerate(dataset.subjects):
        enrolled[row] = seen[subject] < counts[subject] / 2
        seen[subject] += 1
    return enrolled


def at_sizes(dataset: Dataset, sizes: Sequence[int], locator: Locator) -> tuple[Dataset, Mask]:
    """Every face as a square of each size, with the size as its view; and the gallery's rows.

    A face is found once, at full size, so the views differ in resolution and not in alignment.
    """
    require_memory(3 * len(dataset) * sum(s * s for s in sizes), "resizing", "use fewer images")
    enrolled = _gallery_half(dataset)
    # The largest size is never a probe's, and the smallest never the gallery's.
    jobs = [
        (sample, sizes[:-1] if in_gallery else sizes[1:])
        for sample, in_gallery in zip(dataset.samples, enrolled, strict=True)
    ]
    resized = run_jobs(partial(_resize, locator, sizes[0]), jobs, "Resizing faces")
    samples = tuple(sample for versions in resized for sample in versions)
    return replace(dataset, samples=samples), enrolled.repeat(len(sizes) - 1)


def _resize(locator: Locator, side: int, job: tuple[Sample, Sequence[int]]) -> list[Sample]:
    sample, sizes = job
    assert sample.image is not None
    try:
        pixels, points = read_image(sample.image), None
        if locator.detector != "none":
            found = locator.locate(pixels, sample.landmarks).landmarks
            crop = Crop((side, side), MEAN_FACE * side / _MEAN_FACE_SIDE)
            pixels, points = align(pixels, found, crop), move_points(found, crop.transform(found))
    except ImageError:
        # Keep the original: extraction reports its failure, and it is a miss at every size.
        return [replace(sample, view=str(size)) for size in sizes]

    def at(size: int) -> Sample:
        small = np.asarray(Image.fromarray(pixels).resize((size, size), Image.Resampling.BICUBIC))
        moved = None if points is None else (points + 0.5) * size / side - 0.5
        return replace(sample, image=small, view=str(size), landmarks=moved)

    return list(map(at, sizes))


@dataclass(frozen=True)
class Protocol:
    """A way to measure.

    Attributes:
        split: Makes the folds from the data, the gallery's view and a seed.
        headline: The figures that its table shows. Empty means the usual ones.
        sizes: If it makes its own views, their sizes in pixels, largest first.
    """

    split: Callable[[Dataset, str, int], Plan]
    headline: tuple[str, ...] = ()
    sizes: tuple[int, ...] = ()

    @property
    def balanced_pairs(self) -> bool:
        """Whether it reports accuracy on as many impostor pairs as genuine ones."""
        return "verification_rate" in self.headline


_VERIFICATION = ("verification_rate_best", "verification_rate", "auc")

PROTOCOLS = {
    "default": Protocol(as_given),
    "folds": Protocol(partial(disjoint_folds, n_folds=5)),
    "nju-id": Protocol(partial(disjoint_folds, n_folds=10), _VERIFICATION),
    "cufsf": Protocol(partial(random_splits, n_splits=10, share=1 / 2), _VERIFICATION),
    "casia": Protocol(casia, ("rank1", "rank10", "tar_at_fmr:0.001")),
    "cross-resolution": Protocol(
        partial(random_splits, n_splits=1, share=100 / 337),
        ("rank1",),
        sizes=(216, 72, 48, 32, 24, 16),
    ),
    "e-prip": Protocol(partial(random_splits, n_splits=5, share=48 / 123), ("rank10", "rank1")),
}


def find_protocol(name: str) -> Protocol:
    """The protocol that `name` means, in any case, with or without its hyphen."""
    for known, protocol in PROTOCOLS.items():
        if known.replace("-", "") == name.lower().replace("-", ""):
            return protocol
    raise unknown("protocol", name, PROTOCOLS)


@dataclass(frozen=True, eq=False)
class Setup:
    """Images, their views (the gallery's last) and their folds."""

    store: FeatureStore
    views: tuple[str, ...]
    plan: Plan

    def with_distractors(self, images: Images) -> "Setup":
        """A copy with these images added to every fold's gallery, as further people."""
        store = self.store
        added = distractors_of(images, store, self.views[-1])
        rows = len(store) + np.arange(len(added))
        folds = [Fold(fold.train, np.append(fold.test, rows)) for fold in self.plan.folds]
        phrase = f"{self.plan.phrase}, and {len(added):,} distractors"
        plan = replace(self.plan, folds=folds, phrase=phrase)
        return replace(self, store=replace(store, records=(*store.records, *added)), plan=plan)


def distractors_of(images: Images, store: FeatureStore, view: str) -> list[Record]:
    """Each image as a new subject. Images whose subject or file is in the data are left out."""
    given = gather(images, store.locator, (), view)
    files = {s.image for s in store.dataset.samples if isinstance(s.image, Path)}
    known = files | set(store.dataset.subjects.tolist()) - {""}
    kept = [r for r in given if known.isdisjoint([r.sample.subject, Path(str(r.sample.image))])]
    if n_known := len(given) - len(kept):
        message = f"{n_known:,} distractors are in {store.source} too, and were left out"
        warnings.warn(message, CrossfaceWarning, stacklevel=2)
    return [
        replace(each, sample=replace(each.sample, subject=f"distractor {number}", groups={}))
        for number, each in enumerate(kept, 1)
    ]


def given_views(
    store: FeatureStore, protocol: Protocol, gallery_view: str | None, seed: int
) -> Setup:
    """The setup for the views that the data already have."""
    if not store.dataset.labelled.all():
        check_leaks(store.dataset)
    check_dataset(_labelled(store.dataset), gallery_view)
    return _planned(store, choose_views(store.dataset, gallery_view), protocol, seed)


def resized_views(
    source: FeatureStore, protocol: Protocol, gallery_view: str | None, seed: int
) -> list[Setup]:
    """Resize the gallery's view to each pair of the protocol's sizes. Probes get the smaller."""
    dataset, locator = source.dataset, source.locator
    if source.saved or not locator:
        raise InputError(f"{dataset.source} holds no images to resize; name the images themselves")
    view = choose_gallery_view(dataset.views.tolist(), gallery_view)
    dataset = _labelled(dataset.take(dataset.views == view))
    check_leaks(dataset)
    locator = replace(locator, exact=True)
    resized, enrolled = at_sizes(dataset, protocol.sizes, locator)
    store = replace(source, locator=locator).with_records(map(Record, resized.samples))
    setups = []
    for gallery, probe in combinations(map(str, protocol.sizes), 2):
        rows = np.flatnonzero(resized.views == np.where(enrolled, gallery, probe))
        setups.append(_planned(store.take(rows), (probe, gallery), protocol, seed))
    return setups


def _labelled(dataset: Dataset) -> Dataset:
    if not dataset.labelled.any():
        raise InputError(
            f"{dataset.source} names no subject, and nothing can be measured without them; add a "
            "subject column for some people who are in both views"
        )
    return dataset.take(dataset.labelled)


def _planned(store: FeatureStore, views: tuple[str, ...], protocol: Protocol, seed: int) -> Setup:
    """Folds of the labelled rows. The unlabelled training rows join every fold's training."""
    dataset = _labelled(store.dataset)
    plan = protocol.split(dataset, views[-1], seed)
    for number, fold in enumerate(plan.folds, 1):
        check_fold(dataset, views, fold, f"fold {number}" if plan.folds[1:] else "the split")
    if plan.dev:
        check_fold(dataset, views, plan.dev, "split_dev")
    rows = np.flatnonzero(store.dataset.labelled)
    extra = np.flatnonzero(~store.dataset.labelled & (store.dataset.splits != "test"))

    def placed(fold: Fold) -> Fold:
        return Fold(np.concatenate([rows[fold.train], extra]), rows[fold.test])

    folds = list(map(placed, plan.folds))
    return Setup(store, views, replace(plan, folds=folds, dev=plan.dev and placed(plan.dev)))
