"""`riskwatch audit`."""

from datetime import date
from pathlib import Path
from typing import Annotated, Literal

import typer

from monitoring.cli.common import (
    CURRENT_DIRECTORY,
    WorkspaceOption,
    format_examples,
    make_date_option,
    print_notice,
    show_progress,
)
from monitoring.cli.input_files import make_input_argument
from monitoring.cli.run import NoReportsOption, print_run_summary

app = typer.Typer()

PARSING_HELP_PANEL = "When a file is ambiguous"


def _make_column_option(description: str, *option_names: str) -> typer.models.OptionInfo:
    return typer.Option(*option_names, metavar="COL", help=description)


def _make_parsing_option(description: str, metavar: str | None = None) -> typer.models.OptionInfo:
    return typer.Option(help=description, metavar=metavar, rich_help_panel=PARSING_HELP_PANEL)


def _split_columns(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


@app.command(
    "audit",
    epilog=format_examples(
        "audit history.csv -w audit --id op --hospital site --date day --outcome died --risk es2",
        "audit 20*.xlsx -w audit --hospital site --date day --outcome died --predictors age,sex,ef",
    ),
)
def run_audit(
    files: Annotated[list[Path], make_input_argument("One row for each case.", metavar="FILE...")],
    hospital: Annotated[str, _make_column_option("The hospital, or other unit to compare.")],
    day: Annotated[str, _make_column_option("The date of the operation.", "--date")],
    outcome: Annotated[str, _make_column_option("What is monitored, such as death.")],
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    identity: Annotated[
        str | None, _make_column_option("The operation or patient id.", "--id")
    ] = None,
    risk: Annotated[str | None, _make_column_option("Each case's predicted risk.")] = None,
    predictors: Annotated[
        str, typer.Option(metavar="COL,...", help="What a model may be trained on.")
    ] = "",
    surgeon: Annotated[str | None, _make_column_option("The surgeon's code.")] = None,
    complications: Annotated[
        str, typer.Option(metavar="COL,...", help="Yes-or-no complications of the outcome.")
    ] = "",
    monitor_from: Annotated[
        date | None, make_date_option("Earlier cases are the reference.")
    ] = None,
    follow_up: Annotated[
        int | None,
        typer.Option(
            metavar="DAYS", min=0, max=3660, help="Until an outcome is due.", show_default="30"
        ),
    ] = None,
    dictionary: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A reviewed dictionary, to use as it is.")
    ] = None,
    no_reports: NoReportsOption = False,
    event: Annotated[
        str | None, _make_parsing_option("The outcome's code for the event.", "CODE")
    ] = None,
    risk_in_percent: Annotated[bool, _make_parsing_option("A risk of 2.7 means 2.7%.")] = False,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, _make_parsing_option("As in 01/02/17.")
    ] = None,
    decimal: Annotated[Literal[".", ","] | None, _make_parsing_option("The decimal mark.")] = None,
    timezone: Annotated[
        str | None, _make_parsing_option("For times with an offset.", "ZONE")
    ] = None,
) -> None:
    """Create a workspace from history files, and replay monitoring at each month end."""
    from monitoring.domain.dictionary import Dictionary
    from monitoring.domain.workspace import DICTIONARY_FILE
    from monitoring.intake.dictionary_draft import draft_dictionary
    from monitoring.intake.readers.file_reader import read_table
    from monitoring.pipeline import audit as steps

    reviewed_dictionary = Dictionary.from_file(dictionary) if dictionary else None
    tables = [
        read_table(path, encoding=reviewed_dictionary.encoding if reviewed_dictionary else None)
        for path in files
    ]
    data_dictionary = reviewed_dictionary or draft_dictionary(
        tables,
        id=identity,
        hospital=hospital,
        date=day,
        outcome=outcome,
        risk=risk,
        predictors=_split_columns(predictors),
        event=event,
        risk_in_percent=risk_in_percent,
        date_order=date_order,
        decimal=decimal,
        timezone=timezone,
    )
    if surgeon:
        data_dictionary = steps.declare_surgeon(data_dictionary, surgeon, tables)
    if complication_columns := _split_columns(complications):
        data_dictionary = steps.declare_complications(
            data_dictionary, outcome, complication_columns
        )
    if follow_up is not None:
        data_dictionary = steps.override_follow_up(data_dictionary, follow_up)
    settings = steps.build_settings(data_dictionary, outcome, risk, monitor_from)
    store, batch_results = steps.ingest_history(
        workspace, settings, data_dictionary, files, tables, show_progress
    )
    del tables
    summary = steps.replay_history(store, reports=not no_reports, progress=show_progress)
    summary.batch_results = batch_results
    if not reviewed_dictionary:
        if identifier_fields := [
            name for name in data_dictionary.fields if name not in data_dictionary.stored_fields
        ]:
            print_notice(
                f"Not stored, as they could identify a patient: {', '.join(identifier_fields)}. "
                f"To keep one, change its `type` in {DICTIONARY_FILE}, and give that to "
                "`audit --dictionary` with a new workspace."
            )
        if data_dictionary.patient_id:
            print_notice(
                f"{data_dictionary.patient_id} is not one operation's id, so only a hash is stored."
            )
        print_notice(f"Review how the columns were read: {store.workspace.root / DICTIONARY_FILE}")
    print_run_summary(store, summary)
