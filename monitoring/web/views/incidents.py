"""Routes for viewing and responding to incidents."""

from datetime import date
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from monitoring.alerts import delivery, messages
from monitoring.alerts.incidents import sort_by_urgency
from monitoring.alerts.user_actions import apply_incident_action
from monitoring.documents.blocks import Figures
from monitoring.domain.findings import Cause
from monitoring.domain.findings.evidence import BatchEvidence
from monitoring.store import alerts, batches, outbox, runs
from monitoring.store.alerts import Incident, IncidentAction
from monitoring.store.schema.incidents import ReplyStatus
from monitoring.store.users import Role
from monitoring.web import forms
from monitoring.web.authorization import allow_roles, keep_unsent_form
from monitoring.web.case_lists import has_cases
from monitoring.web.explanations import build_incident_explanation
from monitoring.web.incident_charts import build_incident_figures
from monitoring.web.incident_permissions import (
    can_read_note,
    can_view_incident,
    get_permitted_actions,
    is_owned_by_on_call,
)
from monitoring.web.list_filters import ListFilter, apply_filters, make_hospital_filter
from monitoring.web.request_context import (
    PageNumber,
    RequestContext,
    RequestContextDependency,
    paginate_rows,
)
from monitoring.web.views.files import list_visible_batches
from monitoring.web.work_queues import COHORT_QUEUE

router = APIRouter(prefix="/incidents")


CONFIRMATION_LABELS = {IncidentAction.RESOLVED: "Resolve", IncidentAction.REOPENED: "Reopen"}


@router.get("")
@allow_roles(*Role)
def list_incidents(
    context: RequestContextDependency,
    includes_closed: Annotated[bool, Query(alias="all")] = False,
    page: PageNumber = 1,
) -> Response:
    user, workspace = context.user, context.store.workspace
    with context.store.begin_read() as db:
        incidents = alerts.list_incidents(
            db, open_only=not includes_closed, hospital=user.hospital_restriction
        )
    incidents, controls = apply_filters(
        context,
        [incident for incident in incidents if can_view_incident(user, incident)],
        [
            make_hospital_filter(context, lambda incident: [incident.hospital]),
            ListFilter("cause", "Cause", lambda incident: [incident.cause]),
            ListFilter("severity", "Level", lambda incident: [incident.severity]),
            ListFilter("state", "State", lambda incident: [incident.state]),
        ],
        lambda item: f"{item.id} {messages.format_headline(item, workspace)} {item.summary}",
    )
    # Incidents that the user can act on sort before read-only ones.
    incidents = sorted(
        sort_by_urgency(incidents),
        key=lambda incident: (bool(incident.closed), not get_permitted_actions(user, incident)),
    )
    return context.render_page(
        "incidents.html",
        rows=paginate_rows(incidents, page),
        includes_closed=includes_closed,
        controls=controls,
    )


@router.get("/{incident_id}")
@allow_roles(*Role)
def show_incident(context: RequestContextDependency, incident_id: str) -> Response:
    return _render_incident_page(context, get_visible_incident(context, incident_id))


@router.post("/{incident_id}")
@allow_roles(*Role)
@keep_unsent_form
def submit_incident_action(context: RequestContextDependency, incident_id: str) -> Response:
    incident = get_visible_incident(context, incident_id)
    if context.get_form_value("action") not in get_permitted_actions(context.user, incident):
        raise HTTPException(403)
    action = IncidentAction(context.get_form_value("action"))
    status = context.get_form_value("status")
    is_reply = action == IncidentAction.REPLIED

    def apply_action() -> str:
        is_silence = action == IncidentAction.SILENCED
        apply_incident_action(
            context.store,
            incident.id,
            action,
            context.user.name,
            context.get_form_value("note"),
            _parse_date(context.get_form_value("until")) if is_silence else None,
            reply_status=ReplyStatus(status) if status in ReplyStatus else None,
            is_note_shared=bool(context.get_form_value("share"))
            or context.user.role == Role.ON_CALL,  # they have no access to patient data
        )
        return "Your reply is recorded." if is_reply else f"{incident.id} is {action}."

    return forms.submit_form(
        context,
        apply_action,
        lambda error_message: _render_incident_page(context, incident, error_message),
        _build_confirmation(context, incident, action),
    )


def get_visible_incident(context: RequestContext, incident_id: str) -> Incident:
    with context.store.begin_read() as db:
        incident = alerts.get_incident(db, incident_id)
    if incident is None or not can_view_incident(context.user, incident):
        raise HTTPException(404)
    return incident


