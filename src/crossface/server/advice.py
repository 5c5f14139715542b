"""Errors and notes, reworded for someone who has a page or an API and no command line."""

import re
from typing import Annotated

from pydantic import AfterValidator

_REWORDED = {
    "give its landmarks, or train with --detector none": "or mark the eyes",
    "give its landmarks": "mark the eyes",
    "add --force if": "force it if",
    "enrol some with --meta": "none has any metadata",
}
_LONE_UPLOAD = re.compile(r"^image 1: |(?<=probe image) 1|(?<=gallery image) 1")
_COMMAND = re.compile(r"; [^;]*(?:'crossface \w|pip install| --[a-z])[^;]*$")


def reword(message: str) -> str:
    """The same cause, with a cure that a client can act on."""
    for ours, theirs in _REWORDED.items():
        message = message.replace(ours, theirs)
    return _COMMAND.sub("; tell whoever runs this server", _LONE_UPLOAD.sub("", message))


Advice = Annotated[str, AfterValidator(reword)]
