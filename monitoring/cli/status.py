"""`riskwatch status`."""

from typing import TYPE_CHECKING, Annotated

import typer

from monitoring.cli.common import (
    CURRENT_DIRECTORY,
    WorkspaceOption,
    format_examples,
    open_store,
    print_table,
)
from monitoring.domain.errors import Refusal

if TYPE_CHECKING:
    from monitoring.store.database import Store

app = typer.Typer()


@app.command("status", epilog=format_examples("status", "status --strict"))
def show_status(
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 if a check fails.")] = False,
) -> None:
    """Show the audit's status, and check settings, database, scheduler and alert routes."""
    from monitoring.alerts import health

    store = open_store(workspace)
    checks = [*_run_settings_checks(store), *health.get_health_checks(store)]
    settings = store.workspace.settings
    title = settings.title + (" (simulated)" if settings.simulated else "")
    print_table(
        ["Workspace", str(store.workspace.root)], [("Title", title), *_build_status_rows(store)]
    )
    print_table(["Check", "Result", "Detail"], checks)
    if strict and (
        failed_checks := [name for name, check_status, _ in checks if check_status == "failed"]
    ):
        raise Refusal(f"these checks failed: {', '.join(failed_checks)}")


def _run_settings_checks(store: Store) -> list[tuple[str, str, str]]:
    from monitoring.pipeline.outcome_coverage import describe_outcomes_without_verdicts
    from monitoring.pipeline.preconditions import check_settings

    try:
        check_settings(store)
    except Refusal as refusal:
        return [("settings", "failed", str(refusal))]
    return [
        ("settings", "ok", f"valid, for {', '.join(store.workspace.dictionary.outcomes)}"),
        *(("outcomes", "warning", text) for text in describe_outcomes_without_verdicts(store)),
    ]


def _build_status_rows(store: Store) -> list[tuple[str, str]]:
    from monitoring.intake import inbox
    from monitoring.store import alerts, batches, cases, models, runs

    with store.begin_read() as db:
        date_range = cases.get_operation_date_range(db)
        latest_run = runs.get_latest_run(db)
        last_batch_id = batches.get_last_batch_id(db)
        incidents, versions = alerts.list_incidents(db, open_only=True), models.list_versions(db)
        held_row_count = sum(map(len, cases.get_held_line_numbers(db).values()))
    alarm_count = sum(bool(incident.alarmed) for incident in incidents)
    unmonitored_batch_count = last_batch_id - (latest_run.last_batch if latest_run else 0)
    inbox_file_count = len(inbox.list_pending_files(store.workspace))

    def format_versions_in_state(state: str) -> str:
        labels = [
            f"{version.name} v{version.version}" for version in versions if version.state == state
        ]
        return ", ".join(labels) or "none"

    return [
        ("Cases", f"{date_range[0]} to {date_range[1]}" if date_range else "none yet"),
        (
            "Batches",
            f"{last_batch_id} stored, {unmonitored_batch_count} not yet monitored, "
            f"{inbox_file_count} in the inbox",
        ),
        *(
            [("Held rows", f"{held_row_count:,}: see `riskwatch batches list`")]
            if held_row_count
            else []
        ),
        ("Last run", f"as of {latest_run.as_of}" if latest_run else "none yet"),
        ("Open", f"alarms {alarm_count}, watches {len(incidents) - alarm_count}"),
        ("Live models", format_versions_in_state("live")),
        ("Candidates", format_versions_in_state("candidate")),
    ]
