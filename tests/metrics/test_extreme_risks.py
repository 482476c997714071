"""Risks of exactly 0 or 1 have no log-odds, so clipping must not decide the slope."""

import numpy as np
import pytest

from monitoring import metrics


@pytest.mark.parametrize("bootstrap", [0, 50])
def test_slope_leaves_out_and_counts_risks_of_zero_or_one(bootstrap):
    rng = np.random.default_rng(0)
    risks = rng.uniform(0.02, 0.5, 400)
    outcomes = rng.random(400) < risks
    expected = metrics.fit_recalibration(outcomes, risks).slope
    outcomes, risks = np.append(outcomes, [1, 1, 0]), np.append(risks, [0, 0, 1])
    (estimate,) = metrics.evaluate(
        outcomes, risks, metrics=["calibration_slope"], bootstrap=bootstrap
    ).values()
    assert estimate.value == pytest.approx(expected)
    assert estimate.low > 0.5
    assert estimate.note == "leaves out 3 cases with a risk of 0 or 1"
    assert metrics.fit_recalibration(outcomes, risks).slope == pytest.approx(expected)
