"""`riskwatch run` and `riskwatch report`."""

from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitoring.cli.common import (
    CURRENT_DIRECTORY,
    WorkspaceOption,
    format_examples,
    make_date_option,
    open_store,
    print_notice,
    print_table,
    show_progress,
)

if TYPE_CHECKING:
    from monitoring.pipeline.runner import PipelineSummary
    from monitoring.store.database import Store

app = typer.Typer()

NoReportsOption = Annotated[
    bool, typer.Option("--no-reports", help="Store results, but write no pages.")
]
MAX_LISTED_ALARMS = 15


@app.command("run", epilog=format_examples("run", "run --as-of 2019-03-31 --no-reports"))
def run_monitoring(
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_of: Annotated[
        date | None, make_date_option("Run as if on this date. New files count as received on it.")
    ] = None,
    no_reports: NoReportsOption = False,
) -> None:
    """Ingest the inbox's files and run every pending step, for each month end in turn."""
    store = open_store(workspace)
    from monitoring.pipeline.runner import run_pipeline

    print_run_summary(
        store, run_pipeline(store, as_of, reports=not no_reports, progress=show_progress)
    )


@app.command("report", epilog=format_examples("report", "report --as-of 2018-12-31 --out december"))
def write_reports(
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_of: Annotated[date | None, make_date_option("Report the last run on or before it.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Rebuild the edition in this directory.")
    ] = None,
) -> None:
    """Write the reports for a run, unless they already exist, and print their path."""
    store = open_store(workspace)
    from monitoring.pipeline import backlog
    from monitoring.pipeline.post_run import PostRunSteps
    from monitoring.pipeline.runner import publish_run

    post_run_steps = PostRunSteps(store, backlog.require_finished_run(store, as_of))
    if out is None:
        publish_run(post_run_steps, progress=show_progress)
    print(post_run_steps.publish_edition(show_progress, out) / "national.html")


def print_run_summary(store: Store, summary: PipelineSummary, *, show_alarms: bool = True) -> None:
    from monitoring.pipeline.outcome_coverage import describe_outcomes_without_verdicts

    for batch_result in summary.batch_results:
        print_notice(f"Batch {batch_result.batch}, {batch_result.summary}")
    for line in (_describe_monitored_dates(store, summary), *summary.notices):
        print_notice(line)
    for line in describe_outcomes_without_verdicts(store) if summary.runs else ():
        print_notice(line)
    for decision in summary.decisions:
        print_notice(f"Retraining {decision.name}: {decision.summary}")
    if summary.messages and (summary.messages.sent_count or summary.messages.pending_count):
        sent_count, _, undelivered_count = summary.messages
        advice = " `riskwatch status` says why." if undelivered_count else ""
        print_notice(f"Messages sent: {sent_count}. Undelivered: {undelivered_count}.{advice}")
    if show_alarms:
        _print_alarms(store)
        if summary.edition_directory:
            print(f"Open {summary.edition_directory / 'national.html'}")


def _describe_monitored_dates(store: Store, summary: PipelineSummary) -> str:
    from monitoring.store import cases, runs

    if len(summary.runs) > 1:
        first_run, *_, last_run = summary.runs
        return (
            f"Monitored on {len(summary.runs)} dates, from {first_run.as_of} to {last_run.as_of}."
        )
    if summary.runs:
        return f"Monitored as of {summary.runs[0].as_of}."
    with store.begin_read() as db:
        if latest_run := runs.get_latest_run(db):
            return f"Nothing new since the run of {latest_run.as_of}."
        if cases.get_operation_date_range(db) is None:
            return (
                f"There are no cases yet: put registry files in {store.workspace.inbox_directory}."
            )
    return "Nothing to monitor yet: that date is before `monitor_from` or the first case."


def _print_alarms(store: Store) -> None:
    from monitoring.alerts.incidents import sort_by_urgency
    from monitoring.store import alerts

    with store.begin_read() as db:
        open_incidents = sort_by_urgency(alerts.list_incidents(db, open_only=True))
    if not open_incidents:
        return
    alarms = [incident for incident in open_incidents if incident.alarmed]
    watch_count = len(open_incidents) - len(alarms)
    print(f"Open alarms: {len(alarms)}. Watches: {watch_count}. See `riskwatch alerts list`.")
    if alarms:
        rows = [
            (alarm.id, alarm.alarmed, alarm.cause, alarm.hospital or "national", alarm.summary)
            for alarm in alarms
        ]
        print_table(["Alarm", "Raised", "Cause", "Where", "What"], rows[:MAX_LISTED_ALARMS])
