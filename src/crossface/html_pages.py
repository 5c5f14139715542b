"""Render the HTML pages: the sheets, the report and the server's pages."""

import base64
from collections.abc import Iterator
from typing import Any

from crossface.files import StrPath, atomic_write
from crossface.odds import one_in, ratio_text


def render(name: str, **values: object) -> Iterator[str]:
    """One of the Jinja templates in `pages`, in pieces."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    layout: dict[str, Any] = {"trim_blocks": True, "lstrip_blocks": True}
    loader = PackageLoader("crossface", "pages")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, **layout)
    pages.filters |= {"data_uri": data_uri, "one_in": one_in, "ratio_text": ratio_text}
    return pages.get_template(name).generate(values)


def write_page(path: StrPath, name: str, **values: object) -> None:
    """Render a page to a file that is readable by its owner only."""
    with atomic_write(path) as stream:
        stream.writelines(piece.encode(errors="replace") for piece in render(name, **values))


def data_uri(file: bytes, media_type: str = "image/jpeg") -> str:
    """A file as a `data:` URI."""
    return f"data:{media_type};base64,{base64.b64encode(file).decode()}"
