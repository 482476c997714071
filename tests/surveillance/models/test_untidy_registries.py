"""The national model monitor, when deaths are late or hospitals differ steadily."""

from dataclasses import replace
from datetime import date

import numpy as np
import pytest

from monitoring.domain.cohort import HOSPITAL
from monitoring.domain.findings import Cause, Severity
from monitoring.domain.months import get_month
from monitoring.domain.reporting_delay import TYPICAL_LATE_SHARES, compute_ages
from monitoring.surveillance.event_counts import apply_odds_ratio
from monitoring.surveillance.late_events import delay_events
from monitoring.surveillance.simulation import get_cohort_at_month_end
from tests.cohorts import make_cases, make_cohort
from tests.surveillance.factories import make_since_mask, resample_outcomes, run_assessment

LAST_MONTH = get_month(date(2018, 12, 1))


@pytest.fixture(scope="module")
def cases():
    cases = make_cases()
    return cases.assign(risk=apply_odds_ratio(cases["risk"].to_numpy(), 6))


def draw_late_cohort(cases, seed, odds_ratios=1, is_measured=True):
    cohort = make_cohort(resample_outcomes(cases, True, odds_ratios, seed))
    population = delay_events(cohort, "death", np.random.default_rng(seed + 100))
    if not is_measured:
        population = replace(population, monitor_from=cohort.as_of)
    late_cohort = get_cohort_at_month_end(population, LAST_MONTH)
    return replace(late_cohort, monitor_from=cohort.monitor_from)


def list_model_findings(cohort, severity=Severity.ALARM):
    return [
        finding
        for finding in run_assessment(cohort).findings
        if (finding.cause, finding.severity) == (Cause.MODEL, severity)
        and finding.scope.is_national
    ]


def test_measured_completeness_matches_the_simulated_delay(cases):
    cohort = draw_late_cohort(cases, 1)
    ages = compute_ages(cohort.day, cohort.as_of, 30)
    completeness = [cohort.get_completeness("death")[ages == age][0] for age in range(5)]
    assert completeness == pytest.approx([*(1 - np.array(TYPICAL_LATE_SHARES)), 1, 1], abs=0.03)


@pytest.mark.parametrize("is_measured", [True, False])
def test_late_deaths_raise_no_model_alarm(cases, is_measured):
    cohorts = [draw_late_cohort(cases, seed, is_measured=is_measured) for seed in range(6)]
    assert sum(len(list_model_findings(cohort)) for cohort in cohorts) <= 1
    assert all(list_model_findings(replace(cohort, completeness={})) for cohort in cohorts)


@pytest.mark.parametrize(
    ("is_measured", "start", "expected_text"),
    [(True, date(2018, 10, 1), "yet to be reported"), (False, date(2018, 6, 1), "are left out")],
)
def test_true_fall_is_found_despite_late_deaths(cases, is_measured, start, expected_text):
    odds_ratios = np.where(make_since_mask(cases, start), 0.5, 1)
    (finding,) = list_model_findings(draw_late_cohort(cases, 1, odds_ratios, is_measured))
    assert expected_text in finding.summary


def test_excluding_alarmed_hospitals_raises_no_national_alarm(cases):
    odds_ratios = np.where(cases[HOSPITAL].cat.codes < 5, 1.9, 0.76)
    cohorts = (make_cohort(resample_outcomes(cases, True, odds_ratios, seed)) for seed in range(6))
    assert sum(len(list_model_findings(cohort)) for cohort in cohorts) <= 1


def test_national_alarm_says_what_it_leaves_out(cases):
    odds_ratios = np.where(cases[HOSPITAL].cat.codes < 2, 2, 0.6)
    (finding,) = list_model_findings(make_cohort(resample_outcomes(cases, True, odds_ratios)))
    assert finding.evidence.excluded_hospital_count == 2
    assert "leaves out 2 hospitals" in finding.summary


def test_lone_outlier_does_not_mask_a_national_fall(cases):
    # The outlier's excess offsets most of the other hospitals' shortfall.
    odds_ratios = np.where(cases[HOSPITAL].cat.codes == 0, 8, 0.7)
    cohorts = (make_cohort(resample_outcomes(cases, True, odds_ratios, seed)) for seed in range(6))
    assert sum(len(list_model_findings(cohort)) for cohort in cohorts) >= 5
