"""The JSON API: parse, call, reply."""

from typing import Annotated

from fastapi import APIRouter, File, Form, Query, Security, UploadFile
from fastapi.security import HTTPBearer

from crossface.gallery import Gallery
from crossface.parallel import count_cores
from crossface.server import schemas
from crossface.server.uploads import PixelBudget, make_preview, parse_eyes, parse_metadata

MAX_LISTED = 1000

Image = Annotated[UploadFile, File(description="An image file.")]
View = Annotated[str | None, Form(max_length=200, description="By default it is recognised.")]
Eyes = Annotated[
    str | None,
    Form(description="x,y,x,y in the upright image, its left first, instead of the detector's."),
]


def make_api(gallery: Gallery) -> APIRouter:
    """The routes under /api."""
    api = APIRouter(
        prefix="/api",
        # This only describes the token. `Guard` enforces it, before any upload is read.
        dependencies=[Security(HTTPBearer(auto_error=False))],
        responses={"4XX": {"model": schemas.Problem}, 503: {"model": schemas.Problem}},
        generate_unique_id_function=lambda route: route.name,
    )
    budget = PixelBudget(count_cores())

    @api.get("/health")
    def health() -> schemas.Health:
        """Check that the gallery can be read, and count what it holds."""
        return schemas.Health(**vars(gallery.info()), views=list(gallery.matcher.views))

    @api.post("/identify")
    def identify(
        image: Image,
        view: View = None,
        top: Annotated[int, Form(ge=1, le=MAX_LISTED)] = 10,
        fpir: Annotated[float, Form(description="How often a stranger may match.")] = 0.01,
        eyes: Eyes = None,
    ) -> schemas.Identification:
        """Rank the subjects that an image may show."""
        with budget.admit(image) as (data,):
            answer = gallery.identify(
                data, view=view, top=top, fpir=fpir, landmarks=parse_eyes(eyes)
            )
        return schemas.Identification.model_validate(answer)

    @api.post("/verify")
    def verify(
        probe: Image,
        gallery_image: Image,
        fmr: Annotated[float, Form(gt=0, lt=1)] = 0.001,
        probe_view: View = None,
        gallery_view: View = None,
    ) -> schemas.Verification:
        """Say whether two images show one subject, by the gallery's model."""
        matcher = gallery.matcher
        with budget.admit(probe, gallery_image) as (first, second):
            decision = matcher.verify(first, second, fmr, probe_view or None, gallery_view or None)
        return schemas.Verification.model_validate(decision)

    @api.post("/enroll")
    def enroll(
        image: Image,
        subject: Annotated[str, Form()],
        view: View = None,
        metadata: Annotated[str | None, Form(description="A JSON object.")] = None,
        eyes: Eyes = None,
        force: Annotated[bool, Form(description="Even if it is unlike the subject.")] = False,
    ) -> schemas.Enrolment:
        """Add an image of a subject. It is on disk when the reply comes."""
        notes, landmarks = parse_metadata(metadata), parse_eyes(eyes)
        with budget.admit(image) as (data,):
            done = gallery.enroll(
                data, subject, view=view, metadata=notes, landmarks=landmarks, force=force
            )
        return schemas.Enrolment.model_validate(done)

    @api.get("/subjects")
    def subjects(
        containing: str = "", limit: Annotated[int, Query(ge=1, le=MAX_LISTED)] = 100
    ) -> list[schemas.Subject]:
        """List the first subjects, in order of name, whose names contain some text."""
        return list(map(schemas.Subject.model_validate, gallery.subjects(containing, limit)))

    @api.delete("/subjects")
    def remove(subject: str) -> schemas.Removal:
        """Erase a subject."""
        return schemas.Removal(removed=gallery.remove(subject))

    @api.post("/preview")
    def preview(image: Image) -> schemas.Preview:
        """Turn an image of any supported format into a small upright JPEG."""
        with budget.admit(image) as (data,):
            return make_preview(data)

    return api
