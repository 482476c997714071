"""Reference values from pROC, rms, glm and dcurves on real patient data."""

import json
from functools import cache

import pandas as pd
import pytest

from monitoring import metrics

read_csv = cache(pd.read_csv)


def approx_reference(expected):
    return pytest.approx(expected, rel=0, abs=1e-6)


def load_reference_values(shared_data, file_stem, section):
    return json.loads((shared_data / "reference" / f"{file_stem}.json").read_text())[section]


def load_columns(shared_data, case, *names):
    rows = read_csv(shared_data / case["file"]).query(case["rows"])
    return [rows[case[name]] for name in ("outcome", *(names or ["prediction"]))]


def test_the_auc_and_its_variance_match_proc(shared_data):
    for case in load_reference_values(shared_data, "auc_delong", "auc").values():
        auc = metrics.delong(*load_columns(shared_data, case))
        assert (auc.n, auc.events) == (case["n"], case["events"])
        assert [auc.value, auc.low, auc.high] == approx_reference([case["auc"], *case["ci95"]])
        assert auc.variance == pytest.approx(case["variance"], rel=1e-9)


def test_the_paired_test_matches_proc(shared_data):
    for case in load_reference_values(shared_data, "auc_delong", "paired_delong").values():
        result = metrics.delong_test(
            *load_columns(shared_data, case, "prediction_1", "prediction_2")
        )
        assert [result.z, result.low, result.high] == approx_reference(
            [case["z"], *case["difference_ci95"]]
        )
        assert result.p_value == pytest.approx(case["p_value"], rel=1e-6, abs=0)


def test_the_unpaired_test_matches_proc(shared_data):
    case = load_reference_values(shared_data, "auc_delong", "unpaired_delong")
    samples = load_reference_values(shared_data, "auc_delong", "auc")
    (y_a, risk_a), (y_b, risk_b) = (
        load_columns(shared_data, samples[name]) for name in case["samples"]
    )
    result = metrics.delong_test(y_a, risk_a, risk_b, outcome_b=y_b)
    assert [result.z, result.p_value] == approx_reference([case["statistic"], case["p_value"]])


def test_calibration_matches_rms_and_glm(shared_data):
    for case in load_reference_values(shared_data, "calibration", "calibration").values():
        expected = {
            "oe": case["oe_ratio"],
            "calibration_intercept": case["glm_offset"]["intercept"],
            "calibration_slope": case["glm_joint"]["slope"],
            "brier": case["val_prob"]["Brier"],
            "spiegelhalter_z": case["val_prob"]["S:z"],
            "ici": case["val_prob"]["Eavg"],
        }
        estimates = metrics.evaluate(*load_columns(shared_data, case), bootstrap=0)
        assert {name: estimates[name].value for name in expected} == approx_reference(expected)


def test_the_fits_standard_errors_match_glm(shared_data):
    for case in load_reference_values(shared_data, "calibration", "calibration").values():
        y, p = load_columns(shared_data, case)
        # glm computes standard errors at the penultimate iteration, so they are accurate to about
        # 1e-4.
        assert metrics.fit_intercept(y, p).intercept_se == pytest.approx(
            case["glm_offset"]["se"], rel=2e-4
        )
        joint_fit = metrics.fit_recalibration(y, p)
        assert vars(joint_fit) == pytest.approx(case["glm_joint"], rel=2e-4, abs=1e-6)
        assert joint_fit.intercept == approx_reference(case["glm_joint"]["intercept"])


def test_decision_curves_match_dcurves(shared_data):
    for case in load_reference_values(shared_data, "decision_curves", "decision_curves").values():
        expected = pd.DataFrame(case["curve"])
        actual = metrics.decision_curve(*load_columns(shared_data, case), expected["threshold"])
        pd.testing.assert_frame_equal(actual, expected, rtol=0, atol=1e-9)
