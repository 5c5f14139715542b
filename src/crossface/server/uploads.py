"""Form fields to what the gallery takes. An image is always bytes: never a path or a URL."""

import json
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cv2
import numpy as np
from fastapi import HTTPException, UploadFile
from PIL import Image
from starlette.formparsers import MultiPartParser

from crossface.arrays import Floats
from crossface.errors import InputError
from crossface.gallery.sheet import data_uri
from crossface.server.access import MAX_BODY_BYTES
from crossface.server.schemas import Preview
from crossface.vision.images import encode_jpeg, image_size, largest_reduction, read_image

MAX_PIXELS = 65_000_000
_PREVIEW_SIDE = 900

# Starlette would write an upload of over 1 MB to a temporary file, which erasure can't reach.
MultiPartParser.spool_max_size = MAX_BODY_BYTES
# glibc returns blocks of over 32 MB to the system. Each thread would keep Pillow's 16 MB ones.
Image.core.set_block_size(1 << 26)  # type: ignore[attr-defined]


class PixelBudget:
    """Lets requests run one to a core, and with about `MAX_PIXELS` decoded between them all."""

    def __init__(self, n_cores: int) -> None:
        self._n_shares = n_cores
        self._shares = threading.Semaphore(n_cores)
        self._next_in_line = threading.Lock()

    @contextmanager
    def admit(self, *uploads: UploadFile) -> Iterator[list[bytes]]:
        """Wait until there is room to decode these images, and give their bytes."""
        with self._next_in_line:
            images = [upload.file.read() for upload in uploads]
            n_pixels = min(sum(map(_count_pixels, images)), MAX_PIXELS)
            n_shares = math.ceil(self._n_shares * n_pixels / MAX_PIXELS)
            for _ in range(n_shares):
                self._shares.acquire()
        try:
            yield images
        finally:
            self._shares.release(n_shares)


def _count_pixels(image: bytes) -> int:
    if (n_pixels := math.prod(image_size(image))) > MAX_PIXELS:
        raise HTTPException(
            413, f"an image can have {MAX_PIXELS // 10**6} million pixels; shrink it"
        )
    return n_pixels


def parse_eyes(text: str | None) -> Floats | None:
    """Two points from "x,y,x,y"."""
    if not text:
        return None
    try:
        return np.array([float(part) for part in text.split(",")]).reshape(2, 2)
    except ValueError as error:
        raise InputError("eyes must be four numbers, x,y,x,y, the image's left first") from error


def parse_metadata(text: str | None) -> dict[str, Any]:
    """A JSON object."""
    try:
        metadata = json.loads(text or "{}")
    except (ValueError, RecursionError):
        metadata = None
    if not isinstance(metadata, dict):
        raise InputError('metadata must be a JSON object, such as {"site": "north"}')
    return metadata


def make_preview(data: bytes) -> Preview:
    """The image as the detector sees it, since browsers can't show every format."""
    width, height = image_size(data)
    excess = max(width, height) / _PREVIEW_SIDE
    pixels = read_image(data, largest_reduction(excess))
    if excess > 1:
        size = max(round(width / excess), 1), max(round(height / excess), 1)
        pixels = np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))
    return Preview(width=width, height=height, image=data_uri(encode_jpeg(pixels)))
