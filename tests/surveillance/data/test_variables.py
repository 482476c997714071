from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from monitoring.domain.cohort import DATE, HOSPITAL, REVISION
from monitoring.domain.dictionary import Field
from monitoring.domain.findings import Cause, IncidentKey, Scope, Severity
from monitoring.domain.months import get_last_day, get_month
from monitoring.domain.settings import Settings
from monitoring.surveillance.attribution import affects_model
from monitoring.surveillance.data.aggregates import MonthlyAggregator
from monitoring.surveillance.data.units import describe_unit_conversion
from monitoring.surveillance.monitor import MonitorContext
from monitoring.surveillance.monitors.data_faults import DataMonitor
from tests.cohorts import DICTIONARY, make_cases, make_cohort
from tests.surveillance.data_factories import (
    FALSE_ALARM_BUDGET,
    JANUARY_END,
    convert_creatinine_to_mg_dl,
    get_alarm_keys,
    make_clean_cases,
    make_month_mask,
    make_random_mask,
    run_data_monitor,
)
from tests.surveillance.factories import make_since_mask

CREATININE_ALARMS = [("units", "H03", "creatinine")]


def make_cohort_with_field(cases, field, values, as_of=date(2018, 12, 31)):
    dictionary = DICTIONARY.model_copy(update={"fields": DICTIONARY.fields | {"extra": field}})
    return replace(make_cohort(cases.assign(extra=values), as_of), dictionary=dictionary)


def test_unit_change_raises_alarm_at_first_run():
    cases = make_clean_cases()
    [finding] = run_data_monitor(
        convert_creatinine_to_mg_dl(cases, make_since_mask(cases, hospital="H03")), JANUARY_END
    )
    assert get_alarm_keys([finding]) == CREATININE_ALARMS
    assert finding.since == date(2018, 1, 1)
    assert "µmol/L to mg/dL" in finding.summary


@pytest.mark.parametrize("share", [0.05, 0.5])
def test_partial_unit_change_raises_alarm(share):
    cases = make_clean_cases()
    convert_creatinine_to_mg_dl(
        cases, make_since_mask(cases, hospital="H03") & make_random_mask(cases, share)
    )
    assert get_alarm_keys(run_data_monitor(cases, JANUARY_END)) == CREATININE_ALARMS


def test_hospital_with_constant_different_unit_raises_alarm():
    cases = make_clean_cases()
    assert (
        get_alarm_keys(
            run_data_monitor(convert_creatinine_to_mg_dl(cases, cases[HOSPITAL] == "H03"))
        )
        == CREATININE_ALARMS
    )


def test_numeric_region_code_raises_no_unit_finding():
    cases = make_clean_cases()
    region = np.where(cases[HOSPITAL] == "H03", 1.0, 100.0)
    assert run_data_monitor(make_cohort_with_field(cases, Field(type="number"), region)) == []


def test_isolated_outliers_raise_no_unit_alarm():
    cases = make_clean_cases()
    cases.loc[np.flatnonzero(make_since_mask(cases, hospital="H03"))[:2], "creatinine"] = 1e12
    assert get_alarm_keys(run_data_monitor(cases, JANUARY_END)) == []


def test_a_national_change_of_unit_is_one_alarm():
    cases = make_clean_cases()
    assert get_alarm_keys(
        run_data_monitor(convert_creatinine_to_mg_dl(cases, make_since_mask(cases)), JANUARY_END)
    ) == [("units", "", "creatinine")]


def test_the_same_fault_at_many_hospitals_is_one_alarm():
    cases = make_clean_cases()
    convert_creatinine_to_mg_dl(cases, make_since_mask(cases) & (cases[HOSPITAL].cat.codes < 7))
    assert get_alarm_keys(run_data_monitor(cases, JANUARY_END)) == [("units", "", "creatinine")]


def test_single_hospital_is_compared_with_its_own_history():
    cases = make_cases(3000, hospital_count=1)
    assert get_alarm_keys(
        run_data_monitor(convert_creatinine_to_mg_dl(cases, make_since_mask(cases)), JANUARY_END)
    ) == [("units", "H01", "creatinine")]


def test_fixing_fault_clears_alarm_and_raises_no_new_one():
    cases = make_clean_cases()
    convert_creatinine_to_mg_dl(
        cases, make_since_mask(cases, hospital="H03") & ~make_since_mask(cases, date(2018, 5, 1))
    )
    assert get_alarm_keys(run_data_monitor(cases, date(2018, 4, 30))) == CREATININE_ALARMS
    for month in (5, 8, 12):
        assert get_alarm_keys(run_data_monitor(cases, date(2018, month, 28))) == []


def test_resolution_resets_baseline_for_that_variable_only():
    cases = make_clean_cases()
    convert_creatinine_to_mg_dl(cases, make_since_mask(cases, hospital="H03"))
    cases.loc[make_since_mask(cases, hospital="H03"), "age"] = np.nan
    restarts = {IncidentKey(Cause.DATA, Scope.for_hospital("H03"), "creatinine"): date(2018, 3, 31)}
    assert get_alarm_keys(run_data_monitor(cases, restarts=restarts)) == [
        ("missing-values", "H03", "age")
    ]


def test_over_coding_raises_alarm_within_four_months():
    cases = make_clean_cases()
    cases.loc[make_since_mask(cases, hospital="H05") & make_random_mask(cases, 0.15), "urgency"] = (
        "emergency"
    )
    [finding] = run_data_monitor(cases, date(2018, 4, 30))
    assert get_alarm_keys([finding]) == [("coding", "H05", "urgency")]
    assert '"emergency"' in finding.summary


