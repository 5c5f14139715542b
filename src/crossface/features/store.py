"""A data set with the features of its images, each extracted once, when first asked for."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np

from crossface.arrays import Floats, Indices, Mask
from crossface.datasets import Dataset, load_dataset
from crossface.errors import Failure, InputError
from crossface.features.cache import FeatureCache
from crossface.features.extractors import (
    Extractor,
    Feature,
    Layer,
    extractors_of,
    join,
    parse_feature,
    read_feature,
)
from crossface.features.feature_file import is_feature_file, read_features, write_features
from crossface.features.networks import Function
from crossface.features.records import (
    Record,
    batch_error,
    check_failures,
    extract,
    in_batches,
    vectors_of,
)
from crossface.features.traits import Texture, Traits
from crossface.files import StrPath
from crossface.learners.projection import condition
from crossface.memory import require_memory
from crossface.parallel import run_batches
from crossface.vision.faces import Face, Locator

# One extraction uses every core, so a second would gain nothing and might repeat the first.
_extracting = threading.RLock()

_Job = tuple[Record, Sequence[Extractor]]


@dataclass(frozen=True, eq=False)
class FeatureStore:
    """Samples and their features.

    Attributes:
        records: What has been extracted of each sample.
        source: What messages call the data.
        locator: How faces are found, or None for saved vectors that crossface didn't make.
        saved: The features of a file, by their names in it. A store of images has none.
        cache: Whether the user's feature cache is used, or the path of one run's own cache.
        n_images: The size of each view in the whole data, of which this store may be a part.
        unpaired: Whether `dataset` hides the samples' subjects.
    """

    records: tuple[Record, ...]
    source: str
    locator: Locator | None
    saved: Mapping[str, Feature] = field(default_factory=dict)
    cache: bool | Path = False
    n_images: Mapping[str, int] = field(default_factory=dict)
    unpaired: bool = False

    @classmethod
    def open(
        cls,
        data: StrPath | Dataset,
        detector: str = "yunet",
        fast: bool = False,
        cache: bool = False,
        subject_pattern: str | None = None,
    ) -> Self:
        """The store of a manifest, a folder, saved features or a `Dataset`.

        Args:
            cache: Whether to use the feature cache on disk, which holds biometric data.
        """
        if not isinstance(data, Dataset) and is_feature_file(data):
            records, made_with, saved = read_features(data)
            store = cls((), str(data), made_with, saved).with_records(records)
            return store.located_by(detector, fast)
        if not isinstance(data, Dataset):
            data = load_dataset(data, subject_pattern=subject_pattern)
        locator = Locator(detector, fast, all(s.landmarks is not None for s in data.samples))
        return cls((), data.source, locator, cache=cache).with_records(map(Record, data.samples))

    def __len__(self) -> int:
        return len(self.records)

    @cached_property
    def dataset(self) -> Dataset:
        """The samples."""
        samples = (record.sample for record in self.records)
        shown = (replace(sample, subject="") for sample in samples) if self.unpaired else samples
        return Dataset(tuple(shown), self.source)

    @property
    def failures(self) -> dict[int, Failure]:
        """The images that have failed so far, by row."""
        return {row: each.failure for row, each in enumerate(self.records) if each.failure}

    @property
    def usable(self) -> Mask:
        """Which images haven't failed so far."""
        return np.array([record.failure is None for record in self.records], bool)

    @property
    def widths_differ(self) -> bool:
        """Whether the views' vectors differ in width, so only a learner can compare them."""
        return any(len({len(r.vectors[f]) for r in self.records}) > 1 for f in self.saved.values())

    def take(self, rows: Indices | Mask) -> Self:
        """The store of some rows. It shares this one's features."""
        kept = np.arange(len(self))[rows].tolist()
        return replace(self, records=tuple(self.records[row] for row in kept))

    def in_view(self, view: str) -> Self:
        """The store of one view's rows."""
        return self.take(self.dataset.views == view)

    def with_records(self, records: Iterable[Record]) -> Self:
        """The same settings for other samples."""
        kept = tuple(records)
        return replace(self, records=kept, n_images=Counter(each.sample.view for each in kept))

    def training(self) -> Self:
        """The store of the training split, or of everything where there is no split."""
        if (self.dataset.splits == "test").all():
            raise InputError(f"{self.source} has only test rows; mark some subjects train")
        return self.take(self.dataset.splits != "test")

    def located_by(self, detector: str, fast: bool) -> Self:
        """The same samples with their faces found another way. The defaults change nothing."""
        options = Locator(detector, fast).options
        if options in (Locator().options, self.locator and self.locator.options):
            return self
        if self.saved or self.locator is None:
            raise InputError(f"{self.source} holds features, not images; leave out {options}")
        return self._with_locator(replace(self.locator, detector=detector, fast=fast))

    def for_features(self, features: Sequence[Feature], exact: bool = False) -> Self:
        """The same samples, with given landmarks taken as suits these features, or `exact`ly."""
        if self.saved or self.locator is None:
            return self
        exact = exact or (self.locator.exact and takes_landmarks_exactly(features))
        return self._with_locator(replace(self.locator, exact=exact))

    def _with_locator(self, locator: Locator) -> Self:
        records = tuple(Record(record.sample) for record in self.records)
        return replace(self, records=records, locator=locator)

    def feature(self, name: str | Function | Feature) -> Feature:
        """The feature that a name means here: a file's own names come first."""
        if isinstance(name, Feature):
            return name
        if not isinstance(name, str):
            return parse_feature(name)
        by_name = {**{str(each): each for each in self.saved.values()}, **self.saved}
        if name in by_name:
            return by_name[name]
        if all(part in by_name for part in name.split("+")):
            return join([by_name[part] for part in name.split("+")])
        is_foreign = self.saved and not self.locator
        return read_feature(name, {}) if is_foreign else parse_feature(name)

    def files(self, features: Iterable[str]) -> list[Path]:
        """The images, and the networks of these features: what no output may overwrite."""
        images = [s.image for s in self.dataset.samples if isinstance(s.image, Path)]
        networks = (each for name in features for each in self.feature(name).networks.values())
        return images + [each.hint for each in networks if each.hint]

    def save(self, path: StrPath, features: Sequence[str | Feature]) -> dict[str, int]:
        """Write these features of every sample as an `.npz` file, and return their widths."""
        if self.saved:
            raise InputError(f"{self.source} holds features already; extract from images")
        parsed = list(map(self.feature, features))
        self.extract(parsed)
        matrices = {feature: self.vectors(feature)[0] for feature in parsed}
        write_features(path, self.records, matrices, self.locator)
        return {str(feature): matrix.shape[1] for feature, matrix in matrices.items()}

    def face(self, row: int) -> Face | None:
        """A sample's face, if it has been found and its image is at hand."""
        record = self.records[row]
        return Record(record.sample, record.place).read_face(self.locator) if record.place else None

    def vectors(self, feature: str | Feature, train: Indices | None = None) -> tuple[Floats, Mask]:
        """One row a sample, and which rows are usable. A failed image's row is zero.

        Args:
            feature: A feature's name, or `a+b` for a concatenation.
            train: The rows that a trainable feature is fitted on.
        """
        feature = self.feature(feature) if train is None else self.take(train).fit(feature)
        self.extract([feature])
        usable = self.usable
        if not usable.any():
            raise batch_error(self.failures.values(), len(self))
        found = vectors_of(self.take(usable).records, feature)
        if usable.all():
            return found, usable
        matrix = np.zeros((len(self), *found.shape[1:]), found.dtype)
        matrix[usable] = found
        return matrix, usable

    def by_view(self, compute: Callable[[str, Self], Floats]) -> Floats:
        """One row a sample, computed for one view's samples at a time. Short rows end in zeros."""
        views = self.dataset.views
        parts = {view: compute(view, self.in_view(view)) for view in np.unique(views).tolist()}
        widest = max(parts.values(), key=lambda part: part.shape[1])
        rows = np.zeros((len(self), widest.shape[1]), widest.dtype)
        for view, part in parts.items():
            rows[views == view, : part.shape[1]] = part
        return rows

    def matrix(self, features: Mapping[str, Feature], width: int = 0) -> Floats:
        """Each sample's row of its own view's feature, through `condition`."""
        return self.by_view(lambda view, part: condition(part.vectors(features[view])[0], width))

    def fit(self, feature: str | Feature) -> Feature:
        """The feature, fitted on these samples if it is trainable."""
        feature = self.feature(feature)
        self.extract([feature])
        usable = self.take(self.usable)
        return feature.fit(partial(vectors_of, usable.records), usable.dataset.subjects)

    def extract(self, features: Sequence[Feature] | Mapping[str, Sequence[Feature]]) -> None:
        """Extract features of every image, or those named for each view, in one pass."""
        if self.saved or self.locator is None:
            return
        by_view = (
            features if isinstance(features, Mapping) else dict.fromkeys(self.n_images, features)
        )
        wanted = defaultdict(list, {view: extractors_of(each) for view, each in by_view.items()})

        def jobs(records: Iterable[Record]) -> list[_Job]:
            return [
                (record, missing)
                for record in records
                if not record.failure
                if (missing := [e for e in wanted[record.sample.view] if e not in record.vectors])
                or not record.place
            ]

        with _extracting:
            pending = jobs(self.records)
            kept = [(r, _with_measurements(missing)) for r, missing in pending if self.cache]
            own = self.cache if isinstance(self.cache, Path) else None
            with FeatureCache(self.locator, kept, own) as cache:
                self._fill(self.locator, jobs(record for record, _ in pending), cache)

    def _fill(self, locator: Locator, jobs: Sequence[_Job], cache: FeatureCache) -> None:
        if not jobs:
            return
        # Failures in a small subset say little, so a view counts as at least a third of its size.
        sizes = Counter(self.dataset.views.tolist()) | Counter(
            {view: size // 3 for view, size in self.n_images.items()}
        )
        failed = defaultdict(list)
        for row, failure in self.failures.items():
            failed[self.records[row].sample.view].append(failure)
        # Workers get copies without the vectors that are already held.
        blanks = [(Record(record.sample, record.place), missing) for record, missing in jobs]
        outcomes = run_batches(partial(_extract_jobs, locator), blanks, "Reading faces")
        memory_checked = False
        for (record, _), found in zip(jobs, outcomes, strict=True):
            record.place, record.failure, view = found.place, found.failure, record.sample.view
            record.vectors.update(found.vectors)
            if found.failure:
                failed[view].append(found.failure)
                check_failures(failed[view], sizes[view], view)
                continue
            cache.add(record, found.vectors)
            if not memory_checked:
                size = sum(vector.nbytes for vector in found.vectors.values()) * len(jobs)
                job = f"holding the features of {len(jobs):,} images"
                require_memory(2 * size, job, "use fewer images, or --features sface")
                memory_checked = True


def takes_landmarks_exactly(features: Sequence[Feature]) -> bool:
    """Whether given landmarks go unrefined: descriptors alone must work without a download."""
    return bool(features) and not any(feature.networks for feature in features)


def _with_measurements(extractors: Sequence[Extractor]) -> list[Extractor]:
    """Add the traits and textures that the same network passes give, since training uses them."""
    traits = (Traits.beside(each) for each in extractors if isinstance(each, Layer))
    inner = Texture.beside([each for each in extractors if each.reads_inner_layers])
    return list(dict.fromkeys([*extractors, *(each for each in traits if each.network), *inner]))


def _extract_jobs(locator: Locator, jobs: Sequence[_Job]) -> list[Record]:
    wanted = {record: _with_measurements(missing) for record, missing in jobs}
    for batch in in_batches(locator, list(wanted), decode=True):
        for missing in {tuple(wanted[record]) for record in batch}:
            extract(locator, (each for each in batch if tuple(wanted[each]) == missing), missing)
    return list(wanted)
