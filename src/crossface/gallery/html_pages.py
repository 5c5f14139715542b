"""What the candidate sheet, the inspection sheet and the server's pages are made with."""

import base64
from collections.abc import Iterator

import cv2
import numpy as np

from crossface.files.atomic import StrPath, atomic_write
from crossface.odds import one_in, ratio_text
from crossface.vision.images import (
    ImageSource,
    encode_jpeg,
    image_size,
    largest_reduction,
    read_image,
)


def render(package: str, folder: str, name: str, **values: object) -> Iterator[str]:
    """A Jinja template of a package's folder, in pieces. It can include `gallery/pages`' files."""
    from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

    folders = PackageLoader(package, folder), PackageLoader("crossface.gallery", "pages")
    pages = Environment(
        loader=ChoiceLoader(folders),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"data_uri": data_uri, "one_in": one_in, "ratio_text": ratio_text}
    return pages.get_template(name).generate(values)


def write_page(pieces: Iterator[str], path: StrPath) -> None:
    """Write a rendered page, readable by its owner only."""
    with atomic_write(path) as stream:
        stream.writelines(piece.encode(errors="replace") for piece in pieces)


def data_uri(jpeg: bytes) -> str:
    """A JPEG file as a `data:` URI."""
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def preview_jpeg(image: ImageSource, side: int) -> bytes:
    """An upright copy of an image as a JPEG file, at most `side` pixels wide and high."""
    width, height = image_size(image)
    shrink = max(width / side, height / side, 1)
    # A video's frame may be blank, which `read_image` refuses.
    is_frame = isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,)
    pixels = np.asarray(image) if is_frame else read_image(image, largest_reduction(shrink))
    size = max(round(width / shrink), 1), max(round(height / shrink), 1)
    return encode_jpeg(np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)))
