"""The state of each month's submission, and the automatic reminder before its deadline."""

from datetime import date, datetime

import pandas as pd
import pytest

from monitoring.alerts.health import run_health_checks
from monitoring.domain.months import get_month
from monitoring.domain.settings import Settings
from monitoring.domain.submission_board import SubmissionBoard
from monitoring.intake.submissions import submit_file
from tests.incident_factories import create_store, make_finding
from tests.notification_servers import webhook  # noqa: F401

JUNE = get_month(date(2018, 6, 1))
DEADLINE, AFTER_DEADLINE = date(2018, 7, 30), date(2018, 7, 31)
GAP = make_finding("data", kind="submission", since=date(2018, 6, 1), until=date(2018, 6, 30))


@pytest.mark.parametrize(
    ("baseline_count", "case_count", "today", "overrides", "expected_state"),
    [
        (60, 0, DEADLINE, {}, "due"),
        (60, 0, AFTER_DEADLINE, {}, "late"),
        (60, 50, DEADLINE, {}, "received"),
        (60, 5, DEADLINE, {}, "due"),
        (6, 2, DEADLINE, {}, "received"),  # within chance
        (60, 5, AFTER_DEADLINE, {"open_gaps": [GAP]}, "late"),
        (60, 0, AFTER_DEADLINE, {"resolved_gaps": [GAP]}, "not expected"),
        (60, 50, DEADLINE, {"held_counts": {"A": {JUNE: 1}}}, "held"),
        (60, 0, DEADLINE, {"first_months": {"A": JUNE + 1}}, "not expected"),
        (
            *(60, 0, AFTER_DEADLINE),
            {"settings": Settings(hospitals={"A": {"closed": date(2018, 6, 1)}})},
            "not expected",
        ),
    ],
)
def test_submission_state(baseline_count, case_count, today, overrides, expected_state):
    arguments = {
        "settings": Settings(),
        "today": today,
        "case_counts": {"A": {JUNE - 1: baseline_count, JUNE: case_count}},
        "held_counts": {},
        "first_months": {"A": JUNE - 1},
        "open_gaps": [],
        "resolved_gaps": [],
    }
    board = SubmissionBoard(**arguments | overrides)
    assert board.get_submission("A", JUNE).state == expected_state


def test_only_a_missing_hospital_is_reminded_once_and_a_failure_is_retried(tmp_path, webhook):  # noqa: F811
    routes = {code: [webhook.get_route_url(code)] for code in "AB"}
    store = create_store(tmp_path / "audit", alerts={"leads": routes})
    rows = [("A", "2018-05-02"), ("B", "2018-05-03"), ("B", "2018-06-04")]
    table = pd.DataFrame(rows, columns=["hospital", "date"]).assign(id=[1, 2, 3], death=0)
    table.to_csv(tmp_path / "cases.csv", index=False)
    submit_file(store, tmp_path / "cases.csv", date(2018, 7, 1))

    def list_recipients_after_check(day, hour):
        run_health_checks(store, datetime(2018, 7, day, hour))
        return [message["path"] for message in webhook.received_messages]

    assert list_recipients_after_check(22, 9) == []
    webhook.status_code = 500
    assert list_recipients_after_check(23, 9) == []
    webhook.status_code = 200
    assert list_recipients_after_check(23, 11) == ["/A"]
    assert list_recipients_after_check(24, 9) == ["/A"]
    assert "June 2018: 0 received, due by 30 July 2018" in webhook.received_messages[0]["message"]
