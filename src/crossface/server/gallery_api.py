"""The routes that search, enrol into and erase from a gallery."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, File, Form, Query, UploadFile

from crossface.errors import InputError
from crossface.gallery import Gallery, Identification
from crossface.server import schemas
from crossface.server.fields import (
    MAX_LISTED,
    Eyes,
    Fmr,
    Force,
    Fpir,
    FrameNumber,
    OneFile,
    Person,
    Pupils,
    Top,
    View,
    Where,
    parse_eyes,
    parse_object,
)
from crossface.server.uploads import PixelBudget, frame_of, one_person
from crossface.vision.images import read_image
from crossface.vision.landmarks import find_pupils
from crossface.vision.video import is_video

Limit = Annotated[int, Query(ge=1, le=MAX_LISTED)]


def add_search_routes(api: APIRouter, gallery: Gallery, budget: PixelBudget) -> None:
    """Add the routes that compare uploads with the enrolled subjects."""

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
        wanted, landmarks = parse_object(where, "where"), parse_eyes(eyes)
        with budget.admit(*image) as files:
            probe = one_person(files, force)
            answer = gallery.identify(
                probe, view=view, top=top, fpir=fpir, where=wanted, landmarks=landmarks
            )
            return _replies([answer], files[0] if pupils and not files[1:] else None)[0]

    @api.post("/identify-all")
    def identify_all(
        image: OneFile,
        view: View = None,
        top: Top = 10,
        fpir: Fpir = 0.01,
        where: Where = None,
        pupils: Pupils = False,
    ) -> schemas.People:
        """Search for each face of an image, or each person in a video."""
        wanted = parse_object(where, "where")
        with budget.admit(image) as (data,):
            found = gallery.identify_all(
                data, view=view, top=top, fpir=fpir, where=wanted, thumbnails=True, all_faces=True
            )
            answers = [each for each in found if isinstance(each, Identification)]
            return schemas.People(results=_replies(answers, data if pupils else None))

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


def add_subject_routes(api: APIRouter, gallery: Gallery, budget: PixelBudget) -> None:
    """Add the routes that enrol, list and erase."""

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
        found = [
            schemas.Subject(**vars(each)) for each in gallery.subjects(containing, limit, after)
        ]
        for each in found if thumbnails else ():
            each.images = images(each.name, 1)
        return found

    @api.delete("/subjects")
    def remove(subject: str) -> schemas.Removal:
        """Erase a subject."""
        return schemas.Removal(removed=gallery.remove(subject))

    @api.get("/duplicates")
    def duplicates() -> schemas.Duplicates:
        """List the pairs of subjects who seem to be one person, surest first."""
        return schemas.Duplicates.model_validate({"results": gallery.duplicates()})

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
