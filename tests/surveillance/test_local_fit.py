from dataclasses import replace
from datetime import date
from itertools import combinations

import numpy as np
import pytest
from scipy.special import expit, logit, logsumexp

from monitoring.domain.cohort import HOSPITAL
from monitoring.domain.findings import Finding, FindingKind, Scope, Severity, Verdict
from monitoring.domain.settings import Settings
from monitoring.surveillance.assessment import Surveillance
from monitoring.surveillance.local_fit import likelihood
from monitoring.surveillance.monitor import MonitorContext
from monitoring.surveillance.monitors.local_fit import LocalFitMonitor
from tests.cohorts import make_cases, make_cohort
from tests.surveillance.complication_factories import add_complications, make_complication_cohort
from tests.surveillance.factories import (
    START,
    get_standing,
    make_since_mask,
    resample_outcomes,
    run_assessment,
)

CASES = make_cases(45_000, 10)


def flatten_risks(cases, selected_mask, seed=0, ratio=1):
    risk = cases["risk"].to_numpy()
    true_risk = np.where(selected_mask, ratio * risk.mean(), risk)
    return cases.assign(died=(np.random.default_rng(seed).random(len(risk)) < true_risk) * 1.0)


def detect_alarms(cohort, alarms_per_year=0.05, restarts=None, open_findings=()):
    context = MonitorContext(cohort, Settings(), restarts or {}, open_findings)
    findings = LocalFitMonitor().detect_findings(context, alarms_per_year)
    return [finding for finding in findings if finding.severity == Severity.ALARM]


@pytest.fixture(scope="module")
def flat_cases():
    return flatten_risks(CASES, make_since_mask(CASES, hospital="H03"))


@pytest.mark.parametrize("event_count", [1, 2, 4])
def test_likelihood_matches_exact_conditional_likelihood(event_count):
    logits = np.random.default_rng(event_count).normal(-4, 1.2, 30)
    outcome, slopes = (np.arange(30) < event_count) * 1.0, np.array([0.15, 0.5, 0.95])
    subset_sums = np.array([sum(subset) for subset in combinations(logits, event_count)])
    exact = slopes * (outcome @ logits) - logsumexp(np.outer(slopes, subset_sums), axis=1)
    coefficients = likelihood.compute_log_likelihoods(outcome, expit(logits), np.zeros(30, int), 1)
    assert likelihood.evaluate_log_likelihoods(coefficients, slopes)[0] == pytest.approx(
        exact + np.log(len(subset_sums)), abs=0.06
    )


def test_hospital_with_unrelated_deaths_is_named_in_most_registries():
    mask = make_since_mask(CASES, hospital="H03")
    alarms = [
        alarm
        for seed in range(10)
        for alarm in detect_alarms(make_cohort(flatten_risks(CASES, mask, seed)))
    ]
    assert len(alarms) >= 9
    assert {(alarm.cause, alarm.hospital) for alarm in alarms} == {("model", "H03")}
    assert np.median([abs((alarm.since - START).days) for alarm in alarms]) < 45
    assert np.mean([alarm.evidence.auc for alarm in alarms]) == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("change", ["none", "tripled odds", "national loss", "national slope"])
def test_changes_other_than_local_ranking_stay_within_budget(change):
    alarm_count = 0
    for seed in range(12):
        if change == "national loss":
            cases = flatten_risks(CASES, make_since_mask(CASES), seed)
        else:
            ratio = np.where(make_since_mask(CASES) & (CASES[HOSPITAL].cat.codes < 5), 3, 1)
            cases = resample_outcomes(CASES, True, ratio if change == "tripled odds" else 1, seed)
        if change == "national slope":
            cases = cases.assign(risk=expit(1.8 * logit(cases["risk"]) + 2))
        alarm_count += len(detect_alarms(make_cohort(cases), alarms_per_year=0.2))
    assert alarm_count <= 2


