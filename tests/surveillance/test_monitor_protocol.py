from datetime import date
from pathlib import Path

import pytest

from monitoring.cli.common import open_store
from monitoring.domain.findings import Finding, FindingKind, Severity
from monitoring.domain.findings.discovery import import_monitor_modules
from monitoring.domain.findings.evidence import BatchEvidence
from monitoring.domain.findings.kinds import list_kind_specs
from monitoring.domain.settings import Settings
from monitoring.surveillance import monitors
from monitoring.surveillance.budget import BudgetShare, compute_total_budget
from monitoring.surveillance.monitor import MonitorContext, Stage
from monitoring.surveillance.monitors import case_mix_shift
from monitoring.web import accounts
from tests.cohorts import make_cases, make_cohort
from tests.commands import read_export, run_cli
from tests.incident_factories import list_incidents, make_finding
from tests.notification_servers import webhook  # noqa: F401
from tests.pipeline.factories import create_workspace, make_history, run_monitoring
from tests.web.factories import PASSWORD, USERS, PortalHarness


@pytest.fixture
def example_monitor(monkeypatch):
    """Make `example_monitors/weekend_work.py` a module of the monitors' package."""
    directory = Path(__file__).parent / "example_monitors"
    monkeypatch.setattr(monitors, "__path__", [*monitors.__path__, str(directory)])
    import_monitor_modules.cache_clear()
    yield
    import_monitor_modules.cache_clear()


def compute_allowances(cohort):
    return [
        module.MONITOR.budget_share.compute_allowance(cohort, Settings().surveillance)
        for module in import_monitor_modules()
    ]


@pytest.mark.usefixtures("example_monitor")
def test_monitor_in_one_module_is_budgeted_stored_routed_and_shown(tmp_path, webhook):  # noqa: F811
    routes = {
        "operator": webhook.get_route_url("operator"),
        "on_call": webhook.get_route_url("on-call"),
        "leads": {code: webhook.get_route_url(f"lead-{code}") for code in "AB"},
    }
    directory = create_workspace(tmp_path, alerts=routes)
    cases = make_history(end="2017-02-28", case_count=3000)
    is_january = cases["day"].str.startswith("2017-01")
    is_shifted = is_january & (cases["site"] == "B")
    cases.loc[is_shifted, "day"] = "2017-01-14"  # a Saturday
    run_monitoring(directory, date(2017, 1, 31), cases[cases["day"] < "2017-02"])

    store = open_store(directory)
    [incident] = [incident for incident in list_incidents(store) if incident.alarmed]
    assert (incident.kind, incident.hospital) == ("weekend-work", "B")
    assert incident.finding.evidence.weekend_count == is_shifted.sum()
    shares = [module.MONITOR.budget_share for module in import_monitor_modules()]
    cohort = make_cohort(make_cases(100, 4))
    total_weight = sum(
        share.weight
        for share in shares
        if share.compute_budget is compute_total_budget and share.is_active(cohort)
    )
    assert incident.finding.evidence.allowance == pytest.approx(4 / 40 * 0.25 / total_weight)
    assert "weekend-work" in set(read_export(directory, "alerts")["kind"])

    assert sorted(message["path"] for message in webhook.received_messages) == [
        "/lead-B",
        "/operator",
    ]
    accounts.add_user(store, USERS["operator"], PASSWORD, "test")
    operator = PortalHarness(store).create_session_client("operator")
    for text in (
        "{title} {message}".format(**webhook.received_messages[0]),
        run_cli("alerts", "show", incident.id, "-w", directory).stdout,
        operator.get(f"/incidents/{incident.id}").text,
    ):
        for expected in ("Too many weekend dates", "Weekend cases", "Check the theatre log."):
            assert expected in text

    run_monitoring(directory, date(2017, 2, 28), cases[cases["day"] >= "2017-02"])
    [incident] = list_incidents(store, incident_ids=[incident.id])
    assert (incident.state, incident.closed) == ("cleared", date(2017, 2, 28))


@pytest.mark.usefixtures("example_monitor")
@pytest.mark.parametrize(("hospital_count", "total"), [(5, 0.125), (40, 1), (300, 1)])
def test_allowances_sum_to_total_budget(hospital_count, total):
    cohort = make_cohort(make_cases(6000, hospital_count))
    assert sum(compute_allowances(cohort)) == pytest.approx(total)


def test_monitor_with_separate_budget_leaves_other_allowances_unchanged(monkeypatch):
    cohort = make_cohort(make_cases(6000, 40))
    total_before = sum(compute_allowances(cohort))
    share = BudgetShare(1, compute_budget=lambda cohort, settings: 0.5)
    monkeypatch.setattr(case_mix_shift.MONITOR, "budget_share", share)
    assert share.compute_allowance(cohort, Settings().surveillance) == 0.5
    assert sum(compute_allowances(cohort)) == pytest.approx(total_before + 0.5)


def test_later_watch_does_not_replace_alarm_with_same_key():
    context = MonitorContext(make_cohort(make_cases(100, 2)), Settings())
    alarm = make_finding()
    context.findings_by_stage[Stage.OUTCOMES] += [alarm, make_finding(severity="watch")]
    assert context.get_findings() == [alarm]
    assert context.get_findings(before=Stage.OUTCOMES) == []


def test_kind_names_are_unique_and_cover_shared_kinds():
    names = [spec.name for spec in list_kind_specs()]
    assert len(names) == len(set(names))
    assert set(FindingKind) <= set(names)


def test_finding_rejects_evidence_of_another_kind():
    with pytest.raises(TypeError, match="expected SubmissionEvidence"):
        Finding(FindingKind.SUBMISSION, Severity.ALARM, "", evidence=BatchEvidence(batch=1))
