"""`riskwatch export`."""

import sys
from datetime import date
from typing import Annotated, Literal

import typer

from monitoring.cli.common import (
    CURRENT_DIRECTORY,
    WorkspaceOption,
    format_examples,
    make_date_option,
    open_store,
)

app = typer.Typer()

ExportTableName = Literal[
    "cases",
    "batches",
    "metrics",
    "alerts",
    "models",
    "standings",
    "surgeons",
    "predictions",
    "drift",
    "estimates",
]


@app.command(
    "export",
    epilog=format_examples("export alerts", "export metrics --as-of 2018-12-31 > metrics.csv"),
)
def export_table(
    what: Annotated[ExportTableName, typer.Argument(help="The table.")],
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_of: Annotated[date | None, make_date_option("As it stood on this date.")] = None,
) -> None:
    """Write a table as CSV on standard output."""
    from monitoring.documents.spreadsheets import write_csv
    from monitoring.pipeline.exports import load_export_chunks

    for index, chunk in enumerate(load_export_chunks(open_store(workspace), what, as_of)):
        write_csv(chunk, sys.stdout, header=not index)
