"""Compile a loop with Numba. Importing this loads Numba."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit

_Loop = TypeVar("_Loop", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[_Loop], _Loop]:
    """`numba.njit`, releasing the GIL, and cached on disk wherever that is possible."""

    def decorate(loop: _Loop) -> _Loop:
        try:
            Path.home()  # With no home, Numba would cache in a folder called "~", right here.
            return cast(_Loop, njit(cache=True, nogil=True, **options)(loop))
        except RuntimeError:
            # There is no home, or Numba found no folder to write to.
            return cast(_Loop, njit(nogil=True, **options)(loop))

    return decorate
