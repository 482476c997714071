from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from monitoring.domain.cohort import DATE, HOSPITAL, QUARANTINED, REVISION
from monitoring.domain.findings import (
    Cause,
    Finding,
    FindingKind,
    IncidentKey,
    Scope,
    Severity,
)
from monitoring.domain.months import get_last_day, get_month
from monitoring.domain.settings import Settings
from monitoring.surveillance.assessment import Surveillance
from monitoring.surveillance.event_counts import apply_odds_ratio
from monitoring.surveillance.hospitals.comparison import HospitalComparison
from monitoring.surveillance.hospitals.standings import STANDING_COLUMNS
from tests.cohorts import make_cases, make_cohort
from tests.surveillance.factories import (
    START,
    get_standing,
    list_alarms,
    make_since_mask,
    replace_model,
    resample_outcomes,
    run_assessment,
)
from tests.surveillance.hospital_paths import compute_case_paths


@pytest.fixture(scope="module")
def cases():
    return make_cases(seed=1)


@pytest.fixture(scope="module")
def high_mortality_cases(cases):
    return resample_outcomes(cases, make_since_mask(cases, hospital="H03"), 2.6)


def make_data_finding(kind, subject="creatinine", since=START):
    return Finding(
        kind, Severity.ALARM, "Fault.", Scope.for_hospital("H03"), "death", "", subject, since
    )


def test_fault_free_registry_raises_no_alarm(cases):
    assessment = run_assessment(cases)
    assert list_alarms(assessment) == []
    assert tuple(assessment.standings) == STANDING_COLUMNS
    assert (assessment.standings["verdict"] == "as expected").sum() >= 17
    assert assessment.standings["expected"].sum() == pytest.approx(
        assessment.standings["observed"].sum(), 0.01
    )


def test_excess_mortality_raises_only_hospital_alarm_with_start_date(high_mortality_cases):
    assessment = run_assessment(high_mortality_cases)
    assert list_alarms(assessment) == [("hospital", "H03")]
    row = get_standing(assessment, "H03")
    assert row["verdict"] == "alarm"
    assert abs(get_month(row["since"]) - get_month(START)) <= 3
    assert 1 < row["effect"] < row["oe"]


def test_low_mortality_hospital_raises_no_alarm(cases):
    assessment = run_assessment(resample_outcomes(cases, cases[HOSPITAL] == "H03", 0.3))
    assert list_alarms(assessment) == []
    assert get_standing(assessment, "H03")["oe"] < 0.5


def test_results_before_monitoring_began_raise_no_alarm(cases):
    before_monitoring_mask = (cases[HOSPITAL] == "H03") & ~make_since_mask(cases, date(2017, 1, 1))
    assert (
        list_alarms(
            run_assessment(
                resample_outcomes(cases, before_monitoring_mask, 3), as_of=date(2017, 2, 28)
            )
        )
        == []
    )


@pytest.mark.parametrize("start", [date(2016, 1, 1), START])
def test_underestimated_risks_raise_model_alarm_and_no_hospital_alarm(cases, start):
    assessment = run_assessment(
        cases.assign(risk=cases["risk"] / np.where(make_since_mask(cases, start), 3, 1))
    )
    assert list_alarms(assessment) == [("model", "calibration level")]
    assert assessment.standings["oe"].to_numpy() == pytest.approx(
        run_assessment(cases).standings["oe"], abs=0.03
    )


def test_model_promotion_does_not_change_hospital_alarms(high_mortality_cases):
    cohort = make_cohort(high_mortality_cases)
    later_mask = make_since_mask(high_mortality_cases, date(2018, 6, 17))
    risk = apply_odds_ratio(high_mortality_cases["risk"].to_numpy(), np.where(later_mask, 1, 0.4))
    promoted_assessment = run_assessment(
        replace_model(cohort, risk=risk, scored_by=1 + later_mask, version=2)
    )
    assert list_alarms(promoted_assessment) == [("hospital", "H03")]
    assert get_standing(promoted_assessment, "H03")["cusum"] == pytest.approx(
        get_standing(run_assessment(cohort), "H03")["cusum"], rel=0.1
    )


