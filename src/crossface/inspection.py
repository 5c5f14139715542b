"""What a model makes of some images, and what its thresholds and cohorts are."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, combinations_with_replacement
from typing import ClassVar

import numpy as np

from crossface.arrays import Floats
from crossface.errors import Failure, ImageError, InputError
from crossface.features.records import Record
from crossface.features.sources import Images, gather
from crossface.files import StrPath
from crossface.gallery.enrolment import refuse_if_poor
from crossface.html_pages import write_page
from crossface.matcher import Matcher
from crossface.model.calibration import Threshold
from crossface.model.embed import embed, find_people
from crossface.model.model import Model
from crossface.model.scoring import Comparator, Evidence, score_matrix
from crossface.model.template import Kind, Template
from crossface.parallel import run_jobs
from crossface.vision.alignment import eye_distance
from crossface.vision.faces import Face
from crossface.vision.images import encode_jpeg, image_size, preview_jpeg
from crossface.vision.video import Video, VideoSource, is_video

_PREVIEW_SIDE, _GROUP_PREVIEW_SIDE = 480, 2000
_FMRS = (1e-2, 1e-3, 1e-4, 1e-5)


@dataclass(frozen=True, eq=False)
class InspectedFace:
    """One face.

    Attributes:
        used: Whether it is the face that matching would use.
        box: Its left, top, right and bottom in the upright image.
        landmarks: Its eyes, nose tip and mouth corners there.
        familiar: Whether it is like the model's training images. None for an untrained model.
        declined: Why it can't be compared with another image like it, or "".
        refused: Why `enroll` would leave it out, or "".
        crop: The aligned face as a JPEG file.
    """

    used: bool
    box: tuple[int, int, int, int]
    landmarks: Floats
    eye_distance: float
    view: str | None
    familiar: bool | None
    quality: float | None
    declined: str
    notes: tuple[str, ...]
    refused: str
    crop: bytes = field(repr=False)


@dataclass(frozen=True, eq=False)
class InspectedImage:
    """One image, or the best frame of one person in a video.

    Attributes:
        declined: Why it gives no template, or "".
        faces: Largest first.
        size: The upright image's width and height.
        preview: A smaller copy as a JPEG file, if it could be read.
    """

    name: str
    declined: str
    faces: list[InspectedFace]
    size: tuple[int, int] | None = None
    preview: bytes | None = field(default=None, repr=False)


def inspect_images(
    matcher: Matcher, images: Images, view: str | None = None
) -> list[InspectedImage]:
    """What a matcher makes of each image. One that can't be used is reported, not raised.

    A video gives a result for each person in it, and a `FaceSet` one for each of its images.
    """
    model = matcher.model
    given = gather(images, model.image_locator(), model.views, view)
    records = [record for each in given for record in each.members or [each]]
    if any(record.sample.image is None for record in records):
        raise InputError("saved features have no faces to show; give the images")
    return list(chain.from_iterable(run_jobs(partial(_inspect, model), records, "Inspecting")))


def _inspect(model: Model, record: Record) -> list[InspectedImage]:
    name, image, locator = record.sample.name, record.sample.image, model.image_locator()
    assert image is not None
    if is_video(image):
        return _inspect_video(model, record, image)
    try:
        size, everyone = image_size(image), locator.locate_all(image)
        preview = preview_jpeg(image, _GROUP_PREVIEW_SIDE if everyone[1:] else _PREVIEW_SIDE)
    except ImageError as error:
        return [InspectedImage(name, str(error), [])]
    subject = record.read_face(locator)
    # The faces keep the order, and so the numbers, that --all-faces gives them.
    if subject:
        place = next((i for i, f in enumerate(everyone) if _is_same(f, subject)), len(everyone))
        everyone[place : place + 1] = [subject]
    faces = []
    for face in everyone:
        alone = replace(record, place=face.place, face=face, failure=None, vectors={})
        (made,) = embed(model, [alone], model.views[-1])
        crop = encode_jpeg(face.thumbnail())
        faces.append(_describe(model, made, face is subject, face.box, face.landmarks, crop))
    record.face = None
    reason = record.failure.reason if record.failure else ""
    return [InspectedImage(name, reason, faces, size, preview)]


def _inspect_video(model: Model, record: Record, video: VideoSource) -> list[InspectedImage]:
    people: list[InspectedImage] = []
    by_frame = defaultdict(list)
    for made in find_people(model, record, model.views[-1], thumbnails=True):
        if isinstance(made, Failure):
            return [InspectedImage(made.name, made.reason, [])]
        assert made.origin and made.origin.box and made.place and made.thumbnail  # noqa: PT018
        face = _describe(model, made, True, made.origin.box, made.place.landmarks, made.thumbnail)
        by_frame[made.origin.best_frame].append(len(people))
        people.append(InspectedImage(f"{made.name}, frame {made.origin.best_frame}", "", [face]))
    for frame in Video(video).frames():
        for i in by_frame.pop(frame.number, ()):
            preview = preview_jpeg(frame.pixels, _PREVIEW_SIDE)
            people[i] = replace(people[i], size=image_size(frame.pixels), preview=preview)
        if not by_frame:
            break
    return people


def _is_same(first: Face, second: Face) -> bool:
    apart = np.hypot(*(first.landmarks - second.landmarks).mean(axis=0))
    return bool(apart < eye_distance(second.landmarks))


def _describe(
    model: Model,
    made: Template | Failure,
    used: bool,
    box: tuple[int, int, int, int],
    landmarks: Floats,
    crop: bytes,
) -> InspectedFace:
    known = made if isinstance(made, Template) else None
    enrolled = refuse_if_poor(model, made)
    declined = made.reason if isinstance(made, Failure) else ""
    if known and score_matrix(model, [known], [known], (known.view,) * 2).item() == -np.inf:
        declined = Comparator.between(model, known.kind, known.kind).reason_for_declining
    return InspectedFace(
        used,
        box,
        landmarks,
        eye_distance(landmarks),
        known.view if known and model.trained else None,
        known.familiar if known and model.view_classifier else None,
        known.quality if known else None,
        declined,
        known.notes if known else (),
        enrolled.reason if known and isinstance(enrolled, Failure) else "",
        crop,
    )


def write_inspection(images: Sequence[InspectedImage], path: StrPath) -> None:
    """Write each image beside its faces, readable by the file's owner only."""
    write_page(path, "inspection.html", images=images)


