"""Self-contained HTML pages: the candidate sheet of a search, and the sheet of a grouping."""

from collections.abc import Sequence

from crossface.errors import Failure
from crossface.files import StrPath
from crossface.gallery.gallery import Gallery
from crossface.gallery.identification import Identification, comparison_fmr, shared_notes
from crossface.html_pages import write_page
from crossface.matcher import Grouping
from crossface.model.scoring import SOURCES


def write_sheet(
    answers: Sequence[Identification | Failure], path: StrPath, gallery: Gallery | None = None
) -> None:
    """Write each probe beside its candidates, readable by the file's owner only.

    Args:
        gallery: The one that was searched, so that the sheet can name it and its model.
    """
    searched = [answer for answer in answers if isinstance(answer, Identification)]
    views = gallery.matcher.views if gallery is not None and gallery.matcher.trained else ()
    trained = f"trained on {', '.join(views)}" if views else "untrained"
    write_page(
        path,
        "sheet.html",
        answers=searched,
        failures=[answer for answer in answers if isinstance(answer, Failure)],
        shared_notes=shared_notes(searched),
        has_ratios=any(c.likelihood_ratio for answer in searched for c in answer.candidates),
        comparison_fmr=comparison_fmr,
        sources=SOURCES,
        provenance=searched[0].provenance if searched else None,
        gallery=None if gallery is None else (gallery.path.name, trained),
    )


def write_groups(grouping: Grouping, path: StrPath) -> None:
    """Write each person's faces, files and times, readable by the file's owner only."""
    people = sorted(grouping.people.items(), key=lambda each: -len(each[1]))
    write_page(path, "groups.html", people=people, failures=grouping.failures)
