"""The candidate sheet: one page that needs no other file, to read or to print."""

import base64
from collections.abc import Sequence
from datetime import datetime

from crossface.errors import Failure
from crossface.files.atomic import StrPath, atomic_write
from crossface.gallery.candidates import Identification, shared_notes
from crossface.gallery.gallery import Gallery
from crossface.gallery.identification import comparison_fmr
from crossface.metrics.odds import one_in, ratio_text


def data_uri(jpeg: bytes) -> str:
    """A JPEG file as an address that a page can show."""
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def write_sheet(
    answers: Sequence[Identification | Failure], path: StrPath, gallery: Gallery | None = None
) -> None:
    """Write each probe beside its candidates, readable by the file's owner only.

    Args:
        gallery: The one that was searched, so that the sheet can name it and its model.
    """
    from jinja2 import Environment, PackageLoader, StrictUndefined

    pages = Environment(
        loader=PackageLoader("crossface.gallery", "pages"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"data_uri": data_uri, "one_in": one_in, "ratio_text": ratio_text}
    searched = [answer for answer in answers if isinstance(answer, Identification)]
    parts = pages.get_template("sheet.html").generate(
        answers=searched,
        failures=[answer for answer in answers if isinstance(answer, Failure)],
        shared_notes=shared_notes(searched),
        has_ratios=any(c.likelihood_ratio for answer in searched for c in answer.candidates),
        comparison_fmr=comparison_fmr,
        date=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        **({"gallery": ""} if gallery is None else _describe(gallery)),
    )
    with atomic_write(path) as stream:
        stream.writelines(part.encode(errors="replace") for part in parts)


def _describe(gallery: Gallery) -> dict[str, str]:
    held, views = gallery.info(), ", ".join(gallery.matcher.views)
    training = f"trained on {views}" if held.trained else "untrained"
    return {"gallery": gallery.path.name, "model": f"{held.model[:12]}, {training}"}
