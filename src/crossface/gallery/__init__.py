"""Templates on disk, and search."""

from crossface.errors import MismatchError
from crossface.gallery.catalog import EnrolledImage, Subject
from crossface.gallery.duplicates import Duplicate
from crossface.gallery.enrolment import Enrolment
from crossface.gallery.gallery import Gallery, Summary
from crossface.gallery.identification import Candidate, Identification
from crossface.gallery.sheets import write_groups, write_sheet
from crossface.model.template import Origin

__all__ = [
    "Candidate",
    "Duplicate",
    "EnrolledImage",
    "Enrolment",
    "Gallery",
    "Identification",
    "MismatchError",
    "Origin",
    "Subject",
    "Summary",
    "write_groups",
    "write_sheet",
]
