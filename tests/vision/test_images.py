import base64
import io
import os
import pickle
import struct
import sys
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pypdfium2
import pytest
import tifffile
from PIL import Image, ImageOps

from crossface.errors import ImageError
from crossface.vision.images import as_image, image_name, image_size, is_one_image, read_image

_noise = np.random.default_rng(0).random((6, 8, 3))
RGB = cv2.resize(_noise * 400 - 70, (64, 48), interpolation=cv2.INTER_CUBIC).clip(0, 255)
RGB = RGB.astype(np.uint8)
GRAY = RGB[..., 0].copy()
GRAY_RGB = np.dstack([GRAY] * 3)

pytestmark = pytest.mark.filterwarnings("error")


def encoded(image, format="PNG", **options):
    stream = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    if format == "HEIF":
        pytest.importorskip("pillow_heif").register_heif_opener()
    image.save(stream, format, **options)
    return stream.getvalue()


def tiff(samples, **options):
    stream = io.BytesIO()
    photometric = "rgb" if samples.ndim == 3 else "minisblack"
    tifffile.imwrite(stream, samples, **{"photometric": photometric, **options})
    return stream.getvalue()


def by_opencv(samples, suffix):
    lossless = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if suffix == ".jp2" else []
    bgr = samples[..., ::-1] if samples.ndim == 3 else samples
    return cv2.imencode(suffix, bgr, lossless)[1].tobytes()


def error(pixels, expected):
    assert (pixels.dtype, pixels.shape) == (np.uint8, expected.shape)
    return np.abs(pixels.astype(int) - expected)


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


@pytest.mark.parametrize("format", ["PNG", "BMP", "TIFF", "PPM", "WEBP", "JPEG2000"])
@pytest.mark.parametrize(("stored", "expected"), [(RGB, RGB), (GRAY, GRAY_RGB)])
def test_lossless_formats(format, stored, expected):
    data = encoded(stored, format, lossless=True)
    assert error(read_image(data), expected).max() == 0
    assert image_size(data) == (64, 48)


@pytest.mark.parametrize("format", ["JPEG", "GIF", "WEBP", "AVIF", "HEIF"])
def test_lossy_formats(format):
    assert error(read_image(encoded(RGB, format, quality=95)), RGB).mean() < 9


def test_heic_without_its_extra_names_it(monkeypatch):
    data = encoded(RGB, "HEIF")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImageError, match="'heic' extra"):
        read_image(data)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "HEIF", "AVIF"])
def test_orientations(format, orientation):
    tagged = Image.fromarray(RGB)
    tagged.getexif()[274] = orientation
    expected = np.asarray(ImageOps.exif_transpose(tagged))
    data = (
        encoded(RGB, format, exif=exif(orientation).tobytes(), quality=95)
        if format != "TIFF"
        else tiff(RGB, extratags=[(274, "H", 1, orientation)])
    )
    for source in (data, Image.open(io.BytesIO(data))):
        assert image_size(source) == expected.shape[1::-1]
        assert error(read_image(source), expected).mean() < 9
        assert error(read_image(source), expected).mean() < 9, "a second read turned it again"


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_orientations_of_deep_colour(dtype, orientation):
    expected = read_image(encoded(RGB, exif=exif(orientation)))
    data = tiff(RGB.astype(dtype) * 257, extratags=[(274, "H", 1, orientation)])
    assert error(read_image(data), expected).max() == 0
    assert image_size(data) == expected.shape[1::-1]


@pytest.mark.parametrize("orientation", [3, 6])
def test_orientation_of_a_grey_tiff_on_disk(tmp_path, orientation):
    (tmp_path / "a.tif").write_bytes(tiff(GRAY, extratags=[(274, "H", 1, orientation)]))
    expected = read_image(encoded(GRAY, exif=exif(orientation)))
    with Image.open(tmp_path / "a.tif") as image:
        for source in (tmp_path / "a.tif", image, pickle.loads(pickle.dumps(as_image(image)))):
            assert error(read_image(source), expected).max() == 0


