"""From the DATA that training is given to one store, ready to learn from."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from crossface.datasets import Dataset, check_dataset
from crossface.datasets.loading import join_datasets, load_datasets
from crossface.datasets.manifest import read_frame
from crossface.datasets.views import GALLERY_VIEWS
from crossface.errors import InputError
from crossface.features.feature_file import is_feature_file
from crossface.features.records import Record
from crossface.features.store import FeatureStore
from crossface.files.atomic import StrPath
from crossface.files.tables import DataFrame
from crossface.training.degradation import Degradation
from crossface.training.video_faces import with_video_faces
from crossface.vision.faces import Locator

Source = StrPath | Dataset | DataFrame


def open_data(
    data: Source | Sequence[Source],
    detector: str,
    fast: bool,
    subject_pattern: str | None,
    *,
    unpaired: bool,
    degraded: bool,
) -> FeatureStore:
    """One store of some manifests, folders and data sets, or of some feature files."""
    given = [data] if isinstance(data, str | os.PathLike | Dataset | DataFrame) else data
    view = GALLERY_VIEWS[0] if degraded else None
    sources = [read_frame(each, view) if isinstance(each, DataFrame) else each for each in given]
    if not sources:
        raise InputError("there are no data to train on; name a manifest or a folder")
    if any(map(is_feature_file, sources)):
        return _joined([FeatureStore.open(source, detector, fast) for source in sources])
    paths = [source for source in sources if not isinstance(source, Dataset)]
    parts = [source for source in sources if isinstance(source, Dataset)]
    if paths:
        parts.append(load_datasets(paths, subject_pattern, unpaired=unpaired, one_view=degraded))
    return FeatureStore.open(
        with_video_faces(join_datasets(parts), Locator(detector, fast)), detector, fast
    )


def training_rows(
    store: FeatureStore, gallery_view: str | None, *, unpaired: bool, degraded: bool
) -> FeatureStore:
    """The training split of a store that passes the checks on its labels."""
    if not degraded:
        check_dataset(replace(store, unpaired=unpaired).dataset, gallery_view)
    return store.training()


def with_degraded_view(store: FeatureStore, degradation: str) -> FeatureStore:
    """A store of one view, and of the second view that is made from it."""
    dataset = Degradation.parse(degradation).apply(store.dataset)
    sizes = Counter(dataset.views.tolist())
    return replace(store, records=tuple(map(Record, dataset.samples)), n_images=sizes)


def _joined(stores: Sequence[FeatureStore]) -> FeatureStore:
    def layout(store: FeatureStore) -> object:
        widths = {each: store.records[0].vectors[each].shape for each in store.saved.values()}
        return store.locator, widths

    for store in stores[1:]:
        if layout(store) != layout(stores[0]):
            raise InputError(
                f"{stores[0].source} and {store.source} don't hold the same features; give images "
                "alone, or files that were extracted the same way"
            )
    records = tuple(record for store in stores for record in store.records)
    source = " and ".join(store.source for store in stores)
    sizes = Counter(record.sample.view for record in records)
    return replace(stores[0], records=records, source=source, n_images=sizes)
