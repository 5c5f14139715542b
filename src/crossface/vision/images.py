"""The forms that an image may take, and the one reader from any of them to upright 8-bit RGB."""

import hashlib
import io
import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import IO, Any, TypeAlias, cast

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crossface.arrays import Pixels
from crossface.errors import ImageError
from crossface.vision import image_file

ImageSource: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]

_BLANK_RANGE = 2  # JPEG's rounding leaves this much on a flat colour.
_LONGEST_NAME = 255
_NOT_AN_IMAGE = "not an image; give a path, a file's bytes, a PIL image or an RGB array"

# A PIL image decodes on first use, and its pixels are corrupted if two threads do that at once.
_image_locks = [threading.Lock() for _ in range(61)]


def is_one_image(source: Any) -> bool:
    """Whether `source` stands for one image rather than a collection. Nothing is read.

    An array of shape (3, height, width) is one colour image, never three grey ones.
    """
    if isinstance(source, str | bytes | bytearray | memoryview | os.PathLike):
        return True
    if hasattr(source, "read") or not (isinstance(source, Iterable) or hasattr(source, "shape")):
        return True
    if isinstance(source, list | tuple):
        return _is_nested_numbers(source)
    shape = getattr(source, "shape", None)
    if shape is None or len(shape) == 1 or len(shape) > 3:
        return False
    if len(shape) < 3 or shape[2] <= 4 or shape[0] in (1, 3):
        return True
    return shape[0] == 4 and _is_alpha(np.asarray(source[3]))


def as_image(source: Any) -> ImageSource:
    """Convert any form of an image to one that can be read many times and pickled.

    An open file is read from its start, and an array's channels are moved to the last axis.

    Raises:
        ImageError: `source` isn't an image.
    """
    if isinstance(source, str | bytes | Path):
        return source
    if isinstance(source, Image.Image):
        with _lock_of(source):
            # Pillow scrambles some TIFFs as it loads them, so one that is yet to load is reread.
            file = getattr(source, "fp", None) if getattr(source, "tile", None) else None
            unread = file and source.format == "TIFF" and source.tell() == 0
            return _contents(file) if unread else source
    if isinstance(source, os.PathLike):
        return Path(os.fsdecode(source))
    if isinstance(source, bytearray) or (isinstance(source, memoryview) and source.ndim == 1):
        return bytes(source)
    if hasattr(source, "read"):
        return _contents(source)
    try:
        array = np.asarray(source)
    except (TypeError, ValueError, RuntimeError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise ImageError(f"the image can't be made a NumPy array ({reason})") from error
    if not array.ndim:
        raise ImageError(_NOT_AN_IMAGE)
    channels_first = array.ndim == 3 and array.shape[0] <= 4 < array.shape[2]
    return np.moveaxis(array, 0, 2) if channels_first else array


def read_image(source: ImageSource, reduce: int = 1) -> Pixels:
    """An image as upright RGB pixels, of shape (height, width, 3). They may be read-only.

    Args:
        source: Anything that `as_image` takes. An array is grey, RGB or RGBA.
        reduce: 2, 4 or 8 decodes a JPEG file that many times smaller. Other images ignore it.

    Raises:
        ImageError: The image is missing, damaged, blank or too large.
    """
    source = as_image(source)
    if isinstance(source, np.ndarray):
        _array_size(source)
        with image_file.decoder_errors():
            pixels = image_file.to_rgb(source)
    elif isinstance(source, Image.Image):
        with image_file.decoder_errors(), _lock_of(source):
            image_file.check_size(source.size)
            pixels = image_file.decode_pil(source)
    else:
        with image_file.decoder_errors(), open_file(source) as stream:
            pixels = image_file.decode_file(stream, reduce)
    # A sparse sample shows that nearly every image isn't blank, without a pass over all of it.
    if _is_flat(pixels[:: len(pixels) // 8 + 1, :: pixels.shape[1] // 8 + 1]) and _is_flat(pixels):
        raise ImageError("the image is blank; use one that shows a face")
    return pixels


def image_size(source: ImageSource) -> tuple[int, int]:
    """The width and height of the upright image, from its header."""
    source = as_image(source)
    if isinstance(source, np.ndarray):
        return _array_size(source)
    with image_file.decoder_errors():
        if isinstance(source, Image.Image):
            with _lock_of(source):
                return image_file.upright_size(source)
        with open_file(source) as stream:
            return image_file.file_size(stream)


def image_digest(source: ImageSource) -> bytes:
    """A digest of a file's bytes, or of an image's pixels."""
    if not isinstance(source, str | os.PathLike | bytes):
        return hashlib.sha256(read_image(source).tobytes()).digest()[:16]
    return _file_digest(source)[:16]


def file_sha256(source: object) -> str | None:
    """A file's SHA-256, as `sha256sum` prints it. None for pixels, or a file that has gone."""
    with suppress(ImageError):
        if isinstance(source, str | os.PathLike | bytes):
            return _file_digest(source).hex()
    return None


def encode_jpeg(pixels: Pixels, quality: int = 85) -> bytes:
    """RGB pixels as a JPEG file."""
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, quality))[1].tobytes()


def preview_jpeg(image: ImageSource, side: int) -> bytes:
    """An upright copy of an image as a JPEG file, at most `side` pixels wide and high."""
    width, height = image_size(image)
    shrink = max(width / side, height / side, 1)
    # A video's frame may be blank, which `read_image` refuses.
    is_frame = isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,)
    pixels = np.asarray(image) if is_frame else read_image(image, largest_reduction(shrink))
    size = max(round(width / shrink), 1), max(round(height / shrink), 1)
    return encode_jpeg(np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)))