def test_intraoperative_variable_change_raises_only_watch():
    cases = make_clean_cases()
    field_values = make_random_mask(
        cases, np.where(make_since_mask(cases, hospital="H05"), 0.7, 0.2)
    ).astype(float)
    [finding] = run_data_monitor(
        make_cohort_with_field(cases, Field(type="boolean", phase="intra"), field_values)
    )
    assert (finding.hospital, finding.subject, finding.severity) == ("H05", "extra", Severity.WATCH)


def test_national_case_mix_shift_raises_no_data_finding():
    cases = make_clean_cases()
    cases.loc[make_since_mask(cases), "age"] += 6
    cases.loc[make_since_mask(cases) & make_random_mask(cases, 0.15), "urgency"] = "emergency"
    assert run_data_monitor(cases) == []


def test_several_missing_variables_raise_one_alarm():
    cases = make_clean_cases()
    cases.loc[make_since_mask(cases, hospital="H07"), ["age", "creatinine", "female"]] = np.nan
    [finding] = run_data_monitor(cases, JANUARY_END)
    assert get_alarm_keys([finding]) == [("missing-values", "H07", "several variables missing")]
    assert set(finding.variables) == {"age", "creatinine", "female"}


def test_a_field_first_collected_after_the_reference_is_noted_as_new():
    cases = make_clean_cases()
    values = cases["age"].where(make_since_mask(cases, date(2018, 3, 1)))
    [finding] = run_data_monitor(make_cohort_with_field(cases, Field(type="number"), values))
    assert (finding.severity, finding.hospital, finding.subject) == (Severity.WATCH, "", "extra")
    assert "is new" in finding.summary


def test_three_valued_numeric_field_stays_numeric_with_fourth_value():
    cases = make_clean_cases()
    ejection_fraction = np.random.default_rng(0).choice(
        [30.0, 45, 60], len(cases), p=[0.1, 0.25, 0.65]
    )
    ejection_fraction[make_since_mask(cases, hospital="H03") & (ejection_fraction == 60)] = 59
    assert (
        run_data_monitor(make_cohort_with_field(cases, Field(type="number"), ejection_fraction))
        == []
    )


def test_first_occurrence_of_rare_level_raises_no_finding():
    cases = make_clean_cases()
    cases["urgency"] = cases["urgency"].cat.add_categories("salvage")
    cases.loc[np.flatnonzero(make_since_mask(cases, hospital="H03"))[0], "urgency"] = "salvage"
    assert run_data_monitor(cases, JANUARY_END) == []


def test_constant_share_with_fewer_cases_raises_no_finding():
    days = [
        pd.date_range("2016-01-01", "2016-12-31", 600),
        pd.date_range("2017-01-01", "2017-06-30", 300),
    ]
    cases = make_cases(900, hospital_count=1).assign(female=(np.arange(900) % 6 == 0).astype(float))
    cases[DATE] = np.concatenate(days)
    assert run_data_monitor(cases, date(2017, 6, 30)) == []


@pytest.mark.parametrize("n", [0, 1, 2, 25])
def test_very_small_cohort_raises_no_alarm(n):
    assert get_alarm_keys(run_data_monitor(make_cases(n, hospital_count=3))) == []


@pytest.mark.parametrize("value", [np.nan, 0.0, -3.0, 7.0])
def test_constant_column_raises_no_finding(value):
    assert run_data_monitor(make_clean_cases().assign(creatinine=value)) == []


def test_reused_aggregator_matches_new_instance():
    cases = make_clean_cases()
    aggregator = MonthlyAggregator()
    fault_mask = make_month_mask(cases, "2018-01", "H03") | make_month_mask(cases, "2018-02", "H03")
    faulty_cases = convert_creatinine_to_mg_dl(cases.copy(), fault_mask)
    faulty_cases.loc[fault_mask, REVISION] += len(cases)
    alarm_history = []
    for offset, submitted_cases in ((0, faulty_cases), (1, faulty_cases), (1, cases), (2, cases)):
        cohort = make_cohort(submitted_cases, get_last_day(get_month(JANUARY_END) + offset))
        context = MonitorContext(cohort, Settings(), aggregator=aggregator)
        assert DataMonitor().detect_findings(context, FALSE_ALARM_BUDGET) == run_data_monitor(
            cohort
        )
        alarm_history.append(get_alarm_keys(run_data_monitor(cohort)))
    assert alarm_history == [CREATININE_ALARMS, CREATININE_ALARMS, [], []]


def test_data_fault_affects_only_its_hospital_and_models_using_the_variable():
    cases = make_clean_cases()
    cohort = make_cohort(convert_creatinine_to_mg_dl(cases, make_since_mask(cases, hospital="H03")))
    [fault] = run_data_monitor(cohort)
    assert fault.affected_hospitals == ["H03"]
    assert affects_model(fault, DICTIONARY, cohort.models["risk"])
    cohort.models["risk"].predictor.variables = ("age",)
    assert not affects_model(fault, DICTIONARY, cohort.models["risk"])


@pytest.mark.parametrize(
    ("ratio", "variable", "words"),
    [
        (90, "CreatLst", "a factor of 88.4 (mg/dL to µmol/L)"),
        (0.01, "Height", "a factor of 100"),
        (2.2, "Weight", "a factor of 2.205 (kilograms to pounds)"),
        (2.2, "Ejection fraction", ""),
    ],
)
def test_unit_conversion_is_named_only_when_valid_for_variable(ratio, variable, words):
    assert describe_unit_conversion(ratio, variable) == words
