from datetime import date

import numpy as np
import pytest

from monitoring.domain.cohort import DATE, HOSPITAL
from monitoring.domain.findings import Verdict
from monitoring.domain.months import get_month
from monitoring.domain.settings import Settings
from monitoring.surveillance.assessment import Surveillance
from monitoring.surveillance.data import completeness, missing_by_variable
from tests.cohorts import make_cases, make_cohort
from tests.surveillance.data_factories import (
    get_alarm_keys,
    make_clean_cases,
    make_month_mask,
    make_random_mask,
    run_data_monitor,
)
from tests.surveillance.factories import get_standing, make_since_mask

FEBRUARY_ALARMS = [("submission", "H02", "submission 2018-02")]
MARCH_END = date(2018, 3, 31)


def make_cases_without_february(share=1.0, hospital="H02"):
    cases = make_clean_cases()
    return cases[~(make_month_mask(cases, "2018-02", hospital) & make_random_mask(cases, share))]


def test_missing_submission_gives_incomplete_verdict():
    cohort = make_cohort(make_cases_without_february(), MARCH_END)
    assessment = Surveillance(Settings()).assess_cohort(cohort)
    assert get_alarm_keys(assessment.findings) == FEBRUARY_ALARMS
    assert get_standing(assessment, "H02")["verdict"] == Verdict.INCOMPLETE
    table = completeness(cohort, Settings())
    incomplete_rows = table[~table["state"].isin(["received", "not due"])]
    assert incomplete_rows[["hospital", "month", "state"]].to_numpy().tolist() == [
        ["H02", get_month(date(2018, 2, 1)), "absent"]
    ]


def test_missing_submission_raises_no_finding_during_grace_period():
    assert run_data_monitor(make_cases_without_february(), date(2018, 3, 2)) == []


def test_large_volume_drop_raises_alarm_and_small_drop_does_not():
    assert (
        get_alarm_keys(run_data_monitor(make_cases_without_february(0.75), MARCH_END))
        == FEBRUARY_ALARMS
    )
    assert run_data_monitor(make_cases_without_february(0.3), MARCH_END) == []


def test_nationally_missing_month_raises_one_alarm():
    data_findings = run_data_monitor(make_cases_without_february(hospital=None), MARCH_END)
    assert get_alarm_keys(data_findings) == [("submission", "", "submission 2018-02")]


def test_old_submission_gap_is_reported_and_does_not_mask_new_gap():
    cases = make_cases_without_february()
    data_findings = run_data_monitor(cases[~make_month_mask(cases, "2018-11", "H02")])
    assert [finding.subject for finding in data_findings] == [
        "submission 2018-02",
        "submission 2018-11",
    ]
    assert get_alarm_keys(data_findings) == [("submission", "H02", "submission 2018-11")]


def test_consecutive_missing_months_are_one_incident_that_recurs_after_resolution():
    cases = make_clean_cases()
    cases = cases[~make_since_mask(cases, date(2018, 2, 1), "H02")]
    [incident_key] = {
        finding.incident_key
        for month in (3, 6, 12)
        for finding in run_data_monitor(cases, date(2018, month, 28))
    }
    assert run_data_monitor(cases, MARCH_END, {incident_key: MARCH_END}) == []
    assert (
        get_alarm_keys(run_data_monitor(cases, restarts={incident_key: MARCH_END}))
        == FEBRUARY_ALARMS
    )


def test_lower_volume_becomes_baseline_after_one_year():
    cases = make_clean_cases()
    cases = cases[~(make_since_mask(cases, date(2017, 2, 1), "H02") & make_random_mask(cases, 0.7))]
    assert get_alarm_keys(run_data_monitor(cases, date(2017, 4, 30))) == [
        ("submission", "H02", "submission 2017-02")
    ]
    assert run_data_monitor(cases) == []


def test_submissions_are_expected_only_between_opening_and_closing_dates():
    cases = make_clean_cases()
    cases = cases[~make_since_mask(cases, date(2018, 2, 1), "H02")]
    cases = cases[(cases[HOSPITAL] != "H03") | make_since_mask(cases, date(2018, 1, 25))]
    hospitals = {"H02": {"closed": date(2018, 2, 1)}, "NEW": {"opened": date(2018, 6, 1)}}
    data_findings = run_data_monitor(cases, settings=Settings(hospitals=hospitals))
    assert get_alarm_keys(data_findings) == [("submission", "NEW", "submission 2018-06")]


def test_empty_months_at_low_volume_hospitals_raise_no_finding():
    assert run_data_monitor(make_cases(1500)) == []


def test_missing_value_table_matches_direct_count():
    cases = make_clean_cases()
    cases.loc[
        make_random_mask(cases, np.where(cases[HOSPITAL] == "H02", 0.4, 0.05)), ["age", "died"]
    ] = np.nan
    table = missing_by_variable(make_cohort(cases)).set_index(["hospital", "variable"])
    year_cases = cases[make_since_mask(cases)]
    hospital_cases = year_cases[year_cases[HOSPITAL] == "H02"]
    assert table.loc[("H02", "age"), "share"] == pytest.approx(hospital_cases["age"].isna().mean())
    assert table.loc[("H02", "age"), "national_share"] == pytest.approx(
        year_cases["age"].isna().mean()
    )
    due_cases = year_cases[year_cases[DATE] <= "2018-12-01"]
    assert table.loc[("", "died"), "missing"] == due_cases["died"].isna().sum()
    assert table.xs("H02")["share"].is_monotonic_decreasing


def test_no_cases_give_empty_tables():
    cohort = make_cohort(make_cases(0))
    assert completeness(cohort, Settings()).empty
    assert missing_by_variable(cohort).empty