def largest_reduction(spare: float) -> int:
    """The largest `reduce` for `read_image`, if the image is `spare` times larger than needed."""
    return max(factor for factor in (1, 2, 4, 8) if factor == 1 or factor <= spare)


def image_name(source: object, position: int | None, kind: str = "image") -> str:
    """What messages call an image: its path, or else its place in a list, counted from 1."""
    if hasattr(source, "read"):
        source = getattr(source, "name", None)
    if not isinstance(source, str | os.PathLike):
        return kind if position is None else f"{kind} {position + 1}"
    name = os.fsdecode(source)
    # Long text that names no file is usually base64.
    is_text = len(name) > _LONGEST_NAME and not os.path.lexists(name)
    return f"{name[:30]}…{name[-30:]}" if is_text else name


def open_file(source: str | os.PathLike[str] | bytes) -> IO[bytes]:
    """A local file, or its bytes, as a stream."""
    if isinstance(source, bytes):
        return io.BytesIO(source)
    try:
        return Path(source).open("rb")
    except OSError as error:
        if len(os.fspath(source)) > 4 * _LONGEST_NAME:
            raise ImageError("the text is too long for a path; decode base64 to bytes") from error
        if os.path.islink(source) and not os.path.exists(source):  # noqa: PTH110, PTH114
            raise ImageError("the link leads nowhere; mend it, or mount its drive") from error
        raise ImageError(f"the file can't be opened ({error.strerror}); check its path") from error
    except ValueError as error:
        raise ImageError(_NOT_AN_IMAGE) from error


def _file_digest(source: str | os.PathLike[str] | bytes) -> bytes:
    with image_file.decoder_errors(), open_file(source) as stream:
        return hashlib.file_digest(cast(io.BufferedReader, stream), "sha256").digest()


def _is_nested_numbers(rows: Any) -> bool:
    """Whether lists hold one image's samples, as `array.tolist()` gives them."""
    shape = []
    while isinstance(rows, list | tuple) and rows:
        shape.append(len(rows))
        rows = rows[0]
    return isinstance(rows, Real) and is_one_image(np.broadcast_to(np.arange(shape[-1]), shape))


def _is_alpha(plane: NDArray[Any]) -> bool:
    """Nearly all of an alpha plane is clear or opaque, which tells it from a fourth grey image."""
    return bool(np.isin(plane, (plane.min(), plane.max())).mean() > 0.9)


def _contents(file: Any) -> bytes:
    try:
        # A buffer that was just written to, or read, stands at its end.
        if hasattr(file, "seekable") and file.seekable():
            file.seek(0)
        return bytes(file.read())
    except (OSError, TypeError, ValueError) as error:
        raise ImageError("the open file can't be read; open it with mode 'rb'") from error


def _lock_of(image: Image.Image) -> threading.Lock:
    return _image_locks[id(image) % len(_image_locks)]


def _array_size(array: NDArray[Any]) -> tuple[int, int]:
    shaped = array.ndim == 2 or (array.ndim == 3 and 1 <= array.shape[2] <= 4)
    if not shaped or array.dtype.kind not in "buif":
        raise ImageError(
            f"a {array.dtype} array of shape {array.shape} isn't an image; "
            "give numbers of shape (height, width) or (height, width, 3)"
        )
    return image_file.check_size((array.shape[1], array.shape[0]))


def _is_flat(pixels: Pixels) -> bool:
    return all(np.ptp(pixels[..., channel]) <= _BLANK_RANGE for channel in range(3))
