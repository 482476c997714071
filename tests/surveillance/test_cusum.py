import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from monitoring.surveillance.hospitals import cusum


@pytest.fixture(scope="module")
def reference_directory(shared_data):
    return shared_data / "reference"


@pytest.fixture(scope="module")
def operations(reference_directory):
    return pd.read_csv(reference_directory / "cardiacsurgery_predictions.csv").query("phase == 2")


def compute_surgeon_path(operations, surgeon, odds_ratio):
    surgeon_operations = operations[operations["surgeon"] == surgeon]
    return cusum.compute_path(
        cusum.compute_weights(
            surgeon_operations["y"].to_numpy(), surgeon_operations["p"].to_numpy(), odds_ratio
        )
    )


@pytest.mark.parametrize("surgeon", range(1, 8))
def test_paths_match_the_vlad_package(reference_directory, operations, surgeon):
    paths = pd.read_csv(reference_directory / "cusum_paths.csv", dtype={"chart": str})
    expected = paths[paths["chart"] == str(surgeon)]
    assert compute_surgeon_path(operations, surgeon, 2) == pytest.approx(
        expected["upper"], abs=1e-6
    )
    assert compute_surgeon_path(operations, surgeon, 0.5) == pytest.approx(
        expected["lower"], abs=1e-6
    )


@pytest.mark.parametrize(("surgeon", "case"), [(1, 369), (2, 203)])
def test_published_chart_signals_at_reference_case(operations, surgeon, case):
    assert np.argmax(compute_surgeon_path(operations, surgeon, 2) >= 4.5) + 1 == case


def test_run_lengths_match_the_vlad_package(reference_directory):
    patient_mix = pd.read_csv(reference_directory / "arl_patient_mix.csv")
    for row in json.loads((reference_directory / "arl.json").read_text())["arl"]:
        run_length = cusum.compute_average_run_length(
            patient_mix["p"].to_numpy(),
            row["h"],
            row["RA"],
            true_odds_ratio=row["RQ"],
            frequencies=patient_mix["frequency"].to_numpy(),
        )
        assert run_length == pytest.approx(row["arl_scaling_600"], rel=1e-6)


def test_the_limit_for_a_run_length_matches_the_vlad_package(reference_directory):
    patient_mix = pd.read_csv(reference_directory / "arl_patient_mix.csv")
    risks = np.repeat(patient_mix["p"].to_numpy(), patient_mix["count"])
    for row in json.loads((reference_directory / "arl.json").read_text())[
        "limits_for_in_control_arl_RA2"
    ]:
        total_drift = row["target_arl"] * cusum.compute_drift(risks, 2).mean()
        limit = cusum.compute_limits(total_drift, 2, cusum.estimate_overshoot(risks, 2))
        assert limit == pytest.approx(max(row["h"], cusum.MIN_LIMIT), rel=0.005)


@pytest.mark.parametrize("centre", [-6.5, -4, -0.5])
@pytest.mark.parametrize("odds_ratio", [0.5, 2])
def test_limits_give_target_run_length_for_rare_and_common_events(centre, odds_ratio):
    risks = expit(np.random.default_rng(0).normal(centre, 1.1, 400))
    drift = cusum.compute_drift(risks, odds_ratio).mean()
    limit = cusum.compute_limits(300.0, odds_ratio, cusum.estimate_overshoot(risks, odds_ratio))
    run_length = cusum.compute_average_run_length(risks, limit, odds_ratio, steps_per_unit=1500)
    assert run_length == pytest.approx(300 / drift, rel=0.05)


@given(st.lists(st.lists(st.floats(-2, 2), max_size=20), min_size=1, max_size=4))
def test_concatenated_charts_match_cusum_recursion(charts):
    expected = []
    for weights in charts:
        value = 0.0
        expected += [value := max(0.0, value + weight) for weight in weights]
    starts = np.cumsum([0, *map(len, charts)])
    assert cusum.compute_path(np.concatenate(charts), starts) == pytest.approx(expected, abs=1e-9)
