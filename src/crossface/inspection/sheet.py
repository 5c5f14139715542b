"""The inspection sheet: one page that needs no other file."""

from collections.abc import Sequence

from crossface.files.atomic import StrPath, atomic_write
from crossface.gallery.sheet import data_uri
from crossface.inspection.faces import InspectedImage


def write_inspection(images: Sequence[InspectedImage], path: StrPath) -> None:
    """Write each image beside its faces, readable by the file's owner only."""
    from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

    folders = [
        PackageLoader("crossface.inspection", "."),
        PackageLoader("crossface.gallery", "pages"),
    ]
    pages = Environment(loader=ChoiceLoader(folders), autoescape=True, undefined=StrictUndefined)
    pages.filters["data_uri"] = data_uri
    parts = pages.get_template("inspection.html").generate(images=images)
    with atomic_write(path) as stream:
        stream.writelines(part.encode(errors="replace") for part in parts)
