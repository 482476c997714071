"""`explain`: where an excess lies. benchmarks/analysis.py measures it at real alarms."""

from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from scipy.stats import chi2_contingency

from monitoring.domain.cohort import HOSPITAL
from monitoring.domain.errors import InputError
from monitoring.reports.explanations import build_explanation_blocks, summarise_explanation
from monitoring.surveillance.analysis.explanation import (
    PART_COLUMNS,
    compute_contrast_z,
    explain_excess,
)
from monitoring.surveillance.event_counts import apply_odds_ratio
from tests.analysis.factories import make_cases, make_period_cases, read_command_csv
from tests.commands import run_cli

TRIAL_COUNT = 40


@pytest.fixture(scope="module")
def period_cases():
    return make_period_cases(make_cases(12_000, 8))


def iter_explanations(period_cases, mask, odds_ratio, since=None):
    """Yield H01's explanation for outcomes drawn with `odds_ratio` in `mask` at H01."""
    rng = np.random.default_rng(0)
    is_faulty = mask & (period_cases.hospitals == "H01")
    risk = apply_odds_ratio(period_cases.expected, np.where(is_faulty, odds_ratio, 1))
    for _ in range(TRIAL_COUNT):
        outcome = (rng.random(len(risk)) < risk).astype(float)
        yield explain_excess(replace(period_cases, outcome=outcome), "H01", since=since)


@pytest.mark.parametrize(("variable", "level"), [("surgeon", "H01-2"), ("procedure", "valve")])
def test_faulty_part_ranks_first_in_nine_of_ten_trials(period_cases, variable, level):
    mask = (period_cases.get_labels(variable) == level).to_numpy()
    first_parts = [
        tuple(explanation.parts.loc[0, ["variable", "level"]])
        for explanation in iter_explanations(period_cases, mask, 4)
    ]
    assert first_parts.count((variable, level)) >= 0.9 * TRIAL_COUNT


def test_even_excess_singles_out_a_part_in_at_most_one_of_ten_trials(period_cases):
    summaries = map(summarise_explanation, iter_explanations(period_cases, True, 2.5))
    assert sum("spread evenly" in summary for summary in summaries) >= 0.9 * TRIAL_COUNT


def test_cases_before_a_signal_improve_the_ranking_and_are_not_counted(period_cases):
    since, mask = date(2018, 3, 1), (period_cases.get_labels("surgeon") == "H01-2").to_numpy()
    with_history = list(iter_explanations(period_cases, mask, 3, since))
    recent_cases = period_cases.select_dates(since, period_cases.end)
    alone = list(iter_explanations(recent_cases, mask[-len(recent_cases.rows) :], 3))
    assert len(with_history[0].cases.rows) == len(alone[0].cases.rows)
    success_count, baseline_count = (
        sum(item.parts["level"][0] == "H01-2" for item in items) for items in (with_history, alone)
    )
    assert success_count >= baseline_count + 0.15 * TRIAL_COUNT


def test_excess_that_ended_before_the_signal_is_rarely_singled_out(period_cases):
    since = date(2018, 3, 1)
    is_earlier = period_cases.cohort.day[period_cases.rows] < np.datetime64(since)
    mask = is_earlier & (period_cases.get_labels("surgeon") == "H01-2").to_numpy()
    explanations = iter_explanations(period_cases, mask, 10, since)
    assert sum("H01-2" in set(item.significant_parts["level"]) for item in explanations) <= 5


def test_contrast_equals_the_g_test_for_equal_risks():
    outcome = np.repeat([1.0, 0, 1, 0], [18, 182, 25, 775])
    mask = np.arange(1000) < 200
    z = compute_contrast_z(outcome, np.full(1000, 0.02), np.array([mask, ~mask]))
    g_test = chi2_contingency([[18, 182], [25, 775]], correction=False, lambda_="log-likelihood")
    assert z == pytest.approx(np.sqrt(g_test.statistic) * np.array([1, -1]), rel=1e-4)


@pytest.mark.parametrize(
    ("complication_ratio", "death_ratio", "component"),
    [(3, 1, "complications"), (1, 3, "failure_to_rescue")],
)
def test_excess_is_assigned_to_its_mechanism(complication_ratio, death_ratio, component):
    cases, rng = make_cases(40_000, 8), np.random.default_rng(0)
    is_faulty = (cases[HOSPITAL] == "H01").to_numpy()
    complication_risk = np.minimum(0.04 + 2 * cases["risk"].to_numpy(), 0.3)
    bleed = rng.random(len(cases)) < complication_risk * np.where(is_faulty, complication_ratio, 1)
    death_risk = np.where(bleed, 0.2 * np.where(is_faulty, death_ratio, 1), 0.005)
    cases = cases.assign(
        risk=0.2 * complication_risk + 0.005 * (1 - complication_risk),
        bleed=bleed.astype(float),
        died=(rng.random(len(cases)) < death_risk).astype(float),
    )
    explanation = explain_excess(make_period_cases(cases), "H01")
    excess = explanation.rescue.set_index("component")["excess"]
    total_excess = explanation.cases.outcome.sum() - explanation.cases.expected.sum()
    assert excess.sum() == pytest.approx(total_excess)
    assert excess[component] / total_excess == pytest.approx(1, abs=0.25)


def test_unrecorded_complications_give_no_split():
    explanation = explain_excess(make_period_cases(make_cases(4000, 4).assign(bleed=np.nan)), "H01")
    with pytest.raises(InputError, match="no complications are recorded"):
        explanation.require_rescue()


def test_document_names_no_part_with_few_cases():
    cases = make_cases(4000, 4)
    rows = cases.index[cases[HOSPITAL] == "H01"][:4]
    cases["procedure"] = cases["procedure"].cat.add_categories("transplant")
    cases.loc[rows, ["procedure", "died"]] = "transplant", 1.0
    explanation = explain_excess(make_period_cases(cases), "H01")
    assert explanation.significant_parts["level"][0] == "transplant"
    assert "transplant" not in str(build_explanation_blocks(explanation))


def test_command_ranks_the_surgeon_first(shared_workspace):
    table = read_command_csv("explain", "H01", "-w", shared_workspace)
    assert tuple(table) == PART_COLUMNS
    assert table.loc[0, ["variable", "level"]].tolist() == ["surgeon", "H01-1"]
    assert table["p_adjusted"].is_monotonic_increasing
    assert {"procedure", "urgency", "risk_band", "weekday", "period"} < set(table["variable"])
    assert table.groupby("variable")["n"].sum().nunique() == 1
    output = run_cli("explain", "H01", "-w", shared_workspace).stdout
    assert "Surgeon: H01-1" in output
    assert "failure_to_rescue" in output


def test_command_restricts_to_a_surgeon_and_dates(shared_workspace, audit_cases):
    options = ("--surgeon", "h01-1", "--from", date(2018, 2, 10), "--to", date(2018, 9, 5))
    table = read_command_csv("explain", "H02", "-w", shared_workspace, *options)
    expected_cases = audit_cases.query(
        "_hospital == 'H02' and surgeon == 'H01-1' and '2018-02-10' <= _date <= '2018-09-05'"
    )
    assert set(table.groupby("variable")["n"].sum()) == {len(expected_cases)}


@pytest.mark.parametrize(
    "arguments", [["H99"], ["H03", "--surgeon", "H01-1"], ["H01", "--surgeon", "X"]]
)
def test_command_refuses_unit_without_cases(shared_workspace, arguments):
    with pytest.raises(InputError, match="has no case with an outcome"):
        run_cli("explain", *arguments, "-w", shared_workspace)
