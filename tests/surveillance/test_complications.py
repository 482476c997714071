import re
from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import nchypergeom_fisher

from monitoring.domain.cohort import DATE, HOSPITAL
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.findings import Finding, FindingKind, Scope, Severity, Verdict
from monitoring.domain.settings import Settings
from monitoring.domain.workspace import PROFILES_DIRECTORY
from monitoring.surveillance.assessment import Surveillance
from monitoring.surveillance.complications.statistic import compute_complication_test
from monitoring.surveillance.event_counts import apply_odds_ratio
from monitoring.surveillance.hospitals.related_outcomes import get_primary_outcome
from monitoring.surveillance.monthly_cusum import build_monthly_cusum
from tests.cohorts import make_cases
from tests.surveillance.complication_factories import (
    add_complications,
    compute_complication_risk,
    make_complication_cohort,
)
from tests.surveillance.factories import (
    get_standing,
    make_since_mask,
    resample_outcomes,
    run_assessment,
)

CASES = make_cases(27_000, 12)  # 750 a year at each hospital
START = date(2018, 7, 1)
IS_AFFECTED = make_since_mask(CASES, START, "H03")


def draw_cases(death_ratio, complication_ratio, seed, mask=IS_AFFECTED, cases=CASES):
    cases = resample_outcomes(cases, True, np.where(mask, death_ratio, 1), seed)
    return add_complications(cases, np.where(mask, complication_ratio, 1), seed)


def list_hospital_findings(cases, severity=Severity.ALARM, **options):
    findings = run_assessment(make_complication_cohort(cases), **options).findings
    return [item for item in findings if (item.cause, item.severity) == ("hospital", severity)]


def compute_null_test(rng, hospital_count=40, wander_sd=0.0):
    """Return the test of binomial counts whose rate differs by hospital and by month."""
    log_odds = rng.normal(-1.8, 0.3, hospital_count) + np.linspace(0, 0.7, 36)[:, None]
    log_odds += rng.normal(0, wander_sd, (6, hospital_count)).repeat(6, axis=0)
    case_counts = np.full(log_odds.shape, 60)
    observed = rng.binomial(case_counts, expit(log_odds))
    return compute_complication_test(case_counts, observed, 0.1 * case_counts, 1.5)


def test_log_ratio_matches_exact_conditional_likelihood():
    case_counts, observed = np.full((12, 300), 100.0), np.full((12, 300), 14.0)
    observed[8:, 0] = 22
    test = compute_complication_test(case_counts, observed, 0.1 * case_counts, 1.5)
    exact = np.diff(nchypergeom_fisher.logpmf(88, 1200, 400, 200, [1, 1.5]))[0]
    assert test.log_ratios[-1, 8, 0] == pytest.approx(exact, rel=0.03)


@pytest.mark.parametrize(("wander_sd", "max_ratio"), [(0, 1.3), (0.3, 3)])
def test_false_alarm_rate_allows_for_coding_differences_and_national_change(wander_sd, max_ratio):
    rng, rate, signal_count = np.random.default_rng(0), 0.02, 0
    for _ in range(60):
        test = compute_null_test(rng, wander_sd=wander_sd)
        chart = build_monthly_cusum(test.log_ratios, test.monthly_variance, rate)
        signal_count += (chart.path >= chart.limit).any(axis=0).sum()
    assert 0.3 < signal_count / (60 * 40 * 3 * rate) < max_ratio


def test_complications_find_doubled_odds_before_deaths_alone():
    alarms = [
        alarm for seed in range(12) for alarm in list_hospital_findings(draw_cases(2, 2, seed))
    ]
    kinds = [alarm.kind for alarm in alarms if alarm.hospital == "H03"]
    assert len(kinds) >= 8
    assert kinds.count("more-complications") > kinds.count("worse-outcomes")
    assert len(alarms) - len(kinds) <= 1


def test_more_coding_alone_is_never_reported_as_excess_deaths():
    severities = []
    for seed in range(12):
        assessment = run_assessment(make_complication_cohort(draw_cases(1, 3, seed)))
        [finding] = [item for item in assessment.findings if item.hospital == "H03"]
        assert get_standing(assessment, "H03")["verdict"] != Verdict.ALARM
        if finding.kind == "more-complications":
            assert "change in recording" in finding.summary
            assert finding.evidence.complication_count > finding.evidence.expected_complications
        severities.append((finding.kind, finding.severity))
    assert ("worse-outcomes", Severity.ALARM) not in severities
    assert severities.count(("more-complications", Severity.WATCH)) >= 6


