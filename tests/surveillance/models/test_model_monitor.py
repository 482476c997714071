from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from monitoring.domain.cohort import HOSPITAL
from monitoring.domain.dictionary import Field, Outcome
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
from monitoring.domain.months import get_last_day, get_month
from monitoring.domain.settings import Settings
from monitoring.domain.settings.surveillance import MONITORED_METRICS
from monitoring.metrics.estimates import BINARY_METRICS, DURATION_METRICS
from monitoring.metrics.recalibration import fit_intercept
from monitoring.surveillance.assessment import Surveillance
from monitoring.surveillance.drill import compute_offsetting_odds_ratio
from monitoring.surveillance.event_counts import apply_odds_ratio
from monitoring.surveillance.models import scan
from monitoring.surveillance.models.findings import build_signal_finding
from monitoring.surveillance.models.monitor import ModelSignal
from monitoring.surveillance.models.trend import compute_cem_trend, fit_trend
from monitoring.surveillance.subgroups import Subgroup
from tests.cohorts import DICTIONARY, RiskColumnPredictor, make_cases, make_cohort
from tests.surveillance.factories import (
    START,
    list_alarms,
    make_since_mask,
    replace_model,
    resample_outcomes,
    run_assessment,
)


@pytest.fixture(scope="module")
def cases():
    return make_cases(90_000, 30)


def get_model_finding(assessment):
    (finding,) = (finding for finding in assessment.findings if finding.cause == Cause.MODEL)
    return finding


@pytest.mark.parametrize(("ratio", "side"), [(0.7, "too high"), (1.4, "too low")])
def test_national_drift_raises_one_alarm_with_start_date(cases, ratio, side):
    assessment = run_assessment(resample_outcomes(cases, make_since_mask(cases), ratio))
    assert list_alarms(assessment) == [("model", "calibration level")]
    assert side in get_model_finding(assessment).summary
    assert abs(get_month(get_model_finding(assessment).since) - get_month(START)) <= 1


def test_nationally_offset_subgroup_drift_raises_subgroup_alarm(cases):
    in_subgroup = (cases["female"] == 1).to_numpy()
    odds = np.where(
        in_subgroup, 1.8, compute_offsetting_odds_ratio(cases["risk"].to_numpy(), in_subgroup, 1.8)
    )
    assessment = run_assessment(resample_outcomes(cases, make_since_mask(cases), odds))
    assert list_alarms(assessment) == [("model", "female = yes")]
    assert get_model_finding(assessment).kind == FindingKind.SUBGROUP


def test_single_subgroup_drift_raises_subgroup_alarm(cases):
    selected_mask = make_since_mask(cases) & (cases["urgency"] == "urgent")
    assert list_alarms(run_assessment(resample_outcomes(cases, selected_mask, 2))) == [
        ("model", "urgency = urgent")
    ]


@pytest.mark.parametrize(("size", "named"), [(9, False), (10, True)])
def test_a_group_of_under_ten_patients_is_never_named(cases, size, named):
    selected_indices = np.flatnonzero(make_since_mask(cases, date(2017, 1, 1)))[:size]
    rare_level_cases = cases.assign(urgency=cases["urgency"].cat.add_categories("typed once"))
    rare_level_cases.loc[selected_indices, ["urgency", "risk", "died"]] = "typed once", 0.05, 1.0
    findings = run_assessment(rare_level_cases, as_of=date(2017, 2, 28)).findings
    assert any("typed once" in finding.summary + finding.subject for finding in findings) == named


def test_summary_omits_complement_group_under_ten_patients(cases):
    cohort = make_cohort(cases)
    rows, female_subgroup = np.arange(100), Subgroup("female", "yes", "Female: yes")
    for other_count, is_described in ((9, False), (10, True)):
        signal = ModelSignal(
            Severity.ALARM, "oe", female_subgroup, False, 5, 4, rows[other_count:], rows, rows[:0]
        )
        summary = build_signal_finding(cohort, cohort.models["risk"], signal).summary
        assert ("Other patients" in summary) == is_described


