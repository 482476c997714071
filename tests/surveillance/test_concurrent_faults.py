"""Concurrent faults must not mask each other or cause a wrong hospital verdict."""

from dataclasses import replace
from datetime import date

import numpy as np
import pytest

from monitoring.domain.cohort import HOSPITAL, REVISION
from monitoring.domain.dictionary import Dictionary, Field
from monitoring.domain.findings import (
    NATIONAL_SCOPE,
    Cause,
    Finding,
    FindingKind,
    IncidentKey,
    Scope,
    Severity,
)
from monitoring.domain.findings.evidence import VariableEvidence
from monitoring.domain.settings import Settings
from monitoring.surveillance.assessment import Surveillance
from monitoring.surveillance.data.grouping import merge_findings
from tests.cohorts import DICTIONARY, make_cases, make_cohort
from tests.surveillance.data_factories import (
    convert_creatinine_to_mg_dl,
    get_alarm_keys,
    make_clean_cases,
    make_month_mask,
    make_random_mask,
    run_data_monitor,
)
from tests.surveillance.factories import (
    START,
    get_standing,
    list_alarms,
    make_since_mask,
    resample_outcomes,
    run_assessment,
)


def run_all_monitors(cases, **date_options):
    return Surveillance(Settings()).assess_cohort(make_cohort(cases, **date_options))


def make_first_hospitals_mask(cases, hospital_count):
    return (cases[HOSPITAL].cat.codes < hospital_count).to_numpy()


def inject_unit_fault(cases, hospital_count):
    # Exclude H05: it has a chance excess of deaths that correcting the data would not remove.
    selected_mask = (
        make_since_mask(cases)
        & make_first_hospitals_mask(cases, hospital_count)
        & (cases[HOSPITAL] != "H05")
    )
    return convert_creatinine_to_mg_dl(cases, selected_mask).assign(
        risk=cases["risk"] * np.where(selected_mask, 0.2, 1)
    )


def test_shared_data_fault_raises_no_hospital_alarm():
    cases = make_clean_cases()
    assessment = run_all_monitors(inject_unit_fault(cases, 7))
    assert list_alarms(assessment) == [("data", "creatinine")]
    assert assessment.standings["reason"].str.contains("data fault").sum() >= 3
    assert "excess of deaths" in assessment.findings[0].summary


def test_shared_data_fault_does_not_suppress_true_hospital_alarm():
    cases = resample_outcomes(
        make_clean_cases(), make_since_mask(make_clean_cases(), hospital="H03"), 3
    )
    assessment = run_all_monitors(inject_unit_fault(cases, 10))
    assert [name for cause, name in list_alarms(assessment) if cause == "hospital"] == ["H03"]


def test_shared_unreported_deaths_give_incomplete_verdicts():
    cases = make_clean_cases()
    unreported_mask = make_since_mask(cases, date(2017, 6, 1)) & make_first_hospitals_mask(cases, 6)
    assessment = run_all_monitors(cases.assign(died=cases["died"].mask(unreported_mask, 0)))
    assert ("data", "died") in list_alarms(assessment)
    assert set(assessment.standings["verdict"][:6]) == {"data incomplete"}


def test_widely_missing_month_gives_incomplete_verdicts_to_affected_hospitals():
    cases = make_clean_cases()
    absent_mask = make_month_mask(cases, "2018-09") & make_first_hospitals_mask(cases, 15)
    assessment = run_all_monitors(cases[~absent_mask])
    assert list_alarms(assessment) == [("data", "submission 2018-09")]
    assert list(assessment.standings["verdict"] == "data incomplete") == [True] * 15 + [False] * 5


def test_old_national_fault_does_not_mask_new_hospital_fault():
    cases = make_clean_cases()
    cases.loc[
        make_since_mask(cases, date(2017, 3, 1)) & make_random_mask(cases, 0.4), "creatinine"
    ] = np.nan
    data_findings = run_data_monitor(
        convert_creatinine_to_mg_dl(cases, make_since_mask(cases, hospital="H03"))
    )
    assert set(get_alarm_keys(data_findings)) == {
        ("missing-values", "", "creatinine"),
        ("units", "H03", "creatinine"),
    }


