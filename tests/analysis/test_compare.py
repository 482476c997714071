"""`compare`: any period, subgroup, outcome or model."""

import json
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from monitoring.domain.cohort import DATE, HOSPITAL
from monitoring.domain.dictionary import Dictionary, Field, Outcome
from monitoring.domain.errors import ConfigurationError, InputError
from monitoring.domain.findings import ScopeLevel
from monitoring.surveillance.analysis.comparison import COMPARISON_COLUMNS, compare_units
from monitoring.surveillance.analysis.periods import select_period_cases
from tests.analysis import factories
from tests.analysis.factories import make_cases, make_cohort, make_period_cases, read_command_csv
from tests.commands import read_export, run_cli
from tests.surveillance.factories import replace_model, resample_outcomes, run_assessment

COUNT_COLUMNS = ["n", "missing", "observed", "expected"]
RESULT_COLUMNS = ["hospital", *COUNT_COLUMNS, "oe", "oe_low", "oe_high", "funnel_band"]
YEAR_OPTIONS = ("--from", "2018-01-01", "--to", "2018-12-31")


@pytest.fixture(scope="module")
def cases():
    cases = make_cases()
    odds_ratios = np.random.default_rng(2).lognormal(0, 0.35, 12)[cases[HOSPITAL].cat.codes]
    cases = resample_outcomes(cases, np.ones(len(cases), bool), odds_ratios)
    return cases.assign(died=cases["died"].mask(cases.index % 400 == 0))


def test_report_window_reproduces_standings(cases):
    standings = run_assessment(make_cohort(cases)).standings
    assert standings["funnel_band"].nunique() > 1
    excluded = standings.query("not is_reference")["hospital"].tolist()
    period_cases = select_period_cases(
        make_cohort(cases), "death", factories.START, factories.END, None, excluded
    )
    table = compare_units(period_cases)
    pd.testing.assert_frame_equal(
        table[RESULT_COLUMNS], standings[RESULT_COLUMNS], check_dtype=False
    )


def test_disabling_overdispersion_flags_more_hospitals(cases):
    flagged_counts = [
        (compare_units(make_period_cases(cases), overdispersion=flag)["funnel_band"] != "within")
        for flag in (True, False)
    ]
    assert flagged_counts[0].sum() < flagged_counts[1].sum()


def test_adjacent_periods_add_up_across_calibration_windows():
    cases = make_cases(12_000, 4, start="2011-01-01")
    whole, first, second = (
        compare_units(make_period_cases(cases, start, end))[COUNT_COLUMNS]
        for start, end in (
            (date(2011, 3, 9), date(2018, 6, 20)),
            (date(2011, 3, 9), date(2014, 2, 14)),
            (date(2014, 2, 15), date(2018, 6, 20)),
        )
    )
    pd.testing.assert_frame_equal(first + second, whole)
    period_cases = cases[cases[DATE].between("2011-03-09", "2018-06-20")]
    totals = period_cases.groupby(HOSPITAL)["died"].agg(["size", "sum"])
    assert whole[["n", "observed"]].to_numpy().tolist() == totals.to_numpy().tolist()


@pytest.mark.parametrize("field", ["urgency", "female", "surgeon"])
def test_groups_of_a_field_add_up_to_the_total(cases, field):
    period_cases = make_period_cases(cases)
    totals = compare_units(period_cases, by=field).groupby("hospital")[COUNT_COLUMNS].sum()
    assert totals.to_numpy() == pytest.approx(compare_units(period_cases)[COUNT_COLUMNS].to_numpy())


def test_declared_group_equals_its_condition(cases):
    period_cases = make_period_cases(cases)
    by_group = compare_units(period_cases, by="groups")
    assert list(by_group["group"].unique()) == ["CABG", "Non-emergency"]
    for where in ("CABG", 'procedure == "cabg"'):
        table = compare_units(period_cases, where=where)
        pd.testing.assert_frame_equal(table[RESULT_COLUMNS], by_group[RESULT_COLUMNS].head(12))
    is_counted = (cases["procedure"] == "cabg") & (cases[DATE] <= "2018-11-30")
    assert table["n"].sum() == cases.loc[is_counted, "died"].count()


def test_nationally_underpredicted_group_flags_no_hospital():
    cases = make_cases()
    cases = resample_outcomes(cases, cases["age"] >= 78, 3)
    table = compare_units(make_period_cases(cases), where="age >= 78", overdispersion=False)
    assert table["oe"].median() > 1.3
    assert "above 99.8%" not in set(table["funnel_band"])


