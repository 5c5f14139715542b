"""Refuse a job that can't fit in memory before it starts."""

from crossface.errors import InputError

_ALWAYS_FITS = 1 << 28


def require_memory(n_bytes: float, job: str, cure: str) -> None:
    """Raise if `job` needs more than the free memory. `cure` names the setting that would fit."""
    if n_bytes < _ALWAYS_FITS:
        return
    import psutil

    free = psutil.virtual_memory().available
    if n_bytes > free:
        raise InputError(
            f"{job} needs about {n_bytes / 1e9:.1f} GB and {free / 1e9:.1f} GB are free; {cure}"
        )
