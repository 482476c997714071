"""Thresholds on one hospital, on every hospital, and on drift."""

from dataclasses import replace
from datetime import date

import numpy as np
import pytest

from monitoring.domain.errors import Refusal
from monitoring.domain.findings import (
    NATIONAL_SCOPE,
    Cause,
    Finding,
    FindingKind,
    IncidentKey,
    Scope,
    Severity,
)
from monitoring.domain.settings import Settings
from monitoring.retraining.scheduling import filter_model_findings
from monitoring.surveillance.monitor import MonitorContext, Stage
from monitoring.surveillance.monitors.thresholds import ThresholdMonitor
from tests.cohorts import make_cases, make_cohort
from tests.surveillance.drift.factories import measure_drift
from tests.surveillance.factories import make_since_mask, resample_outcomes


def parse_settings(rule):
    return Settings.from_dict({"surveillance": {"thresholds": [rule]}}, "riskwatch.toml")


def find_breaches(cases, restarts=None, **rule):
    drift = measure_drift(cases) if rule["metric"] == "distance" else None
    context = MonitorContext(make_cohort(cases), parse_settings(rule), restarts or {}, drift=drift)
    return list(ThresholdMonitor().detect_findings(context, 0))


def list_breached_hospitals(cases, **rule):
    return [finding.hospital for finding in find_breaches(cases, **rule)]


@pytest.fixture
def cases():
    cases = make_cases(45_000, hospital_count=5)
    cases.loc[make_since_mask(cases, hospital="H03"), "age"] += 6
    return resample_outcomes(cases, make_since_mask(cases, hospital="H02"), 2.5)


@pytest.mark.parametrize(
    ("hospital", "expected"), [("H02", ["H02"]), ("H01", []), ("*", ["H02"]), (None, [])]
)
def test_metric_threshold_applies_only_to_its_hospitals(cases, hospital, expected):
    assert list_breached_hospitals(cases, metric="oe", above=1.5, hospital=hospital) == expected


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"variable": "age", "hospital": "H03"}, ["H03"]),
        ({"variable": "age", "hospital": "*"}, ["H03"]),
        ({"variable": "*", "hospital": "*"}, ["H03"]),
        ({"hospital": "*"}, ["H03"]),
        ({"variable": "creatinine", "hospital": "*"}, []),
        ({"variable": "age"}, []),
        ({"variable": "age", "above": 0.05}, [""]),
        ({"variable": "age", "hospital": "H03", "above": 0.52}, []),  # within the interval
    ],
)
def test_drift_threshold_is_compared_with_the_lower_limit(cases, rule, expected):
    assert list_breached_hospitals(cases, **{"metric": "distance", "above": 0.3} | rule) == expected


@pytest.mark.parametrize(
    "rule",
    [
        {"metric": "oe", "above": 1.5, "hospital": "H02"},
        {"metric": "distance", "variable": "age", "above": 0.3, "hospital": "H03"},
    ],
)
def test_breach_retrains_its_model_and_ends_when_resolved(cases, rule):
    [finding] = find_breaches(cases, **rule)
    assert (finding.cause, finding.kind) == (Cause.MODEL, FindingKind.THRESHOLD)
    assert filter_model_findings([finding], "risk", 1) == [finding]
    key = IncidentKey(Cause.MODEL, Scope.for_hospital(rule["hospital"]), "risk")
    assert finding.incident_key == key
    assert find_breaches(cases, {key: date(2018, 12, 1)}, **rule) == []


@pytest.mark.parametrize(
    ("kind", "breach_count"), [(FindingKind.DISCRIMINATION, 0), (FindingKind.WORSE_OUTCOMES, 1)]
)
def test_breach_is_omitted_only_if_another_alarm_retrains_the_model(cases, kind, breach_count):
    settings = parse_settings({"metric": "oe", "above": 1.5, "hospital": "H02"})
    context = MonitorContext(make_cohort(cases), settings)
    context.findings_by_stage[Stage.LOCAL_FIT].append(
        Finding(kind, Severity.ALARM, "", scope=Scope.for_hospital("H02"), model="risk")
    )
    assert len(list(ThresholdMonitor().detect_findings(context, 0))) == breach_count


def list_severities(cohort, rule, alarms=(), drift=None):
    context = MonitorContext(cohort, parse_settings(rule), drift=drift)
    context.findings_by_stage[Stage.DATA] += alarms
    return [finding.severity for finding in ThresholdMonitor().detect_findings(context, 0)]


