"""Settings for notification routes and the portal."""

import os
from typing import Annotated

from pydantic import BeforeValidator, Field

from monitoring.domain.config_files import StrictModel
from monitoring.domain.settings.oidc import OidcSettings

# Each route is an Apprise URL, or "env:NAME" for an environment variable that contains URLs.
RouteUrls = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]


class AlertSettings(StrictModel):
    operator: RouteUrls = Field(default=(), repr=False)
    """The operator's routes."""
    on_call: RouteUrls = Field(default=(), repr=False)
    """On-call's routes."""
    escalation: RouteUrls = Field(default=(), repr=False)
    """The routes for unacknowledged alarms."""
    leads: dict[str, RouteUrls] = Field(default={}, repr=False)
    """The routes of each hospital's lead, by hospital code."""
    escalate_hours: float = Field(default=72, gt=0, le=8760)
    """How long an alarm may go unacknowledged."""
    escalate_system_hours: float = Field(default=4, gt=0, le=8760)
    """The same for `system` alarms."""
    reminder_days: int = Field(default=7, ge=0, le=366)
    """How long before a submission deadline the lead is reminded; 0 disables reminders."""
    overdue_days: int = Field(default=35, ge=0, le=3660)
    """The longest gap between live runs; 0 disables the check."""
    scheduler_minutes: int = Field(default=30, ge=0, le=44640)
    """The longest gap between Airflow's heartbeats; 0 disables the check."""
    timeout_factor: float = Field(default=1, ge=1, le=100)
    """Multiplies each task's timeout: an hour, plus 30 minutes per 100,000 stored rows or 10 MB in
    the inbox.
    """
    min_free_gigabytes: float = Field(default=1, ge=0)
    """The minimum free space on the workspace's disk; 0 disables the check."""


class PortalSettings(StrictModel):
    url: str | None = Field(default=None, pattern=r"^https?://[^/\s]+/?$")
    """The address in links, by default `RISKWATCH_PORTAL_URL` or `http://127.0.0.1:8000`. With
    `https`, cookies are Secure.
    """
    session_hours: float = Field(default=8, gt=0, le=720)
    """The lifetime of a session, unless the browser closes first."""
    upload_megabytes: int = Field(default=200, gt=0)
    """The maximum size of an upload, of up to 100 files."""
    require_one_time_code: bool = False
    """Every local account must set up one-time codes at its next sign-in."""
    oidc: OidcSettings | None = None
    """Single sign-on through an OpenID Connect provider."""

    @property
    def base_url(self) -> str:
        url = self.url or os.environ.get("RISKWATCH_PORTAL_URL") or "http://127.0.0.1:8000"
        return url.rstrip("/")
