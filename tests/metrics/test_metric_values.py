"""Checks metric values against other libraries and direct implementations."""

import numpy as np
import pytest
import statsmodels.api as sm
from fairlearn.metrics import demographic_parity_ratio, equalized_odds_ratio
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as sk

from monitoring import metrics
from monitoring.metrics.kernels.resampling import generate_resample_counts
from tests.metrics.factories import make_calibrated_sample

# Hundredths give ties, risks of 0 and 1, and risks exactly on a threshold or the edge of a bin.
risk_strategy = st.integers(0, 100).map(lambda k: k / 100) | st.floats(1e-6, 1)
cases_strategy = st.lists(st.tuples(st.integers(0, 1), risk_strategy), min_size=2, max_size=40)


def compute_metric_values(y, p, **options):
    return {
        name: estimate.value
        for name, estimate in metrics.evaluate(y, p, bootstrap=0, **options).items()
    }


def test_the_cem_matches_its_worked_example():
    p = [0.005, 0.015, 0.025, 0.035, 0.055, 0.085, 0.125, 0.255, 0.455, 0.725]
    y = [0, 0, 0, 0, 1, 0, 0, 1, 0, 1]
    components = {"auc": 0.809524, "f1": 0.666667, "ece": 0.238, "brier": 0.175565}
    expected = {**components, "net_benefit": 0.449764, "cem": 0.686510}
    assert compute_metric_values(y, p, metrics=list(expected)) == pytest.approx(expected, abs=1e-6)


@given(cases_strategy, risk_strategy)
def test_values_follow_their_definitions(rows, threshold):
    y, p = np.array(rows).T
    assume(0 < y.sum() < len(y))
    bins = (p[:, None] >= np.arange(1, 10) / 10).sum(axis=1)
    rate, mean_risk = (
        np.array([x[bins == bin_index].mean() for bin_index in bins]) for x in (y, p)
    )
    t = np.arange(1, 100)[:, None] / 100
    benefit = np.where(p >= t, y - (1 - y) * t / (1 - t), 1 - y - y * (1 - t) / t)
    expected = {
        "auc": sk.roc_auc_score(y, p),
        "auprc": sk.average_precision_score(y, p),
        "f1": sk.f1_score(y, p >= threshold),
        "brier": sk.brier_score_loss(y, p),
        "ece": np.abs(rate - mean_risk).mean(),
        "reliability": np.mean((rate - mean_risk) ** 2),
        "resolution": np.mean((rate - y.mean()) ** 2),
        "net_benefit": benefit.mean(),
    }
    assert compute_metric_values(
        y, p, metrics=list(expected), threshold=threshold
    ) == pytest.approx(expected)

    best_f1 = max(2 * y[p >= cutoff].sum() / (y.sum() + (p >= cutoff).sum()) for cutoff in p)
    assert compute_metric_values(y, p)["f1"] == pytest.approx(best_f1)
    assert compute_metric_values(y, p, threshold=metrics.best_threshold(y, p))[
        "f1"
    ] == pytest.approx(best_f1)


@given(cases_strategy)
def test_a_fit_solves_its_score_equations_whenever_a_solution_exists(rows):
    y, p = np.array(rows).T
    assume(0 < y.sum() < len(y))
    assert metrics.fit_intercept(y, p).apply(p).sum() == pytest.approx(y.sum(), abs=1e-6)
    fit = metrics.fit_recalibration(y, p)
    # A risk of 0 or 1 has no log-odds, so the slope's fit leaves it out.
    y, p = np.array([y, p])[:, (p > 0) & (p < 1)]
    x = metrics.logit(p)
    x0, x1 = x[y == 0], x[y == 1]
    if not (len(x0) and len(x1)) or x0.max() <= x1.min() or x1.max() <= x0.min():
        assert fit is None
    else:
        residual = y - fit.apply(p)
        assert [residual.sum(), residual @ x] == pytest.approx([0, 0], abs=1e-5)


