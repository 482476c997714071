"""How well predictions match outcomes, with intervals. Pure functions on arrays."""

from monitoring.metrics.curves import calibration_curve, decision_curve
from monitoring.metrics.delong import AucEstimate, AucTest, delong, delong_test
from monitoring.metrics.estimates import BINARY_METRICS, DURATION_METRICS, Estimate, GroupEstimates
from monitoring.metrics.evaluation import (
    best_threshold,
    compare,
    evaluate,
    evaluate_durations,
    evaluate_groups,
    replicates,
)
from monitoring.metrics.intervals import oe_interval, proportion_interval
from monitoring.metrics.parity import Fairness, fairness
from monitoring.metrics.recalibration import (
    Recalibration,
    expit,
    fit_intercept,
    fit_recalibration,
    logit,
)

__all__ = [
    "BINARY_METRICS",
    "DURATION_METRICS",
    "AucEstimate",
    "AucTest",
    "Estimate",
    "Fairness",
    "GroupEstimates",
    "Recalibration",
    "best_threshold",
    "calibration_curve",
    "compare",
    "decision_curve",
    "delong",
    "delong_test",
    "evaluate",
    "evaluate_durations",
    "evaluate_groups",
    "expit",
    "fairness",
    "fit_intercept",
    "fit_recalibration",
    "logit",
    "oe_interval",
    "proportion_interval",
    "replicates",
]
