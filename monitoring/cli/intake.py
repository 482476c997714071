"""`riskwatch init` and `riskwatch ingest`."""

from datetime import date
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from monitoring.cli.common import (
    CURRENT_DIRECTORY,
    WorkspaceOption,
    format_examples,
    make_date_option,
    open_store,
    print_notice,
    show_progress,
)
from monitoring.cli.input_files import copy_streams
from monitoring.domain.errors import InputError

app = typer.Typer()


@app.command("init", epilog=format_examples("init --profile nacsa --workspace audit"))
def init_workspace(
    profile: Annotated[str, typer.Option(metavar="nacsa|sts", help="The registry's format.")],
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Create an empty workspace for a supported registry format."""
    from monitoring.domain.workspace import DICTIONARY_FILE, Workspace
    from monitoring.store.database import Store

    new_workspace = Store(Workspace.from_profile(workspace.expanduser(), profile.lower())).workspace
    print(f"Made a workspace in {new_workspace.root}")
    print_notice(
        f"Compare {DICTIONARY_FILE} with your files, put them in inbox/, and `riskwatch run`."
    )


@app.command(
    "ingest", epilog=format_examples("ingest 2019-04_H07.csv", "ingest april/ corrections.xlsx")
)
def ingest_files(
    context: typer.Context,
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="Or directories, or - for standard input. A later file corrects an earlier one.",
        ),
    ],
    as_of: Annotated[date | None, make_date_option("Count them as received on this date.")] = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Validate files and store their cases. The files are not modified."""
    from monitoring.domain.batch_results import BatchState
    from monitoring.domain.temporary_files import create_temporary_directory
    from monitoring.intake.inbox import scan_directory
    from monitoring.intake.summaries import format_count
    from monitoring.pipeline import ingest

    store = open_store(workspace)
    if as_of and as_of > date.today():
        raise InputError("--as-of is in the future: give the date that the files were received")
    files = copy_streams(
        context,
        files,
        partial(create_temporary_directory, store.workspace),
        store.workspace.settings.intake.limits,
    )
    paths_by_argument = {
        argument: sorted(scan_directory(argument)) if argument.is_dir() else [argument]
        for argument in files
    }
    missing_paths = [
        argument for argument in files if not argument.exists() or not paths_by_argument[argument]
    ]
    paths = [
        path
        for argument in files
        if argument not in missing_paths
        for path in paths_by_argument[argument]
    ]
    batch_results = ingest.ingest_files(store, paths, as_of, show_progress)
    for batch_result in batch_results:
        print(f"Batch {batch_result.batch}, {batch_result.summary}")
    if flagged_batch_ids := [result.batch for result in batch_results if result.needs_attention]:
        print_notice(
            f"For the rows, rules and remedies: `riskwatch batches show {flagged_batch_ids[0]}`"
        )
    error_messages = [f"there is no file at {missing_path}" for missing_path in missing_paths]
    error_messages += [
        result.summary for result in batch_results if result.state == BatchState.REJECTED
    ]
    if error_messages:
        message_suffix = (
            f" ({format_count(len(error_messages) - 1, 'other file')} not taken either)"
            if error_messages[1:]
            else ""
        )
        raise InputError(error_messages[0] + message_suffix)
