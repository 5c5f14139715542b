"""The API's replies, as its OpenAPI description shows them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from crossface.gallery.sheet import data_uri

Thumbnail = Annotated[
    str | None,
    BeforeValidator(lambda jpeg: data_uri(jpeg) if isinstance(jpeg, bytes) else jpeg),
    Field(description="The aligned face as a JPEG data URI."),
]


class _Reply(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class Problem(_Reply):
    """What went wrong, and the cure."""

    detail: str


class Health(_Reply):
    """The gallery in figures."""

    status: Literal["ok"] = "ok"
    n_subjects: int
    n_templates: int
    templates: dict[str, int] = Field(description="The number in each view.")
    views: list[str] = Field(description="The model's: the probes' views, then the gallery's.")
    probe_view: str
    gallery_view: str
    trained: bool


class Candidate(_Reply):
    """A subject, by the template of theirs that is most like the probe."""

    rank: int
    subject: str
    score: float
    estimated_fmr: float = Field(description="How often a stranger's template scores this high.")
    match: bool = Field(description="Whether the score reaches the whole search's threshold.")
    view: str
    metadata: dict[str, Any]
    thumbnail: Thumbnail


class Identification(_Reply):
    """Ranked candidates, and the decision."""

    match: str | None = Field(description="The first candidate if it is a match, else null.")
    candidates: list[Candidate]
    view: str
    quality: float | None
    fpir: float
    n_templates: int
    thresholds: dict[str, float] = Field(description="The score that a match needs, by view.")
    notes: list[str]
    landmarks: list[tuple[float, float]] = Field(
        description="Eyes, nose and mouth corners in the upright image; the image's left first."
    )
    thumbnail: Thumbnail


class Verification(_Reply):
    """Whether two images show one subject."""

    match: bool
    score: float
    threshold: float
    estimated_fmr: float
    probe_view: str
    gallery_view: str
    probe_quality: float | None
    gallery_quality: float | None
    notes: list[str]


class Enrolment(_Reply):
    """One of these is 1, and the other 0."""

    added: int
    already_enrolled: int
    views: dict[str, int] = Field(description="The view that the image was taken to be in.")
    notes: list[str]


class Subject(_Reply):
    """An enrolled subject."""

    name: str
    templates: dict[str, int] = Field(description="The number in each view.")
    metadata: dict[str, Any]


class Removal(_Reply):
    """How many templates were erased."""

    removed: int


class Preview(_Reply):
    """An upload as a browser can show it."""

    width: int = Field(description="Of the whole upright image, which landmarks refer to.")
    height: int
    image: str = Field(description="A smaller copy, as a JPEG data URI.")
