"""`riskwatch outliers`: the yearly review of a closed period."""

import getpass
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitoring.cli.alerts import ActorOption
from monitoring.cli.analysis import OutcomeOption
from monitoring.cli.common import (
    CURRENT_DIRECTORY,
    CsvOption,
    JsonOption,
    WorkspaceOption,
    format_examples,
    make_date_option,
    open_store,
    print_frame,
    print_notice,
)

if TYPE_CHECKING:
    from monitoring.outliers.register import ReviewRecord
    from monitoring.store.database import Store

app = typer.Typer()
group = typer.Typer(help="Run the yearly outlier review of a closed period.", no_args_is_help=True)
app.add_typer(group, name="outliers")

ReviewArgument = Annotated[int, typer.Argument(metavar="REVIEW", help="The review's number.")]


@group.command("open", epilog=format_examples("outliers open --to 2018-03-31"))
def open_review(
    end: Annotated[date, make_date_option("The last day of the period.", "--to")],
    start: Annotated[
        date | None, make_date_option("The first day, if not the policy's.", "--from")
    ] = None,
    outcome: OutcomeOption = None,
    actor: ActorOption = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_csv: CsvOption = False,
    as_json: JsonOption = False,
) -> None:
    """Analyse a closed period under the outlier policy, and register its outliers."""
    from monitoring.outliers.register import build_register_table
    from monitoring.pipeline import outlier_review

    actor = actor or getpass.getuser()
    record = outlier_review.open_review(open_store(workspace), start, end, outcome, actor)
    print_frame(build_register_table([record]), as_csv=as_csv, as_json=as_json)
    _print_summary(record)


@group.command("list", epilog=format_examples("outliers list", "outliers list --csv"))
def list_outliers(
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_csv: CsvOption = False,
    as_json: JsonOption = False,
) -> None:
    """Print the register: every review's outliers, with stages, owners and deadlines."""
    from monitoring.outliers import register

    with open_store(workspace).begin_read() as db:
        records = register.list_records(db)
    print_frame(register.build_register_table(records), as_csv=as_csv, as_json=as_json)


@group.command(
    "show",
    epilog=format_examples("outliers show 1", "outliers show 1 H07", "outliers show 1 --out copy"),
)
def show_review(
    review_id: ReviewArgument,
    hospital: Annotated[str | None, typer.Argument(help="An outlier's code.")] = None,
    output_directory: Annotated[
        Path | None,
        typer.Option("--out", metavar="DIR", help="Rebuild a signed-off review's reports here."),
    ] = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_csv: CsvOption = False,
    as_json: JsonOption = False,
) -> None:
    """Print every hospital's result, or one outlier's history and letters."""
    from monitoring.outliers import register

    store = open_store(workspace)
    with store.begin_read() as db:
        record = register.require_record(db, review_id)
    if output_directory:
        from monitoring.outliers.annual_report import write_reports

        output_directory = output_directory.expanduser().resolve()
        write_reports(record, output_directory, include_pdf=store.workspace.settings.reports.pdf)
        print(f"The reports are in {output_directory}")
    elif hospital:
        _print_history(store, record, hospital, as_csv=as_csv, as_json=as_json)
    else:
        print_frame(record.analysis.results.reset_index(), as_csv=as_csv, as_json=as_json)
        _print_summary(record)


@group.command(
    "advance",
    epilog=format_examples(
        "outliers advance 1 H07", 'outliers advance 1 H07 --confirm --note "The data are right."'
    ),
)
def advance_outlier(
    review_id: ReviewArgument,
    hospital: Annotated[str, typer.Argument(help="An outlier's code.")],
    note: Annotated[str, typer.Option(help="The hospital's lead sees it. Name no patient.")] = "",
    is_confirmed: Annotated[
        bool | None, typer.Option("--confirm/--dismiss", help="The decision.", show_default=False)
    ] = None,
    checked_against: Annotated[
        str, typer.Option(metavar="SOURCE", help="What verified a positive outlier's outcomes.")
    ] = "",
    actor: ActorOption = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Complete an outlier's current stage, and start the next."""
    from monitoring.domain.settings.outliers import ReviewStage
    from monitoring.outliers.reminders import describe_delivery
    from monitoring.outliers.workflow import StageCompletion
    from monitoring.pipeline import outlier_review

    decision = {True: ReviewStage.CONFIRMED, False: ReviewStage.DISMISSED, None: None}[is_confirmed]
    completion = StageCompletion(actor or getpass.getuser(), note, decision, checked_against)
    store = open_store(workspace)
    entry = outlier_review.advance_outlier(store, review_id, hospital, completion)
    deadline = f", due from the {entry.owner} on {entry.due}" if entry.due else ""
    print(f"{hospital} ({entry.result}): {entry.stage}{deadline}.")
    print_notice(describe_delivery(store, entry))


@group.command("close", epilog=format_examples("outliers close 1"))
def close_review(
    review_id: ReviewArgument,
    is_cancelled: Annotated[bool, typer.Option("--cancel", help="Close with no report.")] = False,
    actor: ActorOption = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Sign off a review, which freezes its annual report and public edition."""
    from monitoring.pipeline import outlier_review

    store, actor = open_store(workspace), actor or getpass.getuser()
    if is_cancelled:
        outlier_review.cancel_review(store, review_id, actor)
        print(f"Review {review_id} is cancelled.")
    else:
        directory = outlier_review.sign_off_review(store, review_id, actor)
        print(f"Review {review_id} is signed off. Its reports are in {directory}")


def _print_summary(record: ReviewRecord) -> None:
    print_notice(
        f"Review {record.review.id}, of {record.period_label}, is {record.review.state}. "
        f"Outliers: {len(record.entries)}. {record.analysis.context.omission_notice}".strip()
    )


def _print_history(
    store: Store, record: ReviewRecord, hospital: str, *, as_csv: bool, as_json: bool
) -> None:
    import pandas as pd

    from monitoring.outliers.workflow import draft_notification

    entry = record.require_entry(hospital)
    rows = [
        (
            *(str(event.at), event.actor, event.stage.value, str(event.due or "")),
            *(result.value, event.note, event.letter),
        )
        for event, result in entry.history
    ]
    table = pd.DataFrame(rows, columns=["at", "actor", "stage", "due", "result", "note", "letter"])
    if as_csv or as_json:
        print_frame(table, as_csv=as_csv, as_json=as_json)
        return
    print_frame(table.drop(columns="letter"), as_csv=False, as_json=False)
    for letter in filter(None, table["letter"]):
        print(f"---- Letter\n{letter}\n")
    if entry.is_pending and not entry.is_notified:
        draft = draft_notification(store.workspace, record, entry.hospital, getpass.getuser())
        print(f"---- Draft, not yet issued\n{draft}")