def _build_confirmation(
    context: RequestContext, incident: Incident, action: IncidentAction
) -> forms.Confirmation | None:
    if action not in CONFIRMATION_LABELS:
        return None
    if action == IncidentAction.REOPENED:
        effect = "It opens again, acknowledged by you, and its recipients are notified again."
        monitor_effect = "From the next run, its monitor counts the earlier evidence again."
    else:
        effect = "It closes, and its messages stop. You can reopen it later."
        monitor_effect = "Its monitor starts afresh, so only new evidence can raise it again."
    consequences = [f"{messages.format_headline(incident, context.store.workspace)}.", effect]
    if incident.alarmed and incident.is_monitored:
        consequences.append(monitor_effect)
    label = CONFIRMATION_LABELS[action]
    hidden_fields = {name: context.get_form_value(name) for name in ("action", "status", "share")}
    return forms.Confirmation(f"{label} {incident.id}?", consequences, label, hidden_fields)


def _list_related_incidents(context: RequestContext, incident: Incident) -> list[Incident]:
    """Return the open incidents of the same hospital and outcome: its own, and its surgeons'."""
    if incident.cause != Cause.HOSPITAL:
        return []
    with context.store.begin_read() as db:
        incidents = alerts.list_incidents(db, open_only=True, hospital=incident.hospital)
    return [
        other
        for other in incidents
        if (other.cause, other.outcome) == (incident.cause, incident.outcome)
        and other.id != incident.id
        and can_view_incident(context.user, other)
    ]


def _find_related_batch(context: RequestContext, incident: Incident) -> int | None:
    evidence = incident.finding.evidence
    if not isinstance(evidence, BatchEvidence):
        return None
    return next(
        (
            batch_result.batch
            for batch_result in list_visible_batches(context)
            if batch_result.batch == evidence.batch
        ),
        None,
    )


def _has_unmonitored_cases(context: RequestContext, incident: Incident) -> bool:
    """Return whether cases that could fix the open data fault have arrived since the latest run."""
    if incident.closed or incident.cause != Cause.DATA or not incident.is_monitored:
        return False
    with context.store.begin_read() as db:
        run = runs.get_latest_run(db)
        return run is not None and any(
            batch_result.batch > run.last_batch
            and incident.hospital in batch_result.hospitals
            and any(map(batch_result.counts.get, ("new", "corrected")))
            for batch_result in batches.list_batches(db)
        )


def _parse_date(text: str) -> date | None:
    try:
        return date.fromisoformat(text)
    except ValueError:
        return None


def _render_incident_page(
    context: RequestContext, incident: Incident, error_message: str | None = None
) -> Response:
    store, user = context.store, context.user
    with store.begin_read() as db:
        history = messages.select_key_events(alerts.list_incident_events(db, incident.id))
        outbox_messages = outbox.list_incident_messages(db, incident.id)
    is_on_call = user.role == Role.ON_CALL
    closing_events = [event for event in history if event.action == incident.state]
    figures = (
        []
        if is_on_call and not is_owned_by_on_call(incident)
        else build_incident_figures(store, incident)
    )
    explanation = []
    if incident.cause == Cause.HOSPITAL and not is_on_call:
        explanation = COHORT_QUEUE.run_blocking(lambda: build_incident_explanation(store, incident))
    return context.render_page(
        "incident.html",
        400 if error_message else 200,
        error_message=error_message,
        incident=incident,
        closing_event=incident.closed and closing_events[-1],
        outcome_names=[*filter(None, incident.finding.outcomes)],
        guidance=incident.finding.spec.guidance,
        evidence=messages.format_evidence(incident.finding),
        charts=[Figures(figures)] if figures else [],
        history=[
            (event, messages.describe_event(event), can_read_note(user, incident, event))
            for event in reversed(history)
        ],
        deliveries=[
            (message, delivery.describe_delivery_status(store.workspace, message, incident))
            for message in outbox_messages
        ],
        actions=get_permitted_actions(user, incident),
        is_read_by_on_call=incident.cause == Cause.DATA
        and is_owned_by_on_call(incident)
        and not is_on_call,
        reply_statuses=messages.REPLY_STATUS_LABELS,
        has_cases=has_cases(incident) and user.role in (Role.OPERATOR, Role.LEAD),
        explanation=explanation,
        has_unmonitored_cases=_has_unmonitored_cases(context, incident),
        related=_list_related_incidents(context, incident),
        batch=None if is_on_call else _find_related_batch(context, incident),
    )