OPAQUE = np.full_like(GRAY, 255)
TIFF_COLOURS = {
    "grey": ("minisblack", [GRAY], None),
    "inverted grey": ("miniswhite", [~GRAY], None),
    "grey and alpha": ("minisblack", [GRAY, OPAQUE], [2]),
    "RGB": ("rgb", [RGB], None),
    "RGBA": ("rgb", [RGB, OPAQUE], [2]),
    "RGB and another band": ("rgb", [RGB, GRAY], [0]),
}


@pytest.mark.parametrize("colours", TIFF_COLOURS)
@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "f2", "f4", "f8"])
def test_tiff_layouts(colours, dtype):
    photometric, planes, extras = TIFF_COLOURS[colours]
    low, high = (0, 1) if "f" in dtype else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    samples = (np.dstack(planes) * ((high - low) / 255) + low).astype(dtype)
    expected = np.rot90(RGB if photometric == "rgb" else GRAY_RGB, -1)
    for planar, compression, order in product([False, True], [None, "zlib"], "<>"):
        data = tiff(
            (samples.transpose(2, 0, 1) if planar else samples).squeeze(),
            photometric=photometric,
            planarconfig=("separate" if planar else "contig") if samples.shape[2] > 1 else None,
            extrasamples=extras,
            compression=compression,
            byteorder=order,
            extratags=[(274, "H", 1, 6)],
        )
        assert image_size(data) == (48, 64)
        assert error(read_image(data), expected).max() <= 1


# Its sides fill neither whole bytes of a 1-bit row nor whole JPEG blocks.
ODD = RGB[:45, :61]


def difference_from_png(data, picture):
    """How far a TIFF's pixels are from those of the picture saved as a PNG."""
    expected = read_image(encoded(picture))
    assert image_size(data) == expected.shape[1::-1]
    return error(read_image(data), expected)


@pytest.mark.parametrize("levels", [(0, 256), (0, 100), (90, 170)], ids=["full", "dark", "pale"])
@pytest.mark.parametrize("n_bits", [1, 4, 8])
def test_a_palette_tiff_reads_as_its_png(n_bits, levels):
    palette = np.random.default_rng(0).integers(*levels, (2**n_bits, 3), np.uint8)
    indices = ODD[..., 0] >> (8 - n_bits)
    picture = Image.fromarray(indices)
    picture.putpalette(palette.tobytes())
    for compression in (None, "tiff_lzw"):
        data = encoded(picture, "TIFF", compression=compression)
        assert difference_from_png(data, picture).max() == 0
    # A colour map has 16 bits. Writers widen 8-bit colours in two ways, or not at all.
    for factor in (257, 256, 1):
        colours = np.zeros((3, 256), np.uint16)
        colours[:, : len(palette)] = palette.T * np.uint16(factor)
        data = tiff(indices, photometric="palette", colormap=colours)
        assert difference_from_png(data, picture).max() == 0


def test_a_palette_tiff_with_alpha_reads_as_its_png():
    picture = Image.fromarray(ODD).quantize().convert("PA")
    picture.putalpha(Image.fromarray(ODD[..., 1]))
    assert difference_from_png(encoded(picture, "TIFF"), picture.convert("RGBA")).max() == 0


@pytest.mark.parametrize("layout", [{}, {"rowsperstrip": 16}, {"tile": (32, 32)}])
@pytest.mark.parametrize(("subsampling", "loss"), [((1, 1), 2), ((2, 1), 4), ((2, 2), 6)])
def test_a_ycbcr_jpeg_tiff_reads_as_its_png(layout, subsampling, loss):
    options = {"compression": "jpeg", "compressionargs": {"level": 98}, "subsampling": subsampling}
    data = tiff(ODD, **options, **layout)
    assert tifffile.TiffFile(io.BytesIO(data)).pages.first.photometric.name == "YCBCR"
    assert difference_from_png(data, ODD).mean() < loss


