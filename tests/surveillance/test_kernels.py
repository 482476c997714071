"""Checks the monitors' compiled loops and closed forms against pandas and SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from monitoring.surveillance.data.volumes import MIN_VOLUME_CV, VolumeLimits, track_volumes
from monitoring.surveillance.event_counts import sum_events
from monitoring.surveillance.hospitals import cusum, funnel
from monitoring.surveillance.monthly_cache import MonthlyCache, MonthlyRows
from tests.cohorts import make_cases, make_cohort


def test_event_sums_separate_known_and_missing_outcomes():
    rng = np.random.default_rng(0)
    outcome, risk = rng.choice([0, 1, np.nan], 500), rng.random(500)
    groups = rng.integers(5, size=500)
    known = pd.DataFrame({"n": 1, "y": outcome, "p": risk, "v": risk * (1 - risk)}).dropna()
    missing = pd.DataFrame({"n": 1, "p": risk}).drop(known.index)
    expected = np.hstack([frame.groupby(groups[frame.index]).sum() for frame in (known, missing)])
    assert pytest.approx(expected) == np.array(sum_events(outcome, risk, groups, 5)).T


@pytest.mark.parametrize("odds_ratio", [0.1, 2.0, 10.0])
def test_summed_weights_survive_products_beyond_the_float_range(odds_ratio):
    rng = np.random.default_rng(0)
    risk, groups = rng.random(20_000), rng.integers(2, size=20_000)
    outcome = (rng.random(len(risk)) < risk).astype(float)
    expected = np.bincount(groups, cusum.compute_weights(outcome, risk, odds_ratio), 3)
    assert cusum.sum_weights(outcome, risk, odds_ratio, groups, 3) == pytest.approx(expected)


@pytest.mark.parametrize("probability", [1e-7, *funnel.TAIL_PROBABILITIES, 1 - 1e-7])
def test_poisson_quantiles_match_scipy(probability):
    means = np.geomspace(1e-4, 1e5, 200)
    quantiles = funnel.compute_poisson_quantiles(means, probability)
    assert quantiles.tolist() == stats.poisson.ppf(probability, means).tolist()


@pytest.mark.parametrize(("volume", "low_count"), [(20, 0), (60, 11), (5000, 2000)])
def test_shortfall_p_value_is_negative_binomial(volume, low_count):
    counts = np.array([[volume], [volume], [low_count]], float)
    _, shortfalls = track_volumes(counts, np.ones((3, 1), bool), VolumeLimits(1.0, 0.6, 8, 12))
    shape = 1 / (MIN_VOLUME_CV**2 + 1 / (volume * (1 + 11 / 12)))
    p_value = stats.nbinom.cdf(low_count, shape, shape / (shape + volume))
    assert shortfalls[3, 0] == pytest.approx([2, low_count, volume, volume, p_value], 1e-9, 0)


def test_monthly_cache_recomputes_only_a_changed_month():
    cohort = make_cohort(make_cases(2_000))
    months, cache = MonthlyRows(cohort, np.arange(len(cohort.cases))), MonthlyCache()
    risk, outcome = np.full(len(months.rows), 0.1), np.zeros(len(months.rows))

    def list_computed_months(layout):
        computed_months = []

        def compute_result(rows):
            computed_months.append(cohort.month[rows[0]])
            return outcome[rows].sum()

        assert cache.compute_results(months, compute_result, layout, risk, outcome).sum() == 1
        return computed_months

    outcome[0] = 1
    assert list_computed_months("first") == list(cohort.months)
    assert list_computed_months("first") == []
    outcome[:2] = 0, 1  # the event moves to a case with the same risk
    assert list_computed_months("first") == [cohort.months[0]]
    assert list_computed_months("second") == list(cohort.months)
