"""A PDF's first page as an image."""

import math
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import IO, Any

import numpy as np

from crossface.arrays import Pixels
from crossface.errors import ImageError, missing_extra

# Pixels to a point, for a page that holds no picture: 200 dpi.
_DRAWING_SCALE = 200 / 72
# An A4 page at 600 dpi.
_MOST_PIXELS = 35_000_000

# PDFium can't be called from two threads at once, even on different files.
_pdfium = threading.Lock()


def page_sizes(stream: IO[bytes]) -> tuple[tuple[int, int], tuple[int, int]]:
    """The width and height of `render_page`'s image, and of the page's largest picture."""
    with _first_page(stream) as page:
        scale, picture = _scale_and_picture(page)
        return (math.ceil(page.get_width() * scale), math.ceil(page.get_height() * scale)), picture


def render_page(stream: IO[bytes]) -> Pixels:
    """The page as a reader shows it, at the resolution at which it was scanned."""
    with _first_page(stream) as page:
        scale = _scale_and_picture(page)[0]
        with closing(page.render(scale, rev_byteorder=True)) as bitmap:
            return np.array(bitmap.to_numpy()[..., :3])


@contextmanager
def _first_page(stream: IO[bytes]) -> Iterator[Any]:
    try:
        import pypdfium2
    except ImportError as error:
        raise ImageError(missing_extra("a PDF", "pdf").message) from error
    stream.seek(0)
    with _pdfium:
        try:
            document = pypdfium2.PdfDocument(stream.read())
        except pypdfium2.PdfiumError as error:
            if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
                raise ImageError("the PDF is locked; save a copy without its password") from error
            raise
        with closing(document):
            yield document[0]


def _scale_and_picture(page: Any) -> tuple[float, tuple[int, int]]:
    from pypdfium2.raw import FPDF_PAGEOBJ_IMAGE

    scale, size = _DRAWING_SCALE, (1, 1)
    for picture in page.get_objects([FPDF_PAGEOBJ_IMAGE]):
        if math.prod(picture.get_px_size()) > math.prod(size) and (area := _area(picture)):
            size = picture.get_px_size()
            scale = max(math.sqrt(math.prod(size) / area), 1)
    scale = min(scale, math.sqrt(_MOST_PIXELS / math.prod(page.get_size())))
    # Just under, so that rounding up doesn't add a pixel and resample the scan.
    return scale * (1 - 1e-6), size


def _area(part: Any) -> float:
    """The square points that a picture covers, through the forms that it is nested in."""
    if part is None:
        return 1
    matrix = part.get_matrix()
    return float(abs(matrix.a * matrix.d - matrix.b * matrix.c)) * _area(part.container)
