"""The error types. Each message is one line that names the cause and the cure."""

from collections.abc import Iterable
from dataclasses import dataclass

FORCE_ADVICE = "add --force if they are one person"


class CrossfaceError(Exception):
    """Something that the user can put right. The command line prints it and exits with 2."""


class InputError(CrossfaceError, ValueError):
    """A file, an array or a setting that can't be used."""


class ImageError(InputError):
    """An image that gives no template. The message is the reason."""


class MismatchError(ImageError):
    """Images that are given as one person's don't agree. Only forcing them is lacking."""


class MissingDependencyError(CrossfaceError):
    """A network's weights or an optional package that can't be had."""


class CrossfaceWarning(UserWarning):
    """The work went on, and the user should know what was left out or assumed."""


@dataclass(frozen=True)
class Failure:
    """An image of a batch that couldn't be used, and why."""

    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


@dataclass(frozen=True)
class Mismatch(Failure):
    """A `MismatchError` for one item of a batch."""


def unknown(kind: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name that isn't among the `known` ones."""
    return InputError(f"unknown {kind} {name!r}; choose from {', '.join(map(str, known))}")


def missing_extra(purpose: str, extra: str) -> MissingDependencyError:
    """The error for an optional part of crossface that isn't installed."""
    return MissingDependencyError(
        f"{purpose} needs the '{extra}' extra; in crossface's folder, run: pip install '.[{extra}]'"
    )
