"""The candidate sheet: one page that needs no other file, to read or to print."""

import base64
from collections.abc import Sequence

from crossface.errors import Failure
from crossface.files.atomic import StrPath, atomic_write
from crossface.gallery.candidates import Identification
from crossface.metrics.odds import ratio_text


def data_uri(jpeg: bytes) -> str:
    """A JPEG file as an address that a page can show."""
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def write_sheet(answers: Sequence[Identification | Failure], path: StrPath) -> None:
    """Write each probe beside its candidates, readable by the file's owner only."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    pages = Environment(
        loader=PackageLoader("crossface.gallery", "pages"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["data_uri"] = data_uri
    pages.filters["ratio_text"] = ratio_text
    searched = [answer for answer in answers if isinstance(answer, Identification)]
    parts = pages.get_template("sheet.html").generate(
        answers=searched,
        failures=[answer for answer in answers if isinstance(answer, Failure)],
    )
    with atomic_write(path) as stream:
        stream.writelines(part.encode(errors="replace") for part in parts)
