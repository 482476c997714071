"""`riskwatch alerts`: list incidents, respond to them, and test notification routes."""

from datetime import date
from pathlib import Path
from typing import Annotated, Literal

import typer

from monitoring.cli.common import (
    CURRENT_DIRECTORY,
    WorkspaceOption,
    format_examples,
    make_date_option,
    open_store,
    print_notice,
    print_table,
)

app = typer.Typer()
group = typer.Typer(help="See incidents, answer them, and try the routes.", no_args_is_help=True)
app.add_typer(group, name="alerts")

IncidentIdArgument = Annotated[str, typer.Argument(metavar="ID", help="As shown by `alerts list`.")]
NoteOption = Annotated[str, typer.Option(help="For the incident's history. Name no patient.")]
ActorOption = Annotated[str | None, typer.Option(help="Who is acting.", show_default="your login")]


@group.command("list", epilog=format_examples("alerts list", "alerts list --all --hospital H07"))
def list_incidents(
    everything: Annotated[bool, typer.Option("--all", help="Include closed incidents.")] = False,
    hospital: Annotated[str | None, typer.Option(help="Only this hospital's.")] = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """List open incidents, alarms first."""
    from monitoring.alerts.incidents import sort_by_urgency
    from monitoring.alerts.messages import format_headline
    from monitoring.store import alerts

    store = open_store(workspace)
    with store.begin_read() as db:
        matching_incidents = alerts.list_incidents(db, open_only=not everything, hospital=hospital)
    if not matching_incidents:
        return print_notice("No incidents." if everything else "No open incidents.")
    rows = [
        (
            incident.id,
            incident.severity,
            incident.cause,
            incident.state,
            incident.opened,
            format_headline(incident, store.workspace),
        )
        for incident in sort_by_urgency(matching_incidents)
    ]
    return print_table(["Id", "Severity", "Cause", "State", "Opened", "What"], rows)


@group.command("show", epilog=format_examples("alerts show H-7K3QX"))
def show_incident(
    incident_id: IncidentIdArgument, workspace: WorkspaceOption = CURRENT_DIRECTORY
) -> None:
    """Show an incident: evidence, first step, history and messages."""
    from monitoring.alerts import delivery, messages, user_actions
    from monitoring.store import alerts, outbox

    store = open_store(workspace)
    with store.begin_read() as db:
        incident = user_actions.require_incident(db, incident_id)
        incident_events = alerts.list_incident_events(db, incident.id)
        outbox_messages = outbox.list_incident_messages(db, incident.id)
    print(messages.format_headline(incident, store.workspace))
    print(f"{incident.id}: {incident.cause} {incident.severity}, {incident.state}\n")
    print(messages.build_notification(incident, store.workspace).format_plain_body())
    rows = [
        (event.at or event.as_of, messages.describe_event(event), event.actor, event.note)
        for event in incident_events
    ]
    print_table(["When", "What", "Who", "Note"], rows)
    for message in outbox_messages:
        delivery_status = delivery.describe_delivery_status(store.workspace, message, incident)
        print(f"To {message.audience} ({message.reason}): {delivery_status}")


@group.command("acknowledge", epilog=format_examples("alerts acknowledge H-7K3QX"))
def acknowledge_incident(
    incident_id: IncidentIdArgument,
    note: NoteOption = "",
    by: ActorOption = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Acknowledge an incident, which stops its escalation."""
    _record_response(workspace, incident_id, "acknowledged", by, note)


@group.command(
    "resolve", epilog=format_examples('alerts resolve H-7K3QX --note "Reviewed on 3 May."')
)
def resolve_incident(
    incident_id: IncidentIdArgument,
    note: NoteOption = "",
    by: ActorOption = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Close an incident. If it was an alarm, its monitor is reset."""
    _record_response(workspace, incident_id, "resolved", by, note)


@group.command("silence", epilog=format_examples("alerts silence D-4MT9B --until 2027-03-31"))
def silence_incident(
    incident_id: IncidentIdArgument,
    until: Annotated[date, make_date_option("The last day of silence.")],
    note: NoteOption = "",
    by: ActorOption = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Suppress an incident's messages. If it is still open after --until, a reminder is sent."""
    _record_response(workspace, incident_id, "silenced", by, note, until)


@group.command("unsilence", epilog=format_examples("alerts unsilence D-4MT9B"))
def end_silence(
    incident_id: IncidentIdArgument,
    note: NoteOption = "",
    by: ActorOption = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """End an incident's silence now, and remind its owner."""
    _record_response(workspace, incident_id, "unsilenced", by, note)


@group.command("reopen", epilog=format_examples('alerts reopen H-7K3QX --note "Closed in error."'))
def reopen_incident(
    incident_id: IncidentIdArgument,
    note: NoteOption = "",
    by: ActorOption = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Reopen a resolved incident. Its monitor counts the earlier evidence again."""
    _record_response(workspace, incident_id, "reopened", by, note)


@group.command("deliver", epilog=format_examples("alerts deliver"))
def deliver_messages(workspace: WorkspaceOption = CURRENT_DIRECTORY) -> None:
    """Send undelivered messages now, without waiting for their next retry."""
    from monitoring.alerts import delivery
    from monitoring.domain.errors import Refusal

    delivery_result = delivery.deliver_messages(open_store(workspace), skip_backoff=True)
    print(
        f"Sent: {delivery_result.sent_count}. Failed: {delivery_result.failed_count}. "
        f"Still waiting: {delivery_result.pending_count}."
    )
    if delivery_result.failed_count:
        raise Refusal("a route failed: find which with `riskwatch alerts test`")


@group.command(
    "test", epilog=format_examples("alerts test on-call", "alerts test lead --hospital H07")
)
def send_test_messages(
    audience: Literal["operator", "on-call", "escalation", "lead"],
    hospital: Annotated[str, typer.Option(help="Whose lead.")] = "",
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Send a test message along each of an audience's routes."""
    from monitoring.alerts.audiences import describe_audience
    from monitoring.alerts.notifications import Notification
    from monitoring.alerts.routes import resolve_routes
    from monitoring.domain.errors import ConfigurationError, Refusal
    from monitoring.domain.findings import Audience
    from monitoring.domain.workspace import Workspace

    if audience == "lead" and not hospital:
        raise typer.BadParameter("say whose lead with --hospital")
    loaded_workspace = Workspace.open(workspace)
    audience_routes = resolve_routes(loaded_workspace, Audience(audience), hospital)
    audience_name = describe_audience(Audience(audience), hospital)
    if audience_routes.unset_variables:
        raise ConfigurationError(
            f"set the environment variable {audience_routes.unset_variables[0]}, "
            "which the settings name"
        )
    if not audience_routes.usable_routes:
        settings_table = "[alerts.leads]" if audience == "lead" else "[alerts]"
        raise ConfigurationError(
            f"no route is set for {audience_name}: add one under {settings_table} in riskwatch.toml"
        )
    body = f"Alarms for {audience_name} from {loaded_workspace.settings.title} will arrive here."
    results = [
        route.send_message(Notification("Riskwatch test message", body))
        for route in audience_routes.usable_routes
    ]
    for route_number, was_sent in enumerate(results, 1):
        print(f"Route {route_number}: {'sent' if was_sent else 'failed'}")
    if not all(results):
        raise Refusal("a route failed: `apprise -vv -b test URL` says why")


def _record_response(
    workspace_directory: Path,
    incident_id: str,
    action: str,
    actor_name: str | None,
    note: str,
    until: date | None = None,
) -> None:
    import getpass

    from monitoring.alerts.user_actions import apply_incident_action
    from monitoring.store.alerts import IncidentAction

    actor = actor_name or getpass.getuser()
    incident = apply_incident_action(
        open_store(workspace_directory), incident_id, IncidentAction(action), actor, note, until
    )
    print(f"{incident.id} is {action}" + (f" until {until}." if until else "."))
