"""Surgeons' verdicts and alarms. benchmarks/analysis.py measures the false-alarm rate."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from monitoring.domain.cohort import DATE, HOSPITAL
from monitoring.domain.dictionary import Dictionary, Field, Outcome
from monitoring.domain.findings import Finding, FindingKind, Scope, Severity, Verdict
from monitoring.domain.settings import Settings
from monitoring.registry.benchmark_inputs import list_ineligible_inputs
from monitoring.surveillance.assessment import Surveillance
from monitoring.surveillance.event_counts import apply_odds_ratio
from monitoring.surveillance.hospitals import comparison
from monitoring.surveillance.hospitals.standings import Standings
from monitoring.surveillance.local_fit.findings import LINKAGE, LOCAL_FIT
from monitoring.surveillance.local_fit.qualification import CAVEAT, qualify_verdicts
from monitoring.surveillance.monitors.surgeon_outcomes import SurgeonOutcomeMonitor
from monitoring.surveillance.subgroups import Subgroups
from monitoring.surveillance.surgeons.standings import (
    SurgeonStandings,
    build_surgeon_cohort,
    collect_surgeon_results,
)
from tests import cohorts
from tests.analysis.factories import DICTIONARY, make_cases, make_cohort
from tests.commands import read_export, run_cli
from tests.surveillance.factories import START, make_since_mask, resample_outcomes


@pytest.fixture(scope="module")
def cases():
    """Surgeon H01-1 operates at H01 and H02."""
    cases = make_cases(16_000, 8)
    cases.loc[cases["surgeon"] == "H02-5", "surgeon"] = "H01-1"
    return cases


def assess_surgeons(cases, **options):
    """Return the surgeons' table by code, their findings, and the whole assessment."""
    settings = Settings(surveillance={"surgeon_false_alarms_per_year": 0.02})
    assessment = Surveillance(settings).assess_cohort(make_cohort(cases), **options)
    table, _ = collect_surgeon_results(assessment.surgeon_standings)
    findings = [f for f in assessment.findings if f.kind == FindingKind.SURGEON_OUTCOMES]
    return table.set_index("surgeon"), findings, assessment


def add_excess(cases, hospital):
    mask = make_since_mask(cases, hospital=hospital) & (cases["surgeon"] == "H01-1")
    return resample_outcomes(cases, mask, 25)


def test_surgeons_add_up_to_hospitals(cases):
    table, findings, assessment = assess_surgeons(cases)
    assert not findings
    assert table.loc["H01-1", "hospital"] == "H01; H02"
    columns = ["n", "observed", "expected"]
    assert table[columns].sum().tolist() == pytest.approx(assessment.standings[columns].sum())


def test_finding_counts_only_the_responsible_hospitals_cases(cases):
    cases = add_excess(cases, "H02")
    table, (finding,), _ = assess_surgeons(cases)
    assert table.loc["H01-1", "verdict"] == Verdict.ALARM
    assert (finding.scope, finding.hospital) == (Scope.for_surgeon("H01-1"), "H02")
    is_local = make_since_mask(cases, finding.since, "H02") & (cases["surgeon"] == "H01-1")
    deaths = cases.loc[is_local & (cases[DATE] <= "2018-11-30"), "died"]
    assert (finding.evidence.cusum, finding.evidence.oe) == (None, None)
    assert finding.evidence.period_counts.case_count == len(deaths)
    assert (finding.evidence.case_count, finding.evidence.observed) == (len(deaths), deaths.sum())


def test_excess_at_another_hospital_does_not_update_the_open_incident(cases):
    _, (first_finding,), _ = assess_surgeons(add_excess(cases, "H01"))
    _, (finding,), _ = assess_surgeons(add_excess(cases, "H02"), open_findings=[first_finding])
    assert (first_finding.hospital, finding.hospital) == ("H01", "H02")
    assert finding.incident_key != first_finding.incident_key


def test_resolving_restarts_the_surgeons_cusum(cases):
    cases = add_excess(cases, "H01")
    _, (finding,), _ = assess_surgeons(cases)
    table, findings, _ = assess_surgeons(cases, restarts={finding.incident_key: date(2018, 12, 1)})
    assert not findings
    assert table.loc["H01-1", "cusum"] == 0


