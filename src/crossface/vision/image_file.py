"""Decode image files, PDFs and raw samples to upright 8-bit RGB, and read sizes from headers."""

import logging
import math
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import IO, Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from crossface.arrays import Pixels
from crossface.errors import ImageError, InputError, missing_extra
from crossface.files import IMAGE_FORMATS
from crossface.memory import require_memory

MAX_PIXELS = 150_000_000

_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_ARRAY_MODES = ("L", "RGB", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ORIENTATION = 274
# TIFF's photometric interpretations, each with its number of colour channels.
_TIFF_COLOURS = {
    "MINISWHITE": 1,
    "MINISBLACK": 1,
    "RGB": 3,
    "PALETTE": 1,
    "SEPARATED": 4,
    "YCBCR": 3,
}
_STRIP_PIXELS = 1 << 20
_TOO_LARGE = f"the image has over {MAX_PIXELS // 10**6} million pixels; shrink or crop it"
_WHITES = (255, 1023, 4095, 16383, 65535)
_MOST_SAMPLES_SURVEYED = 1 << 20
# Pixels per point, for a page that holds no picture: 200 dpi.
_DRAWING_SCALE = 200 / 72
# An A4 page at 600 dpi.
_MOST_PIXELS = 35_000_000

# PDFium can't be called from two threads at once, even on different files.
_pdfium = threading.Lock()
# Warning filters and OpenCV's log level belong to the whole process.
_log_settings = threading.Lock()

# Otherwise tifffile logs each damaged tag to standard error, beside the error that we raise.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def decode_file(stream: IO[bytes], reduce: int) -> Pixels:
    """A file's pixels. A JPEG is decoded `reduce` times smaller."""
    if _starts(stream, b"%PDF-"):
        with (
            _open_pdf(stream) as (page, scale, _),
            closing(page.render(scale, rev_byteorder=True)) as bitmap,
        ):
            return np.array(bitmap.to_numpy()[..., :3])
    if _starts(stream, *_TIFF_MARKS):
        page, _, orientation = _open_tiff(stream)
        return _turn(to_rgb(_tiff_samples(page)), orientation)
    image = open_image(stream)
    if _has_deep_colour(image, stream):
        return _turn(_decode_deep(stream, image.size), _orientation(image))
    if reduce > 1 and min(image.size) >= reduce:
        image.draft(None, (image.width // reduce, image.height // reduce))
    return decode_pil(image)


def file_size(stream: IO[bytes]) -> tuple[int, int]:
    """The width and height of a file's upright image, without decoding it."""
    if _starts(stream, b"%PDF-"):
        with _open_pdf(stream) as (_, _, size):
            return size
    if _starts(stream, *_TIFF_MARKS):
        _, size, orientation = _open_tiff(stream)
        return size[::-1] if 4 < orientation < 9 else size
    image = open_image(stream)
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


def open_image(stream: IO[bytes]) -> Image.Image:
    """Parse a file's header."""
    stream.seek(0)
    start = stream.read(12)
    if not start:
        raise ImageError("the file is empty; copy or export it again")
    try:
        with _without_pil_warnings():
            image: Image.Image = Image.open(stream, formats=IMAGE_FORMATS)
    except UnidentifiedImageError as error:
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
    return image


def _open_heic(stream: IO[bytes]) -> Image.Image:
    try:
        from pillow_heif import HeifImageFile
    except ImportError as error:
        raise ImageError(missing_extra("a HEIC image", "heic").message) from error
    stream.seek(0)
    image: Image.Image = HeifImageFile(stream)
    return image


def _starts(stream: IO[bytes], *marks: bytes) -> bool:
    stream.seek(0)
    return stream.read(8).startswith(marks)


def _open_tiff(stream: IO[bytes]) -> tuple[Any, tuple[int, int], int]:
    """A TIFF's first page, its stored width and height, and its orientation."""
    import tifffile

    stream.seek(0)
    page = (file := tifffile.TiffFile(stream, name="image")).pages.first
    if page.subfiletype == tifffile.FILETYPE.REDUCEDIMAGE:
        raise ImageError(
            "the file is RAW, or another TIFF that starts with a thumbnail; export it as JPEG"
        )
    size = check_size((int(page.imagewidth), int(page.imagelength)))
    if np.add(page.dataoffsets, page.databytecounts).max() > file.filehandle.size:
        raise EOFError("the file ends before its pixels do")
    return page, size, int(page.tags.valueof("Orientation", 1))


def _tiff_samples(page: Any) -> NDArray[Any]:
    """Grey or RGB samples with any alpha, of shape (height, width, channels)."""
    kind, n_bits = getattr(page.photometric, "name", ""), page.bitspersample
    n_colours, number = _TIFF_COLOURS.get(kind, 0), page.dtype.kind if page.dtype else "V"
    if not n_colours or number not in ("u" if n_colours == 4 else "buif"):
        raise NotImplementedError(f"unsupported {kind} TIFF of {n_bits}-bit {page.dtype}")
    _require_memory(4 * page.nbytes)
    stored = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    planes = np.moveaxis(stored, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
    colour, rest = planes[..., :n_colours], planes[..., n_colours:]
    # JPEG's decoder turns YCbCr into RGB, unless each channel is stored as a separate plane.
    decoded_as_rgb = "JPEG" in page.compression.name and len(stored) == 1
    if kind == "PALETTE":
        # A colour map has 16 bits, but some writers store 8-bit colours in it as they are.
        palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        colour = palette.astype(np.uint8)[colour[..., 0].astype(np.intp)]
    elif kind == "YCBCR" and not decoded_as_rgb:
        colour = cv2.cvtColor(colour[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB)
    elif n_bits < 8:
        colour = colour.astype(np.uint8) * np.uint8(255 // (2**n_bits - 1))
    if kind in ("MINISWHITE", "SEPARATED"):
        colour = 1 - colour if number == "f" else ~colour
    if n_colours == 4:
        colour = colour[..., :3] * (colour[..., 3:] / np.float32(np.iinfo(colour.dtype).max))
    has_alpha = "ALPHA" in str(page.extrasamples[:1])
    return np.dstack([colour, rest[..., :1]]) if has_alpha else np.asarray(colour)


def _require_memory(n_bytes: int) -> None:
    require_memory(n_bytes, "the image", "shrink or crop it")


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
    """The EXIF orientation that is left to undo. Pillow undoes a TIFF's as it loads it."""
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


def to_rgb(samples: NDArray[Any]) -> Pixels:
    """Grey or RGB samples, with or without alpha, as RGB on a white background."""
    samples = np.atleast_3d(samples)
    has_alpha = samples.shape[2] in (2, 4)
    colour = _to_eight_bits(samples[..., :-1] if has_alpha else samples)
    rgb = cv2.cvtColor(colour, cv2.COLOR_GRAY2RGB) if colour.shape[2] == 1 else colour
    if has_alpha:
        opacity = cv2.cvtColor(_opacity(samples[..., -1]), cv2.COLOR_GRAY2RGB)
        rgb = cv2.bitwise_not(cv2.multiply(cv2.bitwise_not(rgb), opacity, scale=1 / 255))
    return np.asarray(rgb, np.uint8)


def _opacity(alpha: NDArray[Any]) -> Pixels:
    if alpha.dtype == np.uint8:
        return np.ascontiguousarray(alpha)
    highest = float(np.nan_to_num(alpha).max())
    full = alpha.dtype.kind == "i" and highest == np.iinfo(alpha.dtype).max
    return _scale(alpha, 0, highest if full else _possible_whites(highest)[0])


def _to_eight_bits(samples: NDArray[Any]) -> Pixels:
    if samples.dtype == np.uint8:
        return np.ascontiguousarray(samples)
    _require_memory(10 * samples.size)
    return _scale(samples, *_black_and_white(samples))


def _black_and_white(samples: NDArray[Any]) -> tuple[float, float]:
    """The values to show as black and as white. Sensors seldom fill the dtype's range."""
    step = int(np.sqrt(samples.size / _MOST_SAMPLES_SURVEYED)) + 1
    values = samples[::step, ::step].astype(np.float64)
    values = values[np.isfinite(values)]
    if not values.size:
        raise ImageError("every pixel is NaN or infinite; check how the image was made")
    levels = np.unique(values)
    # Dead and hot pixels lie far outside the rest, and mustn't set the range.
    low, high = np.percentile(values, (0.1, 99.9))
    if high > low:
        levels = levels[(levels >= 2 * low - high) & (levels <= 2 * high - low)]
    low, high = float(levels[0]), float(levels[-1])
    if low == high:
        return low, np.inf
    whites = _possible_whites(high)
    if low >= 0:
        # An 8-bit picture that was widened, however dark, goes back to what it was.
        for white in whites:
            if 0.9 < np.diff(levels).min() * 255 / white < 1.1:
                return 0, white
        if high - low >= whites[0] / 2:
            return 0, whites[0]
    return low, high


def _possible_whites(highest: float) -> list[float]:
    return [1] if highest <= 1 else [white for white in _WHITES if white >= highest] or [highest]


def _scale(samples: NDArray[Any], black: float, white: float) -> Pixels:
    with np.errstate(invalid="ignore", over="ignore"):
        scaled = np.subtract(samples, black, dtype=np.result_type(samples, np.float32))
        scaled *= 255 / (white - black)
    np.nan_to_num(scaled, copy=False).clip(0, 255, out=scaled)
    return np.ascontiguousarray(np.rint(scaled, out=scaled), np.uint8)


@contextmanager
def _open_pdf(stream: IO[bytes]) -> Iterator[tuple[Any, float, tuple[int, int]]]:
    """A PDF's first page, the scale that matches its scan's resolution, and its size in pixels."""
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
            page = document[0]
            scale, picture = _scale_and_picture(page)
            size = math.ceil(page.get_width() * scale), math.ceil(page.get_height() * scale)
            _require_memory(8 * (math.prod(check_size(size)) + math.prod(check_size(picture))))
            yield page, scale, size


def _scale_and_picture(page: Any) -> tuple[float, tuple[int, int]]:
    """The pixels per point at which to draw a page, and the size of its largest picture."""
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
