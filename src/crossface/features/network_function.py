"""A Python function used as the network. Its vectors for two fixed faces identify it."""

import hashlib
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from crossface.arrays import Floats, Pixels
from crossface.errors import InputError
from crossface.features.networks import ARCFACE, agree, check_tells_apart, trial_faces
from crossface.learners.steps import compress, unit_rows

Function: TypeAlias = Callable[[Pixels], ArrayLike]
"""From aligned RGB crops, uint8 of shape (n, 112, 112, 3), to vectors of shape (n, d)."""

_DIGEST_WIDTH = 32
# Room for half precision, or for a GPU in place of a CPU.
_TOLERANCE = 0.05

# A user's function needn't be safe for threads.
_calling = threading.RLock()
_offered: ContextVar[Sequence["NetworkFunction"]] = ContextVar("offered_functions", default=())


@dataclass(frozen=True)
class NetworkFunction:
    """A function, with the members of a `NetworkFile`.

    Attributes:
        digest: Its vectors' width, and its compressed vectors for the trial faces in hexadecimal.
        function: None in a model that was loaded without it.
    """

    preset: ClassVar = "function"
    hint: ClassVar = None
    output: ClassVar = 0
    has_inner_layers: ClassVar = False
    crop: ClassVar = ARCFACE.crop

    label: str = field(compare=False)
    digest: str
    function: Function | None = field(default=None, compare=False)

    @classmethod
    def of(cls, function: Function) -> Self:
        """Wrap a user's function, after checking it on the trial faces."""
        name = re.sub(r"\W", "", getattr(function, "__name__", type(function).__name__))
        unchecked = cls(name, "", function)
        rows = unchecked.run(trial_faces())[0]
        check_tells_apart(rows, f"the function {name}", "return the network's embedding")
        alone = [unchecked.run([face])[0][0] for face in trial_faces()]
        if len(alone[0]) != len(alone[1]) or not agree(rows, np.array(alone), _TOLERANCE):
            raise InputError(
                f"the function {name} gives a face another vector when it is called again, or "
                "with other faces; put its network in evaluation mode, as with model.eval()"
            )
        summary = compress(unit_rows(rows), _DIGEST_WIDTH).astype("<f4")
        digest = f"{rows.shape[1]}:{summary.tobytes().hex()}"
        # Lambdas share a name, and so do the functions that one factory makes.
        return cls(f"{name}-{hashlib.sha256(digest.encode()).hexdigest()[:6]}", digest, function)

    @classmethod
    def stored(cls, label: str, digest: str) -> Self:
        """The function that a model file names, bound to an `offered` one with matching vectors."""
        wanted = cls(label, digest)
        width, summary = wanted._summary()
        for each in _offered.get():
            own_width, own = each._summary()
            if own_width == width and agree(summary, own, _TOLERANCE):
                return replace(wanted, function=each.function)
        return wanted

    @property
    def name(self) -> str:
        return self.label.partition("-")[0]

    def load(self, inner: bool, change: object = None) -> Self:
        return self

    def run(self, crops: Sequence[Pixels]) -> dict[int | str, Floats]:
        """One row a crop, as output 0."""
        name = self.name
        if self.function is None:
            raise InputError(
                f"this model was trained with the Python function {name!a}, which no file can "
                "hold; give it again, with Matcher.load(path, features=function)"
            )
        with _calling:
            output = self.function(np.array(crops))
            try:
                # A copy, since the function may use its array again.
                rows = np.asarray(output, np.float32).copy()
            except (TypeError, ValueError, RuntimeError) as error:
                raise InputError(
                    f"the function {name} must return an array of numbers ({error})"
                ) from error
        if rows.ndim < 2 or len(rows) != len(crops):
            raise InputError(
                f"the function {name} gave shape {rows.shape} for {len(crops)} crops; "
                f"return one vector a crop, with shape ({len(crops)}, d)"
            )
        return {0: rows.reshape(len(crops), -1)}

    def _summary(self) -> tuple[int, Floats]:
        width, _, values = self.digest.partition(":")
        return int(width), np.frombuffer(bytes.fromhex(values), "<f4").reshape(2, -1)


@contextmanager
def offered(functions: Sequence[NetworkFunction]) -> Iterator[None]:
    """Let the models that are read inside this block use these functions."""
    token = _offered.set(functions)
    try:
        yield
    finally:
        _offered.reset(token)