def test_outlier_in_small_registry_does_not_bias_peer_risk():
    small_registry_cases = make_cases(12_000, hospital_count=4)
    cohort = make_cohort(
        resample_outcomes(
            small_registry_cases, make_since_mask(small_registry_cases, date(2017, 1, 1), "H01"), 3
        )
    )
    assert list_alarms(run_assessment(cohort)) == [("hospital", "H01")]
    benchmarked_cases = HospitalComparison(cohort, "death", Settings()).cases
    for hospital in range(4):
        hospital_mask = benchmarked_cases.hospital == hospital
        true_expected = (
            small_registry_cases["risk"].to_numpy()[benchmarked_cases.rows[hospital_mask]].sum()
        )
        assert benchmarked_cases.peer_risk[hospital_mask].sum() == pytest.approx(
            true_expected, rel=0.15
        )


def test_cusum_limits_depend_on_budget_and_hospital_volume(cases):
    reduced_cases = cases[(cases[HOSPITAL] != "H01") | (cases[REVISION] % 5 == 0)]
    default_standings = run_assessment(reduced_cases).standings.set_index("hospital")
    strict_settings = Settings(surveillance={"false_alarms_per_year": 0.05})
    assert default_standings["cusum_limit"]["H01"] < default_standings["cusum_limit"]["H02"] - 1
    assert (
        default_standings["detectable_odds_ratio"]["H01"]
        > default_standings["detectable_odds_ratio"]["H02"]
        > 1.5
    )
    limit_increase = (
        run_assessment(reduced_cases, settings=strict_settings).standings["cusum_limit"]
        - default_standings["cusum_limit"].to_numpy()
    )
    assert limit_increase.to_numpy() == pytest.approx(np.log(10), rel=0.1)


def test_evidence_from_before_a_resolution_is_not_used_again(cases, high_mortality_cases):
    restarts = {IncidentKey(Cause.HOSPITAL, Scope.for_hospital("H03"), "death"): date(2018, 10, 31)}
    assert not [
        finding
        for finding in run_assessment(high_mortality_cases, restarts=restarts).findings
        if finding.hospital == "H03"
    ]
    early_restarts = {
        IncidentKey(Cause.HOSPITAL, Scope.for_hospital("H03"), "death"): date(2018, 1, 31)
    }
    assert ("hospital", "H03") in list_alarms(
        run_assessment(high_mortality_cases, restarts=early_restarts)
    )


def test_forty_cases_without_deaths_give_too_few_cases_verdict(cases):
    month_cases = cases[
        make_since_mask(cases, date(2018, 10, 1)) & ~make_since_mask(cases, date(2018, 11, 1))
    ]
    forty_cases = month_cases[month_cases[HOSPITAL] == "H03"].head(40).assign(died=0.0)
    row = get_standing(
        run_assessment(pd.concat([cases[cases[HOSPITAL] != "H03"], forty_cases]).sort_index()),
        "H03",
    )
    assert (row["verdict"], row["n"], row["oe"], row["oe_low"]) == (
        "too few cases to tell",
        40,
        0,
        0,
    )
    assert row["oe_high"] == pytest.approx(-np.log(0.025) / row["expected"])


def test_cases_within_follow_up_are_pending_regardless_of_reported_outcome(cases):
    late_mask = make_since_mask(cases, date(2018, 12, 2), "H03")
    row = get_standing(
        run_assessment(cases.assign(died=np.where(late_mask, 1, cases["died"]))), "H03"
    )
    assert row["pending"] == late_mask.sum()
    assert row["observed"] == get_standing(run_assessment(cases), "H03")["observed"]


