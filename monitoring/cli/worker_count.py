"""The `--workers` option of the commands that use a process pool."""

import os
from typing import Annotated

import typer

DEFAULT_MAX_WORKERS = 4  # each worker process holds a copy of the cases

WorkersOption = Annotated[
    int | None,
    typer.Option(
        min=1, max=64, help="Processes.", show_default=f"one a core, up to {DEFAULT_MAX_WORKERS}"
    ),
]


def get_default_worker_count() -> int:
    return min(os.process_cpu_count() or 1, DEFAULT_MAX_WORKERS)
