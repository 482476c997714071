"""Every hospital's results for one outcome, aggregated so that no case is identifiable."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import pdtr, pdtrc

from monitoring import metrics
from monitoring.documents.array_table import ArrayTable
from monitoring.domain.cohort import FloatArray, IntArray
from monitoring.domain.dictionary import Outcome
from monitoring.domain.outcome_series import OutcomeSeries
from monitoring.metrics.intervals import proportion_interval
from monitoring.reports.labels import capitalise_first, format_period
from monitoring.surveillance.case_mix.disclosure import MIN_CELL_SIZE
from monitoring.surveillance.hospitals import funnel

POOLING_NOTE = f"Months of fewer than {MIN_CELL_SIZE} cases are pooled with their neighbours."
PERIOD_COUNT_COLUMNS = ("n", "observed", "expected", "missing", "pending", "deferred")
# A month is not classified as within chance if more than MAX_PENDING_FRACTION of its cases are
# pending, or if more than MAX_MISSING_PER_EXPECTED outcomes are missing per expected event.
MAX_PENDING_FRACTION, MAX_MISSING_PER_EXPECTED = 0.1, 0.25


class OutcomeResults:
    """The stored standings and series of one outcome, as the reports and the portal show them."""

    def __init__(
        self, name: str, outcome: Outcome, standings: pd.DataFrame, series: OutcomeSeries
    ) -> None:
        self.name = name
        self.series = series
        self.label = capitalise_first(outcome.label or name)
        self.event_label = outcome.events
        self.follow_up_days = outcome.follow_up_days
        self.first_month, self.last_month = series.first_month, series.last_month
        self.period_label = format_period(self.first_month, self.last_month)
        self.standings = standings[standings["outcome"] == name].drop(columns=["run", "as_of"])
        self.standing_by_hospital: dict[str, Any] = {
            row.hospital: row for row in self.standings.itertuples(index=False)
        }
        self.hospital_indices = {code: index for index, code in enumerate(series.hospitals)}

    def compute_funnel_limits(self, expected: FloatArray) -> pd.DataFrame:
        return compute_funnel_limits(expected, self.series.tau2)

    @cached_property
    def periods(self) -> pd.DataFrame:
        """Counts by hospital and month, with small months pooled from `first_month` to `month`.

        `pending` and `deferred` cases are in none of the other counts.
        """
        series = self.series
        cells = np.nonzero(series.n + series.missing + series.pending + series.deferred)
        table = pd.DataFrame(
            {"hospital": cells[0], "month": self.first_month + cells[1]}
            | {name: getattr(series, name)[cells] for name in PERIOD_COUNT_COLUMNS}
        )
        # A month that is not counted yet discloses no outcome, so it is not pooled.
        is_uncounted = table["month"] > self.last_month
        series_ids = 2 * table["hospital"] + is_uncounted
        pool_starts = find_pool_starts(
            np.where(is_uncounted, MIN_CELL_SIZE, table["n"]), series_ids.to_numpy()
        )
        table = table.groupby(np.searchsorted(pool_starts, table.index, "right")).agg(
            hospital=("hospital", "first"),
            first_month=("month", "first"),
            month=("month", "last"),
            **{name: (name, "sum") for name in PERIOD_COUNT_COLUMNS},
        )
        low, high = metrics.oe_interval(table["observed"], table["expected"])
        deferred_counts = table.pop("deferred")
        return table.assign(
            hospital=np.array(series.hospitals, object)[table["hospital"]],
            oe=table["observed"] / table["expected"].where(table["n"] > 0),
            oe_low=low,
            oe_high=high,
            provisional=table["missing"] + table["pending"] + deferred_counts > 0,
            deferred=deferred_counts,
        )

    def classify_periods(self) -> np.ndarray:
        """Return the heat map category of each row of `periods`, from exact Poisson tails."""
        n, observed, expected, missing, pending, deferred = (
            self.periods[name].to_numpy() for name in PERIOD_COUNT_COLUMNS
        )
        uncounted = pending + deferred
        upper_tail = np.where(observed > 0, pdtrc(observed - 1, expected), 1)
        category_masks = {
            "Far above": upper_tail < 0.001,
            "Above": upper_tail < 0.025,
            "Outcomes missing": missing > MAX_MISSING_PER_EXPECTED * expected,
            "Pending": uncounted > MAX_PENDING_FRACTION * (n + missing + uncounted),
            "Below": pdtr(observed + missing + uncounted, expected) < 0.025,
        }
        return np.select(list(category_masks.values()), list(category_masks), "Within chance")

    def compute_chart_series(self, code: str) -> tuple[IntArray, FloatArray, FloatArray]:
        """Return each period's last month, maximum CUSUM and final VLAD for hospital `code`.

        Values are per period because a per-case step would disclose a patient's date, risk and
        outcome.
        """
        if (index := self.hospital_indices.get(code)) is None:
            return np.empty(0, np.int64), np.empty(0), np.empty(0)
        series = self.series
        offsets = np.flatnonzero(series.charted[index])
        starts = find_pool_starts(series.charted[index, offsets], np.zeros_like(offsets))
        return (
            self.first_month + np.maximum.reduceat(offsets, starts),
            np.maximum.reduceat(series.cusum_maximum[index, offsets], starts),
            np.add.reduceat(series.vlad_change[index, offsets], starts).cumsum(),
        )

    def compute_risk_groups(self, code: str) -> ArrayTable | None:
        """Return observed and expected rates by risk group, or None if under two groups."""
        if (index := self.hospital_indices.get(code)) is None:
            return None
        series = self.series
        # Tied risks fall into one group, which can leave another group too small to show.
        is_shown = series.group_n[index] >= MIN_CELL_SIZE
        if is_shown.sum() < 2:
            return None
        n, observed, expected = (
            totals[index, is_shown]
            for totals in (series.group_n, series.group_observed, series.group_expected)
        )
        low, high = proportion_interval(observed, n)
        return ArrayTable(
            {"predicted": expected / n, "observed": observed / n, "low": low, "high": high}
        )


def compute_funnel_limits(expected: FloatArray, tau2: float) -> pd.DataFrame:
    """Return the O/E limits at the `expected` counts, which must be positive.

    If over-dispersion widens them, the exact 99.8% limits are added as further columns.
    """
    limits = funnel.compute_limits(expected, tau2)
    table = pd.DataFrame(limits.T, columns=["low_998", "low_95", "high_95", "high_998"])
    if tau2:
        table[["exact_low_998", "exact_high_998"]] = funnel.compute_limits(expected)[[0, -1]].T
    return table


def find_pool_starts(case_counts: IntArray, series_ids: IntArray) -> IntArray:
    """Return the start index of each pool of consecutive months. `series_ids` is sorted.

    A pool lies within one series, and reaches the minimum disclosable case count if its series
    does. Without pooling, a month with one case would disclose that patient's risk and outcome.
    """
    starts: list[int] = []
    pool_size, current_series_id = 0, None
    series_ends = np.searchsorted(series_ids, series_ids, "right") - 1
    cumulative_counts = case_counts.cumsum()
    remaining_counts = cumulative_counts[series_ends] - cumulative_counts + case_counts
    for index, (case_count, series_id, remaining_count) in enumerate(
        zip(case_counts.tolist(), series_ids.tolist(), remaining_counts.tolist(), strict=True)
    ):
        if series_id != current_series_id or min(pool_size, remaining_count) >= MIN_CELL_SIZE:
            starts.append(index)
            pool_size, current_series_id = 0, series_id
        pool_size += case_count
    return np.array(starts, np.int64)


def group_rows_by_hospital(rows: IntArray, hospital: IntArray) -> dict[int, IntArray]:
    """Return `rows` grouped by hospital index. Hospitals with no rows are omitted."""
    return {
        hospital_index: rows[indices]
        for hospital_index, indices in pd.Series(rows).groupby(hospital[rows]).indices.items()
    }