def test_alarm_qualifies_verdict_without_blaming_care(flat_cases):
    assessment = run_assessment(flat_cases)
    [alarm] = [finding for finding in assessment.findings if finding.severity == Severity.ALARM]
    assert (alarm.kind, alarm.hospital, alarm.spec.retrains_at) == ("local-fit", "H03", None)
    assert "less reliable" in get_standing(assessment, "H03")["reason"]
    assert "less reliable" not in get_standing(assessment, "H04")["reason"]


def test_poor_fit_does_not_suppress_excess_deaths():
    assessment = run_assessment(
        flatten_risks(CASES, make_since_mask(CASES, hospital="H03"), ratio=2.5)
    )
    standing = get_standing(assessment, "H03")
    assert standing["verdict"] == Verdict.ALARM
    assert "less reliable" in standing["reason"]


@pytest.mark.parametrize(
    ("since", "severity"), [(START, Severity.WATCH), (date(2018, 11, 1), Severity.ALARM)]
)
def test_input_fault_explains_signal_only_if_it_covers_it(flat_cases, since, severity):
    fault = Finding(
        FindingKind.UNITS,
        Severity.ALARM,
        "Creatinine changed scale.",
        scope=Scope.for_hospital("H03"),
        subject="creatinine",
        since=since,
    )
    findings = run_assessment(flat_cases, [fault]).findings
    assert [finding.severity for finding in findings if finding.kind == "local-fit"] == [severity]


def test_complications_distinguish_linkage_fault_from_model_failure(flat_cases):
    cases = add_complications(flat_cases)
    [alarm] = detect_alarms(make_complication_cohort(cases))
    assert alarm.cause == "model"

    rows = np.flatnonzero(make_since_mask(cases, hospital="H03"))
    cases.loc[rows, "bled"] = np.roll(cases.loc[rows, "bled"], 1)
    assessment = run_assessment(make_complication_cohort(cases))
    [alarm] = [finding for finding in assessment.findings if finding.severity == Severity.ALARM]
    assert (alarm.cause, alarm.kind, alarm.hospital) == ("data", "linkage", "H03")
    assert get_standing(assessment, "H03")["verdict"] == Verdict.INCOMPLETE
    restarts = {alarm.incident_key: date(2018, 11, 30)}
    assert not detect_alarms(make_complication_cohort(cases), restarts=restarts)


def test_linkage_alarm_stays_open_until_its_cases_are_corrected():
    cases = add_complications(CASES)
    is_faulty = make_since_mask(cases, date(2017, 1, 1), "H03") & ~make_since_mask(cases)
    rows, faulty_cases = np.flatnonzero(is_faulty), cases.copy()
    faulty_cases.loc[rows, ["died", "bled"]] = np.roll(cases.loc[rows, ["died", "bled"]], 1, 0)
    [alarm] = detect_alarms(make_complication_cohort(faulty_cases, as_of=date(2017, 12, 31)))
    assessment = Surveillance(Settings()).assess_cohort(
        make_complication_cohort(faulty_cases), open_findings=[alarm]
    )
    [later_alarm] = [finding for finding in assessment.findings if finding.kind == "linkage"]
    assert later_alarm.since == alarm.since
    assert abs((later_alarm.until - date(2017, 12, 31)).days) < 100
    assert not detect_alarms(make_complication_cohort(cases), open_findings=[later_alarm])


def test_several_models_raise_one_alarm_until_it_is_resolved(flat_cases):
    cohort = make_cohort(flat_cases)
    other_model = replace(cohort.models["risk"], name="other", benchmark=False)
    cohort = replace(cohort, models={"other": other_model, **cohort.models})
    [alarm] = detect_alarms(cohort)
    assert alarm.model == "risk"
    assert not detect_alarms(cohort, restarts={alarm.incident_key: date(2018, 11, 30)})


def test_cached_months_give_same_findings_after_correction(flat_cases):
    surveillance = Surveillance(Settings())
    surveillance.assess_outcomes(make_cohort(CASES))
    findings = surveillance.assess_outcomes(make_cohort(flat_cases)).findings
    assert findings == run_assessment(flat_cases).findings