@pytest.mark.parametrize("mode", ["YCbCr", "RGB", "L"])
@pytest.mark.parametrize("compression", ["jpeg", "tiff_lzw", None])
def test_a_colour_space_that_libtiff_writes_reads_as_its_png(mode, compression):
    picture = Image.fromarray(ODD).convert(mode)
    quality = {"quality": 98} if compression == "jpeg" else {}
    data = encoded(picture, "TIFF", compression=compression, **quality)
    assert difference_from_png(data, picture.convert("RGB")).mean() < 2


@pytest.mark.parametrize("compression", ["jpeg", "lzw"])
def test_a_planar_ycbcr_tiff_reads_as_its_png(compression):
    planes = np.array(Image.fromarray(ODD).convert("YCbCr")).transpose(2, 0, 1)
    options = {"photometric": "ycbcr", "planarconfig": "separate", "subsampling": (1, 1)}
    assert difference_from_png(tiff(planes, compression=compression, **options), ODD).mean() < 2


@pytest.mark.parametrize("picture", [ODD, ODD[..., 0], np.dstack([ODD, ODD[::-1, :, 0]])])
@pytest.mark.parametrize("predictor", [1, 2])
def test_an_lzw_tiff_reads_as_its_png(picture, predictor):
    for data in (
        encoded(picture, "TIFF", compression="tiff_lzw", tiffinfo={317: predictor}),
        tiff(picture, compression="lzw", predictor=predictor, tile=(32, 32)),
        tiff(picture * np.uint16(257), compression="lzw", predictor=predictor, byteorder=">"),
    ):
        assert difference_from_png(data, picture).max() == 0


FAX_CODINGS = {
    "run lengths": ("tiff_ccitt", {}),
    "group 3": ("group3", {}),
    "group 3 in two dimensions": ("group3", {292: 1}),
    "group 3 with fill bits": ("group3", {292: 5}),
    "group 4": ("group4", {}),
}


@pytest.mark.parametrize("coding", FAX_CODINGS)
@pytest.mark.parametrize("photometric", [0, 1], ids=["zero is white", "zero is black"])
def test_a_fax_tiff_reads_as_its_png(coding, photometric):
    paper, (compression, options) = ODD[..., 0] > 128, FAX_CODINGS[coding]
    for bit_order, rows_per_strip in product([1, 2], [16, len(paper)]):
        tags = {262: photometric, 266: bit_order, 278: rows_per_strip, **options}
        data = encoded(paper, "TIFF", compression=compression, tiffinfo=tags)
        stored = tifffile.TiffFile(io.BytesIO(data)).pages.first.tags
        assert {code: stored[code].value for code in tags} == tags
        assert difference_from_png(data, paper).max() == 0


def test_a_whole_file_that_cannot_be_decoded_is_not_called_damaged():
    twelve_bit = bytearray(encoded(RGB, "JPEG"))
    twelve_bit[twelve_bit.index(b"\xff\xc0") + 4] = 12
    for data, layout in [
        (tiff(RGB.astype("u2"), photometric="cielab"), "CIELAB TIFF of 16-bit"),
        (tiff(GRAY.astype("c8")), "complex64"),
        (twelve_bit, "12-bit"),
    ]:
        with pytest.raises(ImageError, match=layout) as refusal:
            read_image(data)
        assert "damaged" not in str(refusal.value)


def test_a_lack_of_memory_is_not_called_damage(monkeypatch):
    monkeypatch.setattr("crossface.memory.free_memory", lambda: 10**8)
    with pytest.raises(ImageError, match="GB are free"):
        read_image(b"P5 8000 8000 255\n")
    monkeypatch.setattr(Image.core, "new", lambda *_: bytearray(1 << 60))
    with pytest.raises(ImageError, match="free memory"):
        read_image(FILES["PNG"])


