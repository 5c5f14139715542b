"""What is stored of one image, and the forms in which names and metadata are kept."""

import json
import os
import sqlite3
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from crossface.arrays import Floats
from crossface.errors import InputError
from crossface.tables import tidy

MAX_NAME_LENGTH = 1000
MAX_METADATA_LENGTH = 65536
MAX_METADATA_DEPTH = 16

# Unicode classes these as letters and symbols, but they draw nothing.
_FILLERS = "\u115f\u1160\u2800\u3164\uffa0"
# Letters that Unicode doesn't decompose into a letter and an accent, and word separators.
_PLAIN_SPELLING = str.maketrans(
    dict(zip("øłđðħ\u0131", "olddhi", strict=True))
    | {"æ": "ae", "œ": "oe", "þ": "th"}
    | dict.fromkeys("_.,'\u2019-\u2010\u2013", " ")
)


class Member(NamedTuple):
    """One image of an enrolled set. `digest` is in hex, and `landmarks` is JSON."""

    path: str | None
    digest: str | None
    view: str
    landmarks: str | None


@dataclass(frozen=True, eq=False)
class Entry:
    """An image, a set or a plain vector to be stored.

    Attributes:
        template: None if the image is already enrolled. Its path and metadata are then updated.
        digest: The hash of the image's contents.
        landmarks: As JSON, where the user gave them.
        earlier: The checksum of the subject's enrolment of the same face, which this updates.
    """

    subject: str
    view: str
    template: Floats | None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    digest: bytes | None = None
    path: Path | None = None
    landmarks: str | None = None
    thumbnail: bytes | None = None
    familiar: bool = True
    poor: bool = False
    earlier: bytes | None = None
    members: tuple[Member, ...] = ()
    sha256: str | list[str] | None = None

    @property
    def has_files(self) -> bool:
        """Whether it can be embedded again from disk."""
        return all(each.path for each in self.members) if self.members else bool(self.path)

    @property
    def stored_path(self) -> bytes | None:
        """The `path` column. A set's is a zero byte, which no path has, and its members as JSON."""
        if self.members:
            return b"\0" + json.dumps(self.members).encode()
        return os.fsencode(self.path) if self.path else None


def decode_members(stored_path: bytes | None) -> list[Member]:
    """The members of a stored set. A single image has none."""
    if not (isinstance(stored_path, bytes) and stored_path.startswith(b"\0")):
        return []
    try:
        return [Member(*each) for each in json.loads(stored_path[1:])]
    except (TypeError, ValueError) as error:
        raise sqlite3.DatabaseError("a set's list of images is unreadable") from error


def subject_name(subject: object) -> str:
    """A subject's name, checked, and with its spaces and Unicode form normalised."""
    name = tidy(str(subject))
    # NaN, and pandas's NA and NaT, are what an empty cell becomes.
    if not isinstance(subject, str) and name in ("None", "nan", "NaN", "<NA>", "NaT"):
        raise InputError(f"a subject's name is missing ({name}); give every subject one")
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InputError(f"give the subject a name of 1 to {MAX_NAME_LENGTH} characters")
    if not name.isprintable() and any(unicodedata.category(c) in ("Cc", "Cs") for c in name):
        raise InputError(f"subject {name!a} has characters that aren't text; rename it")
    if not any(unicodedata.category(c)[0] in "LNPS" and c not in _FILLERS for c in name):
        raise InputError(f"subject {name!a} is invisible; give a name that can be read")
    return name


def plain_words(text: str) -> list[str]:
    """The words of a name, without case, accents, punctuation between them or hidden characters."""
    letters = unicodedata.normalize("NFKD", text).casefold()
    if not letters.isascii():
        letters = "".join(c for c in letters if unicodedata.category(c) not in ("Mn", "Cf"))
    return letters.translate(_PLAIN_SPELLING).split()


def encode_metadata(metadata: Mapping[str, Any]) -> str:
    """Metadata as it is stored."""
    if not metadata:
        return "{}"
    if not _nests_within(metadata, MAX_METADATA_DEPTH):
        raise InputError(f"metadata can nest {MAX_METADATA_DEPTH} levels deep; flatten it")
    try:
        text = json.dumps(dict(metadata), allow_nan=False, ensure_ascii=False)
        n_bytes = len(text.encode())
    except (TypeError, ValueError) as error:
        raise InputError(f"metadata must be a dictionary of JSON values ({error})") from error
    if n_bytes > MAX_METADATA_LENGTH:
        raise InputError(f"an image's metadata can take {MAX_METADATA_LENGTH} bytes; shorten it")
    return text


def decode_metadata(text: str) -> dict[str, Any]:
    """The inverse of `encode_metadata`."""
    try:
        return {} if text == "{}" else dict(json.loads(text))
    except (TypeError, ValueError) as error:
        raise sqlite3.DatabaseError("an image's metadata is unreadable") from error


def _nests_within(value: object, depth: int) -> bool:
    if not isinstance(value, Mapping | list | tuple):
        return True
    inner = value.values() if isinstance(value, Mapping) else value
    return depth > 0 and all(_nests_within(each, depth - 1) for each in inner)