def test_overdispersed_risks_raise_alarm_despite_correct_total(cases):
    extreme_risk = expit(1.5 * logit(cases["risk"]))
    recalibrated_risk = fit_intercept(cases["died"], extreme_risk).apply(extreme_risk)
    finding = get_model_finding(run_assessment(cases.assign(risk=recalibrated_risk)))
    assert finding.severity == Severity.ALARM
    assert finding.subject in ("calibration slope", "auc", "cem")


def test_misaligned_risks_raise_alarm(cases):
    misaligned_risk = np.where(make_since_mask(cases), np.roll(cases["risk"], 1), cases["risk"])
    finding = get_model_finding(
        run_assessment(cases.assign(risk=misaligned_risk), as_of=date(2018, 3, 31))
    )
    assert (finding.severity, finding.since) == (Severity.ALARM, START)


def test_case_mix_shift_with_calibrated_model_raises_no_alarm(cases):
    risk = np.where(make_since_mask(cases), expit(0.5 * logit(cases["risk"]) - 1), cases["risk"])
    assert (
        list_alarms(
            run_assessment(resample_outcomes(cases.assign(risk=risk), make_since_mask(cases), 1))
        )
        == []
    )


def test_small_constant_miscalibration_raises_no_alarm(cases):
    assert (
        list_alarms(run_assessment(cases.assign(risk=expit(0.95 * logit(cases["risk"]) - 0.13))))
        == []
    )


def test_constant_miscalibration_alarms_only_for_benchmark_and_drift_for_all_models(cases):
    def get_alarms_by_model_role(frame):
        cohort, in_subgroup = make_cohort(frame), (frame["female"] == 1).to_numpy()
        true_model = cohort.models["risk"]
        miscalibrated_risk = apply_odds_ratio(
            true_model.risk,
            np.where(
                in_subgroup, 0.65, compute_offsetting_odds_ratio(true_model.risk, in_subgroup, 0.65)
            ),
        )
        secondary_model = replace(
            true_model, name="score", risk=miscalibrated_risk, benchmark=False
        )
        secondary_findings = run_assessment(
            replace(cohort, models={"risk": true_model, "score": secondary_model})
        ).findings
        benchmark_assessment = run_assessment(replace_model(cohort, risk=miscalibrated_risk))
        return [
            finding.model for finding in secondary_findings if finding.severity == Severity.ALARM
        ], list_alarms(benchmark_assessment)

    assert get_alarms_by_model_role(cases) == ([], [("model", "female = yes")])
    drifted_cases = resample_outcomes(
        cases, make_since_mask(cases) & (cases["urgency"] == "urgent"), 2
    )
    assert get_alarms_by_model_role(drifted_cases)[0] == ["risk", "score"]


def test_single_outlier_hospital_raises_no_model_alarm():
    small_registry_cases = make_cases(30_000, 4)
    outlier_cases = resample_outcomes(
        small_registry_cases, make_since_mask(small_registry_cases, hospital="H02"), 3
    )
    for month in range(get_month(START), get_month(START) + 12):
        assert "model" not in dict(
            list_alarms(run_assessment(outlier_cases, as_of=get_last_day(month)))
        )


def test_hospitals_with_data_faults_are_excluded_from_model_monitor(cases):
    codes = ["H01", "H02", "H03", "H04", "H05", "H06"]
    inflated_risk = cases["risk"] * np.where(
        make_since_mask(cases) & cases[HOSPITAL].isin(codes), 3, 1
    )
    faulty_cases = cases.assign(risk=inflated_risk.clip(upper=0.99))
    faults = [
        Finding(
            FindingKind.CODING,
            Severity.ALARM,
            "",
            Scope.for_hospital(code),
            subject="urgency",
            since=START,
        )
        for code in codes
    ]
    assert "model" in dict(list_alarms(run_assessment(faulty_cases)))
    assert "model" not in dict(list_alarms(run_assessment(faulty_cases, faults)))


def test_national_data_fault_is_cause_only_if_predictions_changed(cases):
    fault = Finding(FindingKind.UNITS, Severity.ALARM, "", subject="creatinine", since=START)
    lowered_assessment = run_assessment(
        cases.assign(risk=cases["risk"] * np.where(make_since_mask(cases), 0.6, 1)), [fault]
    )
    assert list_alarms(lowered_assessment) == [("data", "creatinine")]
    assert "data fault" in get_model_finding(lowered_assessment).summary
    assert "model" in dict(
        list_alarms(run_assessment(resample_outcomes(cases, make_since_mask(cases), 1.6), [fault]))
    )


