"""`riskwatch batches`: each file's ingestion result, and decisions about held rows."""

import getpass
import json
import sys
from datetime import date
from typing import TYPE_CHECKING, Annotated

import typer

from monitoring.cli.common import (
    CURRENT_DIRECTORY,
    CsvOption,
    JsonOption,
    WorkspaceOption,
    format_examples,
    open_store,
    print_frame,
    print_notice,
    print_table,
)
from monitoring.domain.batch_results import format_row_ranges
from monitoring.domain.errors import InputError

if TYPE_CHECKING:
    from monitoring.domain.batch_results import BatchResult, ValidationIssue
    from monitoring.domain.expectations import SuiteResult
    from monitoring.store.database import Store
    from monitoring.store.decisions import RowDecision
    from monitoring.store.tables import Db

app = typer.Typer()
group = typer.Typer(
    help="See what became of each file, and decide held rows.", no_args_is_help=True
)
app.add_typer(group, name="batches")

MAX_LISTED_BATCHES = 50
MAX_ROW_RANGES = 8

BatchIdArgument = Annotated[
    int, typer.Argument(min=1, max=2**31 - 1, help="As shown by `batches list`.")
]
RowOption = Annotated[list[int] | None, typer.Option(help="Only this row of the file.")]
ActorOption = Annotated[str | None, typer.Option(help="Who is acting.", show_default="your login")]


def print_batch_result(batch_result: BatchResult) -> None:
    print(f"Batch {batch_result.batch}: {batch_result.summary}")