@pytest.mark.parametrize(("first_day", "is_quoted"), [("2016-01-01", True), ("2018-06-01", False)])
def test_outcome_alarm_quotes_an_earlier_rate_only_if_it_has_enough_events(first_day, is_quoted):
    cases = draw_cases(6, 3, 0)
    cases = cases[(cases[HOSPITAL] != "H03") | (cases[DATE] >= first_day)].reset_index(drop=True)
    [alarm] = [item for item in list_hospital_findings(cases) if item.hospital == "H03"]
    assert alarm.kind == "worse-outcomes"
    assert bool(re.search(r"own earlier rate \(\d+ in [\d,]+\)", alarm.summary)) == is_quoted


def test_sicker_patients_raise_no_alarm():
    cases = CASES.assign(risk=apply_odds_ratio(CASES["risk"], np.where(IS_AFFECTED, 5, 1)))
    alarm_count = sum(
        len(list_hospital_findings(draw_cases(1, 1, seed, cases=cases))) for seed in range(8)
    )
    assert alarm_count <= 1


def test_starting_to_send_the_fields_or_to_leave_them_blank_raises_nothing():
    cases = draw_cases(1, 1, 0)
    is_absent = (cases[HOSPITAL] == "H03") & ~IS_AFFECTED
    is_blank_for_no = make_since_mask(cases, START, "H04") & (cases["bled"] == 0)
    cases.loc[is_absent | is_blank_for_no, "bled"] = np.nan
    findings = run_assessment(make_complication_cohort(cases)).findings
    assert "more-complications" not in {finding.kind for finding in findings}


def test_resolved_rise_becomes_the_baseline():
    cases = draw_cases(1.5, 3, 1, make_since_mask(CASES, date(2018, 1, 1), "H03"))
    [alarm] = list_hospital_findings(cases)
    assert alarm.kind == "more-complications"
    assert not list_hospital_findings(cases, restarts={alarm.restart_key: date(2018, 4, 30)})


def test_cases_under_data_alarm_on_complication_field_are_left_out():
    cases = draw_cases(1.5, 3, 1, make_since_mask(CASES, date(2018, 1, 1), "H03"))
    fault = Finding(
        FindingKind.CODING, Severity.ALARM, "Recoded.", Scope.for_hospital("H03"), subject="bled"
    )
    assert not list_hospital_findings(cases, faults=[fault])


def test_related_outcomes_share_one_incident_and_its_restart():
    def assess(death_ratio, restarts=None, open_findings=()):
        cohort = make_complication_cohort(draw_cases(death_ratio, 5, 0))
        model = replace(
            cohort.models["risk"],
            name="bleeding",
            outcome="bleeding",
            risk=compute_complication_risk(CASES),
        )
        cohort = replace(cohort, models={**cohort.models, "bleeding": model})
        findings = Surveillance(Settings()).assess_cohort(cohort, restarts, open_findings).findings
        return [
            finding
            for finding in findings
            if (finding.cause, finding.hospital, finding.severity) == ("hospital", "H03", "alarm")
        ]

    [bleeding_alarm], [death_alarm] = assess(1), assess(6)
    assert bleeding_alarm.outcomes == ["bleeding"]
    assert death_alarm.outcomes == ["death", "bleeding"]
    assert bleeding_alarm.incident_key == death_alarm.incident_key
    assert assess(1, open_findings=[death_alarm])[0].outcomes == ["bleeding", "death"]
    assert not assess(6, restarts={death_alarm.restart_key: date(2018, 11, 30)})
    # A review of the bleeding alone keeps the evidence on deaths.
    [remaining_alarm] = assess(6, restarts={bleeding_alarm.restart_key: date(2018, 11, 30)})
    assert remaining_alarm.outcomes == ["death"]
    assert remaining_alarm.evidence.cusum == death_alarm.evidence.cusum


def test_sts_complications_and_their_composite_belong_to_death():
    dictionary = Dictionary.from_file(PROFILES_DIRECTORY / "sts" / "dictionary.toml")
    names = "death", "stroke", "composite", "pneumonia"
    primary_outcomes = [get_primary_outcome(dictionary, name) for name in names]
    assert primary_outcomes == ["death", "death", "death", "pneumonia"]


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@pytest.mark.parametrize("seed", range(12))
def test_degenerate_registries_give_finite_charts_and_no_alarm(seed):
    rng = np.random.default_rng(seed)
    cases = make_cases(rng.choice([5, 60, 2000]), rng.choice([1, 2, 7]), seed=seed)
    cases["bled"] = (np.nan, 0.0, 1.0)[seed % 3]
    if seed % 4 == 0:
        cases["risk"] = 0.03
    assessment = run_assessment(make_complication_cohort(cases))
    assert np.isfinite(assessment.build_series()["death"].combined_cusum).all()
    assert not {"more-complications", "local-fit"} & {item.kind for item in assessment.findings}
