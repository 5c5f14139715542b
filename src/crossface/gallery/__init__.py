"""Templates on disk, and search."""

from crossface.gallery.candidates import Candidate, Identification
from crossface.gallery.catalog import EnrolledImage, Subject
from crossface.gallery.enrolment import Enrolment
from crossface.gallery.gallery import Gallery, Summary
from crossface.gallery.namesakes import MismatchError
from crossface.gallery.sheet import write_sheet
from crossface.model.origin import Origin

__all__ = [
    "Candidate",
    "EnrolledImage",
    "Enrolment",
    "Gallery",
    "Identification",
    "MismatchError",
    "Origin",
    "Subject",
    "Summary",
    "write_sheet",
]
