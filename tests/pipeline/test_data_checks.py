"""A hospital that hides deaths, from its data check to the register's corrections."""

import json
from dataclasses import replace
from datetime import date

import pandas as pd
import pytest

from monitoring.cli.common import open_store
from monitoring.domain.errors import Refusal
from monitoring.reports.disclosure import apply_disclosure_control
from monitoring.reports.report_data import ReportData
from monitoring.reports.sections.register import RegisterSection
from monitoring.store.editions import EditionPlan
from monitoring.store.users import Role, User
from monitoring.web import accounts
from tests.commands import read_export, run_cli
from tests.pipeline import factories
from tests.reports.factories import load_latest_run
from tests.web.factories import PASSWORD, PortalHarness


@pytest.fixture
def true_cases():
    return factories.make_history(case_count=6000, end="2017-02-28")


@pytest.fixture
def hidden_mask(true_cases):
    return (true_cases["site"] == "A") & (true_cases["died"] == 1) & (true_cases.index % 5 < 3)


@pytest.fixture
def workspace_directory(tmp_path, true_cases, hidden_mask):
    directory = factories.create_workspace(tmp_path / "audit")
    submitted_cases = true_cases.assign(died=true_cases["died"].mask(hidden_mask, 0))
    factories.run_monitoring(directory, "2017-02-28", submitted_cases)
    return directory


def get_results(workspace_directory):
    """Return hospital A's latest verdict, and its result in the public edition."""
    standings = read_export(workspace_directory, "standings").query("hospital == 'A'").tail(1)
    return standings["verdict"].item(), apply_disclosure_control(standings, 10)["result"].item()


def load_register(workspace_directory, rows):
    path = workspace_directory.parent / "register.csv"
    rows.to_csv(path, index=False)
    return run_cli("register", "load", path, "--json", "-w", workspace_directory)


def test_good_result_is_published_only_after_a_recorded_check(workspace_directory):
    assert get_results(workspace_directory) == ("data incomplete", "data incomplete")
    incident_id = read_export(workspace_directory, "alerts").query("kind == 'data-check'")["id"]
    command = "alerts", "resolve", incident_id.item(), "-w", workspace_directory
    with pytest.raises(Refusal, match="needs a note"):
        run_cli(*command)
    run_cli(*command, "--note", "Compared with the ward's discharge records.")
    factories.run_monitoring(workspace_directory, "2017-03-05")
    assert get_results(workspace_directory) == ("better", "lower than expected")


def test_only_an_operator_records_a_check_in_the_portal(workspace_directory):
    portal = PortalHarness(open_store(workspace_directory))
    path = f"/incidents/{portal.find_incident('data-check', 'A').id}"
    users = User("lee", Role.LEAD, "A"), User("oscar", Role.ON_CALL), User("olive", Role.OPERATOR)
    for user, expected_status in zip(users, (403, 403, 303), strict=True):
        accounts.add_user(portal.store, user, PASSWORD, "test")
        client = portal.create_session_client()
        client.sign_in(user.name)
        assert "Good results need a data check" in client.get(path).text
        response = client.submit_form(path, action="resolved", note="Checked.", confirmed="1")
        assert response.status_code == expected_status
    factories.run_monitoring(workspace_directory, "2017-03-05")
    assert get_results(workspace_directory)[0] == "better"


def test_register_adds_hidden_deaths_and_changes_nothing_else(
    workspace_directory, true_cases, hidden_mask
):
    register_rows = true_cases.assign(age=1)
    register_rows.loc[true_cases.query("site == 'B' and died == 1").index[:2], "died"] = 0
    register_rows = pd.concat([register_rows, true_cases.head(1).assign(op="unknown", died=1)])
    result = load_register(workspace_directory, register_rows)
    counts = pd.DataFrame(json.loads(result.stdout))
    assert counts["matched"].tolist() == true_cases.groupby("site").size().tolist()
    assert counts["unreported"].tolist() == [hidden_mask.sum(), 0, 0, 0]
    assert counts["unconfirmed"].tolist() == [0, 2, 0, 0]
    assert "(1): 6002" in result.stderr

    # A second load finds no disagreement, and must not erase the first one's counts.
    assert load_register(workspace_directory, register_rows).stdout == result.stdout
    assert run_cli("register", "show", "--json", "-w", workspace_directory).stdout == result.stdout
    stored_cases = read_export(workspace_directory, "cases")
    assert len(stored_cases) == len(true_cases)
    assert stored_cases["died"].sum() == true_cases["died"].sum()
    assert stored_cases["age"].min() > 1

    store, run, cohort = load_latest_run(open_store(workspace_directory))
    earlier_section, later_section = (
        RegisterSection(ReportData(store, report_run, cohort, EditionPlan(run.id, None, 10)))
        for report_run in (run, replace(run, as_of=date.today()))
    )
    assert earlier_section.build_national_content() is None
    hospital_table = later_section.build_hospital_content("A").tables["register"]
    assert hospital_table["unreported"].tolist() == [hidden_mask.sum()]

    with pytest.raises(Refusal, match="no column named died"):
        load_register(workspace_directory, true_cases.drop(columns="died"))
    with pytest.raises(Refusal, match="matches a stored case"):
        load_register(workspace_directory, true_cases.head(3).assign(site="Z"))
