"""Charts the evidence that a model's risks no longer rank a hospital's patients."""

from dataclasses import dataclass

import numpy as np

from monitoring.domain.cohort import WINDOW_MONTHS, Cohort, DeployedModel, FloatArray, IntArray
from monitoring.domain.findings import Severity
from monitoring.domain.months import Month
from monitoring.surveillance.complications.cases import get_complication_values
from monitoring.surveillance.local_fit import likelihood
from monitoring.surveillance.monthly_cache import MonthlyCache, MonthlyRows
from monitoring.surveillance.monthly_cusum import (
    PEAK_MONTHS,
    average_active_months,
    build_monthly_cusum,
    compute_period_sums,
)

# The log-likelihood ratio, about 7 to 1, at which complications count as unrelated to risk too.
LINKAGE_LOG_RATIO = 2.0


@dataclass(frozen=True)
class FitSignal:
    model: DeployedModel
    hospital_index: int
    severity: Severity
    peak: float
    limit: float
    rows: IntArray  # every hospital's cases since the estimated start


class LocalFitChart:
    """Charts one model, and caches each month's likelihoods until that month's cases change."""

    def __init__(self) -> None:
        self._cache = MonthlyCache()

    def detect_signals(
        self, cohort: Cohort, model: DeployedModel, resolved_on: np.ndarray, alarms_per_year: float
    ) -> list[FitSignal]:
        """Return the hospitals' signals, each from the months after its date in `resolved_on`.

        `alarms_per_year` is one hospital's false-alarm rate.
        """
        monthly_rows = _get_monthly_rows(cohort, model)
        if not len(monthly_rows.rows):
            return []
        monthly = self._get_monthly_likelihoods(model, monthly_rows)
        log_ratios = likelihood.compute_log_ratios(compute_period_sums(monthly, PEAK_MONTHS))
        first_days = cohort.day[monthly_rows.first_rows]
        log_ratios *= first_days[:, None] > resolved_on
        monthly_variance = average_active_months(likelihood.estimate_log_ratio_variances(monthly))
        cusum = build_monthly_cusum(log_ratios, monthly_variance, alarms_per_year)
        return [
            FitSignal(
                model,
                index,
                severity,
                float(cusum.peak[index]),
                float(cusum.limit[index]),
                monthly_rows.get_rows_since(cusum.start_index[index]),
            )
            for index in range(len(cohort.hospitals))
            if (severity := cusum.get_severity(index))
        ]

    def find_last_month(
        self, cohort: Cohort, model: DeployedModel, hospital_index: int, start: Month, limit: float
    ) -> Month | None:
        """Return the month at which the evidence since `start` peaks, or None if under `limit`."""
        monthly_rows = _get_monthly_rows(cohort, model)
        months = cohort.month[monthly_rows.first_rows]
        if not (months >= start).any():
            return None
        monthly = self._get_monthly_likelihoods(model, monthly_rows)[months >= start]
        path = likelihood.compute_log_ratios(monthly.cumsum(axis=0))[:, hospital_index]
        return int(months[months >= start][path.argmax()]) if path.max() >= limit else None

    def _get_monthly_likelihoods(self, model: DeployedModel, months: MonthlyRows) -> FloatArray:
        """Return [month, hospital, coefficient], using the cache."""
        cohort, hospital_count = months.cohort, len(months.cohort.hospitals)
        outcome = cohort.get_observed_outcome(model.outcome).value

        def compute_likelihoods(rows: IntArray) -> FloatArray:
            return likelihood.compute_log_likelihoods(
                outcome[rows], model.risk[rows], cohort.hospital_index[rows], hospital_count
            )

        return self._cache.compute_results(
            months, compute_likelihoods, hospital_count, model.risk, outcome
        )


def has_linkage_fault(cohort: Cohort, signal: FitSignal) -> bool:
    """Return whether the other patients' complications are unrelated to predicted risk too.

    A model can fail for one outcome, but if it fails for these as well, the probable cause is that
    results were joined to the wrong patients' records.
    """
    outcome = signal.model.outcome
    rows = signal.rows[cohort.get_observed_outcome(outcome).value[signal.rows] == 0]
    coefficients = likelihood.compute_log_likelihoods(
        np.nan_to_num(get_complication_values(cohort, outcome, rows)),
        signal.model.risk[rows],
        cohort.hospital_index[rows],
        len(cohort.hospitals),
    )
    log_ratio = likelihood.compute_log_ratios(coefficients)[signal.hospital_index]
    return bool(log_ratio > LINKAGE_LOG_RATIO)


def _get_monthly_rows(cohort: Cohort, model: DeployedModel) -> MonthlyRows:
    """Return the monitored rows of the window that have an outcome and a risk.

    Earlier versions' risks count, because a national recalibration does not change any ranking.
    """
    last_month = cohort.get_latest_month(model.outcome)
    window = cohort.get_row_slice(last_month - WINDOW_MONTHS + 1, last_month)
    start = max(window.start, int(np.searchsorted(cohort.day, np.datetime64(cohort.monitor_from))))
    is_observed = cohort.get_observed_outcome(model.outcome).is_observed[start : window.stop]
    rows = start + np.flatnonzero(is_observed & ~np.isnan(model.risk[start : window.stop]))
    return MonthlyRows(cohort, rows)
