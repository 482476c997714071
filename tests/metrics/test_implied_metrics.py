"""The metrics that risks imply equal those observed when the risks are correct."""

import numpy as np
import pytest
from scipy.special import expit

from monitoring import metrics
from monitoring.metrics.implied import compute_implied_metrics


def test_implied_auc_equals_the_sum_over_pairs():
    rng = np.random.default_rng(0)
    risk, group = rng.integers(0, 11, 90) / 10, rng.choice([0, 1, 3], 90)
    implied = compute_implied_metrics(risk, group, 4, 0.5)
    for index in (0, 1, 3):
        p = risk[group == index]
        weights = np.outer(p, 1 - p) * (1 - np.eye(len(p)))
        concordance = (np.sign(np.subtract.outer(p, p)) + 1) / 2
        assert implied.auc[index] == pytest.approx(np.average(concordance, weights=weights))
    assert np.isnan([implied.auc[2], implied.cem[2]]).all()


def test_implied_metrics_predict_the_observed_ones():
    rng = np.random.default_rng(0)
    risk = expit(rng.normal(-3.5, 1.2, 400_000))
    observed = metrics.evaluate(
        rng.random(len(risk)) < risk, risk, metrics=["auc", "cem"], threshold=0.12, bootstrap=0
    )
    implied = compute_implied_metrics(risk, np.zeros(len(risk), int), 1, 0.12)
    assert implied.auc[0] == pytest.approx(observed["auc"].value, abs=0.005)
    assert implied.cem[0] == pytest.approx(observed["cem"].value, abs=0.005)


def test_no_cases_give_no_estimates():
    implied = compute_implied_metrics(np.empty(0), np.empty(0, int), 2, None)
    assert np.isnan([implied.auc, implied.cem]).all()
