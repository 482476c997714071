import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from monitoring import metrics
from monitoring.domain.errors import Refusal
from tests.metrics.factories import make_calibrated_sample

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")


def test_zero_events_give_zero_oe_and_undefined_auc():
    estimates = metrics.evaluate([0] * 40, [0.025] * 40)
    assert (estimates["oe"].value, estimates["oe"].low) == (0, 0)
    assert estimates["oe"].high == pytest.approx(-np.log(0.025))
    for name in ("auc", "auprc", "f1", "cem", "calibration_intercept", "calibration_slope"):
        assert estimates[name] == metrics.Estimate(None, None, None, 40, 0, "no events")


@pytest.mark.parametrize("bootstrap", [0, 50])
@pytest.mark.parametrize(
    ("y", "p"),
    [
        ([], []),
        ([1], [0.3]),
        ([1, 1, 1], [0.1, 0.2, 0.3]),
        ([0, 1] * 15, [0, 1] * 15),
        ([1, 0] * 15, [0, 1] * 15),
        ([0, 1] * 15, [0] * 30),
        ([0, 1] * 15, [0.5] * 30),
        ([0, 1] * 15, [0, 5e-324, 1e-310] * 10),
    ],
)
def test_every_estimate_is_finite_or_has_note(y, p, bootstrap):
    estimates = [*metrics.evaluate(y, p, bootstrap=bootstrap).values()]
    estimates += metrics.evaluate_durations(y, p, bootstrap=bootstrap).values()
    estimates += [metrics.compare(y, p, p, "auc", bootstrap=bootstrap), metrics.delong(y, p)]
    for estimate in estimates:
        values = [estimate.value, estimate.low, estimate.high]
        assert estimate.note if None in values else np.isfinite(values).all()
    assert len(metrics.decision_curve(y, p, [0, 0.5])) == 2
    assert metrics.calibration_curve(y, p)["n"].sum() == len(y)


def test_separation_leaves_the_slope_undefined():
    estimates = metrics.evaluate([0, 0, 1, 1], [0.1, 0.2, 0.2, 0.4])
    assert estimates["calibration_slope"].value is None
    assert "separate" in estimates["calibration_slope"].note
    assert estimates["calibration_intercept"].value > 0


def test_two_events_give_no_analytic_auc_interval():
    y = np.isin(np.arange(60), [10, 11])
    auc = metrics.evaluate(y, np.linspace(0.01, 0.1, 60), bootstrap=0)["auc"]
    assert (auc.value, auc.high) == (pytest.approx(10 / 58), None)


def test_threshold_with_no_positives_gives_undefined_cem_with_reason():
    y, p = make_calibrated_sample(300)
    cem = metrics.evaluate(y, p, threshold=1, bootstrap=0)["cem"]
    assert (cem.value, cem.high, cem.note) == (None, None, "no risk reaches the F1 threshold")
    cem = metrics.evaluate([0, 1, 0], [0.1, 0.2, 0.9], threshold=0.5, bootstrap=0)["cem"]
    assert (cem.value, cem.note) == (None, "no case with an event reaches the F1 threshold")


def test_constant_durations_have_no_r2():
    estimates = metrics.evaluate_durations([0.7] * 30, [1] * 30)
    assert (estimates["r2"].value, estimates["r2"].events) == (None, None)
    assert estimates["mae"].value == pytest.approx(0.3)


def test_undefined_fairness_ratios_are_none_with_note():
    y, p = [0, 1, 0, 0], [0.1, 0.9, 0.9, 0.1]
    assert metrics.fairness(y, p, ["a", "a", None, None], 0.5).note == "fewer than two groups"
    assert metrics.fairness(y, p, list("aabb"), 0.95).demographic_parity_ratio is None
    result = metrics.fairness(y, p, list("aabb"), 0.5)
    assert (result.demographic_parity_ratio, result.equalised_odds_ratio) == (1, None)


@pytest.mark.parametrize(
    ("y", "p", "options", "cause"),
    [
        ([1, 2], [0.1, 0.2], {}, "0 or 1"),
        ([0, 1], [2.7, 0.2], {}, "percentages"),
        ([0, 1], [np.nan, 0.2], {}, "missing"),
        (pd.Series([True, None], dtype="boolean"), [0.1, 0.2], {}, "missing"),
        (["alive", "dead"], [0.1, 0.2], {}, "numbers"),
        ([0, 1], [0.1], {}, "one for each"),
        ([0, 1], [[0.9, 0.1], [0.8, 0.2]], {}, "flat"),
        ([0, 1], [0.1, 0.2], {"metrics": ["r2"]}, "no metric 'r2'"),
        ([0, 1], [0.1, 0.2], {"threshold": 10}, "between 0 and 1"),
        ([0, 1], [0.1, 0.2], {"bootstrap": 10**9}, "resamples"),
        ([0, 1], [0.1, 0.2], {"seed": -1}, "seed"),
    ],
)
def test_invalid_arguments_raise_error_naming_cause(y, p, options, cause):
    with pytest.raises(Refusal, match=cause):
        metrics.evaluate(y, p, **options)


@pytest.mark.parametrize("group", [[0, -1], [0, 2], [0, 0.5]])
def test_out_of_range_group_code_is_rejected(group):
    with pytest.raises(Refusal, match="from 0 to 1"):
        metrics.evaluate_groups([0, 1], [0.1, 0.2], group, 2)


def test_importing_the_packages_loads_no_heavy_library():
    script = "import sys, monitoring.metrics, monitoring.scores; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numba", "pandas", "scipy.stats", "sklearn"} & set(loaded_modules)
