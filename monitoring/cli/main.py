"""The entry point: registers the commands and converts a `Refusal` to exit status 1."""

import atexit
import gc
import os
import signal
import sys
from importlib import metadata
from typing import Annotated

import typer

from monitoring.cli import (
    alerts,
    analysis,
    audit,
    backup,
    batches,
    cases,
    db,
    demo,
    drift,
    drill,
    evaluate,
    export,
    funnel,
    intake,
    models,
    outliers,
    register,
    run,
    score,
    serve,
    simulate,
    status,
    study,
    surgeons,
    up,
    users,
)
from monitoring.cli.common import format_examples
from monitoring.cli.log_output import log_to_stderr
from monitoring.domain.errors import Refusal

HELP_PANELS = {
    "Start": (demo, audit, intake),
    "Run": (run, up, serve, status),
    "Look and decide": (alerts, outliers, batches, cases, register, models, drift, export),
    "Analyse": (analysis, surgeons, funnel, evaluate, score, study, simulate, drill),
    "Administer": (users, backup, db),
}

app = typer.Typer(
    help="Monitor cardiac-surgery risk models and hospital outcomes.",
    epilog=format_examples("demo", "audit --help"),
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for panel, modules in HELP_PANELS.items():
    for module in modules:
        for command in (*module.app.registered_commands, *module.app.registered_groups):
            command.rich_help_panel = panel
        app.add_typer(module.app)


@app.callback(invoke_without_command=True)
def handle_global_options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
    verbose: Annotated[
        bool,
        typer.Option(
            "--verbose", "-v", envvar="RISKWATCH_VERBOSE", help="Log each step to standard error."
        ),
    ] = False,
) -> None:
    if version:
        print(f"riskwatch {metadata.version('riskwatch')}")
        raise typer.Exit
    context.with_resource(log_to_stderr(verbose=verbose))


def main() -> None:
    os.umask(0o077)
    # By default SIGTERM skips `finally` blocks, which delete temporary copies of patient data.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Imports and row loading allocate millions of objects with few cycles, so run the GC less
    # often.
    gc.set_threshold(200_000)
    # By default, idle BLAS and OpenMP threads spin after each call, which wastes a core.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    atexit.register(gc.freeze)  # the collections at shutdown would only free memory
    try:
        app()
    except Refusal as refusal:
        sys.exit(f"riskwatch: {refusal}")
    except MemoryError:
        sys.exit("riskwatch: out of memory: use less data, or give Riskwatch more memory")
    except OSError as error:  # for example a full disk or a read-only directory
        if not error.strerror:
            raise
        path_prefix = f"{error.filename}: " if error.filename else ""
        sys.exit(f"riskwatch: {path_prefix}{error.strerror}. Fix that, and run this again")