@pytest.mark.parametrize("dpi", [72, 150, 300, 600])
def test_a_scanned_pdf_is_read_at_its_own_resolution(dpi):
    later = {"save_all": True, "append_images": [Image.fromarray(~RGB)]}
    data = encoded(RGB, "PDF", resolution=dpi, quality=95, **later)
    assert image_size(data) == (64, 48)
    assert error(read_image(data), read_image(encoded(RGB, "JPEG", quality=95))).mean() < 1


def test_a_pdf_page_is_turned_and_its_scan_found_inside_a_form():
    scan = pypdfium2.PdfDocument(encoded(RGB, "PDF", resolution=150, quality=95))
    document, stream = pypdfium2.PdfDocument.new(), io.BytesIO()
    page = document.new_page(*(side / 2 for side in scan[0].get_size()))
    form = scan.page_as_xobject(0, document).as_pageobject()
    form.transform(pypdfium2.PdfMatrix().scale(0.5, 0.5))
    page.insert_obj(form)
    page.gen_content()
    page.set_rotation(90)
    document.save(stream)
    assert image_size(stream) == (48, 64)
    assert error(read_image(stream), np.rot90(RGB, -1)).mean() < 9


def test_a_pdf_without_its_extra_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(ImageError, match="'pdf' extra"):
        read_image(encoded(RGB, "PDF"))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("metadata", [b"Exif\0\0rubbish!", b"Exif\0\0II*\0\xff\0\0\0", exif(0)])
def test_damaged_metadata_is_passed_over(format, metadata):
    assert error(read_image(encoded(RGB, format, exif=metadata, quality=95)), RGB).mean() < 9


@pytest.mark.parametrize(("mode", "format"), [("CMYK", "TIFF"), ("CMYK", "JPEG"), ("P", "PNG")])
def test_colour_modes(mode, format):
    image = Image.fromarray(RGB).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert error(read_image(encoded(image, format)), RGB).mean() < 9


@pytest.mark.parametrize(("stored", "expected"), [(RGB, RGB), (GRAY * np.uint16(257), GRAY_RGB)])
def test_a_large_image_is_read_whole(stored, expected):
    stored, expected = (each.repeat(31, axis=0).repeat(25, axis=1) for each in (stored, expected))
    assert error(read_image(Image.fromarray(stored)), expected).max() == 0


def test_one_bit():
    ink = GRAY > 128
    for source in (
        ink,
        ink.astype(float),
        encoded(ink),
        encoded(ink, "TIFF", compression="group4"),
    ):
        assert error(read_image(source), (GRAY_RGB > 128) * 255).max() == 0


def test_a_sketch_on_a_transparent_ground_lies_on_white():
    rgba = np.dstack([0 * RGB, 255 - GRAY])
    palette = Image.fromarray(GRAY)
    palette.putpalette([0] * 768)
    for source in (
        rgba,
        rgba / 255,
        encoded(rgba),
        encoded(rgba[..., 2:]),
        encoded(palette, transparency=bytes(range(255, -1, -1))),
        cv2.imencode(".png", rgba.astype(np.uint16) * 257)[1].tobytes(),
    ):
        assert error(read_image(source), GRAY_RGB).max() == 0


DEPTHS = {
    "16 bits": lambda v: v * 257,
    "14 bits": lambda v: v * 64,
    "12 bits": lambda v: v * 16,
    "10 bits": lambda v: v * 4,
    "8 bits": lambda v: v,
    "narrow band": lambda v: 29000 + v * 3,
}


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("suffix", [".png", ".tiff", ".pnm", ".jp2"])
@pytest.mark.parametrize(("stored", "expected"), [(RGB, RGB), (GRAY, GRAY_RGB)])
def test_sixteen_bit_files(depth, suffix, stored, expected):
    samples = DEPTHS[depth](stored.astype(np.uint16))
    assert error(read_image(by_opencv(samples, suffix)), expected).max() <= 1
    assert error(read_image(samples), expected).max() <= 1


