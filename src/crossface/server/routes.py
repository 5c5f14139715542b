"""The API's routes, and their form fields."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Annotated, Any

import msgspec
import numpy as np
from fastapi import APIRouter, File, Form, Query, UploadFile

from crossface.arrays import Floats
from crossface.errors import Failure, InputError
from crossface.gallery import Duplicate, Gallery, Identification
from crossface.html_pages import data_uri
from crossface.log import Log, Provenance
from crossface.matcher import Matcher
from crossface.server import schemas
from crossface.server.access import PixelBudget, frame_of, one_person
from crossface.vision.detection import find_pupils
from crossface.vision.images import image_size, preview_jpeg, read_image
from crossface.vision.video import is_video

MAX_LISTED = 1000
MAX_PAIRS = 10_000

OneFile = Annotated[UploadFile, File(description="An image or a video.")]
Person = Annotated[
    list[UploadFile], File(description="One person: an image, several images, or a video.")
]
View = Annotated[str | None, Form(max_length=200, description="By default it is recognised.")]
Eyes = Annotated[
    str | None,
    Form(description="x,y,x,y in the upright image; then perhaps the mouth, or all five points."),
]
FrameNumber = Annotated[int | None, Form(ge=0, description="Take only this frame of a video.")]
Top = Annotated[int, Form(ge=1, le=MAX_LISTED)]
Fpir = Annotated[float, Form(description="How often a stranger may match.")]
Fmr = Annotated[float, Form(gt=0, lt=1, description="How often different people may match.")]
Where = Annotated[str | None, Form(description="A JSON object: search only such metadata.")]
Force = Annotated[bool, Form(description="Take the images as one person even if they differ.")]
Pupils = Annotated[bool, Form(description="Also find an image's pupils, to draw them.")]
_Verdicts = schemas.Results[schemas.Verification | schemas.Declined]
Limit = Annotated[int, Query(ge=1, le=MAX_LISTED)]


def parse_eyes(text: str | None) -> Floats | None:
    """Points from "x,y,x,y"."""
    if not text:
        return None
    try:
        return np.array([float(part) for part in text.split(",")]).reshape(-1, 2)
    except ValueError as error:
        raise InputError("eyes must be four numbers, x,y,x,y, the image's left first") from error


def parse_object(text: str | None, field: str) -> dict[str, Any]:
    """A JSON object."""
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text or "{}", type=dict[str, Any])
    raise InputError(f'{field} must be a JSON object, such as {{"site": "north"}}')


def parse_pairs(text: str, n_images: int) -> list[tuple[int, int]]:
    """A JSON list of pairs of positions among the uploads."""
    with suppress(ValueError):
        pairs = msgspec.json.decode(text, type=list[tuple[int, int]])
        if 0 < len(pairs) <= MAX_PAIRS and {*chain(*pairs)} <= {*range(n_images)}:
            return pairs
    raise InputError(
        f"pairs must list 1 to {MAX_PAIRS:,} pairs of positions from 0 to {n_images - 1}, "
        "such as [[0, 1], [0, 2]]"
    )


def add_gallery_routes(api: APIRouter, gallery: Gallery, budget: PixelBudget) -> None:
    """Add the routes that search a gallery, and that enrol, list and erase its subjects."""

    @api.post("/identify")
    def identify(
        image: Person,
        view: View = None,
        top: Top = 10,
        fpir: Fpir = 0.01,
        where: Where = None,
        eyes: Eyes = None,
        pupils: Pupils = False,
        force: Force = False,
    ) -> schemas.Identification:
        """Rank the subjects that one person may be."""
        search: Any = {"top": top, "fpir": fpir, "where": parse_object(where, "where")}
        landmarks = parse_eyes(eyes)
        with budget.admit(*image) as files:
            probe = one_person(files, force)
            answer = gallery.identify(probe, view=view, landmarks=landmarks, **search)
            return _replies([answer], files[0] if pupils and not files[1:] else None)[0]

    @api.post("/identify-all")
    def identify_all(
        image: OneFile,
        view: View = None,
        top: Top = 10,
        fpir: Fpir = 0.01,
        where: Where = None,
        pupils: Pupils = False,
    ) -> schemas.Results[schemas.Identification]:
        """Search for each face of an image, largest first, or each person in a video in turn."""
        search: Any = {"top": top, "fpir": fpir, "where": parse_object(where, "where")}
        with budget.admit(image) as (data,):
            found = gallery.identify_all(data, view=view, thumbnails=True, all_faces=True, **search)
            answers = [each for each in found if isinstance(each, Identification)]
            return schemas.Results(results=_replies(answers, data if pupils else None))

    @api.post("/verify-subject")
    def verify_subject(
        image: Person,
        subject: Annotated[str, Form()],
        fmr: Fmr = 0.001,
        view: View = None,
        eyes: Eyes = None,
        frame: FrameNumber = None,
        force: Force = False,
    ) -> schemas.Verification:
        """Say whether a person is one enrolled subject."""
        landmarks = parse_eyes(eyes)
        with budget.admit(*image) as files:
            probe = one_person(files, force) if frame is None else frame_of(_only(files), frame)
            decision = gallery.verify(probe, subject, fmr=fmr, view=view, landmarks=landmarks)
        return schemas.Verification.of(decision, decision.provenance or gallery.provenance())

    @api.post("/enroll")
    def enroll(
        image: Annotated[list[UploadFile], File(description="Images, or a video of one person.")],
        subject: Annotated[str, Form()],
        view: View = None,
        metadata: Annotated[str | None, Form(description="A JSON object.")] = None,
        eyes: Eyes = None,
        frame: FrameNumber = None,
        force: Force = False,
    ) -> schemas.Enrolment:
        """Add images of a subject. They are on disk when the reply comes."""
        notes, landmarks = parse_object(metadata, "metadata"), parse_eyes(eyes)
        with budget.admit(*image) as files:
            if landmarks is not None:
                _only(files)
            images = files if frame is None else frame_of(_only(files), frame)
            done = gallery.enroll(
                images, subject, view=view, metadata=notes, landmarks=landmarks, force=force
            )
        return schemas.Enrolment.of(done, gallery.provenance())

    @api.get("/subjects", response_model_exclude_unset=True)
    def subjects(
        containing: str = "",
        limit: Limit = 100,
        after: Annotated[str, Query(description="The last name of the page before.")] = "",
        thumbnails: bool = False,
    ) -> list[schemas.Subject]:
        """List subjects in order of name. `containing` ignores case, accents and spacing."""
        listed = gallery.subjects(containing, limit, after)
        found = list(map(schemas.Subject.model_validate, listed))
        for each in found if thumbnails else ():
            each.images = images(each.name, 1)
        return found

    @api.delete("/subjects")
    def remove(subject: str) -> schemas.Removal:
        """Erase a subject."""
        return schemas.Removal(removed=gallery.remove(subject))

    @api.get("/duplicates")
    def duplicates() -> schemas.Results[Duplicate]:
        """List the pairs of subjects who seem to be one person, surest first."""
        return schemas.Results(results=gallery.duplicates())

    @api.post("/merge")
    def merge(
        keep: Annotated[str, Form(description="The name that stays.")],
        other: Annotated[list[str], Form(description="Their other names.")],
        force: Force = False,
    ) -> schemas.Merger:
        """Make several subjects one. It can't be undone."""
        return schemas.Merger(moved=gallery.merge(keep, *other, force=force))

    @api.post("/rename")
    def rename(subject: Annotated[str, Form()], name: Annotated[str, Form()]) -> schemas.Renaming:
        """Give a subject a name that nobody else has."""
        gallery.rename(subject, name)
        return schemas.Renaming(subject=name)

    @api.get("/images")
    def images(subject: str, limit: Limit = MAX_LISTED) -> list[schemas.EnrolledImage]:
        """List a subject's images. Someone who isn't enrolled has none."""
        return list(map(schemas.EnrolledImage.model_validate, gallery.images(subject, limit)))

    @api.delete("/images")
    def remove_image(subject: str, key: str) -> schemas.Removal:
        """Erase one image of a subject. Erasing their last image erases the subject."""
        gallery.remove_image(subject, key)
        return schemas.Removal(removed=1)


