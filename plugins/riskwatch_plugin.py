"""Adds the portal and the runbook to Airflow's menu, and offers the failure notifier.

It serves nothing itself: both links lead to the portal, which has its own sign-in.
"""

import os

from airflow.plugins_manager import AirflowPlugin

from monitoring.orchestration.notifier import FailureNotifier

__all__ = ["FailureNotifier", "RiskwatchPlugin"]

PORTAL_URL = os.environ.get("RISKWATCH_PORTAL_URL", "http://127.0.0.1:8000").rstrip("/")


class RiskwatchPlugin(AirflowPlugin):
    name = "riskwatch"
    external_views = [
        {"name": name, "href": f"{PORTAL_URL}{path}", "destination": "nav", "category": "Riskwatch"}
        for name, path in (("Portal and reports", "/"), ("Runbook", "/runbook"))
    ]
