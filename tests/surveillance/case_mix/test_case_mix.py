import re
from dataclasses import replace
from datetime import date

import numpy as np
import pytest

from monitoring.domain.cohort import HOSPITAL
from monitoring.domain.findings import Severity
from monitoring.surveillance import case_mix
from monitoring.surveillance.data.aggregates import MonthlyAggregator
from tests.cohorts import make_cases, make_cohort
from tests.surveillance.data_factories import (
    convert_creatinine_to_mg_dl,
    make_clean_cases,
    run_data_monitor,
)
from tests.surveillance.factories import make_since_mask


@pytest.fixture
def cases():
    return make_cases(12_000, hospital_count=4)


def get_case_mix_watches(cases):
    cohort = make_cohort(cases)
    return case_mix.detect_shift(
        cohort, MonthlyAggregator().aggregate_cohort(cohort), run_data_monitor(cohort)
    )


def test_case_mix_shift_raises_one_watch_and_stable_mix_none():
    cases = make_clean_cases()
    assert get_case_mix_watches(cases) == []
    cases.loc[make_since_mask(cases), "age"] += 3
    cases.loc[make_since_mask(cases), "risk"] *= 1.15
    [finding] = get_case_mix_watches(cases)
    assert (finding.severity, finding.since) == (Severity.WATCH, date(2018, 1, 1))
    assert "age is typically" in finding.summary
    assert re.search(r"Predicted risk is typically 1\d% higher", finding.summary)


def test_data_fault_or_promotion_raises_no_case_mix_watch():
    cases = make_clean_cases()
    assert (
        get_case_mix_watches(
            convert_creatinine_to_mg_dl(cases, make_since_mask(cases, hospital="H03"))
        )
        == []
    )
    cohort = make_cohort(make_clean_cases())
    version = 1 + make_since_mask(cases)
    model = replace(cohort.models["risk"], version=2, scored_by=version)
    cohort = replace(cohort, models={"risk": replace(model, risk=model.risk / version)})
    assert case_mix.detect_shift(cohort, MonthlyAggregator().aggregate_cohort(cohort)) == []


def test_national_comparison_suppresses_small_counts(cases):
    hospital_mask = make_since_mask(cases, hospital="H02")
    cases.loc[hospital_mask, ["age", "female"]] = cases[["age", "female"]] * [1.1, 0]
    cases.loc[np.flatnonzero(hospital_mask)[:3], "female"] = 1.0
    comparison = case_mix.against_country(make_cohort(cases)).query("hospital == 'H02'")
    assert list(comparison["label"][:2]) == ["Predicted risk", "age"]
    age = comparison.iloc[1]
    assert age["value"] == pytest.approx(cases["age"][hospital_mask].mean())
    assert age["national"] == pytest.approx(cases["age"][make_since_mask(cases)].mean())
    assert age["n"] == (cases[HOSPITAL][make_since_mask(cases)] == "H02").sum()
    assert comparison.query("variable == 'female'")[["value", "difference"]].isna().all(axis=None)


def test_share_of_a_mostly_blank_field_is_of_all_patients(cases):
    hospital_mask = make_since_mask(cases, hospital="H02")
    cases["female"] = cases["female"].where(cases["female"] == 1)
    comparison = case_mix.against_country(make_cohort(cases)).query("hospital == 'H02'")
    shares = comparison.query("variable == 'female'").set_index("level")["value"]
    expected_share = cases["female"][hospital_mask].notna().mean()
    assert shares.to_dict() == pytest.approx(
        {"yes": expected_share, "left blank": 1 - expected_share}
    )
