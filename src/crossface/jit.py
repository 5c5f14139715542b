"""Compile a loop with Numba. Importing this loads Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

_Loop = TypeVar("_Loop", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[_Loop], _Loop]:
    """`numba.njit`, releasing the GIL, and cached on disk wherever that is possible."""

    def decorate(loop: _Loop) -> _Loop:
        try:
            return cast(_Loop, njit(cache=True, nogil=True, **options)(loop))
        except RuntimeError:
            # Numba found no folder to write to, as with a read-only install and no home.
            return cast(_Loop, njit(nogil=True, **options)(loop))

    return decorate