def test_resolving_a_complication_alarm_keeps_the_surgeons_evidence_on_deaths(cases):
    def list_alarms(cases, restarts=None):
        is_affected = make_since_mask(cases) & (cases["surgeon"] == "H03-1")
        cohort = make_cohort(
            cases.assign(bleed=resample_outcomes(cases, is_affected, 25, 2)["died"])
        )
        outcomes = DICTIONARY.outcomes | {"bleeding": Outcome(field="bleed")}
        model = replace(cohort.models["risk"], name="bleeding", outcome="bleeding")
        cohort = replace(
            cohort,
            dictionary=DICTIONARY.model_copy(update={"outcomes": outcomes}),
            models={**cohort.models, "bleeding": model},
        )
        findings = Surveillance(Settings()).assess_cohort(cohort, restarts).findings
        return [finding for finding in findings if finding.scope == Scope.for_surgeon("H03-1")]

    (bleeding_alarm,) = list_alarms(cases)
    cases = resample_outcomes(cases, make_since_mask(cases) & (cases["surgeon"] == "H03-1"), 25)
    (death_alarm,) = list_alarms(cases)
    assert (bleeding_alarm.outcomes, death_alarm.outcomes) == (["bleeding"], ["death", "bleeding"])
    assert bleeding_alarm.incident_key == death_alarm.incident_key
    (alarm,) = list_alarms(cases, {bleeding_alarm.restart_key: date(2018, 12, 1)})
    assert alarm.outcomes == ["death"]
    assert not list_alarms(cases, {death_alarm.restart_key: date(2018, 12, 1)})


def test_even_hospital_excess_raises_no_surgeon_alarm(cases):
    cases = resample_outcomes(cases, make_since_mask(cases, hospital="H03"), 14)
    table, findings, _ = assess_surgeons(cases)
    assert not findings
    assert table["reason"].str.contains("Colleagues have a similar excess").sum() >= 2


def test_deaths_without_a_surgeon_earn_no_favourable_verdict(cases):
    is_hidden = (cases["surgeon"] == "H03-1") & (cases["died"] == 1)
    table, _, _ = assess_surgeons(cases.assign(surgeon=cases["surgeon"].mask(is_hidden)))
    assert table.loc["H03-1", "verdict"] == Verdict.INCOMPLETE
    assert not table.loc["H03-1", "is_reliable"]
    assert "" not in table.index


def build_surgeon_standings(cases, faults=(), fit_findings=(), restarts=None):
    """The hospitals' budget is so small that only the surgeon signals."""
    cohort, settings = make_cohort(cases), Settings()
    hospitals = Standings(
        comparison.HospitalComparison(cohort, "death", settings, restarts, alarms_per_year=1e-9),
        faults,
    )
    qualify_verdicts(hospitals, fit_findings)
    surgeon_cohort = build_surgeon_cohort(cohort)
    return SurgeonStandings(hospitals, surgeon_cohort, settings, restarts or {}, [], 0.02)


def make_hospital_alarm(kind, **values):
    return Finding(kind, Severity.ALARM, "", Scope.for_hospital("H03"), since=START, **values)


@pytest.fixture(scope="module")
def undercoded_cases(cases):
    """Surgeon H03-1 has high-risk patients, whose recorded risks are too low from START."""
    surgeon_mask = (cases["surgeon"] == "H03-1").to_numpy()
    true_risk = np.where(surgeon_mask, apply_odds_ratio(cases["risk"], 12), cases["risk"])
    return resample_outcomes(cases, surgeon_mask, 12).assign(
        risk=np.where(make_since_mask(cases), cases["risk"], true_risk)
    )


@pytest.mark.parametrize(
    ("kind", "values", "alarm_count"),
    [
        (FindingKind.CODING, {"subject": "urgency"}, 0),
        (LINKAGE.name, {"outcome": "death"}, 0),
        (FindingKind.CODING, {"subject": "bleed"}, 1),
    ],
)
def test_only_a_relevant_data_alarm_explains_a_surgeons_signal(
    undercoded_cases, kind, values, alarm_count
):
    standings = build_surgeon_standings(undercoded_cases, [make_hospital_alarm(kind, **values)])
    assert len(standings.alarms) == alarm_count


def test_poor_local_fit_qualifies_a_surgeons_alarm(undercoded_cases):
    fit_alarm = make_hospital_alarm(LOCAL_FIT.name, outcome="death", model="risk")
    (finding,) = build_surgeon_standings(undercoded_cases, fit_findings=[fit_alarm]).alarms
    assert finding.summary.endswith(CAVEAT)


