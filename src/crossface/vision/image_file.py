"""Decode image files and PIL images to upright 8-bit RGB, and read sizes from their headers."""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from crossface.arrays import Pixels
from crossface.errors import ImageError, InputError, missing_extra
from crossface.files import IMAGE_FORMATS
from crossface.memory import require_memory
from crossface.vision.pdf import page_sizes, render_page
from crossface.vision.samples import to_rgb

if TYPE_CHECKING:
    from crossface.vision.tiff import TiffPage

MAX_PIXELS = 150_000_000

_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_ARRAY_MODES = ("L", "RGB", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_BITS_PER_SAMPLE, _PHOTOMETRIC, _ORIENTATION = 258, 262, 274
_PLANAR, _EXTRA_SAMPLES, _SAMPLE_FORMAT = 284, 338, 339
_SUBFILE_TYPE, _THUMBNAIL = 254, 1
_STRIP_PIXELS = 1 << 20
_TOO_LARGE = f"the image has over {MAX_PIXELS // 10**6} million pixels; shrink or crop it"

# Warning filters and OpenCV's log level belong to the whole process.
_log_settings = threading.Lock()


def decode_file(stream: IO[bytes], reduce: int) -> Pixels:
    """A file's pixels. A JPEG is decoded `reduce` times smaller."""
    if _is_pdf(stream):
        _pdf_size(stream)
        return render_page(stream)
    image = open_image(stream)
    if image is None:
        page = _open_tiff(stream)
        _require_memory(4 * page.n_bytes)
        if page.suits_opencv:
            return _decode_deep(stream, page.size)
        return _turn(to_rgb(page.samples()), page.orientation)
    if _has_deep_colour(image, stream):
        return _turn(_decode_deep(stream, image.size), _orientation(image))
    if reduce > 1 and min(image.size) >= reduce:
        image.draft(None, (image.width // reduce, image.height // reduce))
    return decode_pil(image)


def file_size(stream: IO[bytes]) -> tuple[int, int]:
    """The width and height of a file's upright image, without decoding it."""
    if _is_pdf(stream):
        return _pdf_size(stream)
    image = open_image(stream)
    if image is None:
        page = _open_tiff(stream)
        return page.size[::-1] if 4 < page.orientation < 9 else page.size
    if image.format == "PNG" and not _mentions_exif(stream):
        return image.size
    return upright_size(image)


def decode_pil(image: Image.Image) -> Pixels:
    """A PIL image's pixels."""
    _require_memory(12 * image.width * image.height)
    if image.format == "PNG":
        image.load()  # Its EXIF may follow the pixels; decode them outside the lock.
    orientation = _orientation(image)
    if image.has_transparency_data and not image.mode.startswith("I"):
        image = image.convert("RGBA")
    elif image.mode not in _ARRAY_MODES:
        image = image.convert("RGB")
    image.load()
    return _turn(to_rgb(_samples(image)), orientation)


def upright_size(image: Image.Image) -> tuple[int, int]:
    """A PIL image's width and height once its EXIF orientation is applied."""
    width, height = check_size(image.size)
    return (height, width) if _orientation(image) > 4 else (width, height)


def check_size(size: tuple[int, int]) -> tuple[int, int]:
    """`size`, unless it is empty or too large."""
    if size[0] * size[1] > MAX_PIXELS:
        raise ImageError(_TOO_LARGE)
    if min(size) < 1:
        raise ImageError("the image has no pixels; check how it was cropped")
    return size


@contextmanager
def decoder_errors() -> Iterator[None]:
    """Turn whatever a decoder raises into an `ImageError` that names the cure."""
    try:
        yield
    except InputError as error:
        raise ImageError(str(error)) from error
    except Image.DecompressionBombError as error:
        raise ImageError(_TOO_LARGE) from error
    except Exception as error:  # On damaged files, decoders raise nearly every built-in type.
        said = str(error).strip().partition("\n")[0]
        if isinstance(error, MemoryError) or re.search("(?i)memory|alloc", said):
            reason = "the image doesn't fit in the free memory; shrink or crop it"
        elif re.search("(?i)unsupported|not supported|cannot handle", said):
            reason = f"the image's layout isn't supported ({said[:80]}); save it as JPEG or PNG"
        else:
            reason = "the image is truncated or damaged; copy or export it again"
        raise ImageError(reason) from error


@contextmanager
def _without_pil_warnings() -> Iterator[None]:
    """Pillow warns of sizes that are within our limit, and of metadata that we don't use."""
    with _log_settings, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        yield


def open_image(stream: IO[bytes]) -> Image.Image | None:
    """Parse a file's header. None stands for a TIFF that Pillow would misread."""
    stream.seek(0)
    start = stream.read(12)
    if not start:
        raise ImageError("the file is empty; copy or export it again")
    try:
        with _without_pil_warnings():
            image: Image.Image = Image.open(stream, formats=IMAGE_FORMATS)
    except UnidentifiedImageError as error:
        if start.startswith(_TIFF_MARKS):
            return None
        if start.startswith(b"\xff\xd8\xff"):
            stream.seek(0)
            JpegImageFile(stream)  # Raises the cause that `Image.open` hid, such as 12-bit samples.
        if start[8:] not in _HEIC_BRANDS:
            raise ImageError(
                "the file isn't an image in a known format, or is damaged or RAW; save it as JPEG "
                "or PNG"
            ) from error
        image = _open_heic(stream)
    check_size(image.size)
    if image.format == "TIFF" and image.getexif().get(_SUBFILE_TYPE) == _THUMBNAIL:
        raise ImageError(
            "the file is RAW, or another TIFF that starts with a thumbnail; export it as JPEG"
        )
    return None if image.format == "TIFF" and not _suits_pillow(image) else image


def _open_heic(stream: IO[bytes]) -> Image.Image:
    try:
        from pillow_heif import HeifImageFile
    except ImportError as error:
        raise ImageError(missing_extra("a HEIC image", "heic").message) from error
    stream.seek(0)
    image: Image.Image = HeifImageFile(stream)
    return image


def _is_pdf(stream: IO[bytes]) -> bool:
    stream.seek(0)
    return stream.read(5) == b"%PDF-"


def _pdf_size(stream: IO[bytes]) -> tuple[int, int]:
    page, picture = map(check_size, page_sizes(stream))
    _require_memory(8 * (page[0] * page[1] + picture[0] * picture[1]))
    return page


def _open_tiff(stream: IO[bytes]) -> "TiffPage":
    from crossface.vision.tiff import TiffPage

    page = TiffPage(stream)
    check_size(page.size)
    return page


def _require_memory(n_bytes: int) -> None:
    require_memory(n_bytes, "the image", "shrink or crop it")


def _suits_pillow(tiff: Image.Image) -> bool:
    """Whether Pillow decodes a TIFF correctly. It opens some layouts that it then misreads."""
    tags = tiff.getexif()
    planar, bits = tags.get(_PLANAR) == 2, np.max(tags.get(_BITS_PER_SAMPLE, 1))
    if np.max(tags.get(_SAMPLE_FORMAT, 1)) > 1 or bits > 16:
        return False
    if bits > 8:
        grey = tiff.mode.startswith("I;16") and tags.get(_PHOTOMETRIC) == 1
        return grey or (tiff.mode == "CMYK" and not planar)
    return not (planar and _EXTRA_SAMPLES in tags and tiff.mode != "RGBA")


def _samples(image: Image.Image) -> NDArray[Any]:
    """`np.asarray(image)` in strips, which avoids two temporary copies of a large image."""
    step = _STRIP_PIXELS // image.width + 1
    if image.height <= step:
        return np.asarray(image)
    row = np.asarray(image.crop((0, 0, image.width, 1)))
    samples = np.empty((image.height, *row.shape[1:]), row.dtype)
    for top in range(0, image.height, step):
        samples[top : top + step] = image.crop((0, top, image.width, min(top + step, image.height)))
    return samples


def _has_deep_colour(image: Image.Image, stream: IO[bytes]) -> bool:
    """Whether Pillow would keep only each sample's top 8 bits, leaving 12-bit data near black."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format in ("PNG", "PPM"):
        layout = image.tile[0].args  # type: ignore[attr-defined]
        return ";16" in layout if isinstance(layout, str) else bool(layout[-1] > 255)
    if image.format == "JPEG2000":
        stream.seek(0)
        sizes = stream.read(1 << 16).partition(b"\xff\x4f\xff\x51")[2]
        return bool(sizes) and sizes[38] & 0x7F > 7  # The SIZ segment's first depth, less one.
    return False


def _decode_deep(stream: IO[bytes], size: tuple[int, int]) -> Pixels:
    _require_memory(32 * size[0] * size[1])
    stream.seek(0)
    with _log_settings:
        # Another package may have installed an OpenCV 4 that has only `cv2.setLogLevel`.
        log = getattr(cv2.utils, "logging", cv2)
        level = log.setLogLevel(0)
        try:
            samples = cv2.imdecode(np.frombuffer(stream.read(), np.uint8), cv2.IMREAD_UNCHANGED)
        finally:
            log.setLogLevel(level)
    if samples is None:
        raise OSError("OpenCV can't decode the file")
    return to_rgb(samples if samples.ndim == 2 else samples[..., [2, 1, 0, 3][: samples.shape[2]]])


def _orientation(image: Image.Image) -> int:
    """The EXIF orientation that is left to undo. TIFF's decoders undo their own."""
    if image.format == "TIFF":
        return 1
    try:
        with _without_pil_warnings():
            orientation = image.getexif().get(_ORIENTATION, 1)
    except (SyntaxError, ValueError):  # Damaged metadata doesn't spoil the pixels.
        return 1
    return int(orientation) if orientation in range(1, 9) else 1


def _turn(pixels: Pixels, orientation: int) -> Pixels:
    turned = cv2.transpose(pixels) if 4 < orientation < 9 else pixels
    flip = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    return np.asarray(turned if flip is None else cv2.flip(turned, flip), np.uint8)


def _mentions_exif(png: IO[bytes]) -> bool:
    """Pillow decodes a whole PNG to look for EXIF after its pixels. A search is far quicker."""
    png.seek(0)
    data = png.read()
    return any(mark in data for mark in (b"eXIf", b"type exif", b"adobe.xmp"))
