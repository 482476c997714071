from datetime import date

import numpy as np

from monitoring.domain.cohort import HOSPITAL
from monitoring.domain.findings import Cause, IncidentKey, Scope, Verdict
from monitoring.domain.settings import Settings
from monitoring.surveillance.assessment import Surveillance
from tests.cohorts import make_cohort
from tests.surveillance.data_factories import (
    get_alarm_keys,
    make_clean_cases,
    make_month_mask,
    make_random_mask,
    run_data_monitor,
)
from tests.surveillance.factories import get_standing, make_since_mask, resample_outcomes

UNREPORTED_DEATHS_ALARMS = [("missing-outcomes", "H04", "died")]
MARCH_END = date(2018, 3, 31)


def make_unreported_deaths(recorded_value=np.nan, start=date(2018, 1, 1), hospital="H04"):
    cases = make_clean_cases()
    cases.loc[make_since_mask(cases, start, hospital) & (cases["died"] == 1), "died"] = (
        recorded_value
    )
    return cases


def test_blank_deaths_raise_alarm_within_three_months_at_most_hospitals():
    alarm_count = 0
    for hospital in make_clean_cases()[HOSPITAL].cat.categories:
        data_findings = run_data_monitor(make_unreported_deaths(hospital=hospital), MARCH_END)
        assert all(
            finding.hospital == hospital and "unreported deaths" in finding.summary
            for finding in data_findings
        )
        alarm_count += get_alarm_keys(data_findings) == [("missing-outcomes", hospital, "died")]
    assert alarm_count >= 15  # of 20; a few hospitals have almost no deaths


def test_hospital_with_unreported_deaths_has_incomplete_verdict():
    assessment = Surveillance(Settings()).assess_cohort(make_cohort(make_unreported_deaths()))
    assert get_standing(assessment, "H04")["verdict"] == Verdict.INCOMPLETE


def test_deaths_recorded_as_survival_raise_alarm_within_year():
    assert get_alarm_keys(run_data_monitor(make_unreported_deaths(0.0))) == UNREPORTED_DEATHS_ALARMS


def test_hospital_with_no_reported_deaths_raises_alarm():
    assert (
        get_alarm_keys(run_data_monitor(make_unreported_deaths(0.0, date.min)))
        == UNREPORTED_DEATHS_ALARMS
    )


def test_halved_odds_raise_no_data_alarm():
    cases = make_clean_cases()
    assert (
        get_alarm_keys(
            run_data_monitor(
                resample_outcomes(cases, make_since_mask(cases, date(2017, 1, 1), "H04"), 0.5)
            )
        )
        == []
    )


def test_outcomes_within_follow_up_are_pending_and_not_missing():
    cases = make_clean_cases()
    cases.loc[make_since_mask(cases, date(2018, 3, 2)), "died"] = np.nan
    assert run_data_monitor(cases, MARCH_END) == []


def test_nationally_late_outcomes_raise_no_hospital_alarm():
    cases = make_clean_cases()
    cases.loc[
        make_month_mask(cases, "2018-02") & make_random_mask(cases, cases["risk"] * 1.5), "died"
    ] = np.nan
    assert get_alarm_keys(run_data_monitor(cases, MARCH_END)) == []


def test_single_missing_outcome_raises_no_finding():
    cases = make_clean_cases()
    cases.loc[cases["risk"][make_month_mask(cases, "2018-02", "H04")].idxmax(), "died"] = np.nan
    assert run_data_monitor(cases, MARCH_END) == []


def test_constant_missing_outcome_rate_raises_no_alarm():
    cases = make_clean_cases()
    cases.loc[make_random_mask(cases, np.where(cases[HOSPITAL] == "H04", 0.2, 0.002)), "died"] = (
        np.nan
    )
    assert get_alarm_keys(run_data_monitor(cases)) == []


def test_risk_dependent_missing_rate_with_complete_first_months_raises_no_alarm():
    cases = make_clean_cases()
    missing_mask = make_since_mask(cases, date(2016, 3, 1), "H04") & make_random_mask(
        cases, np.sqrt(cases["risk"]) / 4
    )
    cases.loc[missing_mask, "died"] = np.nan
    assert get_alarm_keys(run_data_monitor(cases)) == []


def test_stopped_outcome_reporting_raises_one_hospital_or_national_alarm():
    for hospital in ("H04", ""):
        cases = make_clean_cases()
        cases.loc[make_since_mask(cases, hospital=hospital), "died"] = np.nan
        assert get_alarm_keys(run_data_monitor(cases, date(2018, 2, 28))) == [
            ("missing-outcomes", hospital, "died")
        ]


def test_missing_outcome_alarm_recurs_after_resolution():
    restarts = {IncidentKey(Cause.DATA, Scope.for_hospital("H04"), "died"): MARCH_END}
    assert (
        get_alarm_keys(run_data_monitor(make_unreported_deaths(), date(2018, 4, 15), restarts))
        == []
    )
    assert (
        get_alarm_keys(run_data_monitor(make_unreported_deaths(), restarts=restarts))
        == UNREPORTED_DEATHS_ALARMS
    )