def test_surgeon_is_better_only_after_each_hospitals_data_check(cases):
    cases = cases.assign(died=cases["died"].mask(cases["surgeon"] == "H01-1", 0))

    def get_result(checks):
        restarts = {check.incident_key: date(2018, 12, 1) for check in checks}
        standings = build_surgeon_standings(cases, restarts=restarts)
        verdict = standings.build_table().set_index("surgeon").loc["H01-1", "verdict"]
        return verdict, standings.build_check_findings()

    verdict, checks = get_result([])
    assert (verdict, [check.hospital for check in checks]) == (Verdict.INCOMPLETE, ["H01", "H02"])
    assert "H01-1" not in str(checks)
    assert get_result(checks[:1]) == (Verdict.INCOMPLETE, checks[1:])
    assert get_result(checks) == (Verdict.BETTER, [])


def test_surgeons_incident_continues_when_the_hospital_is_renamed(cases):
    cases = add_excess(cases, "H01")
    _, (first_finding,), _ = assess_surgeons(cases)
    renamed_cases = cases.assign(
        **{HOSPITAL: cases[HOSPITAL].cat.rename_categories({"H01": "H00"})}
    )
    open_findings = [first_finding.rename_hospitals({"H01": "H00"})]
    _, (finding,), _ = assess_surgeons(renamed_cases, open_findings=open_findings)
    assert (finding.hospital, finding.incident_key) == ("H00", first_finding.incident_key)


def test_surgeons_have_a_separate_budget(cases):
    settings, cohort = Settings().surveillance, make_cohort(cases)
    share = SurgeonOutcomeMonitor.budget_share
    assert share.compute_allowance(cohort, settings) == pytest.approx(39 / 200)
    plain_cohort = replace(cohort, dictionary=DICTIONARY.model_copy(update={"surgeon": None}))
    assert comparison.BUDGET_SHARE.compute_allowance(
        cohort, settings
    ) == comparison.BUDGET_SHARE.compute_allowance(plain_cohort, settings)


def test_surgeon_fields_reach_no_model_subgroup_or_data_monitor(cases):
    content = DICTIONARY.model_dump()
    content["fields"] |= {
        "surgeon": Field(type="category", subgroup=True, predictor=True, protected=True),
        "is_locum": Field(type="boolean", derive='surgeon == "LOCUM"', predictor=True),
    }
    dictionary = Dictionary(**content)
    assert dictionary.get_predictors("pre") == cohorts.DICTIONARY.get_predictors("pre")
    is_replaced = make_since_mask(cases, hospital="H04")
    cases = cases.assign(
        surgeon=pd.Categorical(np.where(is_replaced, "LOCUM", cases["surgeon"])),
        is_locum=is_replaced.astype(float),
    )
    cohort = replace(make_cohort(cases), dictionary=dictionary)
    assert list(list_ineligible_inputs(["age", "is_locum"], cohort)) == ["is_locum"]
    assert {"surgeon", "is_locum"}.isdisjoint(g.variable for g in Subgroups(cohort).definitions)
    assert "locum" not in str(Surveillance(Settings()).assess_cohort(cohort).findings).lower()


def test_exports_name_the_surgeon(shared_workspace):
    surgeons, standings = (read_export(shared_workspace, n) for n in ("surgeons", "standings"))
    assert list(surgeons) == [*standings, "surgeon"]
    assert set(surgeons["as_of"]) == set(standings["as_of"])
    alarms = read_export(shared_workspace, "alerts").dropna(subset="surgeon")
    assert alarms[["hospital", "surgeon", "severity"]].to_numpy().tolist() == [
        ["H01", "H01-1", "alarm"]
    ]


def test_uk_centre_is_one_hospital_with_seven_surgeons(shared_data, tmp_path):
    operations = pd.read_csv(shared_data / "uk_cardiac_surgery.csv").assign(centre="UK")
    operations.to_csv(tmp_path / "operations.csv", index=False)
    run_cli(
        *("audit", tmp_path / "operations.csv", "-w", tmp_path / "audit", "--no-reports"),
        *("--id", "operation", "--hospital", "centre", "--surgeon", "surgeon", "--date", "date"),
        *("--outcome", "died", "--risk", "risk", "--monitor-from", "1994-01-01"),
    )
    surgeons = read_export(tmp_path / "audit", "surgeons")
    assert set(surgeons["surgeon"]) == set(range(1, 8))
    # Steiner and colleagues' CUSUM also signals for surgeon 2.
    alarms = read_export(tmp_path / "audit", "alerts").query("severity == 'alarm'")
    assert alarms[["hospital", "surgeon"]].to_numpy().tolist() == [["UK", 2]]
