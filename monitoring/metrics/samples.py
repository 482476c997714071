"""Definitions of the binary outcome metrics, vectorised over samples."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from monitoring.metrics.kernels import logistic, lowess
from monitoring.metrics.kernels.aggregation import compute_aggregates
from monitoring.metrics.recalibration import has_finite_log_odds, logit


@dataclass
class BinarySamples:
    """Either groups of cases (`starts`), or resamples of one group (`counts`).

    Cases are sorted by group and then by risk. Each metric is an attribute with a value for each
    sample, and nothing is computed until it is asked for.
    """

    y: np.ndarray
    p: np.ndarray
    starts: np.ndarray
    threshold: float
    counts: np.ndarray | None = None

    @cached_property
    def aggregates(self) -> np.ndarray:
        return compute_aggregates(self.y, self.p, self.starts, self._case_counts, self.threshold)

    @cached_property
    def n(self) -> np.ndarray:
        return self.aggregates["cases"].sum(axis=1)

    @cached_property
    def events(self) -> np.ndarray:
        return self.aggregates["events"].sum(axis=1)

    @property
    def expected(self) -> np.ndarray:
        return self.aggregates["expected"].sum(axis=1)

    @cached_property
    def auc(self) -> np.ndarray:
        return self._mask_single_class(self.aggregates["auc"])

    @property
    def auprc(self) -> np.ndarray:
        return self._mask_single_class(self.aggregates["auprc"])

    @cached_property
    def f1(self) -> np.ndarray:
        f1 = 2 * self.aggregates["caught"] / (self.events + self.aggregates["flagged"])
        return self._mask_single_class(f1)

    @cached_property
    def ece(self) -> np.ndarray:
        return np.abs(self.aggregates["events"] - self.aggregates["expected"]).sum(axis=1) / self.n

    @cached_property
    def brier(self) -> np.ndarray:
        return self.aggregates["squared_error"].sum(axis=1) / self.n

    @property
    def net_benefit(self) -> np.ndarray:
        return self.aggregates["net_benefit"]

    @property
    def cem_components(self) -> tuple[np.ndarray, ...]:
        return self.auc, self.f1, self.ece, self.brier, self.net_benefit

    @cached_property
    def cem(self) -> np.ndarray:
        return compute_cem(*self.cem_components)

    @property
    def oe(self) -> np.ndarray:
        return self.events / self.expected

    @property
    def calibration_intercept(self) -> np.ndarray:
        return self.intercept_fit[:, 0]

    @property
    def calibration_slope(self) -> np.ndarray:
        return self.slope_fit[:, 2]

    @property
    def ici(self) -> np.ndarray:
        return self.lowess_fit[:, 0]

    @property
    def spiegelhalter_z(self) -> np.ndarray:
        return self.aggregates["z_sum"] / np.sqrt(self.aggregates["z_variance"])

    @property
    def reliability(self) -> np.ndarray:
        return self.compute_binned_mean_square(
            (self.aggregates["events"] - self.aggregates["expected"]) ** 2
        )

    @property
    def resolution(self) -> np.ndarray:
        events_at_overall_rate = self.aggregates["cases"] * (self.events / self.n)[:, None]
        return self.compute_binned_mean_square(
            (self.aggregates["events"] - events_at_overall_rate) ** 2
        )

    def compute_binned_mean_square(self, squared_counts: np.ndarray) -> np.ndarray:
        """Return the mean over cases of a squared difference in their bin's event rate."""
        return (squared_counts / np.maximum(self.aggregates["cases"], 1)).sum(axis=1) / self.n

    @cached_property
    def intercept_fit(self) -> np.ndarray:
        return logistic.fit_samples(self.y, self._log_odds, self.starts, self._case_counts, False)

    @cached_property
    def slope_fit(self) -> np.ndarray:
        is_usable = has_finite_log_odds(self.p)
        counts = self._case_counts if is_usable.all() else self._case_counts * is_usable
        return logistic.fit_samples(self.y, self._log_odds, self.starts, counts, True)

    @cached_property
    def lowess_fit(self) -> np.ndarray:
        return lowess.compute_ici(
            self.y, self.p, self.starts, self._case_counts, with_standard_errors=self.counts is None
        )

    @cached_property
    def _log_odds(self) -> np.ndarray:
        return logit(self.p)

    @cached_property
    def _case_counts(self) -> np.ndarray:
        return np.ones((1, len(self.y)), np.uint8) if self.counts is None else self.counts

    def _mask_single_class(self, values: np.ndarray) -> np.ndarray:
        return np.where((self.events > 0) & (self.events < self.n), values, np.nan)


def compute_cem(
    auc: np.ndarray, f1: np.ndarray, ece: np.ndarray, brier: np.ndarray, net_benefit: np.ndarray
) -> np.ndarray:
    """Return the Clinical Effectiveness Metric, a geometric mean of its five components.

    A negative `net_benefit` counts as 0.
    """
    return (auc * f1 * (1 - ece) * (1 - brier) * np.maximum(net_benefit, 0)) ** 0.2