def test_fault_in_unused_variable_does_not_suppress_model_alarm(cases):
    cohort = make_cohort(
        resample_outcomes(cases, make_since_mask(cases) & (cases["urgency"] == "urgent"), 2.5)
    )
    cohort.models["risk"].predictor.variables = ("age",)
    other_model = replace(
        cohort.models["risk"], name="other", benchmark=False, predictor=RiskColumnPredictor()
    )
    fault = Finding(FindingKind.UNITS, Severity.ALARM, "", subject="creatinine", since=START)
    findings = run_assessment(
        replace(cohort, models={**cohort.models, "other": other_model}), [fault]
    ).findings
    assert {finding.model: finding.severity for finding in findings if finding.model} == {
        "risk": "alarm",
        "other": "watch",
    }


def test_new_version_is_not_evaluated_on_previous_version_predictions(cases):
    later_mask = make_since_mask(cases, date(2018, 6, 17))
    cohort = make_cohort(cases.assign(risk=cases["risk"] / np.where(later_mask, 1, 2)))
    assert list_alarms(run_assessment(cohort)) == [("model", "calibration level")]
    assert (
        list_alarms(run_assessment(replace_model(cohort, scored_by=1 + later_mask, version=2)))
        == []
    )


def test_a_resolved_drift_is_not_raised_again_on_the_same_cases(cases):
    transient_drift_cases = resample_outcomes(
        cases, make_since_mask(cases) & ~make_since_mask(cases, date(2018, 7, 1)), 1.8
    )
    assert list_alarms(run_assessment(transient_drift_cases)) == [("model", "calibration level")]
    restarts = {IncidentKey(Cause.MODEL, NATIONAL_SCOPE, "risk"): date(2018, 7, 15)}
    assert list_alarms(run_assessment(transient_drift_cases, restarts=restarts)) == []


def make_stay_cohort(cases, factor):
    mean = 6 + 60 * cases["risk"].to_numpy()
    days = mean * factor * np.random.default_rng(2).lognormal(-0.32, 0.8, len(mean))
    dictionary = DICTIONARY.model_copy(
        update={
            "fields": DICTIONARY.fields | {"days": Field(type="number", phase="post")},
            "outcomes": {"stay": Outcome(field="days", kind="duration")},
        }
    )
    cohort = replace(make_cohort(cases.assign(days=days)), dictionary=dictionary)
    return replace_model(cohort, outcome="stay", risk=mean, benchmark=False)


def test_duration_model_alarms_only_for_material_shift(cases):
    later_mask, is_urgent = make_since_mask(cases), cases["urgency"] == "urgent"
    assert list_alarms(run_assessment(make_stay_cohort(cases, 1.02))) == []
    longer_stay_assessment = run_assessment(make_stay_cohort(cases, np.where(later_mask, 1.2, 1)))
    assert list_alarms(longer_stay_assessment) == [("model", "calibration level")]
    assert "days on average" in get_model_finding(longer_stay_assessment).summary
    subgroup = np.where(later_mask, np.where(is_urgent, 1.3, 0.87), 1)
    assert list_alarms(run_assessment(make_stay_cohort(cases, subgroup))) == [
        ("model", "urgency = urgent")
    ]


@pytest.mark.parametrize(("ratio", "severity"), [(1.2, "alarm"), (0.8, "watch")])
def test_missing_durations_downgrade_short_stay_alarm_only(cases, ratio, severity):
    cohort = make_stay_cohort(cases, np.where(make_since_mask(cases), ratio, 1))
    [model] = cohort.models.values()
    field = cohort.dictionary.outcomes[model.outcome].field
    missing_mask = make_since_mask(cohort.cases) & (np.arange(len(cohort.cases)) % 5 == 0)
    cohort = replace(
        cohort, cases=cohort.cases.assign(**{field: cohort.cases[field].mask(missing_mask)})
    )
    finding_fields = {"outcome": model.outcome, "subject": field, "since": START}
    fault = Finding(FindingKind.MISSING_OUTCOMES, Severity.ALARM, "", **finding_fields)
    assert get_model_finding(run_assessment(cohort, [fault])).severity == severity


