"""The routes that need only a model."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, File, Form, UploadFile

from crossface.errors import Failure
from crossface.log import Log
from crossface.matcher import Matcher
from crossface.server import schemas
from crossface.server.fields import (
    Eyes,
    Fmr,
    Force,
    FrameNumber,
    OneFile,
    Person,
    View,
    parse_eyes,
    parse_pairs,
)
from crossface.server.uploads import PixelBudget, make_preview, one_person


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
        model = matcher()
        with budget.admit(*probe, *gallery_image) as files, log.attempt("verify", model.provenance):
            first, second = (
                one_person(f, force) for f in (files[: len(probe)], files[len(probe) :])
            )
            views = probe_view or None, gallery_view or None
            eyes = parse_eyes(probe_eyes), parse_eyes(gallery_eyes)
            decision = model.verify(first, second, fmr, *views, landmarks=eyes)
        log.write("verify", provenance := model.provenance(), decision.log_line())
        return schemas.Verification.of(decision, provenance)

    @api.post("/verify-pairs")
    def verify_pairs(
        image: Annotated[list[UploadFile], File(description="Each image, once.")],
        pairs: Annotated[str, Form(description="Their positions, as JSON: [[0, 1], [0, 2]].")],
        fmr: Fmr = 0.001,
        probe_view: View = None,
        gallery_view: View = None,
    ) -> schemas.Pairs:
        """Verify many pairs of images, in their order, embedding each image once."""
        model, positions = matcher(), parse_pairs(pairs, len(image))
        with budget.admit(*image) as files, log.attempt("verify", model.provenance):
            listed = [(files[first], files[second]) for first, second in positions]
            found = model.verify_pairs(listed, fmr, probe_view or None, gallery_view or None)
        log.write("verify", provenance := model.provenance(), *(each.log_line() for each in found))
        return schemas.Pairs(
            results=[
                schemas.Declined.model_validate(each)
                if isinstance(each, Failure)
                else schemas.Verification.of(each, provenance)
                for each in found
            ]
        )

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
            return make_preview(data, side, frame)
