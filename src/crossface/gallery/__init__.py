"""Templates on disk, and search."""

from crossface.gallery.candidates import Candidate, Identification
from crossface.gallery.catalog import Subject
from crossface.gallery.enrolment import Enrolment
from crossface.gallery.gallery import Gallery, Summary
from crossface.gallery.sheet import write_sheet

__all__ = [
    "Candidate",
    "Enrolment",
    "Gallery",
    "Identification",
    "Subject",
    "Summary",
    "write_sheet",
]
