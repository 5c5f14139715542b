"""Errors and notes. Each is one line, "cause; cure", and has a code that programs can rely on."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, Self

FORCE_ADVICE = "add --force if they are one person"

Code = Literal[
    "bad-input",
    "bad-image",
    "no-face",
    "several-faces",
    "several-people",
    "mismatch",
    "poor-quality",
    "declined",
    "no-threshold",
    "unknown-subject",
    "storage",
    "missing-dependency",
    "other-view",
    "unfamiliar",
    "turned",
    "other-faces",
    "left-out",
    "damaged-video",
    "same-picture",
    "matches-twice",
    "rough-threshold",
    "raised-threshold",
]
"""A sentence may be reworded in any release, and its code stays."""


class Message(str):
    """A sentence for people, with its `code`."""

    code: Code

    @classmethod
    def of(cls, code: Code, text: str) -> Self:
        message = cls(text)
        message.code = code
        return message

    def about(self, name: str) -> Self:
        """The same, after the name of the image that it concerns."""
        return self.of(self.code, f"{name}: {self}")


class CrossfaceError(Exception):
    """Something that the user can put right. The command line prints it and exits with 2.

    Attributes:
        code: Its `Message`'s, or else the usual one for its type.
    """

    code: Code = "bad-input"

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.code = getattr(message, "code", self.code)

    @property
    def message(self) -> Message:
        return Message.of(self.code, str(self))


class InputError(CrossfaceError, ValueError):
    """A file, an array or a setting that can't be used."""


class ImageError(InputError):
    """An image that gives no template. The message is the reason."""

    code: Code = "bad-image"


class MismatchError(ImageError):
    """Images that are given as one person's don't agree. Only forcing them is lacking."""

    code = "mismatch"


class StorageError(CrossfaceError):
    """A gallery or a log can't be read or written: it is damaged or busy, or the disk is full."""

    code = "storage"


class MissingDependencyError(CrossfaceError):
    """A network's weights or an optional package that can't be had."""

    code = "missing-dependency"


class CrossfaceWarning(UserWarning):
    """The work went on, and the user should know what was left out or assumed."""


@dataclass(frozen=True)
class Failure:
    """An image of a batch that couldn't be used, and why. A `Message` brings its own code."""

    name: str
    reason: str
    code: Code = field(default="bad-image", compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "code", getattr(self.reason, "code", self.code))
        object.__setattr__(self, "reason", str(self.reason))

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"

    @property
    def message(self) -> Message:
        return Message.of(self.code, str(self))

    @property
    def can_be_forced(self) -> bool:
        """Whether it failed only because its images or people don't agree."""
        return self.code in ("mismatch", "several-people")


def unknown(kind: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name that isn't among the `known` ones."""
    return InputError(f"unknown {kind} {name!r}; choose from {', '.join(map(str, known))}")


def missing_extra(purpose: str, extra: str) -> MissingDependencyError:
    """The error for an optional part of crossface that isn't installed."""
    return MissingDependencyError(
        f"{purpose} needs the '{extra}' extra; in crossface's folder, run: pip install '.[{extra}]'"
    )