def test_weighted_fits_match_statsmodels():
    y, p = make_calibrated_sample(500)
    w, x = np.random.default_rng(1).choice([0, 0.5, 2], 500), metrics.logit(p)
    glm = sm.GLM(y, sm.add_constant(x), sm.families.Binomial(), freq_weights=w).fit(tol=1e-12)
    fit = metrics.fit_recalibration(y, p, w)
    assert [fit.intercept, fit.slope] == pytest.approx(glm.params)
    assert [fit.intercept_se, fit.slope_se] == pytest.approx(glm.bse)
    assert metrics.fit_intercept(y, p, w).apply(p) @ w == pytest.approx(y @ w)


@pytest.mark.parametrize("threshold", [None, 0.2])
def test_replicates_equal_metrics_of_resampled_cases_for_every_model(threshold):
    y, p = make_calibrated_sample(301)
    models = [p.round(2), np.random.default_rng(1).permutation(p)]
    bootstrap_values = metrics.replicates(
        y, models, metrics=metrics.BINARY_METRICS, threshold=threshold, bootstrap=5, seed=3
    )
    for resample, counts in enumerate(next(generate_resample_counts(np.arange(301), 5, 3))):
        for model, risk in enumerate(models):
            expected = compute_metric_values(
                y.repeat(counts), risk.repeat(counts), threshold=threshold
            )
            assert bootstrap_values[model, resample] == pytest.approx(list(expected.values()))


@given(st.lists(st.tuples(st.integers(0, 1), risk_strategy, st.integers(0, 3)), max_size=40))
def test_grouped_evaluation_matches_separate_evaluation(rows):
    y, p, group = np.array(rows).reshape(-1, 3).T
    grouped_estimates = metrics.evaluate_groups(y, p, group, 5, threshold=0.3)
    for group_index in range(5):
        single_group_estimates = metrics.evaluate(
            y[group == group_index], p[group == group_index], threshold=0.3, bootstrap=0
        )
        for name, estimate in grouped_estimates.of(group_index).items():
            assert vars(estimate) == pytest.approx(vars(single_group_estimates[name]), abs=1e-9)
            assert bool(estimate.note) == (estimate.low is None)


def test_cases_are_assigned_correctly_among_1000_groups():
    y, p = make_calibrated_sample(20_000)
    group = np.arange(20_000) % 1000
    estimates = metrics.evaluate_groups(y, p, group, 1000, metrics=["oe"])
    assert estimates.value[:, 0] == pytest.approx(np.bincount(group, y) / np.bincount(group, p))


def test_duration_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    predicted = rng.uniform(4, 14, 400)
    observed, group = rng.gamma(4, predicted / 4), rng.integers(0, 2, 400)
    estimates = metrics.evaluate_groups(observed, predicted, group, 2, kind="duration")
    group_observed, group_predicted = observed[group == 1], predicted[group == 1]
    expected = [
        sk.r2_score(group_observed, group_predicted),
        sk.mean_absolute_error(group_observed, group_predicted),
        group_observed.sum() / group_predicted.sum(),
    ]
    assert estimates.value[1] == pytest.approx(expected)
    assert [
        estimate.value
        for estimate in metrics.evaluate_durations(group_observed, group_predicted).values()
    ] == pytest.approx(expected)


def test_fairness_ratios_match_fairlearn():
    y, p = make_calibrated_sample(900)
    group = np.random.default_rng(1).choice(["a", "b", "c"], 900)
    ratios = metrics.fairness(y, p, group, 0.15)
    options = {"y_true": y, "y_pred": (p >= 0.15).astype(int), "sensitive_features": group}
    assert ratios.demographic_parity_ratio == pytest.approx(demographic_parity_ratio(**options))
    assert ratios.equalised_odds_ratio == pytest.approx(equalized_odds_ratio(**options))


def test_a_calibration_curve_has_equal_bins_with_exact_intervals():
    y, p = make_calibrated_sample(1000)
    curve = metrics.calibration_curve(y, p, bins=4)
    top_quartile = np.argsort(p)[750:]
    exact_interval = stats.binomtest(y[top_quartile].sum(), 250).proportion_ci()
    expected = [
        p[top_quartile].mean(),
        y[top_quartile].mean(),
        exact_interval.low,
        exact_interval.high,
        250,
        y[top_quartile].sum(),
    ]
    assert curve.iloc[3].tolist() == pytest.approx(expected)
    assert metrics.calibration_curve(y, np.full(1000, 0.1))["n"].tolist() == [1000]
