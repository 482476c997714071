"""Runs a benchmark workspace on PostgreSQL."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from benchmarks.processes import measure_riskwatch
from tests.deployment.servers import run_postgres


@contextmanager
def use_postgres_database(workspace: Path) -> Iterator[None]:
    """Move `workspace` to a temporary loopback PostgreSQL server for the `with` block."""
    with (
        run_postgres("-c fsync=on") as server,
        mock.patch.dict(os.environ, RISKWATCH_DATABASE_URL=server.url),
    ):
        measure_riskwatch("db", "move", "-w", workspace)
        yield
