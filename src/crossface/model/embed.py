"""The one path from images to templates."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from numpy.typing import ArrayLike

from crossface.errors import Failure, InputError
from crossface.features.records import Record, check_failures, in_batches
from crossface.features.store import FeatureStore
from crossface.learners.rows import as_rows
from crossface.model.batch import make_templates
from crossface.model.model import Model
from crossface.model.people import find_people, only_person
from crossface.model.pooling import pool_set
from crossface.model.template import Template
from crossface.parallel import run_batches, run_jobs
from crossface.vision.images import encode_jpeg, file_sha256
from crossface.vision.video import is_video

_Job = tuple[Record, str]


def embed(
    model: Model,
    records: Sequence[Record],
    assumed_views: str | Sequence[str],
    *,
    thumbnails: bool = False,
    description: str = "Reading faces",
) -> Iterator[Template | Failure]:
    """Yield each record's template or failure, in order, on every core or on a cluster.

    A set, or a video of one person, gives one template. Nothing else of an image is kept,
    so memory doesn't grow with their number.

    Args:
        assumed_views: The view of a record that states none, if views can't be told apart: one
            for all, or one each.
        thumbnails: Whether templates carry their faces.

    Raises:
        ImageError: Most of one view's images have failed.
    """
    sizes = Counter(record.sample.view for record in records)
    for view in filter(None, sizes):
        model.resolve(view)
    if any(record.sample.image is not None for record in records):
        model.image_locator()
    assumed = [assumed_views] * len(records) if isinstance(assumed_views, str) else assumed_views
    jobs = list(zip(records, assumed, strict=True))
    failed = defaultdict(list)
    outcomes = run_batches(partial(_embed_jobs, model, thumbnails), jobs, description)
    for record, outcome in zip(records, outcomes, strict=True):
        if isinstance(outcome, Failure):
            view = record.sample.view
            failed[view].append(outcome)
            check_failures(failed[view], sizes[view], view if len(sizes) > 1 else "")
        yield outcome


def embed_people(
    model: Model, records: Sequence[Record], assumed_view: str, all_faces: bool, thumbnails: bool
) -> list[Template | Failure]:
    """`embed`, with a template for each person in a video, and perhaps each face of an image."""
    crowds = [
        record
        for record in records
        if (image := record.sample.image) is not None and (all_faces or is_video(image))
    ]
    find = partial(find_people, model, assumed=assumed_view, thumbnails=thumbnails)
    found = dict(zip(crowds, run_jobs(find, crowds, "Finding people"), strict=True))
    others = [record for record in records if record not in found]
    outcomes = iter(list(embed(model, others, assumed_view, thumbnails=thumbnails)))
    return [each for record in records for each in found.get(record) or [next(outcomes)]]


def faces_of(
    model: Model, record: Record, assumed: str, thumbnails: bool
) -> Sequence[Template | Failure]:
    """Everybody in a file; or the one face that landmarks, a set or saved features stand for."""
    if record.sample.image is None or record.sample.landmarks is not None:
        return _embed_jobs(model, thumbnails, [(record, assumed)])
    return find_people(model, record, assumed, thumbnails)


def embed_store(model: Model, store: FeatureStore) -> list[Template | Failure]:
    """`embed` for a store's samples in their own views. The store keeps their features."""
    views = dict.fromkeys(store.dataset.views.tolist())
    store.extract({view: model.features(view) for view in views})
    return list(embed(model, store.records, model.views[-1]))


def embed_vectors(model: Model, vectors: ArrayLike, view: str) -> list[Template]:
    """The templates of plain feature vectors, one a row, for a model of one feature."""
    encoder = model.encoder(view)
    if len(encoder.features) > 1:
        raise InputError(
            f"this model fuses {len(encoder.features)} features, so one vector can't feed it; "
            "give it images, or train on saved vectors"
        )
    rows = as_rows(vectors, "vectors")
    return encoder.encode(lambda _: rows)


def _embed_jobs(model: Model, thumbnails: bool, jobs: Sequence[_Job]) -> list[Template | Failure]:
    # Copies are worked on, so that the caller's records don't gather every image's features.
    assumed = {
        replace(record, vectors=dict(record.vectors)): model.resolve(record.sample.view or view)
        for record, view in jobs
    }
    templates: dict[Record, Template | Failure] = {}
    for record, view in assumed.items():
        if record.members:
            own = [(replace(member, forced=record.forced), view) for member in record.members]
            outcomes = run_batches(partial(_embed_jobs, model, thumbnails), own, "Reading faces")
            templates[record] = pool_set(model, record.sample.name, list(outcomes), record.forced)
        elif is_video(record.sample.image) and record.sample.landmarks is None:
            templates[record] = only_person(model, record, view, thumbnails)
    images = [record for record in assumed if record not in templates]
    for batch in in_batches(model.locator, images, decode=thumbnails):
        made = make_templates(model, {record: assumed[record] for record in batch})
        templates |= {each: _with_source(made[each], each, thumbnails) for each in made}
    return [record.failure or templates[record] for record in assumed]


def _with_source(template: Template, record: Record, thumbnail: bool) -> Template:
    jpeg = encode_jpeg(record.face.thumbnail()) if thumbnail and record.face else None
    name, digest = record.sample.name, file_sha256(record.sample.image)
    return replace(template, name=name, place=record.place, thumbnail=jpeg, sha256=digest)
