"""What each role may see of an incident, and do about it."""

from monitoring.alerts.audiences import get_audiences
from monitoring.domain.findings import Audience, Cause
from monitoring.store.alerts import Incident, IncidentAction, IncidentEvent
from monitoring.store.users import Role, User

MANAGING_ACTIONS = (
    IncidentAction.ACKNOWLEDGED,
    IncidentAction.SILENCED,
    IncidentAction.UNSILENCED,
    IncidentAction.RESOLVED,
    IncidentAction.REOPENED,
)


def can_view_incident(user: User, incident: Incident) -> bool:
    if user.role == Role.ON_CALL and incident.surgeon:
        return False
    return user.can_view_hospital(incident.hospital) or user.is_surgeon(incident.surgeon)


def is_owned_by_on_call(incident: Incident) -> bool:
    return Audience.ON_CALL in get_audiences(incident.finding)


def get_permitted_actions(user: User, incident: Incident) -> tuple[IncidentAction, ...]:
    """Return the actions that `user` may take on `incident`.

    A lead or a surgeon can only reply. On-call staff can act only on incidents routed to them.
    """
    if user.role in (Role.LEAD, Role.SURGEON):
        return (IncidentAction.REPLIED,)
    if user.role == Role.ON_CALL and not is_owned_by_on_call(incident):
        return ()
    return (*MANAGING_ACTIONS, IncidentAction.REPLIED)


def can_read_note(user: User, incident: Incident, event: IncidentEvent) -> bool:
    """A person's note may describe patients, so on-call reads it only if its author shared it."""
    if user.role != Role.ON_CALL or event.actor in ("", user.name):
        return True
    return incident.cause == Cause.SYSTEM or (
        event.is_note_shared and is_owned_by_on_call(incident)
    )
