"""The chart that combines an outcome's events with the complications of the other patients."""

from dataclasses import dataclass, replace

import numpy as np

from monitoring.domain.cohort import BoolArray, FloatArray
from monitoring.domain.findings.finding import get_complications_topic
from monitoring.domain.months import Month, get_month
from monitoring.domain.outcome_series import OutcomeSeries
from monitoring.surveillance.complications.cases import get_complication_values, sum_complications
from monitoring.surveillance.complications.statistic import compute_complication_test
from monitoring.surveillance.event_counts import apply_odds_ratio, estimate_odds_ratio, sum_events
from monitoring.surveillance.hospitals import cusum
from monitoring.surveillance.hospitals.comparison import HospitalComparison
from monitoring.surveillance.monthly_cusum import (
    MonthlyCusum,
    average_active_months,
    build_monthly_cusum,
    compute_period_sums,
)


@dataclass(frozen=True)
class SignalTotals:
    """One hospital's totals from `first_month` to the latest month."""

    first_month: Month
    case_count: int
    observed: int
    expected: float  # at the other hospitals' level
    event_log_ratio: float  # the events' part of the chart
    complication_count: int
    expected_complications: float  # at the hospital's earlier level, net of national change
    earlier_case_count: int  # the cases that the earlier level is estimated from
    earlier_complication_count: int


@dataclass(frozen=True)
class CombinedChart:
    first_month: Month
    cusum: MonthlyCusum
    event_sums: FloatArray  # [cases, observed, expected, log ratio] by month and hospital
    complication_sums: FloatArray  # [cases, observed, expected] by month and hospital

    def add_to_series(self, series: OutcomeSeries) -> OutcomeSeries:
        levels = np.column_stack([self.cusum.peak, self.cusum.watch_limit, self.cusum.limit])
        levels[~self.complication_sums[0].any(axis=0)] = np.nan
        return replace(series, combined_cusum=self.cusum.path.T, combined_levels=levels)

    def get_signal_totals(self, hospital_index: int) -> SignalTotals:
        start_index = int(self.cusum.start_index[hospital_index])
        case_count, observed, expected, log_ratio = self.event_sums[
            :, start_index:, hospital_index
        ].sum(axis=1)
        monthly = self.complication_sums[:, :, hospital_index]
        since = monthly[:, start_index:].sum(axis=1)
        n, count, mean = monthly[:, :start_index].sum(axis=1)
        earlier_level = estimate_odds_ratio(count, mean, mean * (1 - mean / max(n, 1)))
        earlier_rate = apply_odds_ratio(since[2] / max(since[0], 1), earlier_level)
        return SignalTotals(
            self.first_month + start_index,
            round(case_count),
            round(observed),
            float(expected),
            float(log_ratio),
            round(since[1]),
            float(since[0] * earlier_rate),
            round(n),
            round(count),
        )


def build_combined_chart(
    comparison: HospitalComparison, is_faulty: BoolArray, alarms_per_year: float
) -> CombinedChart:
    """Return every hospital's chart, without the cohort's cases in `is_faulty`.

    `alarms_per_year` is one hospital's false-alarm rate.
    """
    cohort, cases = comparison.cohort, comparison.cases
    shape = cases.last_month - cases.first_month + 1, len(cohort.hospitals)
    cell_count = shape[0] * shape[1]
    cell_indices = (cases.month - cases.first_month) * shape[1] + cases.hospital
    # There is more information than in the events alone, so the chart can target a smaller rise.
    odds_ratio = (1 + comparison.settings.odds_ratio) / 2

    # The baseline restarts too when an alarm is resolved, or a lasting change would alarm again.
    topics = comparison.outcome, get_complications_topic(comparison.outcome)
    first_rows = np.searchsorted(cohort.day, comparison.get_resolution_dates(topics), "right")
    is_included = ~is_faulty[cases.rows] & (cases.rows >= first_rows[cases.hospital])
    charted = comparison.charted_indices[is_included[comparison.charted_indices]]
    outcome, risk, cells = cases.outcome[charted], cases.peer_risk[charted], cell_indices[charted]
    event_log_ratios = cusum.sum_weights(outcome, risk, odds_ratio, cells, cell_count).reshape(
        shape
    )
    events = sum_events(outcome, risk, cells, shape)
    included = np.flatnonzero(is_included & (cases.outcome == 0))
    case_counts, observed, expected = sum_complications(
        get_complication_values(cohort, comparison.outcome, cases.rows[included]),
        cases.risk[included],
        cell_indices[included],
        cell_count,
    ).reshape(3, *shape)
    test = compute_complication_test(case_counts, observed, expected, odds_ratio)

    variance_inflation = 1 + cases.peer_ratio  # the peers' level is an estimate
    log_ratios = test.log_ratios + compute_period_sums(event_log_ratios / variance_inflation)
    # A period with no evidence from complications is left to the outcome's own chart.
    log_ratios[test.log_ratios == 0] = 0
    log_ratios[:, : max(get_month(cohort.monitor_from) - cases.first_month, 0)] = 0
    monthly_variance = test.monthly_variance + (
        average_active_months(events.variance) * np.log(odds_ratio) ** 2 / variance_inflation
    )
    return CombinedChart(
        cases.first_month,
        build_monthly_cusum(log_ratios, monthly_variance, alarms_per_year),
        np.array([events.n, events.observed, events.expected, event_log_ratios]),
        np.array([case_counts, observed, test.expected]),
    )
