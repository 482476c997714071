"""The distances from monthly histograms: their values, their intervals and their cache."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from monitoring.domain.cohort import DATE, HOSPITAL, REVISION
from monitoring.metrics.intervals import Z_95
from monitoring.surveillance.drift.tracker import DriftTracker
from tests.cohorts import make_cases
from tests.surveillance.data_factories import convert_creatinine_to_mg_dl, make_random_mask
from tests.surveillance.drift.factories import (
    StubLogisticModel,
    get_reference,
    make_scored_cohort,
    measure_drift,
    tabulate_drift,
)
from tests.surveillance.factories import make_since_mask, replace_model


@pytest.fixture
def cases():
    return make_cases(9000, hospital_count=4)


def compute_evidently_distances(reference, current):
    from evidently import Report
    from evidently.metrics import ValueDrift

    methods = dict.fromkeys(["age", "creatinine", "prediction: risk"], "wasserstein")
    methods |= dict.fromkeys(["female", "urgency"], "jensenshannon")
    reference, current = (
        frame.assign(**{"prediction: risk": StubLogisticModel().predict(frame)}).astype(
            {"urgency": object}
        )[list(methods)]
        for frame in (reference, current)
    )
    report = Report([ValueDrift(column=name, method=method) for name, method in methods.items()])
    results = report.run(current, reference).dict()["metrics"]
    return dict(zip(methods, (result["value"] for result in results), strict=True))


@pytest.mark.parametrize("hospital", ["", "H01", "H02", "H03"])
def test_distances_agree_with_evidently(cases, hospital):
    cases.loc[make_since_mask(cases, hospital="H01"), "age"] += 4
    convert_creatinine_to_mg_dl(cases, make_since_mask(cases, hospital="H02"))
    cases["urgency"] = cases["urgency"].cat.add_categories(["salvage", "unknown"])
    for seed, level in enumerate(["salvage", "unknown", np.nan]):
        is_selected = np.random.default_rng(seed).random(len(cases)) < 0.1
        cases.loc[make_since_mask(cases, hospital="H03") & is_selected, "urgency"] = level
    cases.loc[make_random_mask(cases, 0.2), "age"] = np.nan
    distances = tabulate_drift(measure_drift(cases), hospital)["distance"]

    selected = cases[cases[HOSPITAL] == hospital] if hospital else cases
    expected = compute_evidently_distances(
        get_reference(selected), selected[make_since_mask(selected)]
    )
    for name, expected_distance in expected.items():
        tolerance = 1e-9 if name in ("female", "urgency") else 0.005
        assert distances[name] == pytest.approx(expected_distance, abs=tolerance), name


@pytest.mark.parametrize("cases_per_year", [150, 750])
@pytest.mark.parametrize("age_shift", [0, 2, 8])
def test_intervals_cover_the_true_distances(cases_per_year, age_shift):
    cases = make_cases(3 * 200 * cases_per_year, hospital_count=200, seed=age_shift)
    cases.loc[make_since_mask(cases), "age"] += age_shift
    drift = measure_drift(cases)
    low, high = drift.distances.compute_interval(Z_95)
    high = np.maximum(high, drift.distances.value)
    for name, truth in {"age": age_shift / 11, "creatinine": 0, "female": 0, "urgency": 0}.items():
        column = drift.variables.index(name)
        assert (low[:, column] > truth).mean() < 0.05, name
        assert (high[:, column] < truth).mean() < 0.06, name


def test_sampling_error_is_the_typical_distance_without_drift():
    distances = measure_drift(make_cases(150_000, hospital_count=200)).distances
    ratios = np.sqrt((distances.value**2).mean(axis=0)) / distances.sampling_error.mean(axis=0)
    assert ratios == pytest.approx(1, abs=0.2)


def test_overall_distance_is_rarely_significant_without_drift():
    low, _ = measure_drift(make_cases(150_000, hospital_count=200)).overall.compute_interval(Z_95)
    assert (low > 0).mean() < 0.025


def test_overall_distance_detects_a_changed_correlation_that_no_variable_shows():
    cases = make_cases(18_000, hospital_count=4)
    noise = np.random.default_rng(1).normal(0, 0.1, len(cases))
    cases["creatinine"] = 86 * np.exp(0.025 * (cases["age"] - 66) + noise)
    mask = make_since_mask(cases, hospital="H02")
    cases.loc[mask, "creatinine"] = cases["creatinine"][mask].sample(frac=1, random_state=0).values
    drift = measure_drift(cases)
    low, _ = drift.overall.compute_interval(Z_95)
    assert tabulate_drift(drift, "H02")["low"].max() == 0
    assert low[1] > 0.4
    assert low[[0, 2, 3]].max() == 0


def test_effect_follows_predicted_risk_and_not_distance(cases):
    cases.loc[make_since_mask(cases), "age"] += 3
    cases.loc[make_since_mask(cases), "creatinine"] *= 1.3
    table = tabulate_drift(measure_drift(cases))
    assert table.loc["creatinine", "distance"] > table.loc["age", "distance"]
    assert table.loc["age", "effect"] == pytest.approx(np.expm1(0.06 * 3), abs=0.05)
    assert table.loc["creatinine", "effect"] < table.loc["age", "effect"]
    risk = StubLogisticModel().predict
    assert table.loc["prediction: risk", "effect"] == pytest.approx(
        risk(cases[make_since_mask(cases)]).mean() / risk(get_reference(cases)).mean() - 1, abs=0.01
    )
    assert np.isnan(table.loc["female", "effect"])


def test_mistyped_value_neither_causes_nor_hides_drift(cases):
    cases.loc[make_since_mask(cases), "age"] += 5
    expected = tabulate_drift(measure_drift(cases))["distance"]
    cases.loc[0, "age"], cases.loc[len(cases) - 1, "creatinine"] = 1e9, 1e300
    distances = tabulate_drift(measure_drift(cases))["distance"]
    assert distances[["age", "creatinine"]].tolist() == pytest.approx(
        expected[["age", "creatinine"]].tolist(), abs=0.02
    )


def test_empty_columns_get_notes(cases):
    cases.loc[make_since_mask(cases), "age"] = np.nan
    cases.loc[~make_since_mask(cases), "urgency"] = np.nan
    table = tabulate_drift(measure_drift(cases.assign(female=np.nan)))
    assert table["note"][["age", "urgency", "female", "creatinine"]].tolist() == [
        "no longer collected",
        "new",
        "too few values",
        "",
    ]
    assert (table["distance"].isna() == (table["note"] != "")).all()


@pytest.mark.parametrize("case_count", [0, 1, 3, 40])
def test_tiny_registry_has_no_distances(case_count):
    drift = measure_drift(make_cases(case_count))
    assert drift is None or np.isnan([*drift.distances.value.flat, *drift.overall.value]).all()


def test_new_hospital_is_compared_with_the_national_reference(cases):
    cases = cases[(cases[HOSPITAL] != "H04") | make_since_mask(cases)].reset_index(drop=True)
    cases.loc[cases[HOSPITAL] == "H04", "age"] += 11
    drift = measure_drift(cases)
    assert drift.has_national_reference.tolist() == [False, False, False, True, True]
    assert tabulate_drift(drift, "H04").loc["age", "distance"] == pytest.approx(1, abs=0.1)


def test_promotion_is_not_prediction_drift(cases):
    cohort = make_scored_cohort(cases)
    version = 1 + make_since_mask(cases, date(2018, 7, 1))
    risk = cohort.models["risk"].risk * np.where(version == 1, 3, 1)
    promoted_cohort = replace_model(cohort, version=2, scored_by=version, risk=risk)
    drift = DriftTracker().measure_drift(promoted_cohort, get_reference(cases))
    pd.testing.assert_frame_equal(tabulate_drift(drift), tabulate_drift(measure_drift(cases)))


def test_reused_tracker_equals_a_new_one_after_corrections(cases):
    tracker = DriftTracker()
    for as_of, corrected_year in [("2018-05-31", 0), ("2018-06-30", 2018), ("2018-07-31", 2016)]:
        mask = (cases[DATE].dt.year == corrected_year) & make_random_mask(cases, 0.3)
        cases = cases.assign(age=cases["age"] + 9 * mask)
        cases[REVISION] += len(cases) * mask
        cohort = make_scored_cohort(cases, as_of=date.fromisoformat(as_of))
        actual = tracker.measure_drift(cohort, get_reference(cases))
        expected = DriftTracker().measure_drift(replace(cohort), get_reference(cases))
        np.testing.assert_array_equal(actual.distances, expected.distances)
        np.testing.assert_array_equal(actual.overall, expected.overall)
