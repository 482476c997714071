"""Where an incident's excess lies, as of the run that detected it."""

from monitoring.documents.blocks import Block
from monitoring.domain.errors import InputError
from monitoring.domain.findings import Impact
from monitoring.pipeline import analysis
from monitoring.reports.explanations import build_explanation_blocks
from monitoring.store import runs
from monitoring.store.alerts import Incident
from monitoring.store.database import Store
from monitoring.surveillance.analysis.explanation import explain_excess


def build_incident_explanation(store: Store, incident: Incident) -> list[Block]:
    """Return blocks that describe only the cases of `incident`'s own hospital."""
    if incident.finding.spec.impact != Impact.PERFORMANCE or not incident.is_monitored:
        return []
    with store.begin_read() as db:
        run = runs.get_run(db, incident.finding_run_id)
    try:
        cases = analysis.load_report_cases(store, incident.outcome, run)
        return build_explanation_blocks(
            explain_excess(cases, incident.hospital, incident.surgeon, incident.since)
        )
    except InputError:  # the outcome or its cases were removed; the incident must still open
        return []
