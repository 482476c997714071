"""Exact and analytic 95% intervals for the metrics of a binary outcome."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from monitoring.metrics.intervals import (
    Interval,
    compute_log_wald_interval,
    compute_wald_interval,
    oe_interval,
    proportion_interval,
)
from monitoring.metrics.kernels.aggregation import compute_standard_errors
from monitoring.metrics.samples import BinarySamples, compute_cem


@dataclass
class AnalyticIntervals:
    """Each metric is an attribute that gives (low, high) for every group."""

    samples: BinarySamples

    @property
    def auc(self) -> Interval:
        return compute_wald_interval(self.samples.auc, self._standard_errors["auc"], 0, 1)

    @property
    def auprc(self) -> Interval:
        # Average precision is a mean over the events, so it varies much as a proportion of them.
        return proportion_interval(self.samples.auprc * self.samples.events, self.samples.events)

    @cached_property
    def f1(self) -> Interval:
        # F1 is 2J / (1 + J), where J is the binomial proportion TP / (TP + FP + FN).
        true_positives = self.samples.aggregates["caught"]
        predicted_positives = self.samples.aggregates["flagged"]
        low, high = proportion_interval(
            true_positives, self.samples.events + predicted_positives - true_positives
        )
        return 2 * low / (1 + low), 2 * high / (1 + high)

    @property
    def brier(self) -> Interval:
        return compute_log_wald_interval(self.samples.brier, self._standard_errors["brier"], 1)

    @property
    def net_benefit(self) -> Interval:
        min_loss, max_loss = compute_log_wald_interval(
            1 - self.samples.net_benefit, self._standard_errors["net_benefit"]
        )
        return 1 - max_loss, 1 - min_loss

    @property
    def cem(self) -> Interval:
        value = self.samples.cem
        low, high = compute_log_wald_interval(value, value * self._standard_errors["log_cem"], 1)
        # A CEM of 0 has no logarithm, so its upper limit uses each component's most favourable
        # limit.
        upper_limit = compute_cem(
            self.auc[1], self.f1[1], self.ece[0], self.brier[0], self.net_benefit[1]
        )
        return np.where(value == 0, 0, low), np.where(value == 0, upper_limit, high)

    @property
    def oe(self) -> Interval:
        return oe_interval(self.samples.events, self.samples.expected)

    @property
    def calibration_intercept(self) -> Interval:
        return compute_wald_interval(
            self.samples.calibration_intercept, self.samples.intercept_fit[:, 1]
        )

    @property
    def calibration_slope(self) -> Interval:
        return compute_wald_interval(self.samples.calibration_slope, self.samples.slope_fit[:, 3])

    @property
    def spiegelhalter_z(self) -> Interval:
        return compute_wald_interval(self.samples.spiegelhalter_z, 1.0)

    # The last four metrics are distances between two curves, which sampling error alone makes
    # positive. By the triangle inequality, their error is at most the sampling error of the
    # observed curve, which is used as the standard error. This is conservative, and lets the
    # interval include 0.

    @property
    def ece(self) -> Interval:
        sampling_error = (
            np.sqrt(self.samples.aggregates["squared_error"]).sum(axis=1) / self.samples.n
        )
        return compute_wald_interval(self.samples.ece, sampling_error, 0, 1)

    @property
    def ici(self) -> Interval:
        return compute_wald_interval(self.samples.ici, self.samples.lowess_fit[:, 1], 0)

    @property
    def reliability(self) -> Interval:
        return self._compute_squared_distance_interval(self.samples.reliability)

    @property
    def resolution(self) -> Interval:
        return self._compute_squared_distance_interval(self.samples.resolution)

    def _compute_squared_distance_interval(self, value: np.ndarray) -> Interval:
        sampling_error = self.samples.compute_binned_mean_square(
            self.samples.aggregates["squared_error"]
        )
        low, high = compute_wald_interval(np.sqrt(value), np.sqrt(sampling_error), 0, 1)
        return low**2, high**2

    @cached_property
    def _standard_errors(self) -> dict[str, np.ndarray]:
        samples = self.samples
        errors = compute_standard_errors(
            samples.y,
            samples.p,
            samples.starts,
            samples.aggregates,
            np.column_stack(samples.cem_components),
        )
        return dict(zip(("auc", "brier", "net_benefit", "log_cem"), errors.T, strict=True))
