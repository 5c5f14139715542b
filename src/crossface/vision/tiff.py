"""TIFF files that Pillow would misread: deep, signed, planar or inverted."""

import logging
from typing import IO, Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from crossface.errors import ImageError

_N_COLOURS = {
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_OPENCV_TYPES = ("uint16", "int16", "uint32", "int32", "float32", "float64")
_OPENCV_COMPRESSIONS = (
    COMPRESSION.NONE,
    COMPRESSION.LZW,
    COMPRESSION.ADOBE_DEFLATE,
    COMPRESSION.DEFLATE,
)

# It logs each damaged tag to standard error, beside the error that we raise.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class TiffPage:
    """A TIFF file's first page.

    Attributes:
        size: The stored width and height, before `orientation` is undone.
        suits_opencv: Whether OpenCV reads this layout correctly. Unlike tifffile, it decodes LZW.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        stream.seek(0)
        file = tifffile.TiffFile(stream, name="image")
        page = self._page = file.pages.first
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        if max(ends) > file.filehandle.size:
            raise EOFError("the file ends before its pixels do")
        self.size = int(page.imagewidth), int(page.imagelength)
        self.orientation = int(page.tags.valueof("Orientation", 1))
        self.n_bytes = page.nbytes
        self._n_colours = _N_COLOURS.get(PHOTOMETRIC(page.photometric), 0)
        self._has_alpha = bool(page.extrasamples) and page.extrasamples[0] in _ALPHAS
        plain = (page.photometric, page.samplesperpixel) == (PHOTOMETRIC.MINISBLACK, 1) or (
            (page.photometric, page.samplesperpixel) == (PHOTOMETRIC.RGB, 3 + self._has_alpha)
            and page.planarconfig == PLANARCONFIG.CONTIG
        )
        known = page.compression in _OPENCV_COMPRESSIONS and str(page.dtype) in _OPENCV_TYPES
        self.suits_opencv = plain and known

    def samples(self) -> NDArray[Any]:
        """Grey or RGB samples with any alpha, of shape (height, width, channels), as stored."""
        page = self._page
        if not self._n_colours or page.dtype is None or page.dtype.kind not in "buif":
            raise self._unsupported()
        try:
            stored = page.asarray(squeeze=False, maxworkers=1)
        except (ValueError, KeyError, ImportError, NotImplementedError) as error:
            raise self._unsupported() from error
        planes = np.moveaxis(stored[:, 0], 0, 2).reshape(*self.size[::-1], -1)
        colour, rest = planes[..., : self._n_colours], planes[..., self._n_colours :]
        if page.photometric in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.SEPARATED):
            colour = 1 - colour if colour.dtype.kind == "f" else ~colour
        if self._n_colours == 4:
            if colour.dtype.kind != "u":
                raise self._unsupported()
            colour = colour[..., :3] * (colour[..., 3:] / np.float32(np.iinfo(colour.dtype).max))
        return np.dstack([colour, rest[..., :1]]) if self._has_alpha else colour

    def _unsupported(self) -> ImageError:
        page = self._page
        colour, compression = (
            getattr(tag, "name", tag) for tag in (page.photometric, page.compression)
        )
        planar = "planar " * (page.planarconfig == PLANARCONFIG.SEPARATE)
        return ImageError(
            f"a {planar}{colour} TIFF of {page.bitspersample}-bit {page.dtype} with compression "
            f"{compression} isn't supported; save it as PNG, or as uncompressed grey or RGB"
        )
