"""Run independent jobs on this machine's cores or on a Dask cluster, and show their progress."""

import os
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import chain
from typing import Any, TypeVar

from crossface.errors import InputError, missing_extra

_shown = ContextVar("progress_shown", default=False)
Job = TypeVar("Job")
Outcome = TypeVar("Outcome")

_LARGEST_BATCH = 24
_JOBS_AHEAD = 4
# A cluster's workers don't wait for their results to be used, so they get this many jobs at a time.
_WAVE = 256

_inside_job = ContextVar("inside_job", default=False)
_client: ContextVar[Any] = ContextVar("dask_client", default=None)


@contextmanager
def show_progress(shown: bool = True) -> Iterator[None]:
    """Draw progress bars for the long loops run inside this block."""
    token = _shown.set(shown)
    try:
        yield
    finally:
        _shown.reset(token)


def track(steps: Iterable[Job], description: str, total: int) -> Iterator[Job]:
    """Yield `steps`, under a bar if bars are on."""
    if not _shown.get() or total < 3:
        yield from steps
        return
    from rich import progress
    from rich.console import Console
    from rich.markup import escape

    console = Console(stderr=True)
    yield from progress.track(steps, escape(description), total, console=console, transient=True)


class _BlasLimit:
    """BLAS's thread count is the whole process's, so the last block to leave restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_users = 0
        self._limit = ExitStack()
        self._pools: Any = None
        self._n_modules = 0

    def __enter__(self) -> None:
        with self._lock:
            # Finding the libraries takes a millisecond, and only an import can have added one.
            if stale := self._n_modules != len(sys.modules):
                from threadpoolctl import ThreadpoolController

                self._pools, self._n_modules = ThreadpoolController(), len(sys.modules)
            if stale or not self._n_users:
                self._limit.enter_context(self._pools.limit(limits=1, user_api="blas"))
            self._n_users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_users -= 1
            if not self._n_users:
                self._limit.close()


one_blas_thread = _BlasLimit()
"""Inside `with one_blas_thread`, BLAS leaves the cores to crossface's own threads."""


def count_cores() -> int:
    """How many cores this process may use."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def has_cluster() -> bool:
    """Whether jobs go to a cluster."""
    return _client.get() is not None


def run_jobs(
    work: Callable[[Job], Outcome], jobs: Sequence[Job], description: str
) -> Iterator[Outcome]:
    """Yield `work(job)` for each job, in order, with one core to a job.

    Inside `cluster`, `work` and the jobs are pickled. Jobs started by a job run in turn.
    """
    if len(jobs) < 2 or _inside_job.get():
        return map(work, jobs)
    run = _on_cluster if has_cluster() else _on_threads
    return track(run(work, jobs), description, len(jobs))


def run_batches(
    work: Callable[[Sequence[Job]], Sequence[Outcome]], jobs: Sequence[Job], description: str
) -> Iterator[Outcome]:
    """Like `run_jobs`, for jobs so short that `work` takes several and returns an outcome each."""
    size = min(len(jobs) // 20 + 1, _LARGEST_BATCH)
    batches = [jobs[start : start + size] for start in range(0, len(jobs), size)]
    return chain.from_iterable(run_jobs(work, batches, description))


def _on_threads(work: Callable[[Job], Outcome], jobs: Sequence[Job]) -> Iterator[Outcome]:
    """Threads suffice, since decoders, networks and BLAS all release the GIL."""
    n_cores = count_cores()
    started: deque[Future[Outcome]] = deque()
    with one_blas_thread, ThreadPoolExecutor(n_cores) as pool:
        try:
            for job in jobs:
                started.append(pool.submit(_run_job, work, job))
                if len(started) > _JOBS_AHEAD * n_cores:
                    yield started.popleft().result()
            while started:
                yield started.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def _on_cluster(work: Callable[[Job], Outcome], jobs: Sequence[Job]) -> Iterator[Outcome]:
    from distributed.protocol import pickle

    client = _client.get()
    client.wait_for_workers(1, timeout=600)
    # `work` can hold a whole model, so it travels once. Unlike scattered data, a task's result is
    # made again if its worker dies.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        shared = client.submit(pickle.loads, pickle.dumps(work), pure=False)
    step = max(_WAVE, 8 * sum(client.nthreads().values()))
    for wave in (list(jobs[start : start + step]) for start in range(0, len(jobs), step)):
        futures = client.map(_run_job, [shared] * len(wave), wave, pure=False)
        yield from (future.result() for future in futures)


def _run_job(work: Callable[[Job], Outcome], job: Job) -> Outcome:
    token = _inside_job.set(True)
    try:
        return work(job)
    finally:
        _inside_job.reset(token)


@contextmanager
def cluster(scheduler: str | None) -> Iterator[None]:
    """Send the jobs of this block to the Dask scheduler at an address, or stay local for None."""
    if scheduler is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise missing_extra("a cluster run", "cluster") from error
    try:
        client = Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {scheduler}; start one with 'dask scheduler'"
        ) from error
    token = _client.set(client)
    try:
        with client:
            yield
    finally:
        _client.reset(token)
