"""`riskwatch register`: check hospitals' outcomes against an independent register."""

import getpass
from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from monitoring.cli.batches import ActorOption
from monitoring.cli.common import (
    CURRENT_DIRECTORY,
    CsvOption,
    JsonOption,
    WorkspaceOption,
    format_examples,
    open_store,
    print_frame,
    print_notice,
)
from monitoring.cli.input_files import MAX_ROW_RANGES
from monitoring.domain.errors import InputError

app = typer.Typer()
group = typer.Typer(help="Check outcomes against a death register.", no_args_is_help=True)
app.add_typer(group, name="register")


@group.command("load", epilog=format_examples("register load linked-deaths.csv"))
def load_register(
    file: Annotated[Path, typer.Argument(help="The hospital, id and outcome of linked cases.")],
    outcome: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The outcome.", show_default="the first yes-or-no outcome"
        ),
    ] = None,
    by: ActorOption = None,
    as_csv: CsvOption = False,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Count each hospital's disagreements with a register, and add the outcomes that it lacks."""
    from monitoring.domain.batch_results import BatchState, IssueAction, ValidationIssue
    from monitoring.pipeline import register

    store, actor = open_store(workspace), by or getpass.getuser()
    result = register.load_register(store, file, outcome, date.today(), actor)
    print_frame(result.comparisons.astype({"loaded": str}), as_csv=as_csv, as_json=as_json)
    if result.unused_lines:
        issue = ValidationIssue(IssueAction.NOT_STORED, "", "", rows=result.unused_lines)
        print_notice(
            f"Rows with no stored case or no readable outcome ({len(result.unused_lines):,}): "
            f"{issue.format_row_ranges(MAX_ROW_RANGES)}."
        )
    if result.batch_result and result.batch_result.state == BatchState.REJECTED:
        raise InputError(result.batch_result.summary)
    print_notice(result.batch_result.summary if result.batch_result else "No case was changed.")


@group.command("show", epilog=format_examples("register show --csv"))
def show_comparisons(
    as_csv: CsvOption = False,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Show each hospital's disagreements with every register loaded."""
    from monitoring.store import register

    with open_store(workspace).begin_read() as db:
        comparisons = register.load_comparisons(db)
    print_frame(comparisons.astype({"loaded": str}), as_csv=as_csv, as_json=as_json)