def make_threshold_settings(**threshold):
    return Settings(surveillance={"thresholds": [threshold]})


def test_configured_threshold_is_compared_with_confidence_interval(cases):
    breach = get_model_finding(
        run_assessment(cases, settings=make_threshold_settings(metric="auc", below=0.95))
    )
    assert (breach.kind, breach.subject) == (FindingKind.THRESHOLD, "auc")
    near_threshold = breach.evidence.metric_value + 0.005
    assert (
        list_alarms(
            run_assessment(
                cases, settings=make_threshold_settings(metric="auc", below=near_threshold)
            )
        )
        == []
    )
    assert list_alarms(
        run_assessment(cases, settings=make_threshold_settings(metric="brier", above=0.001))
    ) == [("model", "brier")]
    assert (
        list_alarms(run_assessment(cases, settings=make_threshold_settings(metric="mae", above=0)))
        == []
    )


def test_thresholds_accept_every_metric_and_reject_invalid_bounds():
    assert set(MONITORED_METRICS) == {*BINARY_METRICS, *DURATION_METRICS}
    for invalid_threshold in ({"metric": "auc"}, {"metric": "oe", "below": 1.2, "above": 0.8}):
        with pytest.raises(Refusal, match="below"):
            Settings.from_dict(
                {"surveillance": {"thresholds": [invalid_threshold]}}, "riskwatch.toml"
            )


def test_reused_surveillance_matches_new_instance_after_corrections(cases):
    drifted_cases = resample_outcomes(cases, make_since_mask(cases), 1.5)
    reused_surveillance = Surveillance(Settings())
    for frame, month in [
        (cases, 580),
        (drifted_cases, 580),
        (drifted_cases, 581),
        (drifted_cases, 587),
        (cases, 587),
    ]:
        cohort = make_cohort(frame, get_last_day(month))
        reused_assessment = reused_surveillance.assess_outcomes(cohort)
        new_assessment = run_assessment(cohort)
        assert reused_assessment.findings == new_assessment.findings
        pd.testing.assert_frame_equal(reused_assessment.standings, new_assessment.standings)


def test_scan_false_alarm_rate_is_within_budget():
    month_count, series_count, false_alarm_rate = 60, 4000, 0.05
    excess = np.random.default_rng(0).standard_normal((month_count, series_count))
    ones = np.ones(series_count)
    max_deviates = []
    for end in range(36, month_count):
        window = excess[end - 36 : end]
        sums = scan.Residuals(window, np.ones_like(window), np.ones_like(window))
        max_deviates.append(scan.compute_z_scores(sums, ones == 0, 0 * ones, 0 * ones).max(axis=0))
    exceeds_limit = np.array(max_deviates) >= scan.compute_limit(false_alarm_rate)
    episodes = exceeds_limit[3:] & ~(exceeds_limit[2:-1] | exceeds_limit[1:-2] | exceeds_limit[:-3])
    assert 0.4 * false_alarm_rate < episodes.mean() * 12 < false_alarm_rate


def test_the_trend_matches_statsmodels():
    import statsmodels.api as sm

    rng, month = np.random.default_rng(0), np.arange(560, 590)
    value, n = 0.7 - 0.001 * (month - 560) + rng.normal(0, 0.02, 30), rng.integers(500, 3000, 30)
    expected = sm.WLS(value, sm.add_constant(month / 12), n).fit()
    trend = fit_trend(month, value, n)
    assert trend.per_year == pytest.approx(expected.params[1])
    assert (trend.low, trend.high) == pytest.approx(expected.conf_int()[1])


def test_cem_trend_is_negative_for_degrading_model_and_undefined_for_short_history(cases):
    corrupted_mask = np.random.default_rng(0).random(len(cases)) < np.linspace(
        -0.4, 0.8, len(cases)
    )
    degraded_cases = cases.assign(
        risk=np.where(corrupted_mask, np.roll(cases["risk"], 1), cases["risk"])
    )
    assert compute_cem_trend(make_cohort(degraded_cases), "risk").high < 0
    short_history_trend = compute_cem_trend(make_cohort(cases, date(2017, 4, 30)), "risk")
    assert short_history_trend.per_year is None
    assert "fewer than" in short_history_trend.note
