"""What the next run does after an edit of the dictionary or the settings."""

from datetime import date

import numpy as np
import pytest

from monitoring.alerts.incidents import report_finding
from monitoring.alerts.routes import resolve_routes
from monitoring.domain.errors import ConfigurationError
from monitoring.domain.findings import Audience, Finding, FindingKind, Severity
from monitoring.domain.findings.evidence import VariableEvidence
from monitoring.pipeline.planning import plan_runs
from monitoring.pipeline.runner import run_pipeline
from monitoring.registry import promotion
from monitoring.store import alerts, metrics, users
from monitoring.store.users import Role, User
from tests.commands import read_export
from tests.intake.harness import IntakeHarness, make_case, make_dictionary

MONITOR_FROM, FIRST_DATE, SECOND_DATE = date(2019, 4, 1), date(2019, 6, 30), date(2019, 7, 5)
MODEL = {"outcome": "death", "kind": "column", "column": "risk"}
MODELS = {"benchmark": MODEL | {"benchmark": True}, "other": MODEL}
DEATH_RATES = {"A": 0.45, "B": 0.45} | dict.fromkeys("CDEFGHIJKL", 0.08)


def run_until(registry, as_of):
    return run_pipeline(registry.store, as_of, reports=False)


def get_standings(registry, *options):
    table = read_export(registry.workspace.root, "standings", *options)
    return table[table["as_of"] == table["as_of"].max()].set_index("hospital")


def list_hospital_alarms(registry, **filters):
    with registry.store.begin_read() as db:
        incidents = alerts.list_incidents(db, open_only=True, **filters)
    return [incident for incident in incidents if incident.cause == "hospital" and incident.alarmed]


@pytest.fixture
def registry(tmp_path):
    """A monitored registry in which the hospitals A and B have too many deaths."""
    registry, rng = IntakeHarness(tmp_path), np.random.default_rng(0)
    registry.replace_settings(models=MODELS, monitor_from=MONITOR_FROM)
    days = np.arange("2019-01-01", "2019-07-01", dtype="datetime64[D]")
    rows = [
        make_case(f"{site}{day}", site=site, day=day, age=rng.integers(40, 90), risk=0.08)
        | {"died": int(rng.random() < rate)}
        for site, rate in DEATH_RATES.items()
        for day in days
    ]
    registry.submit_content(rows, FIRST_DATE)
    run_until(registry, FIRST_DATE)
    return registry


def test_merger_carries_history_incidents_logins_and_routes(registry):
    standings, alarms = get_standings(registry), list_hospital_alarms(registry)
    assert {alarm.hospital for alarm in alarms} == {"A", "B"}
    with registry.store.begin_write() as db:
        users.add_user(db, User("lead", Role.LEAD, "A"), "no password")
    evidence = VariableEvidence(affected_hospitals=("A", "B", "C"))
    shared_fault = Finding(FindingKind.CODING, Severity.WATCH, "", evidence=evidence)
    report_finding(registry.store, shared_fault, FIRST_DATE)
    hospitals = {"AB": {"former_codes": ["A", "B"]}}
    registry.replace_settings(hospitals=hospitals)
    run_until(registry, SECOND_DATE)

    (alarm,) = list_hospital_alarms(registry, hospital="AB")
    assert (alarm.id, alarm.last_seen) == (alarms[0].id, SECOND_DATE)
    assert list_hospital_alarms(registry) == [alarm]
    assert list_hospital_alarms(registry, as_of=FIRST_DATE) == alarms
    merged_standings = get_standings(registry)
    assert not {"A", "B"} & set(merged_standings.index)
    assert merged_standings["n"]["AB"] == standings["n"][["A", "B"]].sum()
    assert get_standings(registry, "--as-of", FIRST_DATE).equals(standings)
    with registry.store.begin_read() as db:
        assert [user.hospital for user in users.list_users(db)] == ["AB"]
        (incident,) = (item for item in alerts.list_incidents(db) if not item.is_monitored)
        assert incident.finding.affected_hospitals == ["AB", "C"]
        monthly_counts = metrics.load_monthly_counts(db, "benchmark", MONITOR_FROM)
    case_counts = monthly_counts.groupby("hospital")["n"].sum()
    assert case_counts[["A", "B", "AB"]].tolist() == [0, 0, 2 * case_counts["C"]]
    registry.replace_settings(alerts={"leads": {"A": "mailto://user:secret@example.org"}})
    assert resolve_routes(registry.workspace, Audience.LEAD, "AB").usable_routes


def test_new_exclusion_reaches_stored_cases_at_next_run(registry):
    registry.replace_dictionary(make_dictionary(exclusions={"Over 80": "age > 80"}))
    summary = run_until(registry, SECOND_DATE)
    assert "under the edited dictionary" in summary.batch_results[0].summary
    table = registry.export_cases()
    assert table["age"].max() == 80
    assert get_standings(registry)["n"].sum() == (table["day"] < "2019-06").sum()


def test_edits_that_would_silently_stop_or_continue_monitoring_are_refused(registry):
    for monitor_from in (date(2091, 4, 1), date(2019, 7, 1)):
        registry.replace_settings(monitor_from=monitor_from)
        with pytest.raises(ConfigurationError, match=f"monitor_from is {monitor_from}"):
            plan_runs(registry.store, SECOND_DATE)
    registry.replace_settings(monitor_from=MONITOR_FROM, models={"benchmark": MODELS["benchmark"]})
    with pytest.raises(ConfigurationError, match=r"\[models.other\].*models retire other"):
        plan_runs(registry.store, SECOND_DATE)
    promotion.retire_model(registry.store, "other", "operator")
    assert plan_runs(registry.store, SECOND_DATE).work.model_names == ["benchmark"]
    registry.replace_dictionary(make_dictionary(hospital="centre"))
    with pytest.raises(ConfigurationError, match="`hospital` was 'site'"):
        plan_runs(registry.store, SECOND_DATE)
