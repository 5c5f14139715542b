"""Errors and notes, reworded for someone who has a page or an API and no command line."""

import re
from typing import Annotated

from pydantic import AfterValidator

from crossface.errors import FORCE_ADVICE
from crossface.vision.faces import NO_FACE
from crossface.vision.images import image_name

_REWORDED = {
    NO_FACE: "no face found; use a clearer image, or mark the eyes",
    FORCE_ADVICE: "force it if they are one person",
    # A side of a pair has one image, so it needs no number.
    **{image_name(b"", 0, side): side for side in ("probe image", "gallery image")},
}
# The last clause of a message, if it has a command or an option in it.
_COMMAND = re.compile(r"; [^;]*(?:'crossface \w|pip install| --[a-z])[^;]*$")


def reword(message: str) -> str:
    """The same cause, with a cure that a client can act on."""
    for original, reworded in _REWORDED.items():
        message = message.replace(original, reworded)
    return _COMMAND.sub("; tell whoever runs this server", message)


def reword_error(message: str) -> str:
    """`reword`, without the name "image 1" that an error about a single upload starts with."""
    return reword(message).removeprefix(f"{image_name(b'', 0)}: ")


Advice = Annotated[str, AfterValidator(reword)]
