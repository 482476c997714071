"""Simulates a national registry with injected faults, and matches incidents to them."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from monitoring.domain.dictionary import Dictionary
from monitoring.domain.findings import Cause, FindingKind
from monitoring.domain.progress import ProgressCallback
from monitoring.domain.settings import Settings
from monitoring.domain.workspace import DICTIONARY_FILE, PROFILES_DIRECTORY, SETTINGS_FILE
from monitoring.pipeline import audit
from monitoring.simulator import build_demo_faults, simulate
from monitoring.simulator.faults import AbsentMonth, CellFault, Fault, UnreportedDeaths
from monitoring.simulator.simulation import FIRST_DAY, LAST_DAY, compute_default_operation_count
from monitoring.store import alerts
from monitoring.store.alerts import Incident
from monitoring.store.database import Store

MONITOR_FROM = date(2017, 1, 1)
PROFILE = "nacsa"
FINDING_KIND_BY_FAULT = {
    AbsentMonth: FindingKind.SUBMISSION,
    UnreportedDeaths: FindingKind.MISSING_OUTCOMES,
}


@dataclass(frozen=True)
class DetectionResults:
    incidents_by_fault: list[tuple[Fault, list[Incident]]]
    unmatched_alarms: list[Incident]  # alarms that match no fault


def build_demo_workspace(
    workspace_directory: Path, hospital_count: int, seed: int, progress: ProgressCallback
) -> tuple[Store, list[Fault]]:
    """Create a workspace with a simulated registry, not yet monitored; return store and faults."""
    faults = build_demo_faults(hospital_count)
    operation_count = compute_default_operation_count(hospital_count, FIRST_DAY, LAST_DAY)
    registry = simulate(
        PROFILE, seed=seed, operations=operation_count, hospitals=hospital_count, faults=faults
    )
    settings = Settings.from_file(PROFILES_DIRECTORY / PROFILE / SETTINGS_FILE).model_copy(
        update={
            "title": f"Demonstration audit of {hospital_count} hospitals",
            "simulated": True,
            "monitor_from": MONITOR_FROM,
            "seed": seed,
        }
    )
    dictionary = Dictionary.from_file(PROFILES_DIRECTORY / PROFILE / DICTIONARY_FILE)
    with tempfile.TemporaryDirectory() as temporary_directory:
        export_path = Path(temporary_directory, "simulated-registry.csv")
        registry.write_export(export_path)
        store, _ = audit.ingest_history(
            workspace_directory, settings, dictionary, [export_path], None, progress
        )
    return store, faults


def match_incidents_to_faults(store: Store, faults: Sequence[Fault]) -> DetectionResults:
    with store.begin_read() as db:
        incidents = alerts.list_incidents(db, LAST_DAY)
    incidents_by_fault = [
        (fault, [incident for incident in incidents if _is_fault_detection(incident, fault)])
        for fault in faults
    ]
    matched_ids = {
        incident.id for _, fault_incidents in incidents_by_fault for incident in fault_incidents
    }
    return DetectionResults(
        incidents_by_fault,
        [incident for incident in incidents if incident.alarmed and incident.id not in matched_ids],
    )


def _is_fault_detection(incident: Incident, fault: Fault) -> bool:
    """Return whether `incident` has the cause and scope of `fault`, and was raised after its start.

    Case-mix incidents never alarm, so their opening date is used.
    """
    raised_on = incident.opened if fault.cause == Cause.CASE_MIX else incident.alarmed
    return (
        (incident.cause, incident.hospital) == (fault.cause, fault.hospital)
        and not incident.surgeon
        and incident.outcome in ("", getattr(fault, "outcome", incident.outcome))
        and incident.kind == FINDING_KIND_BY_FAULT.get(type(fault), incident.kind)
        and (not isinstance(fault, CellFault) or incident.subject == fault.subject)
        and raised_on is not None
        and raised_on >= fault.start
    )
