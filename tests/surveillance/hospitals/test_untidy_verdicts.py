"""Verdicts among specialists, hidden deaths, blank outcomes and absent months."""

from dataclasses import replace
from datetime import date

import numpy as np
import pytest

from monitoring.domain.cohort import HOSPITAL
from monitoring.domain.dictionary import Field, Outcome
from monitoring.domain.findings import Cause, FindingKind, IncidentKey, Scope
from monitoring.domain.settings import Settings
from monitoring.surveillance import conditions
from monitoring.surveillance.assessment import Surveillance
from monitoring.surveillance.event_counts import apply_odds_ratio
from monitoring.surveillance.hospitals.data_checks import get_check_key
from monitoring.surveillance.hospitals.recalibration import build_benchmarked_cases
from monitoring.surveillance.simulation import MonitoringSimulation
from tests.cohorts import DICTIONARY, make_cases, make_cohort
from tests.surveillance.data_factories import make_month_mask, make_random_mask
from tests.surveillance.factories import (
    get_standing,
    list_alarms,
    make_since_mask,
    resample_outcomes,
    run_assessment,
)

SPECIALIST_CODES = ["H01", "H02", "H03"]
OUTCOME_KEY = IncidentKey(Cause.HOSPITAL, Scope.for_hospital("H03"), "death")


@pytest.fixture(scope="module")
def cases():
    return make_cases(seed=1)


def run_all_monitors(cohort):
    return Surveillance(Settings()).assess_cohort(cohort)


def count_alarms_by_specialist(cases, start, odds_ratio_at_h01):
    """Simulate ten registries whose benchmark under-rates emergencies twofold from `start`."""
    rng = np.random.default_rng(0)
    simulation = conditions.make_specialists(
        MonitoringSimulation(make_cohort(cases), {"death": cases["risk"].to_numpy()}, Settings()),
        cases[HOSPITAL].isin(SPECIALIST_CODES).to_numpy(),
        (cases["urgency"] == "emergency").to_numpy(),
        0.5,
        rng,
    )
    is_emergency = simulation.population.cases["urgency"] == "emergency"
    odds_ratios = np.where(is_emergency & make_since_mask(cases, start), 2.0, 1.0)
    odds_ratios[make_since_mask(cases, hospital="H01")] *= odds_ratio_at_h01
    alarms = [
        alarm
        for _ in range(10)
        for alarm in list_alarms(
            run_assessment(simulation.draw_outcomes(rng, {"death": odds_ratios}))
        )
    ]
    return [alarms.count(("hospital", code)) for code in SPECIALIST_CODES]


@pytest.mark.parametrize("start", [date(2016, 1, 1), date(2018, 1, 1)])
def test_sound_specialists_are_rarely_accused(cases, start):
    assert sum(count_alarms_by_specialist(cases, start, 1)) <= 2


def test_worse_specialist_is_found_and_others_are_not(cases):
    worse_count, *baseline_counts = count_alarms_by_specialist(cases, date(2016, 1, 1), 2)
    assert worse_count >= 9
    assert sum(baseline_counts) <= 1


def test_expected_risks_recover_a_subgroup_odds_ratio(cases):
    is_emergency = (cases["urgency"] == "emergency").to_numpy()
    true_risk = apply_odds_ratio(cases["risk"].to_numpy(), np.where(is_emergency, 3, 1))
    cohort = make_cohort(resample_outcomes(cases, is_emergency, 3))
    benchmarked_cases = build_benchmarked_cases(cohort, "death")
    for mask in (is_emergency[benchmarked_cases.rows], ~is_emergency[benchmarked_cases.rows]):
        assert benchmarked_cases.risk[mask].sum() == pytest.approx(
            true_risk[benchmarked_cases.rows][mask].sum(), rel=0.07
        )


