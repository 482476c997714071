"""Runs jobs in a process pool, in which each worker has a copy of one shared state."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from threadpoolctl import threadpool_limits

from monitoring.domain.errors import Refusal
from monitoring.domain.progress import ProgressCallback

_state: object  # the worker process's copy


@dataclass(frozen=True)
class WorkerPool[State]:
    state: State
    progress: ProgressCallback
    pool: ProcessPoolExecutor | None

    def map_jobs[T](
        self, function: Callable[..., T], jobs: Sequence[tuple[Any, ...]], title: str
    ) -> list[T]:
        """Return `function(state, *job)` for each job, in the order of `jobs`."""
        if not self.pool:
            return [function(self.state, *job) for job in self.progress(jobs, title)]
        futures = [self.pool.submit(_run_job, function, job) for job in jobs]
        completed_futures = as_completed(futures)
        for _ in self.progress(jobs, title):
            next(completed_futures).result()
        return [future.result() for future in futures]


@contextmanager
def open_worker_pool[State](
    state: State, worker_count: int, progress: ProgressCallback
) -> Iterator[WorkerPool[State]]:
    """Yield a pool of `worker_count` processes. With 1, jobs run in the current process."""
    if worker_count == 1:
        with threadpool_limits(1):
            yield WorkerPool(state, progress, None)
        return
    # A forked child of a process that has used OpenMP can hang.
    pool = ProcessPoolExecutor(
        worker_count, multiprocessing.get_context("spawn"), _initialise_worker, (state,)
    )
    try:
        yield WorkerPool(state, progress, pool)
    except BrokenProcessPool:
        raise Refusal(
            "a worker was stopped, perhaps for lack of memory: run the command again with "
            "fewer --workers"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _initialise_worker(state: object) -> None:
    global _state
    _state = state
    os.environ["OMP_NUM_THREADS"] = "1"  # for libraries that are not loaded yet
    threadpool_limits(1)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_job[T](function: Callable[..., T], job: tuple[Any, ...]) -> T:
    return function(_state, *job)
