"""A data alarm is open exactly while its wrong cases remain."""

import itertools
from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitoring.domain.findings import FindingKind, Severity
from monitoring.domain.findings.evidence import VariableEvidence
from monitoring.domain.settings import Settings
from monitoring.surveillance.data.change_points import DECISIVE_LOG_RATIO
from monitoring.surveillance.data.open_faults import classify_months
from monitoring.surveillance.monitor import MonitorContext
from monitoring.surveillance.monitors.data_faults import DataMonitor
from tests.cohorts import make_cohort
from tests.surveillance.data_factories import (
    FALSE_ALARM_BUDGET,
    convert_creatinine_to_mg_dl,
    make_clean_cases,
    make_month_mask,
    make_random_mask,
)
from tests.surveillance.factories import make_since_mask

START, END = date(2017, 3, 1), date(2017, 6, 30)
LATER = date(2018, 12, 31)


def make_period_mask(cases, start=START, stop=date(2017, 7, 1), hospital="H03"):
    return make_since_mask(cases, start, hospital) & ~make_since_mask(cases, stop)


def blank_outcomes(cases, mask):
    return cases.assign(died=cases["died"].mask(mask & make_random_mask(cases, 0.25)))


FAULT_INJECTORS = {
    FindingKind.UNITS: convert_creatinine_to_mg_dl,
    FindingKind.MISSING_VALUES: lambda cases, mask: cases.assign(age=cases["age"].mask(mask)),
    FindingKind.MISSING_OUTCOMES: blank_outcomes,
    FindingKind.CODING: lambda cases, mask: cases.assign(
        urgency=cases["urgency"].mask(mask & make_random_mask(cases, 0.4), "emergency")
    ),
}


def detect_alarms(cases, as_of, open_findings=()):
    context = MonitorContext(make_cohort(cases, as_of), Settings(), {}, open_findings)
    findings = DataMonitor().detect_findings(context, FALSE_ALARM_BUDGET)
    alarms = [finding for finding in findings if finding.severity == Severity.ALARM]
    return alarms, context.incident_notes


def inject_fault(kind, **period):
    cases = make_clean_cases()
    return FAULT_INJECTORS[kind](cases, make_period_mask(cases, **period))


@pytest.mark.parametrize("hospital", ["H03", None])
@pytest.mark.parametrize("kind", FAULT_INJECTORS)
def test_alarm_keeps_its_start_and_gains_an_end_until_it_is_corrected(kind, hospital):
    if kind == FindingKind.CODING and hospital is None:
        cases = make_clean_cases()
        cases.loc[make_period_mask(cases, hospital=None), "female"] = 1
    else:
        cases = inject_fault(kind, hospital=hospital)
    (alarm,), _ = detect_alarms(cases, END)
    assert (alarm.kind, alarm.since, alarm.until) == (kind, START, None)

    (later_alarm,), _ = detect_alarms(cases, LATER, [alarm])
    assert (later_alarm.incident_key, later_alarm.since) == (alarm.incident_key, START)
    assert later_alarm.until == END
    assert "March 2017 to June 2017" in later_alarm.summary

    alarms, notes = detect_alarms(make_clean_cases(), LATER, [later_alarm])
    assert alarms == []
    assert notes[alarm.incident_key].startswith("Since corrected")


def test_partial_correction_keeps_alarm_open_with_current_count():
    (alarm,), _ = detect_alarms(inject_fault(FindingKind.UNITS), END)
    cases = make_clean_cases()
    uncorrected_mask = make_period_mask(cases) & make_random_mask(cases, 0.03)
    cases = convert_creatinine_to_mg_dl(cases, uncorrected_mask)
    (later_alarm,), _ = detect_alarms(cases, LATER, [alarm])
    assert f"in {uncorrected_mask.sum()} of" in later_alarm.summary


def test_clean_month_does_not_move_start():
    cases = inject_fault(FindingKind.UNITS, stop=date(2019, 1, 1))
    (alarm,), _ = detect_alarms(cases, END)
    clean_mask = make_month_mask(cases, "2017-08")
    cases.loc[clean_mask] = make_clean_cases().loc[clean_mask]
    (later_alarm,), _ = detect_alarms(cases, date(2017, 11, 30), [alarm])
    assert (later_alarm.since, later_alarm.until) == (START, None)


def test_blank_outcome_alarm_outlasts_its_baseline():
    cases = inject_fault(FindingKind.MISSING_OUTCOMES, stop=date(2019, 1, 1))
    (alarm,), _ = detect_alarms(cases, END)
    cases = cases[make_since_mask(cases, date(2017, 9, 1))]
    (later_alarm,), _ = detect_alarms(cases, LATER, [alarm])
    assert (later_alarm.since, later_alarm.until) == (START, None)


def test_alarm_clears_when_its_cases_leave_the_window():
    cases = inject_fault(FindingKind.UNITS)
    (alarm,), _ = detect_alarms(cases, END)
    alarms, notes = detect_alarms(cases[make_since_mask(cases, date(2017, 7, 1))], LATER, [alarm])
    assert alarms == []
    assert "window" in notes[alarm.incident_key]


def test_alarm_stored_without_signature_is_followed_up():
    cases = inject_fault(FindingKind.UNITS)
    (alarm,), _ = detect_alarms(cases, END)
    released_alarm = replace(alarm, evidence=VariableEvidence())
    (later_alarm,), _ = detect_alarms(cases, LATER, [released_alarm])
    assert later_alarm.since == START
    assert detect_alarms(make_clean_cases(), LATER, [released_alarm])[0] == []


def test_further_fault_in_same_variable_is_marked_as_recurrence():
    cases = inject_fault(FindingKind.UNITS)
    alarms, _ = detect_alarms(cases, END)
    alarms, _ = detect_alarms(cases, date(2018, 6, 30), alarms)
    cases.loc[make_since_mask(cases, date(2018, 10, 1), "H03"), "creatinine"] = np.nan
    (alarm,), _ = detect_alarms(cases, LATER, alarms)
    assert (alarm.since, alarm.evidence.recurred_on) == (START, date(2018, 10, 1))
    assert len(alarm.evidence.signatures) == 2


def test_old_gap_stays_an_alarm_until_its_cases_arrive():
    cases = make_clean_cases()
    absent_mask = make_month_mask(cases, "2017-03", "H03")
    (alarm,), _ = detect_alarms(cases[~absent_mask], END)
    assert detect_alarms(cases[~absent_mask], LATER, [alarm])[0] == [alarm]
    alarms, notes = detect_alarms(cases, LATER, [alarm])
    assert alarms == []
    assert f"{absent_mask.sum()} cases for March 2017" in notes[alarm.incident_key]


@given(st.lists(st.floats(-12, 12), min_size=1, max_size=7))
def test_month_classification_matches_exhaustive_search(log_ratios):
    def compute_score(is_faulty):
        switch_count = np.count_nonzero(np.diff(is_faulty))
        return np.dot(is_faulty, log_ratios) - DECISIVE_LOG_RATIO * switch_count

    best_score = max(map(compute_score, itertools.product([0, 1], repeat=len(log_ratios))))
    assert compute_score(classify_months(np.array(log_ratios))) == pytest.approx(
        best_score, abs=1e-9
    )