@group.command("list", epilog=format_examples("batches list", "batches list --all --hospital H07"))
def list_batches(
    everything: Annotated[bool, typer.Option("--all", help="Include the older ones.")] = False,
    hospital: Annotated[str | None, typer.Option(help="Only this hospital's.")] = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """List the newest batches, and any with rows held for confirmation."""
    from monitoring.store import batches, cases

    with open_store(workspace).begin_read() as db:
        batch_results = [
            result
            for result in batches.list_batches(db)
            if hospital is None or hospital in result.hospitals
        ]
        held_lines_by_batch = cases.get_held_line_numbers(db)
    if not batch_results:
        return print_notice("No batches.")
    older_results = [] if everything else batch_results[:-MAX_LISTED_BATCHES]
    listed_results = [
        result for result in older_results if result.batch in held_lines_by_batch
    ] + batch_results[len(older_results) :]
    print_table(
        ["Batch", "Received", "State", "Held", "What"],
        [
            (
                result.batch,
                result.received,
                result.state,
                len(held_lines_by_batch.get(result.batch, ())) or "",
                result.summary,
            )
            for result in listed_results
        ],
    )
    if len(listed_results) < len(batch_results):
        print_notice(
            f"Older batches: {len(batch_results) - len(listed_results):,}. Add --all to list them."
        )
    return None


@group.command(
    "show", epilog=format_examples("batches show 12", "batches show 12 --csv > for-the-sender.csv")
)
def show_batch(
    batch: BatchIdArgument,
    csv: Annotated[bool, typer.Option("--csv", help="A line for each row and rule.")] = False,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Show a batch's validation report: row, column, rule and remedy, with no patient data."""
    from monitoring.store import batches, cases, decisions

    with open_store(workspace).begin_read() as db:
        batch_result = _require_batch(db, batch)
        issues = batches.list_validation_issues(db, batch)
        held_lines = cases.get_held_line_numbers(db).get(batch, ())
        row_decisions = decisions.list_row_decisions(db, batch)
        withdrawal = decisions.get_withdrawals(db).get(batch)
    if csv:
        return _write_issues_csv(issues)
    print_batch_result(batch_result)
    print(f"Received on {batch_result.received}, from {batch_result.actor}.")
    if issues:
        print_table(
            ["Action", "Rows", "Column", "Rule", "Remedy"],
            [
                (
                    issue.action,
                    issue.format_row_ranges(MAX_ROW_RANGES),
                    issue.column,
                    issue.rule,
                    issue.remedy,
                )
                for issue in issues
            ],
        )
    _print_row_decisions(row_decisions)
    if withdrawal:
        print(f"Withdrawn by batch {withdrawal}, so it has no effect.")
    if held_lines:
        print(
            f"Rows still held for confirmation: {len(held_lines):,}. "
            f"See what they would change with `riskwatch batches held {batch}`."
        )
    return None


@group.command("suite", epilog=format_examples("batches suite > suite.json", "batches suite 12"))
def export_suite(
    batch: Annotated[
        int | None,
        typer.Argument(
            min=1,
            max=2**31 - 1,
            help="The suite that validated this batch.",
            show_default="today's suite",
        ),
    ] = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Write the dictionary's Great Expectations suite as JSON."""
    from monitoring.intake.validation import suite_export
    from monitoring.intake.validation.suite import Suite

    store = open_store(workspace)
    suite = (
        _load_suite_result(store, batch)[1]
        if batch
        else Suite(store.workspace.dictionary, date.today())
    )
    print(json.dumps(suite_export.export_suite(suite.expectations, suite.parameters), indent=2))


@group.command("validation", epilog=format_examples("batches validation 12 > result.json"))
def export_validation_result(
    batch: BatchIdArgument, workspace: WorkspaceOption = CURRENT_DIRECTORY
) -> None:
    """Write a batch's Great Expectations validation result as JSON, with no cell values."""
    from monitoring.intake.validation.suite_export import export_suite_result

    document = export_suite_result(*_load_suite_result(open_store(workspace), batch))
    print(json.dumps(document, indent=2))


@group.command("held", epilog=format_examples("batches held 12", "batches held 12 --csv"))
def list_held_rows(
    batch: BatchIdArgument,
    as_csv: CsvOption = False,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """List the old and new values of a batch's held rows. The output is patient data."""
    import pandas as pd

    from monitoring.intake import held_rows

    store = open_store(workspace)
    with store.begin_read() as db:
        _require_batch(db, batch)
    rows = held_rows.list_held_rows(store, batch)
    table = pd.DataFrame(
        [
            (
                row.line,
                row.hospital,
                row.case,
                change.field,
                change.old,
                change.new,
                change.is_outcome,
            )
            for row in rows
            for change in row.changes
        ],
        columns=["row", "hospital", "case", "field", "old", "new", "outcome"],
    )
    if rows or as_csv or as_json:
        print_frame(table, as_csv=as_csv, as_json=as_json)
    if not rows:
        print_notice(f"Batch {batch} has no rows waiting for a decision.")
    elif outcome_lines := [row.line for row in rows if row.changes_outcome]:
        print_notice(f"Rows that change an outcome: {format_row_ranges(outcome_lines)}.")


@group.command(
    "confirm", epilog=format_examples("batches confirm 12", "batches confirm 12 --row 7 --row 31")
)
def confirm_held_rows(
    batch: BatchIdArgument,
    row: RowOption = None,
    by: ActorOption = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Confirm held rows, which then replace the current revisions of their cases."""
    from monitoring.intake import decisions

    store, actor = open_store(workspace), by or getpass.getuser()
    print_batch_result(decisions.confirm_held_rows(store, batch, date.today(), actor, row or ()))


@group.command(
    "discard", epilog=format_examples("batches discard 12", "batches discard 12 --row 7")
)
def discard_held_rows(
    batch: BatchIdArgument,
    row: RowOption = None,
    by: ActorOption = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Discard held rows, leaving their cases unchanged."""
    from monitoring.intake import decisions

    store, actor = open_store(workspace), by or getpass.getuser()
    print_batch_result(decisions.discard_held_rows(store, batch, date.today(), actor, row or ()))


@group.command("withdraw", epilog=format_examples("batches withdraw 12"))
def withdraw_batch(
    batch: BatchIdArgument, by: ActorOption = None, workspace: WorkspaceOption = CURRENT_DIRECTORY
) -> None:
    """Undo a file or a decision, leaving the cases that would exist without it."""
    from monitoring.intake import withdrawal

    store, actor = open_store(workspace), by or getpass.getuser()
    print_batch_result(withdrawal.withdraw_batch(store, batch, date.today(), actor))


def _print_row_decisions(row_decisions: list[RowDecision]) -> None:
    decisions_by_batch: dict[int, list[RowDecision]] = {}
    for decision in row_decisions:
        decisions_by_batch.setdefault(decision.decision_batch, []).append(decision)
    for decision_batch, batch_decisions in sorted(decisions_by_batch.items()):
        decision = batch_decisions[0]
        lines = format_row_ranges([item.line for item in batch_decisions], MAX_ROW_RANGES)
        print(
            f"{'Confirmed' if decision.is_confirmed else 'Discarded'} by {decision.actor} on "
            f"{decision.decided_on}, as batch {decision_batch}: rows {lines}"
        )


def _require_batch(db: Db, batch_id: int) -> BatchResult:
    from monitoring.store import batches

    if batch_result := batches.get_batch(db, batch_id):
        return batch_result
    raise InputError(f"there is no batch {batch_id}: see `riskwatch batches list`")


def _load_suite_result(store: Store, batch_id: int) -> tuple[BatchResult, SuiteResult]:
    from monitoring.store import suite_results

    with store.begin_read() as db:
        batch_result = _require_batch(db, batch_id)
        if suite_result := suite_results.get_suite_result(db, batch_id):
            return batch_result, suite_result
    raise InputError(
        f"batch {batch_id} has no validation result, as it is a decision, an unreadable file or "
        f"from release 0.1.0: see `riskwatch batches show {batch_id}`"
    )


def _write_issues_csv(issues: list[ValidationIssue]) -> None:
    import pandas as pd

    from monitoring.documents.spreadsheets import write_csv

    csv_rows = [
        (row, issue.column, issue.action, issue.rule, issue.remedy)
        for issue in issues
        for row in list(map(str, issue.rows)) or [""]
    ]
    table = pd.DataFrame(csv_rows, columns=["row", "column", "action", "rule", "remedy"])
    write_csv(table, sys.stdout)
