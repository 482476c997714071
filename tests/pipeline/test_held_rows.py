"""Alarms for held rows. A held row may record a death, so an operator must be notified."""

import pytest

from monitoring.domain.workspace import Workspace
from monitoring.store import outbox
from monitoring.store.database import Store
from tests.commands import read_export, run_cli
from tests.pipeline.factories import create_workspace, make_history, run_monitoring

AS_OF = "2017-01-31"


def get_held_row_alarms(workspace_directory):
    return read_export(workspace_directory, "alerts").query("kind == 'held-rows'")


@pytest.fixture
def held_workspace(tmp_path):
    """Return a workspace in which two deaths were retracted, and batch 3 reports them again."""
    cases = make_history(end=AS_OF, case_count=2000)
    deaths = cases.query("site == 'B' and died == 1").head(2)
    run_monitoring(create_workspace(tmp_path), AS_OF, cases)
    run_monitoring(tmp_path, AS_OF, deaths.assign(died=0))
    assert get_held_row_alarms(tmp_path).empty
    run_monitoring(tmp_path, AS_OF, deaths)
    return tmp_path


def test_held_rows_alarm_notifies_operator_and_lead_and_clears_when_all_are_decided(held_workspace):
    (alarm,) = get_held_row_alarms(held_workspace).itertuples()
    assert (alarm.cause, alarm.hospital, alarm.severity) == ("data", "B", "alarm")
    with Store(Workspace.open(held_workspace)).begin_read() as db:
        assert {message.audience for message in outbox.list_incident_messages(db, alarm.id)} == {
            "operator",
            "lead",
        }

    run_cli("batches", "confirm", 3, "--row", 2, "-w", held_workspace)
    run_monitoring(held_workspace, AS_OF)
    (alarm,) = get_held_row_alarms(held_workspace).itertuples()
    assert (alarm.state, "1 row held" in alarm.summary) == ("open", True)

    run_cli("batches", "discard", 3, "-w", held_workspace)
    run_monitoring(held_workspace, AS_OF)
    assert get_held_row_alarms(held_workspace)["state"].tolist() == ["cleared"]


def test_resolved_alarm_is_not_raised_again_for_same_held_rows(held_workspace):
    run_cli(
        "alerts", "resolve", get_held_row_alarms(held_workspace)["id"].item(), "-w", held_workspace
    )
    run_monitoring(held_workspace, AS_OF)
    assert get_held_row_alarms(held_workspace)["state"].tolist() == ["resolved"]
