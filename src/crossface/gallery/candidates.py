"""What a search returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from crossface.arrays import Floats
from crossface.errors import Message
from crossface.log import Line, Provenance
from crossface.model.origin import Origin
from crossface.model.scores import Source
from crossface.odds import Odds


@dataclass(frozen=True)
class Candidate(Odds):
    """A subject, by the template of theirs that is most like the probe.

    Attributes:
        estimated_fmr: How often one comparison with a stranger scores this high.
        match: Whether the score reaches the threshold for the whole search.
        view: The template's view.
        metadata: What was enrolled with that image.
        thumbnail: Its face as a JPEG file, if one is stored and was asked for.
        likelihood_ratio: How many times likelier the score is for one person than for two, or None
            if training had no true pairs like this one.
        evidence: Whose scores the FMR comes from, as in a `Decision`.
    """

    rank: int
    subject: str
    score: float
    estimated_fmr: float
    match: bool
    view: str
    metadata: dict[str, Any]
    thumbnail: bytes | None = field(repr=False)
    likelihood_ratio: float | None = None
    evidence: Source = "rules"


@dataclass(frozen=True, eq=False)
class Identification:
    """The answer for one probe. It is true if there is a match.

    Attributes:
        view: The view that the probe was taken to be in.
        quality: The probe's, from 0 to 1, or None for a vector.
        match: The first candidate's name if it reaches its threshold, and None for "no match".
        fpir: How often a probe of someone who isn't enrolled is to be called a match.
        n_templates: How many templates were searched.
        thresholds: The score that a match needs, under the name of each view that was searched.
        notes: What to know of the probe and the thresholds before trusting the answer.
        landmarks: The five points of the face that was used, in the upright probe's pixels.
        thumbnail: That face as a JPEG file, if asked for.
        provenance: When it was searched, with which model, gallery and filter.
        probe_sha256: The digest of its file, or of each file of a set.
        origin: For a set, a face of a scene or a person in a video: the box, times and best frames.
    """

    probe: str
    view: str
    quality: float | None
    match: str | None
    candidates: list[Candidate]
    fpir: float
    n_templates: int
    thresholds: dict[str, float]
    notes: list[Message]
    landmarks: Floats | None = field(repr=False)
    thumbnail: bytes | None = field(repr=False)
    provenance: Provenance
    origin: Origin | None = None
    probe_sha256: str | list[str] | None = None

    def __bool__(self) -> bool:
        return self.match is not None

    def log_line(self) -> Line:
        """The answer without its faces, their places or anybody's metadata."""
        kept = "probe", "probe_sha256", "view", "match", "fpir", "n_templates", "thresholds"
        listed = "subject", "score", "estimated_fmr", "evidence"
        codes = [note.code for note in self.notes]
        return {
            "verdict": "match" if self else "declined" if "declined" in codes else "no match",
            **{name: getattr(self, name) for name in kept},
            "candidates": [{name: getattr(c, name) for name in listed} for c in self.candidates],
            "note_codes": codes,
        }


def shared_notes(answers: Sequence[Identification]) -> list[Message]:
    """The notes that every answer has, which need saying only once."""
    notes = (note for first in answers[:1] for note in first.notes)
    return [note for note in notes if all(note in each.notes for each in answers)]
