"""Queues for slow requests, so that they cannot exhaust the threads that serve the others."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


class WorkQueue:
    """Runs functions one at a time. A request that waits for its turn occupies no thread."""

    def __init__(self, name: str) -> None:
        self._executor = ThreadPoolExecutor(1, name)

    async def run[Result](self, function: Callable[[], Result]) -> Result:
        return await asyncio.wrap_future(self._executor.submit(function))

    def run_blocking[Result](self, function: Callable[[], Result]) -> Result:
        return self._executor.submit(function).result()


UPLOAD_QUEUE = WorkQueue("uploads")  # ingestion takes an exclusive lock in any case
# The first request loads a run's cohort, and those behind it find it cached.
COHORT_QUEUE = WorkQueue("cohorts")
