from dataclasses import replace
from datetime import date

import numpy as np
import pytest

from monitoring.domain.cohort import DATE
from monitoring.domain.dictionary import Field, Outcome
from monitoring.domain.months import get_month
from monitoring.surveillance.fairness import PARITY_RATIOS, over_time
from tests.cohorts import DICTIONARY, make_cases, make_cohort
from tests.surveillance.data_factories import make_clean_cases, make_random_mask
from tests.surveillance.factories import make_since_mask, replace_model, resample_outcomes

NOVEMBER = get_month(date(2018, 11, 1))


def get_latest_fairness(cohort):
    table = over_time(cohort, "risk")
    return table[table["month"] == NOVEMBER].set_index(["level", "metric"])


def test_the_ratios_match_fairlearn():
    from fairlearn import metrics

    cases = make_cases(15_000)
    year_cases = cases[cases[DATE].between("2017-12-01", "2018-11-30")]
    fairness_table = get_latest_fairness(make_cohort(cases))
    reference_functions = metrics.demographic_parity_ratio, metrics.equalized_odds_ratio
    for metric, reference_function in zip(PARITY_RATIOS, reference_functions, strict=True):
        row = fairness_table.loc[("", metric)]
        expected = reference_function(
            year_cases["died"],
            year_cases["risk"] >= 0.14,
            sensitive_features=year_cases["female"].astype(int),
        )
        assert row["value"] == pytest.approx(expected)
        assert row["low"] < row["value"] < row["high"]


def test_intervals_include_parity_only_for_identical_groups():
    cases = make_clean_cases()
    assert get_latest_fairness(make_cohort(cases)).loc[("", "demographic_parity_ratio"), "high"] < 1
    for seed in range(5):
        randomised_cases = cases.assign(female=make_random_mask(cases, 0.3, seed + 1).astype(float))
        assert (get_latest_fairness(make_cohort(randomised_cases)).loc[""]["high"] == 1).all()


def test_group_miscalibration_appears_only_in_affected_windows():
    cases = make_clean_cases()
    cohort = make_cohort(
        resample_outcomes(cases, make_since_mask(cases) & (cases["female"] == 1), 2)
    )
    oe = over_time(cohort, "risk").query("metric == 'oe'").set_index(["level", "month"])
    assert oe.loc[("yes", NOVEMBER), "low"] > 1.3
    for unaffected_key in (("no", NOVEMBER), ("yes", NOVEMBER - 12)):
        assert oe.loc[unaffected_key, "value"] == pytest.approx(1, abs=0.15)


def test_undefined_ratios_have_notes():
    small_sample_ratios = get_latest_fairness(make_cohort(make_cases(300))).loc[""]
    no_threshold_ratios = get_latest_fairness(
        replace_model(make_cohort(make_clean_cases()), threshold=None)
    ).loc[""]
    for ratios, reason in (
        (small_sample_ratios, "fewer than two groups"),
        (no_threshold_ratios, "no threshold"),
    ):
        assert ratios["value"].isna().all()
        assert ratios["note"].str.contains(reason).all()
    assert over_time(make_cohort(make_cases(0)), "risk").empty


def test_rare_level_is_suppressed():
    cases = make_cases(9000)
    cases["urgency"] = cases["urgency"].cat.add_categories("typed once")
    cases.loc[8000, "urgency"] = "typed once"
    fields = DICTIONARY.fields | {"urgency": Field(type="category", protected=True)}
    cohort = replace(
        make_cohort(cases), dictionary=DICTIONARY.model_copy(update={"fields": fields})
    )
    levels = over_time(cohort, "risk").query("variable == 'urgency'")["level"]
    assert set(levels) == {"", "elective", "urgent", "emergency"}


def test_duration_model_is_evaluated_by_group():
    cases = make_cases(9000)
    stay = np.random.default_rng(0).gamma(4, 2, len(cases)) * (1 + cases["female"] / 4)
    fields = DICTIONARY.fields | {"stay": Field(type="number", phase="post")}
    outcomes = {"stay": Outcome(field="stay", kind="duration")}
    dictionary = DICTIONARY.model_copy(update={"fields": fields, "outcomes": outcomes})
    cohort = replace(make_cohort(cases.assign(stay=stay)), dictionary=dictionary)
    fairness_table = get_latest_fairness(
        replace_model(cohort, outcome="stay", risk=np.full(len(cases), 8.0))
    )
    assert fairness_table.xs("oe", level="metric")["value"].tolist() == pytest.approx(
        [1, 1.25], abs=0.06
    )
