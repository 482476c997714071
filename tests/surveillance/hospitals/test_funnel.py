import json

import numpy as np
import pandas as pd
import pytest

from monitoring.surveillance.hospitals import funnel
from tests.cohorts import make_cases
from tests.surveillance.factories import get_standing, list_alarms, run_assessment


@pytest.mark.parametrize(
    ("expected", "reference_limits"),
    [
        (5, [0, 0.1084, 1.8753, 2.5543]),
        (20, [0.3585, 0.5603, 1.4373, 1.7357]),
        (80, [0.6663, 0.7804, 1.2189, 1.3569]),
    ],
)
def test_exact_ratio_limits_match_reference_values(expected, reference_limits):
    assert funnel.compute_limits([expected])[:, 0] == pytest.approx(reference_limits, abs=5e-5)


def test_limits_are_finite_and_ordered_for_any_expected_count():
    for tau2 in (0, 0.01):
        bounds = funnel.compute_limits(np.geomspace(1e-5, 1e5, 60), tau2)
        assert np.isfinite(bounds).all()
        assert (np.diff(bounds, axis=0) >= 0).all()


@pytest.mark.parametrize("scale", ["sqrt", "log"])
def test_dispersion_matches_the_test_vectors(shared_data, scale):
    units = pd.read_csv(shared_data / "vectors" / "funnel_vectors.csv")
    dispersion = funnel.estimate_dispersion(
        units["observed"].to_numpy(), units["expected"].to_numpy(), scale
    )
    assert dispersion.z == pytest.approx(units[f"z_{scale}"], abs=1e-7)
    assert dispersion.phi == pytest.approx(units[f"phi_{scale}"][0], abs=1e-7)
    assert dispersion.tau2 == pytest.approx(units[f"tau2_{scale}"][0], abs=1e-7)


def test_limits_on_the_log_scale_match_the_test_vectors(shared_data):
    units = pd.read_csv(shared_data / "vectors" / "funnel_vectors.csv")
    observed, expected = units["observed"].to_numpy(), units["expected"].to_numpy()
    actual_limits = funnel.compute_overdispersed_limits(
        expected, funnel.estimate_dispersion(observed, expected, "log").tau2, "log"
    )
    expected_limits = units[["log_lower998", "log_lower95", "log_upper95", "log_upper998"]]
    assert np.allclose(actual_limits.T, expected_limits, rtol=1e-7, atol=0)


@pytest.mark.parametrize(
    "name", ["medpar_los_SHMI", "medpar_los_CQC", "medpar_died_CQC", "ist_14d_CQC"]
)
def test_dispersion_matches_funnelplotr(shared_data, name):
    reference = json.loads((shared_data / "reference" / "funnel.json").read_text())["funnels"][name]
    units, scale = pd.DataFrame(reference["units"]), "log" if "SHMI" in name else "sqrt"
    dispersion = funnel.estimate_dispersion(
        units["numerator"].to_numpy(), units["denominator"].to_numpy(), scale
    )
    assert dispersion.z == pytest.approx(units["Uzscore"], abs=1e-6)
    assert (dispersion.phi, dispersion.tau2) == pytest.approx(
        (reference["phi"], reference["tau2"]), abs=1e-6
    )


def test_bristol_and_no_other_centre_is_flagged(shared_data):
    centres = pd.read_csv(shared_data / "bristol_1991_1995.csv")
    names = np.repeat(centres["Hospital"].to_numpy(), centres["Operations"])
    died = np.concatenate([np.arange(c.Operations) < c.Deaths for c in centres.itertuples()])
    order = np.random.default_rng(0).permutation(len(names))
    cases = make_cases(len(names), start="2017-01-01", end="2018-11-30").assign(
        _hospital=pd.Categorical(names[order]), died=died[order].astype(float), risk=died.mean()
    )
    assessment = run_assessment(cases)
    assert list_alarms(assessment) == [("hospital", "Bristol")]
    assert get_standing(assessment, "Bristol")["funnel_band"] == "above 99.8%"
    assert (assessment.standings["funnel_band"] == "above 99.8%").sum() == 1


def test_shrunken_effects_cover_true_values_with_lower_error_than_raw_ratios():
    rng = np.random.default_rng(0)
    expected, true_effects = rng.uniform(5, 100, 2000), rng.lognormal(-0.02, 0.2, 2000)
    observed = rng.poisson(expected * true_effects)
    effect, low, high = funnel.estimate_shrunken_effects(observed, expected, expected)
    assert np.mean((low < true_effects) & (true_effects < high)) == pytest.approx(0.95, abs=0.015)
    assert np.std(effect - true_effects) < 0.8 * np.std(observed / expected - true_effects)
