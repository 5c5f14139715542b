"""Embed a list of pairs of images."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from crossface.datasets import Sample
from crossface.datasets.pairs import PairList
from crossface.errors import Failure
from crossface.features.records import Record, batch_error
from crossface.memory import require_memory
from crossface.model.embed import embed
from crossface.model.model import Model
from crossface.model.scores import Outcomes
from crossface.model.template import Template


def records_of(
    pairs: PairList, probe_view: str | None = None, gallery_view: str | None = None
) -> list[tuple[Record, Record]]:
    """A list's pairs as records. A view that is given goes to the rows that state none."""

    @cache
    def record(sample: Sample, view: str | None) -> Record:
        failure = None if sample.name else Failure("an empty cell", "it names no image; fill it in")
        return Record(replace(sample, view=sample.view or view or ""), failure=failure)

    return [(record(a, probe_view), record(b, gallery_view)) for a, b in pairs.samples]


def embed_pairs(
    model: Model, pairs: Sequence[tuple[Record, Record]], views: tuple[str, str]
) -> list[Outcomes]:
    """Each pair's two outcomes. An image is embedded once for each view that it may be taken in.

    Raises:
        ImageError: Most of the images can't be used.
    """
    recogniser = model.recogniser
    is_recognised = recogniser is not None and not recogniser.confusable

    def key(record: Record, assumed: str) -> Hashable:
        image, view = record.sample.image, record.sample.view
        source = (
            image if isinstance(image, Path | bytes) else id(record if image is None else image)
        )
        return source, model.trained and (view, not (view or is_recognised) and assumed)

    jobs = {
        key(record, view): (record, view)
        for pair in pairs
        for record, view in zip(pair, views, strict=True)
    }
    size = 2 * len(jobs) * model.gallery.stored_size * model.gallery.dtype.itemsize
    require_memory(size, f"holding {len(jobs):,} templates", "split the list of pairs")
    records, assumed = [job[0] for job in jobs.values()], [job[1] for job in jobs.values()]
    made = dict(zip(jobs, embed(model, records, assumed), strict=True))
    failures = [each for each in made.values() if isinstance(each, Failure)]
    if failures and len(failures) == len(made):
        raise batch_error(failures, len(made))

    def outcome(record: Record, assumed: str) -> Template | Failure:
        found = made[key(record, assumed)]
        if model.trained or isinstance(found, Failure):
            return found
        return replace(found, view=model.resolve(record.sample.view or assumed))

    return [(outcome(first, views[0]), outcome(second, views[1])) for first, second in pairs]
