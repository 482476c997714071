import numpy as np
import pytest
from scipy import stats

from monitoring import metrics
from monitoring.metrics.kernels.resampling import generate_resample_counts
from tests.metrics.factories import make_calibrated_sample

DISTANCE_METRICS = ("ece", "ici", "reliability", "resolution")


def test_resampling_is_uniform_and_independent():
    counts = np.vstack(list(generate_resample_counts(np.arange(5001), 1000, seed=0)))
    assert counts.shape == (1000, 5001)
    assert (counts.sum(axis=1) == 5001).all()
    assert len(np.unique(counts[:, :40], axis=0)) == 1000
    assert 0.001 < stats.chisquare(counts.sum(axis=0)).pvalue < 0.999
    shares = np.bincount(counts.ravel())[:5] / counts.size
    assert shares == pytest.approx(stats.binom.pmf(range(5), 5001, 1 / 5001), abs=1e-3)


def test_interval_depends_on_seed_and_not_on_other_metrics():
    y, p = make_calibrated_sample(300)
    baseline = metrics.evaluate(y, p, bootstrap=200)["cem"]
    assert metrics.evaluate(y, p, metrics=["cem"], bootstrap=200)["cem"] == baseline
    assert metrics.evaluate(y, p, metrics=["cem"], bootstrap=200, seed=1)["cem"] != baseline


def test_oe_limits_leave_the_stated_probability_in_each_tail():
    low, high = metrics.oe_interval([1, 7, 300], 5, level=0.998)
    assert stats.poisson.sf([0, 6, 299], low * 5) == pytest.approx([0.001] * 3)
    assert stats.poisson.cdf([1, 7, 300], high * 5) == pytest.approx([0.001] * 3)


def assert_intervals_close(analytic_estimates, bootstrap_estimates):
    for name, estimate in bootstrap_estimates.items():
        expected = pytest.approx(
            [estimate.low, estimate.high], abs=0.12 * (estimate.high - estimate.low)
        )
        assert [analytic_estimates[name].low, analytic_estimates[name].high] == expected, name


def test_analytic_intervals_agree_with_the_bootstrap():
    y, p = make_calibrated_sample(4000)
    names = [name for name in metrics.BINARY_METRICS if name not in DISTANCE_METRICS]
    assert_intervals_close(
        *(
            metrics.evaluate(y, p, metrics=names, threshold=0.2, bootstrap=resample_count)
            for resample_count in (0, 2000)
        )
    )


def test_analytic_intervals_for_durations_agree_with_the_bootstrap():
    rng = np.random.default_rng(0)
    predicted = rng.uniform(4, 14, 2000)
    observed = rng.gamma(4, predicted / 4)
    assert_intervals_close(
        *(
            metrics.evaluate_durations(observed, predicted, bootstrap=resample_count)
            for resample_count in (0, 2000)
        )
    )


@pytest.mark.parametrize("shift", [0, 0.7])
def test_analytic_intervals_cover_population_value_at_hospital_sample_size(shift):
    hospital_count, cases_per_hospital = 400, 2200
    y, p = make_calibrated_sample(hospital_count * cases_per_hospital, mean_log_odds=-4.35)
    p = metrics.expit(metrics.logit(p) + shift)
    population_values = metrics.evaluate_groups(y, p, np.zeros(len(y)), 1, threshold=0.13).value
    estimates = metrics.evaluate_groups(
        y, p, np.arange(len(y)) // cases_per_hospital, hospital_count, threshold=0.13
    )
    coverage = ((estimates.low <= population_values) & (population_values <= estimates.high)).mean(
        axis=0
    )
    # Spiegelhalter's z grows with sample size, so it has no population value to cover.
    undercovered_metrics = {
        name for name, share in zip(estimates.metrics, coverage, strict=True) if share < 0.91
    }
    assert undercovered_metrics <= {"spiegelhalter_z"}


def test_a_paired_interval_agrees_with_delongs():
    y, p = make_calibrated_sample(3000)
    noisy_risk = metrics.expit(metrics.logit(p) + np.random.default_rng(1).normal(0, 0.7, 3000))
    paired_estimate = metrics.compare(y, p, noisy_risk, "auc")
    delong = metrics.delong_test(y, p, noisy_risk)
    assert paired_estimate.value == pytest.approx(delong.difference)
    assert [paired_estimate.low, paired_estimate.high] == pytest.approx(
        [delong.low, delong.high], abs=0.002
    )


def test_identical_models_have_zero_difference():
    y, p = make_calibrated_sample(300)
    difference = metrics.compare(y, p, p, "cem")
    assert (difference.value, difference.low, difference.high) == (0, 0, 0)
    assert metrics.delong_test(y, p, p / 3).p_value == 1
