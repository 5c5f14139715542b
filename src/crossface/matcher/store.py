"""A data set with the features of its images, each extracted once, when first asked for."""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np

from crossface.arrays import Floats, Indices, Mask, Pixels
from crossface.datasets import Dataset, load_dataset
from crossface.errors import Failure, ImageError, InputError
from crossface.files.atomic import StrPath
from crossface.learners.projection import Projection
from crossface.matcher.cache import FeatureCache
from crossface.matcher.extraction import (
    Extracted,
    Ledger,
    Order,
    batch_error,
    extract_all,
    most_fail,
)
from crossface.matcher.saved import SavedFeatures, is_feature_file, read_features, write_features
from crossface.memory import require_memory
from crossface.parallel import run_batches
from crossface.vision.descriptors import N_PATCHES
from crossface.vision.faces import Face, Locator
from crossface.vision.features import (
    fixed_part,
    full_name,
    is_trainable,
    network_digests,
    parse_features,
    split_concatenation,
)
from crossface.vision.restoration import Restorer

_CACHED_AT_ONCE = 512
# One extraction uses every core, so a second would gain nothing and might repeat the first.
_extracting = threading.RLock()


@dataclass(frozen=True, eq=False)
class FeatureStore:
    """Samples and their features.

    Attributes:
        locator: How faces are found, or None for saved vectors that crossface didn't make.
        saved: The file that the features were read from, if they were.
        cache: Whether the feature cache on disk is used.
        restorer: What the `restore` preparation uses.
    """

    locator: Locator | None
    _ledger: Ledger
    _rows: Indices
    saved: SavedFeatures | None = None
    cache: bool = False
    restorer: Restorer | None = None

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
        locator = Locator(detector, fast, exact=True)
        if not isinstance(data, Dataset) and is_feature_file(data):
            saved = read_features(data)
            if locator not in (Locator(exact=True), saved.locator):
                raise InputError(f"{data} holds features, not images; leave out {locator.options}")
            ledger = Ledger(saved.dataset, failures=dict(saved.failures))
            return cls(saved.locator, ledger, np.arange(len(saved.dataset)), saved)
        if not isinstance(data, Dataset):
            data = load_dataset(data, subject_pattern=subject_pattern)
        return cls(locator, Ledger(data), np.arange(len(data)), cache=cache)

    @cached_property
    def dataset(self) -> Dataset:
        """The samples."""
        return self._ledger.dataset.take(self._rows)

    @property
    def default_features(self) -> list[str]:
        """The features to use when none is named."""
        return [next(iter(self.saved.vectors))] if self.saved else ["sface"]

    @property
    def failures(self) -> dict[int, Failure]:
        """The images that have failed so far, by row."""
        failed = self._ledger.failures
        return {i: failed[row] for i, row in enumerate(self._rows.tolist()) if row in failed}

    @property
    def usable(self) -> Mask:
        """Which images haven't failed so far."""
        return ~np.isin(self._rows, list(self._ledger.failures))

    def take(self, rows: Indices | Mask) -> Self:
        """The store of some rows. It shares this one's features."""
        return replace(self, _rows=self._rows[rows])

    def training(self) -> Self:
        """The store of the training split, or of everything where there is no split."""
        if (self.dataset.splits == "test").all():
            raise InputError(f"{self.dataset.source} has only test rows; mark some subjects train")
        return self.take(self.dataset.splits != "test")

    def files(self, features: Iterable[str]) -> list[Path]:
        """The images, and the networks of these features: what no output may overwrite."""
        images = [s.image for s in self.dataset.samples if isinstance(s.image, Path)]
        named = [] if self.saved else parse_features(map(fixed_part, features))
        return images + [Path(feature.weights) for feature in named if feature.weights]

    def save(self, path: StrPath, features: Sequence[str]) -> dict[str, int]:
        """Write these features of every sample as an `.npz` file, and return their widths."""
        if self.saved:
            raise InputError(f"{self.dataset.source} holds features already; extract from images")
        names = [full_name(name) for name in features]
        self.extract_in_every_view(names)
        vectors = {name: self.vectors(name)[0] for name in names}
        digests = network_digests(names)
        write_features(
            SavedFeatures(self.dataset, vectors, self.failures, self.locator, digests), path
        )
        return {name: matrix.shape[1] for name, matrix in vectors.items()}

    def face(self, row: int) -> Face | None:
        """A sample's face, if it has been found and its image is at hand."""
        place = self._ledger.places.get(int(self._rows[row]))
        image = self.dataset.samples[row].image
        try:
            return None if place is None or image is None else place.revisit(image)
        except ImageError:
            return None

    def thumbnail(self, row: int) -> Pixels | None:
        """That face, aligned."""
        face = self.face(row)
        return face.thumbnail() if face else None

    def vectors(self, feature: str, train: Indices | None = None) -> tuple[Floats, Mask]:
        """One row a sample, and which rows are usable. A failed image's row is zero.

        Args:
            feature: A feature's name, or `a+b` for a concatenation.
            train: The rows that a trainable feature is fitted on.
        """
        names = [feature] if self._is_saved(feature) else split_concatenation(feature)
        self.extract_in_every_view(names)
        usable = self.usable
        parts = [self._matrix(fixed_part(name), usable) for name in names]
        for i, name in enumerate(names):
            if is_trainable(name):
                if train is None:
                    raise InputError(f"{name} is trained on subjects; save patches in its place")
                code = self.take(train).encoder(name).transform(parts[i])
                parts[i] = code / np.sqrt(np.square(code[train]).sum(axis=1).mean())
        return np.hstack(parts) if len(parts) > 1 else parts[0], usable

    def encoder(self, feature: str) -> Projection:
        """The trainable feature's encoder, fitted on these samples."""
        from crossface.learners.lcsse import fit_encoder

        patches, usable = self.vectors(fixed_part(feature))
        stacked = patches[usable].reshape(usable.sum(), N_PATCHES, -1)
        return fit_encoder(stacked, self.dataset.subjects[usable])

    def extract(self, features: Mapping[str, Sequence[str]]) -> None:
        """Extract the features named for each view, all in one pass over the images."""
        if self.saved or self.locator is None:
            return
        wanted = {view: parse_features(names, self.restorer) for view, names in features.items()}
        ledger, rows = self._ledger, self._rows.tolist()

        def orders(rows: Iterable[int]) -> dict[int, Order]:
            made = {r: ledger.order(r, wanted.get(ledger.dataset.views[r], ())) for r in rows}
            return {row: order for row, order in made.items() if order}

        with _extracting:
            pending = orders(rows)
            cache = FeatureCache(self.locator, pending) if self.cache and pending else None
            if cache:
                for row, held in cache.read().items():
                    ledger.add(row, held)
                pending = orders(pending)
            self._fill(self.locator, pending, cache)
            self._check_failures()

    def extract_in_every_view(self, features: Iterable[str]) -> None:
        """Extract the same features of every image."""
        self.extract(dict.fromkeys(self.dataset.views.tolist(), tuple(map(fixed_part, features))))

    def _fill(self, locator: Locator, orders: dict[int, Order], cache: FeatureCache | None) -> None:
        fresh: dict[int, Extracted | Failure] = {}
        memory_checked = False
        # Counting failures takes a pass over the data, so it is done at every 2% of them.
        failures_between_checks = len(orders) // 50 + 1
        outcomes = run_batches(partial(extract_all, locator), [*orders.values()], "Reading faces")
        for row, outcome in zip(orders, outcomes, strict=True):
            self._ledger.add(row, outcome)
            if isinstance(outcome, Failure):
                if len(self._ledger.failures) % failures_between_checks == 0:
                    self._check_failures()
            elif not memory_checked:
                size = sum(vector.nbytes for vector in outcome.vectors.values()) * len(orders)
                job = f"holding the features of {len(orders):,} images"
                require_memory(2 * size, job, "use fewer images, or --features sface")
                memory_checked = True
            if cache:
                fresh[row] = outcome
                if len(fresh) == _CACHED_AT_ONCE:
                    cache.write(fresh)
                    fresh.clear()
        if cache and fresh:
            cache.write(fresh)

    def _check_failures(self) -> None:
        """Stop once most of a view's images have failed. A small sample of it proves nothing."""
        views, failures = self._ledger.dataset.views, self._ledger.failures
        for view, n_images in Counter(self.dataset.views.tolist()).items():
            failed = [failures[row] for row in self._rows[~self.usable] if views[row] == view]
            if most_fail(failed, max(n_images, int(np.sum(views == view)) // 3)):
                raise batch_error(failed, n_images, kind=f"{view} images")

    def _is_saved(self, feature: str) -> bool:
        return self.saved is not None and feature in self.saved.vectors

    def _matrix(self, name: str, usable: Mask) -> Floats:
        if self.saved:
            if name not in self.saved.vectors:
                raise InputError(
                    f"{self.dataset.source} holds {', '.join(self.saved.vectors)}, and {name} is "
                    f"needed; extract it with --features {name}, or give the images"
                )
            return self.saved.vectors[name][self._rows]
        held = self._ledger.vectors[parse_features([name], self.restorer)[0]]
        if not held:
            raise batch_error(self.failures.values(), len(self._rows))
        blank = np.zeros_like(next(iter(held.values())))
        rows = zip(self._rows.tolist(), usable, strict=True)
        return np.array([held[row] if ok else blank for row, ok in rows]).reshape(-1, len(blank))
