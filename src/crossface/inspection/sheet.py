"""The inspection sheet: a self-contained HTML page."""

from collections.abc import Sequence

from crossface.files.atomic import StrPath
from crossface.gallery.html_pages import render, write_page
from crossface.inspection.faces import InspectedImage


def write_inspection(images: Sequence[InspectedImage], path: StrPath) -> None:
    """Write each image beside its faces, readable by the file's owner only."""
    write_page(render("crossface.inspection", ".", "inspection.html", images=images), path)
