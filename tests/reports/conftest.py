import pandas as pd
import pytest

from monitoring.alerts.user_actions import apply_incident_action
from monitoring.store import alerts
from tests.reports import factories


@pytest.fixture(scope="session")
def audit(tmp_path_factory):
    """Publish two editions. Between them, an outcome is corrected and an alarm is resolved."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RISKWATCH_DATABASE_URL", raising=False)
        store = factories.create_store(tmp_path_factory.mktemp("audit"), simulated=True)
    cases = factories.generate_cases()
    initial_cases, later_cases = cases[cases["day"] < "2018"], cases[cases["day"] >= "2018"]
    first_edition = factories.monitor_and_publish(store, initial_cases, factories.DECEMBER_END)

    with store.begin_read() as db:
        alarm = alerts.list_incidents(db, open_only=True, hospital=factories.HIGH_MORTALITY_CODE)[0]
    apply_incident_action(store, alarm.id, alerts.IncidentAction.RESOLVED, "operator", "Reviewed.")
    march_cases = initial_cases[
        (initial_cases["site"] == factories.FORMULA_CODE)
        & initial_cases["day"].str.startswith("2017-03")
    ]
    second_submission = pd.concat([march_cases.head(1).assign(died=1), later_cases])
    return factories.PublishedAudit(
        store,
        initial_cases,
        first_edition,
        factories.monitor_and_publish(store, second_submission, factories.FEBRUARY_END),
    )
