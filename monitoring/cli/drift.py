"""`riskwatch drift`."""

import shutil
from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from monitoring.cli.common import (
    CURRENT_DIRECTORY,
    WorkspaceOption,
    format_examples,
    make_date_option,
    open_store,
)

app = typer.Typer()


@app.command("drift", epilog=format_examples("drift", "drift H07 --as-of 2018-06-30"))
def write_drift_page(
    hospital: Annotated[
        str, typer.Argument(help="A hospital's code.", show_default="the country")
    ] = "",
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_of: Annotated[date | None, make_date_option("Use the last run up to this date.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Copy the page here.")
    ] = None,
) -> None:
    """Write Evidently's drift page for a hospital or the country, and print its path."""
    from monitoring.pipeline import backlog
    from monitoring.pipeline.post_run import PostRunSteps

    store = open_store(workspace)
    path = PostRunSteps(store, backlog.require_finished_run(store, as_of)).write_drift_page(
        hospital
    )
    print(shutil.copyfile(path, out) if out else path)
