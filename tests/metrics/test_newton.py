"""The shared Newton solver, and the fits that the bootstrap accelerates."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit
from statsmodels.nonparametric.smoothers_lowess import lowess

from monitoring import metrics
from monitoring.metrics.kernels import lowess as lowess_kernel
from monitoring.metrics.kernels.resampling import generate_resample_counts
from monitoring.metrics.newton import NewtonStep, solve_newton


@pytest.mark.parametrize("max_margin_change", [1.0, 5.0, np.inf])
def test_solver_converges_from_distant_starts_and_isolates_a_failed_problem(max_margin_change):
    rates = np.array([0.001, 0.5, np.nan, 0.97])

    def compute_loss(margin):
        return np.logaddexp(0, margin) - rates * margin

    def compute_step(parameters, _):
        margin = parameters[:, 0]
        step = (rates - expit(margin)) / (expit(margin) * expit(-margin))
        return NewtonStep(
            step[:, None],
            np.abs(step),
            np.abs(step) < 1e-6,
            lambda step_size, _: compute_loss(margin + step_size * step) <= compute_loss(margin),
        )

    with np.errstate(invalid="ignore"):
        parameters, is_converged = solve_newton(
            np.full((4, 1), 4.0), compute_step, max_margin_change=max_margin_change
        )
    assert is_converged.tolist() == [True, True, False, True]
    assert expit(parameters[is_converged, 0]) == pytest.approx(rates[is_converged], rel=1e-10)


def test_intercept_fit_matches_root_finding_when_risks_are_far_too_low():
    rng = np.random.default_rng(0)
    margin, outcome = rng.normal(-14, 1, 500), rng.random(500) < 0.6
    expected = brentq(lambda shift: expit(margin + shift).sum() - outcome.sum(), 0, 30)
    assert metrics.fit_intercept(outcome, expit(margin)).intercept == pytest.approx(expected)


def test_ici_of_many_blocks_matches_statsmodels():
    rng = np.random.default_rng(1)
    risk = expit(rng.normal(-3, 1.3, 6000))
    outcome = rng.random(len(risk)) < risk**0.8
    smoothed = lowess(outcome, risk, it=0, delta=0.01 * np.ptp(risk), return_sorted=False)
    ici = metrics.evaluate(outcome, risk, metrics=["ici"], bootstrap=0)["ici"].value
    assert ici == pytest.approx(np.abs(smoothed - risk).mean(), rel=1e-4)


@pytest.mark.parametrize("decimal_places", [1, 2, 12])
def test_resampled_fits_of_many_blocks_equal_fits_of_repeated_cases(decimal_places):
    rng = np.random.default_rng(decimal_places)
    case_count = 12 * lowess_kernel.BLOCK_SIZE + 7
    risk = expit(rng.normal(-2, 1.5, case_count)).round(decimal_places)
    outcome = rng.random(case_count) < risk + 0.01
    names = ["ici", "calibration_intercept", "calibration_slope"]
    bootstrap_values = metrics.replicates(outcome, [risk], metrics=names, bootstrap=3)[0]
    resample_counts = next(generate_resample_counts(np.arange(case_count), 3, 0))
    for values, counts in zip(bootstrap_values, resample_counts, strict=True):
        expected = metrics.evaluate(
            outcome.repeat(counts), risk.repeat(counts), metrics=names, bootstrap=0
        )
        assert values == pytest.approx([expected[name].value for name in names], rel=1e-9)
