"""`riskwatch backup` and `riskwatch restore`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from monitoring.cli.batches import print_batch_result
from monitoring.cli.common import (
    CURRENT_DIRECTORY,
    WorkspaceOption,
    format_examples,
    open_store,
    print_notice,
    show_progress,
)

app = typer.Typer()


@app.command(
    "backup",
    epilog=format_examples("backup /backups", "backup before-upgrade.zip --workspace audit"),
)
def create_backup(
    destination: Annotated[
        Path, typer.Argument(metavar="FILE", help="A new ZIP file, or a directory for a dated one.")
    ],
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Save the database, settings, key, files and reports in one file. Safe while running."""
    from monitoring.domain.clock import get_utc_now
    from monitoring.store import backups

    if destination.is_dir():
        destination /= f"riskwatch-{get_utc_now():%Y%m%dT%H%M%SZ}.zip"
    backups.create_backup(open_store(workspace), destination, show_progress)
    print(destination)
    print_notice(
        "It holds patients' records and is not encrypted: keep it as safe as the database."
    )


@app.command("restore", epilog=format_examples("restore before-upgrade.zip --workspace restored"))
def restore_backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Made by `riskwatch backup`.")],
    erasures: Annotated[
        Path | None,
        typer.Option(
            exists=True, dir_okay=False, help="The record of erasures, if it is not beside FILE."
        ),
    ] = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Make a new workspace from a backup: in RISKWATCH_DATABASE_URL if set, else in SQLite."""
    from monitoring.intake.erasure import repeat_erasures
    from monitoring.outliers.annual_report import publish_missing_reports
    from monitoring.store import backups
    from monitoring.store.database import Store

    results = []
    restored_workspace = backups.restore_backup(
        file,
        workspace,
        lambda store, tombstones: results.append(repeat_erasures(store, tombstones)),
        os.environ.get("RISKWATCH_DATABASE_URL"),
        erasures,
        show_progress,
    )
    print(f"Restored to {restored_workspace.root}.")
    if result := results[0]:
        print_batch_result(result)
        publish_missing_reports(Store(restored_workspace))
    else:
        print_notice("No record of a later erasure was found. Repeat any that you know of.")