@pytest.mark.parametrize(
    ("checked_on", "expected_verdict"),
    [
        (None, "data incomplete"),
        (date(2018, 6, 30), "better"),
        (date(2017, 11, 30), "data incomplete"),
    ],
)
def test_better_verdict_needs_a_data_check_within_a_year(cases, checked_on, expected_verdict):
    is_hidden = (cases[HOSPITAL] == "H03") & make_random_mask(cases, 0.6)
    restarts = {get_check_key("H03", "death"): checked_on} if checked_on else {}
    assessment = run_assessment(
        cases.assign(died=cases["died"].mask(is_hidden, 0)), restarts=restarts
    )
    standing, is_better = get_standing(assessment, "H03"), expected_verdict == "better"
    assert standing["verdict"] == expected_verdict
    assert standing["is_reliable"] == standing["is_reference"] == is_better
    check_codes = [
        finding.hospital
        for finding in assessment.findings
        if finding.kind == FindingKind.DATA_CHECK
    ]
    assert check_codes == ([] if is_better else ["H03"])
    assert list_alarms(assessment) == []


def test_random_blanks_rarely_excuse_doubled_odds(cases):
    is_affected = make_since_mask(cases, date(2017, 10, 1), "H03")
    alarms = []
    for seed in range(20):
        worse_cases = resample_outcomes(cases, is_affected, 2, seed)
        is_blank = is_affected & (np.random.default_rng([1, seed]).random(len(cases)) < 0.25)
        assessment = run_assessment(worse_cases.assign(died=worse_cases["died"].mask(is_blank)))
        alarms += list_alarms(assessment)
        standing = get_standing(assessment, "H03")
        assert standing["verdict"] != "alarm" or "having no outcome" in standing["reason"]
    # A signal that the blanks explain becomes a data alarm.
    assert alarms.count(("hospital", "H03")) > 2 * alarms.count(("data", "H03"))


def make_survivors_blank(cases, observed_ratio):
    """Give H03 exactly `observed_ratio` times its deaths, and blank a quarter of its survivors."""
    is_affected = make_since_mask(cases, date(2016, 1, 1), "H03")
    cumulative_deaths = np.floor((cases["risk"] * is_affected * observed_ratio).cumsum())
    died = np.where(is_affected, np.diff(cumulative_deaths, prepend=0), cases["died"])
    is_blank = is_affected & (died == 0) & make_random_mask(cases, 0.25)
    return cases.assign(died=np.where(is_blank, np.nan, died))


def get_outcome_finding(assessment):
    [finding] = [item for item in assessment.findings if item.incident_key == OUTCOME_KEY]
    return finding


@pytest.mark.parametrize(
    ("observed_ratio", "expected_kind", "expected_verdict"),
    [(1.45, FindingKind.UNCONFIRMED_EXCESS, "watch"), (2, FindingKind.WORSE_OUTCOMES, "alarm")],
)
def test_excess_is_asserted_only_if_it_holds_without_the_blanks(
    cases, observed_ratio, expected_kind, expected_verdict
):
    assessment = run_assessment(make_survivors_blank(cases, observed_ratio))
    finding, standing = get_outcome_finding(assessment), get_standing(assessment, "H03")
    assert (finding.kind, finding.severity) == (expected_kind, "alarm")
    assert standing["verdict"] == expected_verdict
    assert expected_verdict == "alarm" or not standing["is_reliable"]


def test_resolving_an_unconfirmed_excess_keeps_the_evidence(cases):
    blank_cases = make_survivors_blank(cases, 1.45)
    restarts = {get_outcome_finding(run_assessment(blank_cases)).restart_key: date(2018, 12, 1)}
    assert get_outcome_finding(run_assessment(blank_cases, restarts=restarts)).severity == "watch"
    confirmed = run_assessment(make_survivors_blank(cases, 2), restarts=restarts)
    assert get_standing(confirmed, "H03")["verdict"] == "alarm"


def test_unconfirmed_excess_never_replaces_an_alarm_that_awaits_review(cases):
    confirmed = get_outcome_finding(run_assessment(make_survivors_blank(cases, 2)))
    assessment = Surveillance(Settings()).assess_outcomes(
        make_cohort(make_survivors_blank(cases, 1.45)), open_findings=[confirmed]
    )
    assert get_outcome_finding(assessment).severity == "watch"


def test_sound_hospitals_with_blank_survivors_are_rarely_accused(cases):
    is_affected = cases[HOSPITAL].isin(SPECIALIST_CODES) & make_random_mask(cases, 0.25)
    verdicts = []
    for seed in range(20):
        died = resample_outcomes(cases, True, 1, seed)["died"]
        assessment = run_assessment(cases.assign(died=died.mask(is_affected & (died == 0))))
        verdicts += [get_standing(assessment, code)["verdict"] for code in SPECIALIST_CODES]
    assert verdicts.count("alarm") <= 3


