"""Every protocol: how it splits the subjects, the views that it makes, and what it reports."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from PIL import Image

from crossface.arrays import Floats, Mask, Pixels
from crossface.datasets import Dataset, Sample, choose_views
from crossface.datasets.manifest import FOLD_COLUMN
from crossface.datasets.walk import natural_order
from crossface.errors import ImageError, InputError, unknown
from crossface.memory import require_memory
from crossface.parallel import run_jobs
from crossface.training.folds import Fold, Roster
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
        raise InputError(
            f"{dataset.source}: {name} has subject {str(shared[0])!r} in both training and test; "
            "keep each subject in one"
        )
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


def at_sizes(
    dataset: Dataset, sizes: Sequence[int], detector: str, fast: bool
) -> tuple[Dataset, Mask]:
    """Every face as a square of each size, with the size as its view; and the gallery's rows.

    A face is found once, at full size, so the views differ in resolution and not in alignment.
    """
    if any(sample.image is None for sample in dataset.samples):
        raise InputError(f"{dataset.source} holds no images to resize; name the images themselves")
    require_memory(3 * len(dataset) * sum(s * s for s in sizes), "resizing", "use fewer images")
    enrolled = _gallery_half(dataset)
    finder = None if detector == "none" else Locator(detector, fast, exact=True)
    # The largest size is never a probe's, and the smallest never the gallery's.
    jobs = [
        (sample, sizes[:-1] if in_gallery else sizes[1:])
        for sample, in_gallery in zip(dataset.samples, enrolled, strict=True)
    ]
    resized = run_jobs(partial(_resize, finder, sizes[0]), jobs, "Resizing faces")
    samples = tuple(sample for versions in resized for sample in versions)
    return replace(dataset, samples=samples), enrolled.repeat(len(sizes) - 1)


def _resize(finder: Locator | None, side: int, job: tuple[Sample, Sequence[int]]) -> list[Sample]:
    sample, sizes = job
    try:
        face, landmarks = _face(finder, sample, side)
    except ImageError:
        # Left as it is, it fails again with its reason, and counts as a miss at every size.
        return [replace(sample, view=str(size)) for size in sizes]
    return [
        replace(
            sample,
            image=np.asarray(Image.fromarray(face).resize((size, size), Image.Resampling.BICUBIC)),
            view=str(size),
            landmarks=None if landmarks is None else (landmarks + 0.5) * size / side - 0.5,
        )
        for size in sizes
    ]


def _face(finder: Locator | None, sample: Sample, side: int) -> tuple[Pixels, Floats | None]:
    """The aligned face, and where its landmarks lie. With no finder, the image is the face."""
    assert sample.image is not None
    pixels = read_image(sample.image)
    if finder is None:
        return pixels, None
    landmarks = finder.locate(pixels, sample.landmarks).landmarks
    crop = Crop((side, side), MEAN_FACE * side / _MEAN_FACE_SIDE)
    return align(pixels, landmarks, crop), move_points(landmarks, crop.transform(landmarks))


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
