"""The one image reader: a file, its bytes, a PIL image or an array, to upright 8-bit RGB."""

import hashlib
import io
import os
import re
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias, cast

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

ImageSource: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]

MAX_PIXELS = 150_000_000

_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_ARRAY_MODES = ("L", "RGB", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_BITS_PER_SAMPLE, _PHOTOMETRIC, _ORIENTATION = 258, 262, 274
_PLANAR, _EXTRA_SAMPLES, _SAMPLE_FORMAT = 284, 338, 339
_BLANK_RANGE = 2  # JPEG's rounding leaves this much on a flat colour.
_LONGEST_NAME = 255
_STRIP_PIXELS = 1 << 20
_NOT_AN_IMAGE = "not an image; give a path, a file's bytes, a PIL image or an RGB array"
_TOO_LARGE = f"the image has over {MAX_PIXELS // 10**6} million pixels; shrink or crop it"

_log_settings = threading.Lock()
# A PIL image decodes on first use, and two threads that start that at once spoil its pixels.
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
    """Any form of one image, as one that can be read many times and pickled.

    An open file is read from its start, and an array's channels are moved to the last axis.

    Raises:
        ImageError: `source` is no form of an image.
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
        with _explained():
            pixels = to_rgb(source)
    elif isinstance(source, Image.Image):
        with _explained(), _lock_of(source):
            _check_size(source.size)
            pixels = _decode(source)
    else:
        with _explained(), open_file(source) as stream:
            pixels = _read_file(stream, reduce)
    # A few scattered pixels clear nearly every image, without a pass over all of it.
    if _is_flat(pixels[:: len(pixels) // 8 + 1, :: pixels.shape[1] // 8 + 1]) and _is_flat(pixels):
        raise ImageError("the image is blank; use one that shows a face")
    return pixels


def image_size(source: ImageSource) -> tuple[int, int]:
    """The width and height of the upright image, from its header."""
    source = as_image(source)
    if isinstance(source, np.ndarray):
        return _array_size(source)
    with _explained():
        if isinstance(source, Image.Image):
            with _lock_of(source):
                return _upright_size(source)
        with open_file(source) as stream:
            if _is_pdf(stream):
                return _pdf_size(stream)
            image = _open(stream)
            if image is None:
                page = _open_tiff(stream)
                return page.size[::-1] if 4 < page.orientation < 9 else page.size
            if image.format == "PNG" and not _mentions_exif(stream):
                return image.size
            return _upright_size(image)


def image_digest(source: ImageSource) -> bytes:
    """A digest of a file's bytes, or of an image's pixels."""
    if not isinstance(source, str | os.PathLike | bytes):
        return hashlib.sha256(read_image(source).tobytes()).digest()[:16]
    with _explained(), open_file(source) as stream:
        return hashlib.file_digest(cast(io.BufferedReader, stream), "sha256").digest()[:16]


def encode_jpeg(pixels: Pixels) -> bytes:
    """RGB pixels as a JPEG file."""
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, 85))[1].tobytes()


def largest_reduction(spare: float) -> int:
    """The `reduce` for an image that is `spare` times as large as is needed."""
    return max(factor for factor in (1, 2, 4, 8) if factor == 1 or factor <= spare)


def image_name(source: object, position: int, kind: str = "image") -> str:
    """What messages call an image: its path, or else its place in a list, counted from 1."""
    if hasattr(source, "read"):
        source = getattr(source, "name", None)
    if not isinstance(source, str | os.PathLike):
        return f"{kind} {position + 1}"
    name = os.fsdecode(source)
    # Long text that names no file is usually base64.
    is_text = len(name) > _LONGEST_NAME and not os.path.lexists(name)
    return f"{name[:30]}…{name[-30:]}" if is_text else name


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


@contextmanager
def _explained() -> Iterator[None]:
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
def _hushed() -> Iterator[None]:
    """Pillow warns of sizes that are within our limit, and of metadata that we don't use."""
    with _log_settings, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        yield


def open_file(source: str | os.PathLike[str] | bytes) -> IO[bytes]:
    """A local file, or its bytes, as a stream."""
    if isinstance(source, bytes):
        return io.BytesIO(source)
    try:
        return Path(source).open("rb")
    except OSError as error:
        if len(os.fspath(source)) > 4 * _LONGEST_NAME:
            raise ImageError("the text is too long for a path; decode base64 to bytes") from error
        raise ImageError(f"the file can't be opened ({error.strerror}); check its path") from error
    except ValueError as error:
        raise ImageError(_NOT_AN_IMAGE) from error


def _open(stream: IO[bytes]) -> Image.Image | None:
    """Parse a file's header. None is a TIFF that Pillow can't be trusted with."""
    stream.seek(0)
    start = stream.read(12)
    if not start:
        raise ImageError("the file is empty; copy or export it again")
    try:
        with _hushed():
            image: Image.Image = Image.open(stream, formats=IMAGE_FORMATS)
    except UnidentifiedImageError as error:
        if start.startswith(_TIFF_MARKS):
            return None
        if start.startswith(b"\xff\xd8\xff"):
            stream.seek(0)
            JpegImageFile(
                stream
            )  # Raises the reason that `Image.open` hid, such as 12-bit samples.
        if start[8:] not in _HEIC_BRANDS:
            raise ImageError(
                "the file isn't an image in a known format, or is damaged; save it as JPEG or PNG"
            ) from error
        image = _open_heic(stream)
    _check_size(image.size)
    return None if image.format == "TIFF" and not _suits_pillow(image) else image


def _open_heic(stream: IO[bytes]) -> Image.Image:
    try:
        from pillow_heif import HeifImageFile
    except ImportError as error:
        raise ImageError(str(missing_extra("a HEIC image", "heic"))) from error
    stream.seek(0)
    image: Image.Image = HeifImageFile(stream)
    return image


def _is_pdf(stream: IO[bytes]) -> bool:
    stream.seek(0)
    return stream.read(5) == b"%PDF-"


def _pdf_size(stream: IO[bytes]) -> tuple[int, int]:
    page, picture = map(_check_size, page_sizes(stream))
    _require_memory(8 * (page[0] * page[1] + picture[0] * picture[1]))
    return page


def _open_tiff(stream: IO[bytes]) -> "TiffPage":
    from crossface.vision.tiff import TiffPage

    page = TiffPage(stream)
    _check_size(page.size)
    return page


def _read_file(stream: IO[bytes], reduce: int) -> Pixels:
    if _is_pdf(stream):
        _pdf_size(stream)
        return render_page(stream)
    image = _open(stream)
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
    return _decode(image)


def _require_memory(n_bytes: int) -> None:
    require_memory(n_bytes, "the image", "shrink or crop it")


def _suits_pillow(tiff: Image.Image) -> bool:
    """Whether Pillow reads a TIFF rightly. It opens more layouts than it does."""
    tags = tiff.getexif()
    planar, bits = tags.get(_PLANAR) == 2, np.max(tags.get(_BITS_PER_SAMPLE, 1))
    if np.max(tags.get(_SAMPLE_FORMAT, 1)) > 1 or bits > 16:
        return False
    if bits > 8:
        grey = tiff.mode.startswith("I;16") and tags.get(_PHOTOMETRIC) == 1
        return grey or (tiff.mode == "CMYK" and not planar)
    return not (planar and _EXTRA_SAMPLES in tags and tiff.mode != "RGBA")


def _decode(image: Image.Image) -> Pixels:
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


def _samples(image: Image.Image) -> NDArray[Any]:
    """`np.asarray(image)`, which for a large image would make two more copies on the way."""
    step = _STRIP_PIXELS // image.width + 1
    if image.height <= step:
        return np.asarray(image)
    row = np.asarray(image.crop((0, 0, image.width, 1)))
    samples = np.empty((image.height, *row.shape[1:]), row.dtype)
    for top in range(0, image.height, step):
        samples[top : top + step] = image.crop((0, top, image.width, min(top + step, image.height)))
    return samples


def _has_deep_colour(image: Image.Image, stream: IO[bytes]) -> bool:
    """Whether Pillow would keep only each sample's top 8 bits, which 12-bit data barely reach."""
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
        # Another package may have put OpenCV 4 in place of ours, and it long had this at the top.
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
        with _hushed():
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


def _upright_size(image: Image.Image) -> tuple[int, int]:
    width, height = _check_size(image.size)
    return (height, width) if _orientation(image) > 4 else (width, height)


def _array_size(array: NDArray[Any]) -> tuple[int, int]:
    shaped = array.ndim == 2 or (array.ndim == 3 and 1 <= array.shape[2] <= 4)
    if not shaped or array.dtype.kind not in "buif":
        raise ImageError(
            f"a {array.dtype} array of shape {array.shape} isn't an image; "
            "give numbers of shape (height, width) or (height, width, 3)"
        )
    return _check_size((array.shape[1], array.shape[0]))


def _check_size(size: tuple[int, int]) -> tuple[int, int]:
    if size[0] * size[1] > MAX_PIXELS:
        raise ImageError(_TOO_LARGE)
    if min(size) < 1:
        raise ImageError("the image has no pixels; check how it was cropped")
    return size


def _is_flat(pixels: Pixels) -> bool:
    return all(np.ptp(pixels[..., channel]) <= _BLANK_RANGE for channel in range(3))