@pytest.mark.parametrize("column", ["died", "risk"])
def test_deaths_with_missing_outcome_or_risk_give_incomplete_verdict(high_mortality_cases, column):
    missing_mask = make_since_mask(high_mortality_cases, hospital="H03") & (
        high_mortality_cases["died"] == 1
    )
    row = get_standing(
        run_assessment(
            high_mortality_cases.assign(**{column: high_mortality_cases[column].mask(missing_mask)})
        ),
        "H03",
    )
    assert row["verdict"] == "data incomplete"
    assert (
        row["missing"]
        == (missing_mask & ~make_since_mask(high_mortality_cases, date(2018, 12, 1))).sum()
    )
    assert row["oe_missing_as_none"] < 1 < row["oe_missing_as_events"]


def test_missing_outcomes_that_could_trigger_cusum_give_incomplete_verdict(cases):
    late_mask = np.flatnonzero(make_since_mask(cases, date(2018, 11, 1), "H03"))[:10]
    assert get_standing(run_assessment(cases), "H03")["verdict"] == "as expected"
    row = get_standing(
        run_assessment(cases.assign(died=cases["died"].mask(cases.index.isin(late_mask)))), "H03"
    )
    assert row["oe_missing_as_events"] < 1.2  # within the funnel
    assert row["verdict"] == "data incomplete"


def test_suspected_unreported_deaths_prevent_better_verdict(cases):
    watch_finding = replace(
        make_data_finding(FindingKind.MISSING_OUTCOMES, "died"), severity=Severity.WATCH
    )
    assessment = run_assessment(
        resample_outcomes(cases, cases[HOSPITAL] == "H03", 0.3), [watch_finding]
    )
    assert get_standing(assessment, "H03")["verdict"] == "data incomplete"


def test_months_without_peers_cause_no_false_or_missed_hospital_alarm(cases, high_mortality_cases):
    def drop_early_peer_cases(frame):
        return frame[make_since_mask(frame) | (frame[HOSPITAL] == "H03")]

    assert ("hospital", "H03") in list_alarms(
        run_assessment(drop_early_peer_cases(high_mortality_cases))
    )
    cases_without_peers = cases[
        ~make_since_mask(cases, date(2018, 3, 1)) | (cases[HOSPITAL] == "H03")
    ]
    comparison = HospitalComparison(
        make_cohort(cases_without_peers.assign(risk=cases_without_peers["risk"] / 1.5)),
        "death",
        Settings(),
    )
    later_mask = comparison.cases.month >= get_month(date(2018, 3, 1))
    assert comparison.cases.peer_risk[later_mask] == pytest.approx(
        comparison.cases.risk[later_mask]
    )


def test_benchmark_training_cases_are_not_counted_as_missing(cases):
    assessment = run_assessment(
        cases.assign(risk=cases["risk"].where(make_since_mask(cases, date(2017, 1, 1))))
    )
    assert assessment.standings["missing"].sum() == 0


def test_missing_month_gives_data_alarm_and_incomplete_verdict(cases):
    absent_mask = make_since_mask(cases, date(2018, 9, 1), "H03") & ~make_since_mask(
        cases, date(2018, 10, 1)
    )
    assessment = Surveillance(Settings()).assess_cohort(make_cohort(cases[~absent_mask]))
    assert ("data", "H03") in list_alarms(assessment)
    assert get_standing(assessment, "H03")["verdict"] == "data incomplete"


def test_excess_caused_by_data_fault_is_downgraded_to_watch(cases):
    lowered_risk = cases["risk"] * np.where(make_since_mask(cases, hospital="H03"), 0.3, 1)
    assert list_alarms(run_assessment(cases.assign(risk=lowered_risk))) == [("hospital", "H03")]
    assessment = run_assessment(
        cases.assign(risk=lowered_risk), [make_data_finding(FindingKind.UNITS)]
    )
    assert list_alarms(assessment) == [("data", "H03")]
    data_finding, hospital_finding = (
        finding for finding in assessment.findings if finding.hospital == "H03"
    )
    assert "excess of deaths" in data_finding.summary
    assert hospital_finding.severity == Severity.WATCH
    assert "data fault" in hospital_finding.summary