def test_resolving_accepts_a_unit_that_several_hospitals_have_always_used():
    cases = make_clean_cases()
    convert_creatinine_to_mg_dl(cases, make_first_hospitals_mask(cases, 5))
    assert get_alarm_keys(run_data_monitor(cases)) == [("units", "", "creatinine")]
    restarts = {IncidentKey(Cause.DATA, NATIONAL_SCOPE, "creatinine"): date(2018, 6, 30)}
    assert get_alarm_keys(run_data_monitor(cases, restarts=restarts)) == []


def test_an_alarm_is_not_lost_when_it_is_merged_with_watches():
    def make_missing_values_finding(hospital, variable, severity, z):
        finding_fields = {
            "scope": Scope.for_hospital(hospital),
            "subject": variable,
            "since": START,
        }
        return Finding(
            FindingKind.MISSING_VALUES,
            severity,
            "",
            evidence=VariableEvidence(cases_since=100),
            **finding_fields,
        ), z

    scored_findings = [
        make_missing_values_finding("H01", "age", Severity.ALARM, 9),
        make_missing_values_finding("H02", "creatinine", Severity.ALARM, 8),
        make_missing_values_finding("H02", "age", Severity.WATCH, 4),
        make_missing_values_finding("H02", "female", Severity.WATCH, 4),
    ]
    findings = merge_findings(scored_findings, DICTIONARY, 20)
    assert ("missing-values", "H02", "several variables missing") in get_alarm_keys(findings)


@pytest.mark.parametrize("later", [range(11, 13), range(11, 45)])
def test_unobserved_category_levels_do_not_change_findings(later):
    cases = make_cases(30_000, 10)
    codes = cases[REVISION] % 11
    codes = codes.mask(make_since_mask(cases, hospital="H03") & make_random_mask(cases, 0.5), 0)
    cases = resample_outcomes(cases, make_since_mask(cases) & (codes == 5), 4)
    fields = {
        name: field.model_copy(update={"subgroup": False})
        for name, field in DICTIONARY.fields.items()
    }
    fields["ward"] = Field(type="category", new_levels=True)
    dictionary = Dictionary(**DICTIONARY.model_dump(exclude_unset=True) | {"fields": fields})

    def assess_with_ward(ward):
        cohort = replace(make_cohort(cases.assign(ward=ward)), dictionary=dictionary)
        return Surveillance(Settings()).assess_cohort(cohort)

    ward = codes.astype(str).astype("category")
    baseline_assessment = assess_with_ward(ward)
    assert {("data", "H03"), ("model", "ward = 5")} <= set(list_alarms(baseline_assessment))
    assert (
        assess_with_ward(ward.cat.add_categories(list(map(str, later)))).findings
        == baseline_assessment.findings
    )


def test_constantly_missing_survivor_outcomes_raise_data_alarm():
    cases = make_clean_cases()
    missing_mask = (cases[HOSPITAL] == "H03") & (cases["died"] == 0) & make_random_mask(cases, 0.7)
    assessment = run_all_monitors(cases.assign(died=cases["died"].mask(missing_mask)))
    assert list_alarms(assessment) == [("data", "H03")]
    assert get_standing(assessment, "H03")["verdict"] == "watch"


def test_hospital_is_evaluated_on_observed_outcomes_after_data_incident_resolution():
    cases = make_clean_cases()
    missing_mask = (cases[HOSPITAL] == "H03") & (cases["died"] == 0) & make_random_mask(cases, 0.7)
    restarts = {IncidentKey(Cause.DATA, Scope.for_hospital("H03"), "died"): date(2018, 11, 30)}
    assessment = run_assessment(
        cases.assign(died=cases["died"].mask(missing_mask)), restarts=restarts
    )
    assert list_alarms(assessment) == [("hospital", "H03")]


def test_nationally_missing_outcomes_do_not_suppress_hospital_alarm():
    cases = resample_outcomes(
        make_clean_cases(), make_since_mask(make_clean_cases(), hospital="H03"), 2.6
    )
    missing_mask = (cases["died"] == 0) & make_random_mask(cases, 0.6)
    assert ("hospital", "H03") in list_alarms(
        run_assessment(cases.assign(died=cases["died"].mask(missing_mask)))
    )