@pytest.mark.parametrize("completeness", [np.nan, 0.2])
@pytest.mark.parametrize(
    ("newest_ratio", "earlier_ratio", "rule", "expected"),
    [
        (0.2, 1, {"below": 0.95}, Severity.WATCH),
        (0.5, 0.5, {"below": 0.95}, Severity.ALARM),
        (3, 1, {"above": 1.1}, Severity.ALARM),  # late reports cannot cause a rise
    ],
)
def test_breach_that_needs_incomplete_months_is_a_watch(
    completeness, newest_ratio, earlier_ratio, rule, expected
):
    cases = make_cases(45_000, hospital_count=5)
    is_newest = make_since_mask(cases, date(2018, 8, 1))
    cases = resample_outcomes(cases, True, np.where(is_newest, newest_ratio, earlier_ratio))
    cohort = replace(
        make_cohort(cases), completeness={"death": np.where(is_newest, completeness, 1)}
    )
    assert list_severities(cohort, {"metric": "oe"} | rule) == [expected]


def make_alarm(kind, hospital, **fields):
    scope = Scope.for_hospital(hospital) if hospital else NATIONAL_SCOPE
    return Finding(kind, Severity.ALARM, "", scope, since=date(2018, 1, 1), **fields)


@pytest.mark.parametrize(
    ("rule_hospital", "kind", "hospital", "expected"),
    [
        ("H02", FindingKind.MISSING_OUTCOMES, "H02", Severity.WATCH),
        ("H02", FindingKind.MISSING_OUTCOMES, "H01", Severity.ALARM),
        ("H02", FindingKind.WORSE_OUTCOMES, "H02", Severity.ALARM),
        (None, FindingKind.MISSING_OUTCOMES, "", Severity.WATCH),
        (None, FindingKind.WORSE_OUTCOMES, "H02", Severity.WATCH),
        (None, FindingKind.MISSING_OUTCOMES, "H01", Severity.ALARM),
    ],
)
def test_breach_that_another_alarm_explains_is_a_watch(
    cases, rule_hospital, kind, hospital, expected
):
    rule = {"metric": "oe", "above": 1.05, "hospital": rule_hospital}
    alarm = make_alarm(kind, hospital, outcome="death", subject="died")
    assert list_severities(make_cohort(cases), rule, [alarm]) == [expected]


@pytest.mark.parametrize("rule", [{"hospital": "H03", "above": 0.3}, {"above": 0.05}])
@pytest.mark.parametrize(
    ("kind", "hospital", "variable", "expected"),
    [
        (FindingKind.UNITS, "H03", "age", Severity.WATCH),
        (FindingKind.UNITS, "H03", "creatinine", Severity.ALARM),
        (FindingKind.CODING, "H03", "age", Severity.ALARM),
    ],
)
def test_drift_from_a_unit_error_is_a_watch(cases, rule, kind, hospital, variable, expected):
    rule = {"metric": "distance", "variable": "age"} | rule
    alarm = make_alarm(kind, hospital, subject=variable)
    assert list_severities(make_cohort(cases), rule, [alarm], measure_drift(cases)) == [expected]


@pytest.mark.parametrize(
    "rule",
    [
        {"metric": "oe", "above": 1},
        {"metric": "calibration_slope", "below": 1},
        {"metric": "distance", "variable": "*", "above": 0},
    ],
)
def test_threshold_on_every_hospital_allows_for_their_number(rule):
    """Each limit is the true value. Uncorrected, about two registries in three would alarm."""
    has_alarm = [
        bool(find_breaches(make_cases(70_000, hospital_count=40, seed=seed), hospital="*", **rule))
        for seed in range(20)
    ]
    assert np.mean(has_alarm) <= 0.15


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ({"metric": "auc", "below": 0.7, "variable": "age"}, "`variable` needs"),
        ({"metric": "distance", "below": 0.1}, "takes `above`"),
        ({"metric": "distance", "above": -1}, "0 or more"),
        ({"metric": "distance", "above": 0.1, "months": 3}, "remove `months`"),
        ({"metric": "auc", "below": 0.7, "hospital": ""}, "hospital"),
    ],
)
def test_invalid_rule_is_refused(rule, reason):
    with pytest.raises(Refusal, match=reason):
        parse_settings(rule)