def test_excess_from_missing_survivor_outcomes_is_attributed_to_data(cases):
    missing_mask = (
        make_since_mask(cases, hospital="H03") & (cases["died"] == 0) & (cases[REVISION] % 4 > 0)
    )
    incomplete_cases = cases.assign(died=cases["died"].mask(missing_mask))
    assert list_alarms(
        run_assessment(incomplete_cases, [make_data_finding(FindingKind.MISSING_OUTCOMES, "death")])
    ) == [("data", "H03")]


@pytest.mark.parametrize(
    "kind",
    [
        FindingKind.UNITS,
        FindingKind.CODING,
        FindingKind.MISSING_VALUES,
        FindingKind.MISSING_OUTCOMES,
        FindingKind.SUBMISSION,
    ],
)
def test_data_fault_without_effect_does_not_suppress_hospital_alarm(high_mortality_cases, kind):
    assert ("hospital", "H03") in list_alarms(
        run_assessment(high_mortality_cases, [make_data_finding(kind)])
    )


def test_data_fault_smaller_than_excess_does_not_suppress_hospital_alarm(high_mortality_cases):
    lowered_risk = high_mortality_cases["risk"] * np.where(
        make_since_mask(high_mortality_cases, hospital="H03"), 0.8, 1
    )
    assert ("hospital", "H03") in list_alarms(
        run_assessment(
            high_mortality_cases.assign(risk=lowered_risk), [make_data_finding(FindingKind.UNITS)]
        )
    )


def test_final_cusum_and_vlad_values_match_standings(high_mortality_cases):
    cohort = make_cohort(high_mortality_cases, monitor_from=date(2016, 1, 1))
    last_point = compute_case_paths(HospitalComparison(cohort, "death", Settings()), "H03").iloc[-1]
    row = get_standing(run_assessment(cohort), "H03")
    assert last_point["cusum"] == row["cusum"]
    assert last_point["vlad"] == pytest.approx(row["expected"] - row["observed"])


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@pytest.mark.parametrize(
    "odd",
    [
        lambda frame: frame.iloc[:0],
        lambda frame: frame.iloc[-1:],
        lambda frame: frame.iloc[1500:1501],
        lambda frame: frame[frame[HOSPITAL] == "H01"],
        lambda frame: frame.assign(died=0.0),
        lambda frame: frame.assign(died=1.0),
        lambda frame: frame.assign(died=np.nan),
        lambda frame: frame.assign(risk=np.nan),
        lambda frame: frame.assign(risk=0.0),
        lambda frame: frame.assign(risk=1.0),
        lambda frame: frame.assign(risk=0.03),
        lambda frame: frame.assign(**{QUARANTINED: True}),
    ],
)
def test_degenerate_registries_give_reasons_and_no_hospital_alarm(odd):
    assessment = run_assessment(odd(make_cases(3000, 5)))
    assert not [cause for cause, _ in list_alarms(assessment) if cause == "hospital"]
    assert all(assessment.standings["reason"])
    assert "nan" not in " ".join(assessment.standings["reason"])


def test_real_surgeon_2_raises_alarm_and_surgeons_3_to_7_do_not(shared_data):
    surgery_data = pd.read_csv(shared_data / "uk_cardiac_surgery.csv", parse_dates=["date"])
    cases = (
        surgery_data[["risk", "died"]]
        .astype(float)
        .assign(
            **{REVISION: surgery_data["operation"], DATE: surgery_data["date"], QUARANTINED: False},
            **{HOSPITAL: surgery_data["surgeon"].astype(str).astype("category")},
        )
    )
    start, raised_alarms = date(1994, 1, 1), set()
    for month in range(get_month(start), get_month(date(1999, 2, 1))):
        raised_alarms |= set(
            list_alarms(run_assessment(cases, as_of=get_last_day(month), monitor_from=start))
        )
    assert {surgeon for cause, surgeon in raised_alarms if cause == "hospital"} - {"1"} == {"2"}