def _only(files: Sequence[bytes]) -> bytes:
    if files[1:]:
        raise InputError("eyes and frame are for one file; send only that one")
    return files[0]


def _replies(answers: Sequence[Identification], data: bytes | None) -> list[schemas.Identification]:
    """Answers as replies, with the pupils if their image's `data` is given."""
    replies = [schemas.Identification.of(each, each.provenance) for each in answers]
    if data is not None and not is_video(data):
        pixels = read_image(data)
        for reply, answer in zip(replies, answers, strict=True):
            assert answer.landmarks is not None
            reply.pupils = [(x, y) for x, y in find_pupils(pixels, answer.landmarks).tolist()]
    return replies


def add_model_routes(
    api: APIRouter, matcher: Callable[[], Matcher], budget: PixelBudget, log: Log
) -> None:
    """Add 1:1 verification, faces and previews. `matcher` gives the model as it is now."""

    @api.post("/verify")
    def verify(
        probe: Person,
        gallery_image: Person,
        fmr: Fmr = 0.001,
        probe_view: View = None,
        gallery_view: View = None,
        probe_eyes: Eyes = None,
        gallery_eyes: Eyes = None,
        force: Force = False,
    ) -> schemas.Verification:
        """Say whether two sides show one person."""
        model, views = matcher(), (probe_view or None, gallery_view or None)
        eyes = parse_eyes(probe_eyes), parse_eyes(gallery_eyes)
        provenance, uploads = Provenance(model.fingerprint), [*probe, *gallery_image]
        with budget.admit(*uploads) as files, log.attempt("verify", lambda: provenance):
            sides = one_person(files[: len(probe)], force), one_person(files[len(probe) :], force)
            decision = model.verify(*sides, fmr, *views, landmarks=eyes)
        log.write("verify", provenance, decision.log_line())
        return schemas.Verification.of(decision, provenance)

    @api.post("/verify-pairs")
    def verify_pairs(
        image: Annotated[list[UploadFile], File(description="Each image, once.")],
        pairs: Annotated[str, Form(description="Their positions, as JSON: [[0, 1], [0, 2]].")],
        fmr: Fmr = 0.001,
        probe_view: View = None,
        gallery_view: View = None,
    ) -> _Verdicts:
        """Verify many pairs of images, in their order, embedding each image once."""
        model, positions = matcher(), parse_pairs(pairs, len(image))
        provenance = Provenance(model.fingerprint)
        with budget.admit(*image) as files, log.attempt("verify", lambda: provenance):
            listed = [(files[first], files[second]) for first, second in positions]
            found = model.verify_pairs(listed, fmr, probe_view or None, gallery_view or None)
        log.write("verify", provenance, *(each.log_line() for each in found))
        results = [
            r if isinstance(r, Failure) else schemas.Verification.of(r, provenance) for r in found
        ]
        return _Verdicts.model_validate({"results": results})

    @api.post("/faces")
    def faces(image: Annotated[UploadFile, File()]) -> list[schemas.Face]:
        """List the faces of an image, largest first."""
        with budget.admit(image) as (data,):
            return list(map(schemas.Face.of, matcher().model.image_locator().locate_all(data)))

    @api.post("/preview")
    def preview(
        image: OneFile,
        side: Annotated[int, Form(ge=16, le=3000, description="The most pixels across.")] = 900,
        frame: FrameNumber = None,
    ) -> schemas.Preview:
        """Turn an image of any supported format, or a video's frame, into a small upright JPEG."""
        with budget.admit(image) as (data,):
            source = frame_of(data, frame or 0) if (moves := is_video(data)) else data
            (width, height), jpeg = image_size(source), data_uri(preview_jpeg(source, side))
            return schemas.Preview(width=width, height=height, image=jpeg, video=moves)
