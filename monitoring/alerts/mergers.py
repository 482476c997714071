"""Keeps one open incident for each problem when hospitals merge."""

from monitoring.alerts.incidents import get_next_run_id
from monitoring.domain.clock import get_utc_now
from monitoring.domain.findings import IncidentKey
from monitoring.store import alerts
from monitoring.store.alerts import IncidentAction, IncidentEvent
from monitoring.store.database import Store
from monitoring.store.models import SYSTEM_ACTOR


def clear_duplicate_incidents(store: Store) -> None:
    """Clear each open incident whose key now equals another's. The oldest alarm stays open."""
    if not store.workspace.settings.current_codes:
        return
    with store.begin_write() as db:
        open_incidents = alerts.list_incidents(db, open_only=True)
        retained_ids: dict[tuple[IncidentKey, bool], str] = {}
        events = []
        for incident in sorted(open_incidents, key=lambda incident: not incident.alarmed):
            retained_id = retained_ids.setdefault(
                (incident.key, incident.is_monitored), incident.id
            )
            if retained_id != incident.id:
                events.append(
                    IncidentEvent(
                        incident.id,
                        IncidentAction.CLEARED,
                        incident.last_seen,
                        get_next_run_id(db),
                        actor=SYSTEM_ACTOR,
                        note=f"The hospitals merged, and this continues as {retained_id}.",
                        at=get_utc_now(),
                    )
                )
        alerts.append_events(db, events)
