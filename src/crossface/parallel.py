"""Run independent jobs on this machine's cores or on a Dask cluster, from the same code."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from typing import TypeVar

from crossface.errors import InputError, missing_extra
from crossface.progress import track

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")

_LARGEST_BATCH = 16

_inside_job = ContextVar("inside_job", default=False)


def run_jobs(
    work: Callable[[Job], Outcome], jobs: Sequence[Job], description: str
) -> Iterator[Outcome]:
    """Yield `work(job)` for each job, in order, with one core to a job.

    Local jobs run on threads, since decoders, networks and BLAS all release the GIL. Inside
    `cluster`, `work` and the jobs are pickled. Jobs started by a job run in turn.
    """
    if len(jobs) < 2 or _inside_job.get():
        yield from map(work, jobs)
        return
    from joblib import Parallel, delayed, effective_n_jobs
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, user_api="blas"):
        # With one job at a time joblib would stay in this process, even given a cluster.
        pool = Parallel(
            n_jobs=2 if effective_n_jobs(-1) < 2 else -1,
            prefer="threads",
            return_as="generator",
            batch_size=1,
        )
        outcomes = pool(delayed(_run_job)(work, job) for job in jobs)
        yield from track(outcomes, description, len(jobs))


def run_batches(
    work: Callable[[Sequence[Job]], Sequence[Outcome]], jobs: Sequence[Job], description: str
) -> Iterator[Outcome]:
    """Like `run_jobs`, for jobs so short that `work` takes several and returns an outcome each."""
    size = min(len(jobs) // 16 + 1, _LARGEST_BATCH)
    batches = [jobs[start : start + size] for start in range(0, len(jobs), size)]
    return chain.from_iterable(run_jobs(work, batches, description))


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
    from joblib import parallel_config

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
    with client, parallel_config(backend="dask", wait_for_workers_timeout=600):
        yield
