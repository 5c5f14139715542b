"""The API's replies, as its OpenAPI description shows them."""

from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, computed_field, model_validator

from crossface.errors import Code
from crossface.html_pages import data_uri
from crossface.log import Provenance
from crossface.model.scoring import Source
from crossface.odds import Bound, one_in
from crossface.server.access import MAX_BODY_BYTES
from crossface.vision import faces
from crossface.vision.images import encode_jpeg

_Result = TypeVar("_Result")
_ASK = "tell whoever runs this server"
# A client has no command line, so these cures take the place of the usual ones.
_CURES: dict[Code, str] = {
    "no-face": "use a clearer image, or mark the eyes",
    "mismatch": "force it if they are one person",
    **dict.fromkeys(("no-threshold", "storage", "missing-dependency"), _ASK),
}


def for_client(code: Code, text: str) -> str:
    """A message with a cure that a client can act on."""
    cause, _, cure = text.rpartition("; ")
    return f"{cause}; {_CURES.get(code, cure)}" if cause else text


Thumbnail = Annotated[
    str | None,
    BeforeValidator(lambda jpeg: data_uri(jpeg) if isinstance(jpeg, bytes) else jpeg),
    Field(description="The aligned face as a JPEG data URI."),
]
Digest = Annotated[str | list[str] | None, Field(description="Of the file, or of each of a set.")]


class _Reply(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class _Answer(_Reply):
    time: str = Field(description="In UTC, as ISO 8601.")
    version: str = Field(description="crossface's.")
    model: str = Field(description="The model's fingerprint.")
    revision: str | None = Field(description="The gallery's, if one was used.")
    where: dict[str, list[str]] | None
    case: str | None = Field(description="The `case` that was sent with the request.")
    notes: list[str]
    note_codes: list[Code]

    @classmethod
    def of(cls, answer: Any, provenance: Provenance) -> Self:
        codes = [note.code for note in answer.notes]
        return cls.model_validate({**vars(answer), **vars(provenance), "note_codes": codes})


class _Refused(_Reply):
    code: Code
    reason: str

    @model_validator(mode="after")
    def _reword(self) -> Self:
        self.reason = for_client(self.code, self.reason)
        return self


class _Scored(_Reply):
    score: float
    estimated_fmr: float = Field(description="How often a stranger scores this high.")
    likelihood_ratio: float | None = Field(
        description="How many times likelier the score is for one person than for two."
    )
    fmr_bound: Bound = Field(description="Set if the FMR was clipped to what is known.")
    ratio_bound: Bound = Field(description="The same for the likelihood ratio.")
    evidence: Source = Field(description="Whose scores the FMR comes from; `rules` is rough.")

    @computed_field(description='The same as `estimated_fmr`, such as "1 in 12,000".')  # type: ignore[prop-decorator]
    @property
    def readable_fmr(self) -> str:
        return one_in(self.estimated_fmr, self.fmr_bound)


class Problem(_Reply):
    """What went wrong, and the cure."""

    detail: str
    code: str = Field(description="It stays the same when the wording changes.")


class Health(_Reply):
    """The model, and the server's limit."""

    status: Literal["ok"] = "ok"
    views: list[str] = Field(description="The model's: the probes' views, then the gallery's.")
    trained: bool
    may_change: bool = Field(description="False for the token that can only search.")
    max_request_bytes: int = MAX_BODY_BYTES


class GalleryHealth(Health):
    """`Health`, with the gallery's counts."""

    n_subjects: int
    n_templates: int
    templates: dict[str, int] = Field(description="The number in each view.")
    probe_view: str
    gallery_view: str
    revision: str | None = Field(description="It changes when the gallery does.")


class Candidate(_Scored):
    """A subject, by the template of theirs that is most like the probe."""

    rank: int
    subject: str
    match: bool = Field(description="Whether the score reaches the whole search's threshold.")
    view: str
    metadata: dict[str, Any]
    thumbnail: Thumbnail


class Origin(_Reply):
    """What a probe was made of: a set, a face of a scene, or a person in a video."""

    n_images: int = Field(description="How many images or frames were pooled.")
    box: tuple[int, int, int, int] | None = Field(description="Left, top, right and bottom.")
    first_time: float | None = Field(description="In seconds from the video's start.")
    last_time: float | None
    best_time: float | None
    best_frame: int | None = Field(description="The frame of `box` and the landmarks, from 0.")
    camera: int | None = Field(description="That frame's track, from 1, if there are several.")
    thumbnails: list[Thumbnail]


class Identification(_Answer):
    """Ranked candidates, and the decision."""

    match: str | None = Field(description="The first candidate if it is a match, else null.")
    candidates: list[Candidate]
    view: str
    quality: float | None
    fpir: float
    n_templates: int
    thresholds: dict[str, float] = Field(description="The score that a match needs, by view.")
    probe_sha256: Digest
    landmarks: list[tuple[float, float]] = Field(
        description="Eyes, nose and mouth corners in the upright image; the image's left first."
    )
    pupils: list[tuple[float, float]] | None = Field(None, description="If they were asked for.")
    thumbnail: Thumbnail
    origin: Origin | None


class Results(_Reply, Generic[_Result]):
    """Several results, in the order that the route states."""

    results: list[_Result]


class Verification(_Scored, _Answer):
    """Whether two images show one subject."""

    match: bool
    threshold: float
    probe_view: str
    gallery_view: str
    probe_quality: float | None
    gallery_quality: float | None
    probe_sha256: Digest
    gallery_sha256: Digest


class Declined(_Refused):
    """A pair that can't be judged."""

    match: Literal[False] = False


class Failure(_Refused):
    """An image that was left out."""

    name: str


class Enrolment(_Answer):
    """How many images were new, and which were left out."""

    added: int
    already_enrolled: int
    views: dict[str, int] = Field(description="How many were taken to be in each view.")
    failures: list[Failure]


class EnrolledImage(_Reply):
    """One of a subject's images."""

    key: str = Field(description="Pass it to `DELETE /api/images`.")
    view: str
    metadata: dict[str, Any]
    thumbnail: Thumbnail


class Subject(_Reply):
    """An enrolled subject."""

    name: str
    templates: dict[str, int] = Field(description="The number in each view.")
    metadata: dict[str, Any]
    images: list[EnrolledImage] = Field(
        [], description="Their first image, if `thumbnails` is set."
    )


class Removal(_Reply):
    """How many templates were erased."""

    removed: int


class Merger(_Reply):
    """How many templates changed subject."""

    moved: int


class Renaming(_Reply):
    """The subject's new name."""

    subject: str


class Face(_Reply):
    """A face of an image. Its `landmarks` can be sent as `eyes`."""

    box: tuple[int, int, int, int] = Field(description="Left, top, right and bottom.")
    landmarks: list[tuple[float, float]]
    pupils: list[tuple[float, float]]
    thumbnail: Thumbnail

    @classmethod
    def of(cls, face: faces.Face) -> Self:
        points = {"landmarks": face.landmarks.tolist(), "pupils": face.pupils.tolist()}
        return cls.model_validate(
            {"box": face.box, "thumbnail": encode_jpeg(face.thumbnail()), **points}
        )


class Preview(_Reply):
    """An upload as a browser can show it."""

    width: int = Field(description="Of the whole upright image, which landmarks refer to.")
    height: int
    image: str = Field(description="A smaller copy, as a JPEG data URI.")
    video: bool