def test_blank_deaths_change_no_other_hospital_result():
    cases = make_cases(36_000, 12)
    cases = resample_outcomes(cases, cases[HOSPITAL] == "H05", 1.6)
    is_faulty = cases[HOSPITAL].isin(["H01", "H02"])
    blank_cases = cases.assign(died=cases["died"].mask(is_faulty & (cases["died"] == 1)))
    with_blanks, without_hospitals = run_assessment(blank_cases), run_assessment(cases[~is_faulty])
    assert with_blanks.build_series()["death"].tau2 == pytest.approx(
        without_hospitals.build_series()["death"].tau2
    )
    assert with_blanks.standings["expected"][2:].to_numpy() == pytest.approx(
        without_hospitals.standings["expected"].to_numpy()
    )
    assert with_blanks.standings["is_reference"].tolist() == [False] * 2 + [True] * 10


def test_hospital_beyond_exact_limit_is_never_as_expected(cases):
    odds_ratios = np.exp(np.linspace(-0.9, 0.9, 20))[cases[HOSPITAL].cat.codes]
    # The CUSUM starts too late to signal, so the verdicts come from the funnel plot.
    standings = run_assessment(
        resample_outcomes(cases, True, odds_ratios), monitor_from=date(2018, 11, 28)
    ).standings
    z = (standings["observed"] - standings["expected"]) / np.sqrt(standings["expected"])
    masked_standings = standings[(z.abs() > 3.6) & (standings["funnel_band"] == "within")]
    assert set(masked_standings["verdict"]) == {"watch", "data incomplete"}
    assert masked_standings["reason"].str.contains("limit for chance alone").all()


@pytest.mark.parametrize("field", ["died", "died_or_stroke"])
def test_outcome_alarm_covers_every_outcome_that_reads_the_field(cases, field):
    is_blank = make_since_mask(cases, hospital="H03") & make_random_mask(cases, 0.3)
    died = cases["died"].mask(is_blank)
    cohort = make_cohort(cases.assign(died=died, died_or_stroke=cases["died"]))
    fields = {"died_or_stroke": Field(type="boolean", phase="post", derive="coalesce(died, 0)")}
    dictionary = DICTIONARY.model_copy(
        update={
            "fields": DICTIONARY.fields | fields,
            "outcomes": DICTIONARY.outcomes | {"second": Outcome(field=field)},
        }
    )
    second_model = replace(cohort.models["risk"], name="second", outcome="second")
    models = {**cohort.models, "second": second_model}
    standings = run_all_monitors(replace(cohort, dictionary=dictionary, models=models)).standings
    rows = standings[standings["hospital"] == "H03"]
    assert rows["verdict"].tolist() == ["data incomplete"] * 2
    assert rows["reason"].str.contains("blank after follow-up").all()
    assert not rows["is_reliable"].any()


@pytest.mark.parametrize(
    ("months", "observed_ratio", "expected_verdict"),
    [
        (["2017-06"], 1.0, "as expected"),
        (["2018-09"], 1.0, "data incomplete"),
        ([f"2017-0{month}" for month in range(3, 9)], 1.0, "data incomplete"),
        (["2017-06"], 1.31, None),
    ],
)
def test_absent_months_withhold_a_result_only_if_they_could_change_it(
    cases, months, observed_ratio, expected_verdict
):
    is_h03 = (cases[HOSPITAL] == "H03").to_numpy()
    # Deaths are spread evenly, so that their count is exactly `observed_ratio` times the expected.
    cumulative_deaths = np.floor((cases["risk"] * is_h03 * observed_ratio).cumsum())
    died = np.where(is_h03, np.diff(cumulative_deaths, prepend=0), cases["died"])
    is_absent = is_h03 & np.any([make_month_mask(cases, month) for month in months], axis=0)
    assessment = run_all_monitors(make_cohort(cases.assign(died=died)[~is_absent]))
    standing = get_standing(assessment, "H03")
    assert standing["is_reliable"] == (expected_verdict == "as expected")
    assert expected_verdict in (None, standing["verdict"])
