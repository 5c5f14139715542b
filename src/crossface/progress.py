"""Progress bars on standard error. They are off unless a caller turns them on."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_shown = ContextVar("progress_shown", default=False)


@contextmanager
def show_progress(shown: bool = True) -> Iterator[None]:
    """Draw progress bars for the long loops run inside this block."""
    token = _shown.set(shown)
    try:
        yield
    finally:
        _shown.reset(token)


def track(steps: Iterable[T], description: str, total: int) -> Iterator[T]:
    """Yield `steps`, under a bar if bars are on."""
    if not _shown.get() or total < 3:
        yield from steps
        return
    from rich import progress
    from rich.console import Console
    from rich.markup import escape

    console = Console(stderr=True)
    yield from progress.track(steps, escape(description), total, console=console, transient=True)