@pytest.mark.parametrize(("scale", "shift"), [(1 / 255, 0), (1, 0), (0.05, 293), (2 / 255, -1)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("stored", "expected"), [(RGB, RGB), (GRAY, GRAY_RGB)])
def test_floats(scale, shift, dtype, stored, expected):
    samples = stored.astype(dtype) * scale + shift
    assert error(read_image(samples), expected).max() == 0
    assert error(read_image(tiff(samples)), expected).max() == 0


def test_big_endian_samples():
    assert error(read_image(tiff(GRAY * np.uint16(257), byteorder=">")), GRAY_RGB).max() == 0


def test_a_dark_picture_stays_as_dark_as_its_eight_bit_twin():
    dark = RGB // 5 + 3
    for wide in (dark.astype(np.uint16) * 257, dark / 255, dark.astype(int)):
        assert error(read_image(wide), dark).max() == 0


@pytest.mark.parametrize("outlier", [65535, 0, np.nan, np.inf])
def test_a_bad_pixel_does_not_set_the_range(outlier):
    samples = 7000.0 + GRAY
    samples[0, 0] = outlier
    assert error(read_image(samples), GRAY_RGB)[1:].max() == 0


@pytest.mark.parametrize("name", ["really-png.jpg", "A.PNG", "é 顔 #1.png", "no-extension"])
def test_every_kind_of_source_gives_the_same_pixels(tmp_path, name):
    path = tmp_path / name
    path.write_bytes(encoded(RGB))
    with Image.open(path) as image:
        for source in (path, str(path), image, RGB, np.asfortranarray(RGB)):
            assert error(read_image(source), RGB).max() == 0
            assert read_image(source).flags.c_contiguous


class Tensor:
    """Like a framework's tensor: it has a shape, can be iterated, and converts to an array."""

    def __init__(self, array):
        self.array, self.shape = array, array.shape

    def __getitem__(self, index):
        return Tensor(self.array[index])

    def __array__(self, dtype=None, copy=None):
        return self.array


def test_every_form_of_one_image_can_be_pickled_and_read_twice(tmp_path):
    data, planes = encoded(RGB), RGB.transpose(2, 0, 1)
    (tmp_path / "a.png").write_bytes(data)
    just_written = io.BytesIO()
    just_written.write(data)
    with (tmp_path / "a.png").open("rb") as file, os.scandir(tmp_path) as entries:
        assert image_name(file, 0) == str(tmp_path / "a.png")
        for source in (
            *(file, next(entries), just_written, bytearray(data), memoryview(data)),
            *(planes, Tensor(planes / 255), Tensor(RGB), RGB.tolist(), planes.tolist()),
            np.concatenate([planes, np.full_like(planes[:1], 255)]),
        ):
            assert is_one_image(source)
            image = pickle.loads(pickle.dumps(as_image(source)))
            assert image_size(image) == (64, 48)
            assert error(read_image(image), RGB).max() == 0


def test_collections_are_not_one_image():
    stacks = [np.stack([GRAY] * n) for n in (2, 4, 5)] + [RGB[None], Tensor(np.stack([RGB] * 3))]
    lists = [[], [GRAY] * 3, ["a.png"], [b"bytes"], [RGB.tolist()], np.array(["a.png", "b.png"])]
    for source in (*stacks, *lists, iter([RGB]), Path().glob("*")):
        assert not is_one_image(source)


def test_base64_text_gets_a_short_name_and_its_cure():
    text = base64.b64encode(encoded(RGB, "JPEG")).decode()
    assert len(image_name(text, 0)) < 80
    with pytest.raises(ImageError, match="decode base64"):
        read_image(text)


@pytest.mark.parametrize("reduce", [2, 4, 8])
def test_only_jpeg_files_are_reduced(reduce):
    data = encoded(RGB, "JPEG", exif=exif(6))
    assert read_image(data, reduce).shape == (64 // reduce, 48 // reduce, 3)
    assert read_image(encoded(RGB), reduce).shape == RGB.shape
    assert read_image(Image.open(io.BytesIO(data)), reduce).shape == (64, 48, 3)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (b"", "empty"),
        (b"%PDF-1.4 and no more", "damaged"),
        (b"path,subject,view\n", "known format"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "known format"),
        ("no/such/file.jpg", "No such file"),
        (".", "can't be opened"),
        (None, "give a path"),
        (np.zeros((5, 48, 64)), r"shape \(5, 48, 64\)"),
        (io.StringIO("text"), "mode 'rb'"),
        ([[1, 2], [3]], "NumPy array"),
        (np.array([["a"]]), "give numbers"),
        (RGB[:0], "no pixels"),
        (np.full((9, 9), np.nan), "NaN"),
        (np.full((9, 9), 0.5), "blank"),
        (encoded(Image.new("RGB", (50, 50), "teal"), "JPEG"), "blank"),
        (np.dstack([RGB, 0 * GRAY]), "blank"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_images_give_their_reason(source, reason):
    with pytest.raises(ImageError, match=reason):
        read_image(source)


def test_one_thin_line_is_not_blank():
    page = np.full((200, 200), 255, np.uint8)
    page[7, 3:9] = 0
    assert read_image(page).min() == 0


FILES = {
    name: encoded(RGB, name)
    for name in ("JPEG", "PNG", "BMP", "TIFF", "PPM", "WEBP", "GIF", "JPEG2000")
} | {"deep PNG": by_opencv(RGB * np.uint16(16), ".png"), "float TIFF": tiff(RGB / 255)}


@pytest.mark.parametrize("format", FILES)
@pytest.mark.parametrize("kept", [0.01, 0.5, 0.9])
def test_truncated_files_are_refused_quietly(format, kept, capfd):
    with pytest.raises(ImageError, match="damaged"):
        read_image(FILES[format][: int(len(FILES[format]) * kept)])
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("format", FILES)
@pytest.mark.filterwarnings("ignore")
def test_corrupt_files_give_pixels_or_an_image_error(format):
    rng = np.random.default_rng(1)
    for _ in range(15):
        data = np.frombuffer(FILES[format], np.uint8).copy()
        data[rng.integers(200, size=2)] = rng.integers(256, size=2)
        try:
            pixels = read_image(data.tobytes())
        except ImageError:
            continue
        assert (pixels.dtype, pixels.shape[2]) == (np.uint8, 3)


@pytest.mark.parametrize("side", [12_500, 60_000])
@pytest.mark.parametrize("read", [read_image, image_size])
def test_too_many_pixels_are_refused_from_the_header(side, read):
    data = bytearray(encoded(RGB))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    tracemalloc.start()
    for source in (bytes(data), np.broadcast_to(np.uint8(0), (side, side))):
        with pytest.raises(ImageError, match="150 million pixels"):
            read(source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7


def test_png_exif_that_follows_the_pixels():
    chunk = b"eXIf" + exif(6).tobytes()[6:]
    framed = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    data = FILES["PNG"][:-12] + framed + FILES["PNG"][-12:]
    assert image_size(data) == (48, 64)
    assert error(read_image(data), np.rot90(RGB, -1)).max() == 0


def test_a_108_megapixel_header_is_accepted_without_a_warning():
    assert image_size(b"P5 12000 9000 255\n") == (12000, 9000)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_threads_can_share_an_image_that_is_yet_to_be_decoded(format):
    data = encoded(np.random.default_rng(0).integers(256, size=(900, 900, 3), dtype="u1"), format)
    with ThreadPoolExecutor(2) as pool:
        for _ in range(3):
            for pixels in pool.map(read_image, [Image.open(io.BytesIO(data))] * 2):
                np.testing.assert_array_equal(pixels, read_image(data))
