"""The API's form fields, and how those that are sent as text are read."""

import json
from typing import Annotated, Any

import numpy as np
from fastapi import File, Form, UploadFile

from crossface.arrays import Floats
from crossface.errors import InputError

MAX_LISTED = 1000
MAX_PAIRS = 10_000

OneFile = Annotated[UploadFile, File(description="An image or a video.")]
Person = Annotated[
    list[UploadFile], File(description="One person: an image, several images, or a video.")
]
View = Annotated[str | None, Form(max_length=200, description="By default it is recognised.")]
Eyes = Annotated[
    str | None,
    Form(description="x,y,x,y in the upright image; then perhaps the mouth, or all five points."),
]
FrameNumber = Annotated[int | None, Form(ge=0, description="Take only this frame of a video.")]
Top = Annotated[int, Form(ge=1, le=MAX_LISTED)]
Fpir = Annotated[float, Form(description="How often a stranger may match.")]
Fmr = Annotated[float, Form(gt=0, lt=1, description="How often different people may match.")]
Where = Annotated[str | None, Form(description="A JSON object: search only such metadata.")]
Force = Annotated[bool, Form(description="Take the images as one person even if they differ.")]
Pupils = Annotated[bool, Form(description="Also find an image's pupils, to draw them.")]


def parse_eyes(text: str | None) -> Floats | None:
    """Points from "x,y,x,y"."""
    if not text:
        return None
    try:
        return np.array([float(part) for part in text.split(",")]).reshape(-1, 2)
    except ValueError as error:
        raise InputError("eyes must be four numbers, x,y,x,y, the image's left first") from error


def parse_object(text: str | None, field: str) -> dict[str, Any]:
    """A JSON object."""
    if not isinstance(found := _parse_json(text or "{}"), dict):
        raise InputError(f'{field} must be a JSON object, such as {{"site": "north"}}')
    return found


def parse_pairs(text: str, n_images: int) -> list[list[int]]:
    """A JSON list of pairs of positions among the uploads."""

    def is_pair(pair: Any) -> bool:
        is_two = isinstance(pair, list) and len(pair) == 2
        return is_two and all(type(at) is int and 0 <= at < n_images for at in pair)

    pairs = _parse_json(text)
    if not (isinstance(pairs, list) and 0 < len(pairs) <= MAX_PAIRS and all(map(is_pair, pairs))):
        raise InputError(
            f"pairs must list 1 to {MAX_PAIRS:,} pairs of positions from 0 to {n_images - 1}, "
            "such as [[0, 1], [0, 2]]"
        )
    return pairs


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