def test_surgeon_is_one_row_across_hospitals_and_spellings(cases):
    spellings = {"H01-1": "0071", "H02-1": "71.0", "H03-1": None}
    surgeons = pd.Categorical([spellings.get(code, code) for code in cases["surgeon"]])
    table = compare_units(
        make_period_cases(cases.assign(surgeon=surgeons)), level=ScopeLevel.SURGEON
    )
    assert (table["hospital"] == "H01; H02").sum() == 1
    assert len(table) == 59
    assert table.set_index("surgeon").loc["", ["hospital", "funnel_band"]].tolist() == ["H03", ""]


def test_duration_limits_allow_for_the_spread_of_stays():
    cases = make_cases(20_000, 60)
    stay = np.random.default_rng(0).lognormal(2, 0.8, len(cases))
    cases["stay"] = stay * np.where(cases[HOSPITAL] == "H01", 1.5, 1)
    dictionary = Dictionary(
        name="stays",
        hospital="hospital",
        date="date",
        fields={"stay": Field(type="number")},
        outcomes={"stay": Outcome(field="stay", kind="duration")},
    )
    cohort = replace(make_cohort(cases), dictionary=dictionary)
    cohort = replace_model(cohort, outcome="stay", risk=np.full(len(cases), 7.0))
    period_cases = select_period_cases(cohort, "stay", factories.START, factories.END)
    table = compare_units(period_cases, overdispersion=False)
    assert table["expected"].sum() == pytest.approx(table["observed"].sum())
    assert table["funnel_band"][0] == "above 99.8%"
    assert (table["funnel_band"][1:] == "within").mean() > 0.85


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "height > 1"}, "height is not a stored field"),
        ({"where": 'urgency == "Electve"'}, "not a level of urgency"),
        ({"where": "age"}, "not true or false"),
        ({"by": "height"}, "cannot group by height"),
        ({"by": "risk"}, "over 500 values"),
    ],
)
def test_invalid_selection_is_refused(cases, options, message):
    with pytest.raises(InputError, match=message):
        compare_units(make_period_cases(cases), **options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"surgeon": "hospital"}, "must differ from the hospital"),
        ({"surgeon": "age"}, 'the type "category"'),
        ({"groups": {"Old": "years > 80"}}, "groups.Old: years is not a stored field"),
        ({"outcomes": {"death": {"field": "died", "complications": ["age"]}}}, "must be a boolean"),
        ({"outcomes": {"death": {"field": "died", "complications": ["died"]}}}, "its own"),
    ],
)
def test_invalid_declaration_is_refused(changes, message):
    with pytest.raises(ConfigurationError, match=message):
        Dictionary.from_dict(factories.DICTIONARY.model_dump() | changes, "test")


def test_command_matches_stored_standings(shared_workspace):
    standings = read_export(shared_workspace, "standings").query("as_of == '2018-12-31'")
    options = ("compare", "-w", shared_workspace, "--from", "2017-01-01", "--to", "2018-11-30")
    table = read_command_csv(*options)
    assert tuple(table) == COMPARISON_COLUMNS
    pd.testing.assert_frame_equal(
        table[RESULT_COLUMNS], standings[RESULT_COLUMNS].reset_index(drop=True), check_dtype=False
    )
    records = json.loads(run_cli(*options, "--json").stdout)
    assert [record["expected"] for record in records] == pytest.approx(table["expected"])
    assert "H04" in run_cli(*options).stdout


def test_command_uses_unscored_correction_and_stores_nothing(workspace, audit_cases, tmp_path):
    before = read_command_csv("compare", "-w", workspace, *YEAR_OPTIONS)
    year_cases = audit_cases[audit_cases[DATE] >= "2018"]
    assert before["n"].sum() == len(year_cases)
    # Retracting a third death would hold the rows.
    deaths = year_cases[(year_cases[HOSPITAL] == "H01") & (year_cases["died"] == 1)].head(2)
    factories.format_submission(deaths.assign(died=0.0)).to_csv(tmp_path / "fix.csv", index=False)
    run_cli("ingest", tmp_path / "fix.csv", "-w", workspace)
    database_content = (workspace / "riskwatch.db").read_bytes()
    after = read_command_csv("compare", "-w", workspace, *YEAR_OPTIONS)
    assert (before["observed"] - after["observed"]).tolist() == [2, 0, 0, 0]
    assert after["n"].equals(before["n"])
    assert (workspace / "riskwatch.db").read_bytes() == database_content


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--outcome", "stroke"), "choose from died"),
        (("--model", "other"), "no live model"),
        (("--to", "2017-01-01"), "swap the dates"),
    ],
)
def test_command_refuses_invalid_option(shared_workspace, options, message):
    with pytest.raises(InputError, match=message):
        run_cli("compare", "-w", shared_workspace, *YEAR_OPTIONS, *options)


@pytest.mark.parametrize("year", [1990, 2150])
def test_period_without_cases_has_no_rows(shared_workspace, year):
    dates = ("--from", f"{year}-01-01", "--to", f"{year}-12-31")
    assert read_command_csv("compare", "-w", shared_workspace, *dates).empty