@dataclass(frozen=True)
class PairThreshold:
    """The threshold for one pair of views at one false match rate.

    Attributes:
        plain: Whether the pair is judged by its plain embeddings, and not in the learnt space.
    """

    probe_view: str
    gallery_view: str
    fmr: float
    threshold: Threshold
    plain: bool


def thresholds_of(matcher: Matcher) -> list[PairThreshold]:
    """The thresholds at FMR 1e-2 to 1e-5. Pairs of a probe view and the gallery's come first."""
    model = matcher.model
    pairs = list(combinations_with_replacement(model.views, 2)) if model.trained else [model.views]
    found = []
    for first, second in sorted(pairs, key=lambda pair: not pair[0] != pair[1] == model.views[-1]):
        comparator = Comparator.between(model, Kind(first), Kind(second))
        scale = model.calibration(first, second)
        evidence = Evidence.of(comparator.calibration or scale)
        found += [
            PairThreshold(first, second, fmr, evidence.threshold(fmr, scale), comparator.plain)
            for fmr in _FMRS
        ]
    return found


@dataclass(frozen=True)
class CohortSummary:
    """The views that a cohort serves, and the number of people on each of its distinct sides."""

    HEADER: ClassVar = ("Calibrated for", "People")

    views: tuple[str, ...]
    n_people: tuple[int, ...]

    def cells(self) -> tuple[str, ...]:
        """Its row under `HEADER`."""
        return " against ".join(self.views), " and ".join(f"{each:,}" for each in self.n_people)


def cohorts_of(matcher: Matcher) -> list[CohortSummary]:
    """The cohorts that calibrating has added, oldest first."""
    model, unnamed = matcher.model, () if matcher.trained else matcher.views
    return [
        CohortSummary(
            tuple("images" if each.views[0] in unnamed else each.views[0] for each in cohort.sides),
            tuple(each.n_people for each in dict.fromkeys(cohort.sides)),
        )
        for cohort in model.cohorts
        # The other cohorts are fallbacks, for images that are taken for the wrong view.
        if cohort.plain == model.judges_plainly(*(each.views[0] for each in cohort.sides))
    ]
