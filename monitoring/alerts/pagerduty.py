"""A client for PagerDuty's Events API v2. Apprise parses the route, but cannot acknowledge."""

import json
import textwrap
import urllib.request
from http.client import HTTPException
from typing import Any, Literal

from monitoring.alerts.notifications import Notification

StatusAction = Literal["acknowledge", "resolve"]

MAX_SUMMARY_LENGTH = 1024


def trigger_alert(plugin: Any, notification: Notification) -> bool:
    """Open or update the alert for `notification`. A severity in the URL takes precedence."""
    payload = {
        "summary": textwrap.shorten(notification.title, MAX_SUMMARY_LENGTH, placeholder="..."),
        "severity": plugin.severity or notification.urgency,
        "source": "Riskwatch" if plugin.source == "Apprise" else plugin.source,
        "component": plugin.component,
        "group": plugin.group,
        "class": plugin.class_id,
        "custom_details": {"details": notification.text, **plugin.details},
    }
    urls_by_label = {**notification.urls_by_label, "More": plugin.click}
    return _post_event(
        plugin,
        event_action="trigger",
        dedup_key=notification.dedup_key,
        payload=_drop_empty_values(payload),
        client="Riskwatch",
        links=[{"href": url, "text": label} for label, url in urls_by_label.items() if url],
    )


def update_alert(plugin: Any, dedup_key: str, action: StatusAction) -> bool:
    return _post_event(plugin, event_action=action, dedup_key=dedup_key)


def _post_event(plugin: Any, **fields: object) -> bool:
    from apprise.plugins.pagerduty import PAGERDUTY_API_LOOKUP

    request = urllib.request.Request(
        PAGERDUTY_API_LOOKUP[plugin.region_name],
        json.dumps(_drop_empty_values({"routing_key": plugin.integration_key, **fields})).encode(),
        {"Content-Type": "application/json"},
    )
    try:
        with urllib.request.urlopen(request, timeout=sum(plugin.request_timeout)):
            return True
    except OSError, HTTPException:
        return False


def _drop_empty_values(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}
