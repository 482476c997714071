"""Resolves and sends to notification routes. Addresses hold credentials, so stay in here."""

import hmac
import logging
import os
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from monitoring.alerts import pagerduty
from monitoring.alerts.audiences import describe_audience
from monitoring.alerts.notifications import Notification, escape_markdown
from monitoring.domain.findings import Audience
from monitoring.domain.workspace import Workspace
from monitoring.store.configurations import list_equivalent_codes


@dataclass(frozen=True)
class Route:
    """One recipient of one address, so that a retry reaches only the recipient that failed."""

    key: str  # a keyed hash, stored in the database instead of the address
    address: str = field(repr=False)
    recipient_index: int | None = None  # None if the address has one recipient

    @property
    def is_valid(self) -> bool:
        return _count_recipients(self.address) is not None

    @property
    def is_pager(self) -> bool:
        return self.address.lower().startswith("pagerduty://") and self.is_valid

    def send_message(self, notification: Notification) -> bool:
        import apprise

        if (plugin := _create_plugin(self.address)) is None:
            return False
        if self.is_pager:
            return pagerduty.trigger_alert(plugin, notification)
        if self.recipient_index is not None:
            _select_recipient(plugin, self.recipient_index)
        title, body = notification.title, notification.format_plain_body()
        body_format = apprise.NotifyFormat.TEXT
        # Apprise's own conversion escapes all punctuation, which breaks links.
        if plugin.notify_format == apprise.NotifyFormat.MARKDOWN:
            title, body = escape_markdown(title), notification.format_markdown_body()
            body_format = apprise.NotifyFormat.MARKDOWN
        notify_type = {"critical": "failure", "error": "warning"}.get(notification.urgency, "info")
        sender = apprise.Apprise(plugin)
        return bool(sender.notify(body, title, notify_type, body_format=body_format))

    def update_alert(self, dedup_key: str, action: pagerduty.StatusAction) -> bool:
        """Acknowledge or resolve an alert. Only a route with `is_pager` has alerts."""
        return pagerduty.update_alert(_create_plugin(self.address), dedup_key, action)


@dataclass(frozen=True)
class ResolvedRoutes:
    usable_routes: list[Route]
    unset_variables: list[str]  # named in the settings, but missing from the environment

    @property
    def is_complete(self) -> bool:
        return bool(self.usable_routes) and not self.unset_variables


def resolve_routes(workspace: Workspace, audience: Audience, hospital: str = "") -> ResolvedRoutes:
    """Return the routes of `audience`, expanding `env:` entries. `hospital` selects a lead."""
    settings = workspace.settings.alerts
    if audience == Audience.LEAD:
        codes = list_equivalent_codes(hospital, workspace.settings.current_codes)
        entries = tuple(entry for code in codes for entry in settings.leads.get(code, ()))
    else:
        fallback = os.environ.get(f"RISKWATCH_ALERTS_{audience.name}", "")
        entries = getattr(settings, audience.name.lower()) or tuple(fallback.split())
    addresses, unset_variables = [], []
    for entry in map(str.strip, entries):
        if not entry.startswith("env:"):
            addresses.append(entry)
        elif environment_addresses := os.environ.get(entry.removeprefix("env:"), "").split():
            addresses += environment_addresses
        else:
            unset_variables.append(entry.removeprefix("env:"))
    routes = [
        route for address in dict.fromkeys(addresses) for route in _build_routes(workspace, address)
    ]
    return ResolvedRoutes(routes, unset_variables)


def resolve_all_routes(workspace: Workspace) -> dict[str, ResolvedRoutes]:
    """Return the routes of every audience, keyed by its display name."""
    audiences = [
        *((audience, "") for audience in Audience if audience != Audience.LEAD),
        *((Audience.LEAD, hospital) for hospital in workspace.settings.alerts.leads),
    ]
    return {
        describe_audience(audience, hospital): resolve_routes(workspace, audience, hospital)
        for audience, hospital in audiences
    }


def _build_routes(workspace: Workspace, address: str) -> list[Route]:
    def make_key(name: str) -> str:
        return hmac.new(workspace.secret_key, f"route {name}".encode(), "sha256").hexdigest()[:16]

    recipient_count = _count_recipients(address) or 1
    if recipient_count == 1:
        return [Route(make_key(address), address)]
    return [
        Route(make_key(f"{address} {index}"), address, index) for index in range(recipient_count)
    ]


@cache
def _count_recipients(address: str) -> int | None:
    """Return the number of recipients in `address`, or None if Apprise cannot use it."""
    plugin = _create_plugin(address)
    if plugin is None or (_is_mail_plugin(plugin) and not plugin.targets):
        return None
    return len(_list_recipients(plugin))


def _create_plugin(address: str) -> Any:
    """Return Apprise's plugin for `address`, or None if it has none."""
    import apprise

    for name in ("apprise", "urllib3.connectionpool"):  # both log addresses
        logging.getLogger(name).disabled = True
    # Apprise's default icon URLs would make the recipient's client fetch from the internet.
    asset = apprise.AppriseAsset(
        app_id="Riskwatch", app_desc="Riskwatch", image_url_mask="", image_url_logo=""
    )
    plugin: Any = apprise.Apprise.instantiate(address, asset=asset)
    if _is_mail_plugin(plugin) and plugin.password and plugin.secure_mode == "insecure":
        # A password goes unencrypted only if the URL says mode=insecure.
        plugin.secure_mode = plugin.parse_url(address).get("secure_mode", "starttls")
    return plugin


def _is_mail_plugin(plugin: Any) -> bool:
    from apprise.plugins.email import NotifyEmail

    return isinstance(plugin, NotifyEmail)


def _list_recipients(plugin: Any) -> list[Any]:
    recipients = getattr(plugin, _get_recipients_attribute(plugin), None)
    if not isinstance(recipients, list):
        return []
    if not _is_mail_plugin(plugin):
        return recipients
    copied_addresses = (plugin.cc | plugin.bcc) - {address for _, address in recipients}
    return [*recipients, *((False, address) for address in sorted(copied_addresses))]


def _select_recipient(plugin: Any, index: int) -> None:
    setattr(plugin, _get_recipients_attribute(plugin), [_list_recipients(plugin)[index]])
    if _is_mail_plugin(plugin):
        plugin.cc, plugin.bcc = set(), set()


def _get_recipients_attribute(plugin: Any) -> str:
    return "targets" if hasattr(plugin, "targets") else "channels"
