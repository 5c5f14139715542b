"""Batches of images or of stored features to templates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from crossface.arrays import Floats, Mask
from crossface.errors import Failure, ImageError
from crossface.matcher.extraction import batch_error, most_fail
from crossface.matcher.model import Model
from crossface.matcher.store import FeatureStore
from crossface.memory import require_memory
from crossface.parallel import run_batches
from crossface.vision.faces import Locator
from crossface.vision.images import ImageSource

# Below this, a batch with mostly bad images is still scored: it says little about the settings.
_LEAST_BATCH_TO_STOP = 10


@dataclass(frozen=True, eq=False)
class Embedded:
    """A batch's templates. Those of failed images are zero, and `failures` has their rows."""

    templates: Floats
    failures: dict[int, Failure]

    @property
    def usable(self) -> Mask:
        """Which images gave a template."""
        usable = np.ones(len(self.templates), bool)
        usable[list(self.failures)] = False
        return usable


@dataclass(frozen=True, eq=False)
class Job:
    """One image to embed, and the side of its view."""

    name: str
    image: ImageSource
    side: int
    landmarks: Floats | None = None


def embed_images(model: Model, locator: Locator, jobs: Sequence[Job]) -> Embedded:
    """Stream images through every core, keeping nothing but their templates."""
    embedded = _blank(model, len(jobs))
    outcomes = run_batches(partial(_embed_batch, model, locator), jobs, "Reading faces")
    for row, outcome in enumerate(outcomes):
        if not isinstance(outcome, Failure):
            embedded.templates[row] = outcome
            continue
        embedded.failures[row] = outcome
        if len(jobs) >= _LEAST_BATCH_TO_STOP and most_fail(embedded.failures.values(), len(jobs)):
            raise batch_error(embedded.failures.values(), len(jobs))
    return embedded


def embed_store(model: Model, store: FeatureStore, sides: Sequence[int]) -> Embedded:
    """The templates of a store's samples. `sides` has the side of each one's view."""
    store = replace(store, restorer=model.restorer)
    views = dict(zip(store.dataset.views.tolist(), sides, strict=True))
    store.extract({view: model.features(side) for view, side in views.items()})
    embedded = _blank(model, len(sides))
    embedded.failures.update(store.failures)
    for side in set(sides):
        if (rows := embedded.usable & np.equal(sides, side)).any():
            vectors = {name: store.take(rows).vectors(name)[0] for name in model.features(side)}
            embedded.templates[rows] = model.templates(vectors, side)
    return embedded


def _blank(model: Model, n_images: int) -> Embedded:
    size = n_images * model.size * model.dtype.itemsize
    require_memory(size, f"holding {n_images:,} templates", "enrol them into a gallery")
    return Embedded(np.zeros((n_images, model.size), model.dtype), {})


def _embed_batch(model: Model, locator: Locator, jobs: Sequence[Job]) -> list[Floats | Failure]:
    outcomes: dict[int, Floats | Failure] = {}
    for side in {job.side for job in jobs}:
        names, described = model.features(side), {}
        for i, job in enumerate(jobs):
            if job.side == side:
                try:
                    face = locator.locate(job.image, job.landmarks)
                    described[i] = model.describe(face, side, mirror=not locator.fast)
                except ImageError as error:
                    outcomes[i] = Failure(job.name, str(error))
        if described:
            vectors = {
                name: np.array([each[name] for each in described.values()]) for name in names
            }
            outcomes.update(zip(described, model.templates(vectors, side), strict=True))
    return [outcomes[i] for i in range(len(jobs))]
