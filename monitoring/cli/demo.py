"""`riskwatch demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitoring.cli.common import format_examples, print_notice, print_table, show_progress
from monitoring.cli.run import NoReportsOption, print_run_summary

if TYPE_CHECKING:
    from monitoring.store.alerts import Incident

app = typer.Typer()


@app.command(
    "demo", epilog=format_examples("demo", "demo --workspace small --hospitals 8 --seed 7")
)
def run_demo(
    workspace: Annotated[
        Path,
        typer.Option(
            "--workspace", "-w", envvar="RISKWATCH_WORKSPACE", metavar="DIR", help="Where it goes."
        ),
    ] = Path("demo"),
    hospitals: Annotated[int, typer.Option(min=5, max=400, help="The country's size.")] = 42,
    seed: Annotated[int, typer.Option(min=0, help="Another seed, another country.")] = 0,
    no_reports: NoReportsOption = False,
) -> None:
    """Simulate a national registry with injected faults, monitor it, and list the detections."""
    from monitoring.pipeline import audit
    from monitoring.pipeline import demo as steps
    from monitoring.simulator.simulation import NATIONAL_HOSPITALS

    print_notice(f"Simulating {hospitals} hospitals, January 2012 to March 2019.")
    store, faults = steps.build_demo_workspace(workspace, hospitals, seed, show_progress)
    print_notice("Training on 2012 to 2016, then replaying each month end.")
    summary = audit.replay_history(store, reports=not no_reports, progress=show_progress)
    print_run_summary(store, summary, show_alarms=False)

    detections = steps.match_incidents_to_faults(store, faults)
    rows = [
        (fault.format_description(), fault.cause, _format_incidents(incidents))
        for fault, incidents in detections.incidents_by_fault
    ]
    rows += [
        ("Nothing", alarm.cause, _format_incidents([alarm]))
        for alarm in detections.unmatched_alarms
    ]
    print_table(["Planted (simulated)", "Cause", "Found"], rows)
    detected_count = sum(bool(incidents) for _, incidents in detections.incidents_by_fault)
    print(
        f"Found {detected_count} of {len(faults)} planted faults. Other alarms: "
        f"{len(detections.unmatched_alarms)}."
    )
    if detected_count < len(faults) and hospitals < NATIONAL_HOSPITALS:
        print(
            f"The faults are sized for {NATIONAL_HOSPITALS} hospitals. With fewer, too few cases "
            "may be free of the other faults to show a national change."
        )
    print("The default budget allows up to one false alarm a year, for all hospitals together.")
    if summary.edition_directory:
        print(f"Open {summary.edition_directory / 'national.html'}")


def _format_incidents(incidents: list[Incident]) -> str:
    lines = [
        f"{incident.severity} {incident.alarmed or incident.opened}: "
        + ", ".join(filter(None, [incident.hospital, incident.model, incident.subject]))
        for incident in incidents
    ]
    return "\n".join(lines) or "not found"
