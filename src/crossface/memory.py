"""Refuse a job that can't fit in memory before it starts."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from crossface.errors import InputError

_ALWAYS_FITS = 1 << 26
_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")
# By controller, which cgroup v2 leaves unnamed: the limit's file, the usage's, and the prefix of
# the statistics that include child groups.
_GROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def free_memory() -> int:
    """The bytes that this process can still take, within its container's limit and `ulimit`'s."""
    import psutil

    free = [psutil.virtual_memory().available]
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                free.append(limit - taken)
        with suppress(OSError):
            free.extend(_free_in_groups())
    return int(max(min(free), 0))


def require_memory(n_bytes: float, job: str, cure: str) -> None:
    """Raise if `job` needs more than the free memory. `cure` names the setting that would fit."""
    if n_bytes >= _ALWAYS_FITS and n_bytes > (free := free_memory()):
        needed, left = (round(n / 1e9, 1 if n >= 1e9 else 2) for n in (n_bytes, free))
        raise InputError(f"{job} needs about {needed} GB and {left} GB are free; {cure}")


def _free_in_groups() -> Iterator[int]:
    """What is left in this process's control group, and in each one above it."""
    for line in _OWN_GROUPS.read_text().splitlines():
        _, controller, name = line.split(":", 2)
        if controller not in _GROUP_FILES:
            continue
        *files, prefix = _GROUP_FILES[controller]
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents):
            folder = _GROUPS / controller / group
            # A container sees only some of the groups, and one with no limit says "max".
            with suppress(OSError, ValueError):
                limit, usage = (int((folder / file).read_text()) for file in files)
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                cached = (stats.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
                yield limit - usage + sum(map(int, cached))
