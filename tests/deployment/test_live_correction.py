"""A correction through the portal, under real Airflow and on the real clock."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from monitoring.alerts.delivery import deliver_messages
from monitoring.domain.clock import get_utc_now
from monitoring.domain.months import get_first_day, get_month
from monitoring.domain.settings import Settings
from monitoring.domain.workspace import Workspace
from monitoring.intake.submissions import submit_file
from monitoring.pipeline.runner import run_pipeline
from monitoring.store.database import Store
from monitoring.web import accounts
from tests.airflow_support import start_services
from tests.browser import launch_chromium, open_checked_page
from tests.incident_factories import list_incidents
from tests.notification_servers import webhook  # noqa: F401
from tests.web.browser_support import (
    assert_page_contains,
    click_link,
    download_file,
    sign_in,
    upload_table,
)
from tests.web.factories import DICTIONARY, LEAD_HOSPITAL, PASSWORD, SETTINGS, USERS

pytestmark = pytest.mark.deployment

POUNDS_PER_KILOGRAM = 2.2


def create_audit_with_unit_fault(directory, route):
    """Create an audit up to yesterday, in which one hospital has begun to weigh in pounds."""
    rng, this_month, case_count = np.random.default_rng(0), get_month(date.today()), 4000
    days = pd.date_range(get_first_day(this_month - 18), date.today() - timedelta(days=1))
    cases = pd.DataFrame(
        {
            "id": np.arange(case_count),
            "hospital": rng.choice([LEAD_HOSPITAL, "B", "C", "D"], case_count),
            "date": np.sort(rng.choice(days, case_count)),
            "weight": rng.normal(80, 9, case_count).round(),
            "risk": 0.03,
            "died": (rng.random(case_count) < 0.03).astype(int),
        }
    )
    fault_start = get_first_day(this_month - 3)
    is_faulty = (cases["hospital"] == LEAD_HOSPITAL) & (cases["date"].dt.date >= fault_start)
    cases.loc[is_faulty, "weight"] *= POUNDS_PER_KILOGRAM
    settings = SETTINGS | {
        "monitor_from": fault_start,
        "hospitals": {},
        "alerts": {"on_call": [route], "min_free_gigabytes": 0},
    }
    store = Store(Workspace.create(directory, Settings.from_dict(settings, "test"), DICTIONARY))
    cases.to_csv(directory / "cases.csv", index=False)
    submit_file(store, directory / "cases.csv", date.today())
    run_pipeline(store, date.today(), reports=False)
    accounts.add_user(store, USERS["lead"], PASSWORD, "test")
    return store


def test_uploaded_correction_starts_a_run_that_closes_the_alarm(tmp_path, webhook):  # noqa: F811
    store = create_audit_with_unit_fault(tmp_path / "audit", webhook.get_route_url())
    [alarm] = [incident for incident in list_incidents(store) if incident.kind == "units"]

    def count_alarm_messages():
        return sum(alarm.id in message["title"] for message in webhook.received_messages)

    assert count_alarm_messages() == 1
    with (
        start_services(store.workspace.root) as airflow,
        launch_chromium() as browser,
        open_checked_page(browser, "phone", airflow.portal) as page,
    ):
        # Otherwise the daily run that is due at start-up might process the correction.
        airflow.wait_until(
            "the start-up run",
            lambda: (
                "success" in {run["state"] for run in airflow.list_dag_runs("riskwatch_monitor")}
            ),
        )
        sign_in(page, f"{airflow.portal}/incidents/{alarm.id}", "lead")
        click_link(page, "See the cases")
        case_list = pd.read_csv(download_file(page, "Download as CSV"))
        is_in_pounds = case_list["weight"] > 115
        case_list.loc[is_in_pounds, "weight"] /= POUNDS_PER_KILOGRAM
        assert not list_incidents(store, incident_ids=[alarm.id])[0].closed
        click_link(page, "send the file back")
        upload_table(page, case_list)
        assert_page_contains(page, f"{is_in_pounds.sum()} corrected")
        airflow.wait_until(
            "the alarm to close", lambda: list_incidents(store, incident_ids=[alarm.id])[0].closed
        )
        page.goto(f"{airflow.portal}/incidents/{alarm.id}")
        assert_page_contains(page, "Cleared by the run of")
        assert_page_contains(page, "Since corrected", check_usability=False)
        run_types = {run["run_type"] for run in airflow.list_dag_runs("riskwatch_monitor")}
        assert "asset_triggered" in run_types
    # An alarm that was still open would be escalated by then.
    deliver_messages(store, now=get_utc_now() + timedelta(days=4))
    assert count_alarm_messages() == 1
