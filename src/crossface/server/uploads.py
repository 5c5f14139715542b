"""Form fields to what the gallery takes. An image is always bytes: never a path or a URL."""

import json
from typing import Any

import cv2
import numpy as np
from fastapi import HTTPException, UploadFile

from crossface.arrays import Floats
from crossface.errors import InputError
from crossface.gallery.pictures import encode_jpeg
from crossface.gallery.sheet import data_uri
from crossface.server.schemas import Preview
from crossface.vision.images import image_size, largest_reduction, read_image

MAX_PIXELS = 65_000_000
_PREVIEW_SIDE = 900


def read_upload(upload: UploadFile) -> bytes:
    """An uploaded image's bytes, if its header shows that it is small enough to decode."""
    data = upload.file.read()
    width, height = image_size(data)
    if width * height > MAX_PIXELS:
        raise HTTPException(
            413, f"an image can have {MAX_PIXELS // 10**6} million pixels; shrink it"
        )
    return data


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
