"""Aggregates each variable into a few totals per hospital and month."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, auto
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from monitoring.domain.cohort import BoolArray, Cohort, FloatArray, IntArray
from monitoring.domain.dictionary import Dictionary, Field
from monitoring.domain.months import Month
from monitoring.surveillance.compilation import compile_on_first_call
from monitoring.surveillance.data.scales import SampleTotals
from monitoring.surveillance.subgroups import get_used_codes

# A category with more levels is treated as a code list: only its completeness is monitored.
MAX_CATEGORY_LEVELS = 40
# An outlier is further than both of these from its month's median, on the log scale.
MIN_OUTLIER_LOG_RATIO, OUTLIER_IQRS = np.log(2), 4.5


class SeriesStatistic(Enum):
    """The statistic that a series tracks. SIZE is a mean log magnitude; the rest are shares."""

    MISSING = auto()
    LEVEL = auto()
    ZERO = auto()
    FAR_BELOW = auto()
    FAR_ABOVE = auto()
    SIZE = auto()


class SeriesKey(NamedTuple):
    variable: str
    statistic: SeriesStatistic
    level: str = ""


@dataclass(frozen=True)
class MonthlyAggregates:
    """`total / n` is a share or a mean logarithm. Both are [month, hospital, series]."""

    first_month: Month
    series: list[SeriesKey]
    total: np.ndarray
    n: np.ndarray
    within_hospital_sd: FloatArray  # between patients, for each SIZE series

    @cached_property
    def national_totals(self) -> SampleTotals:
        """The [month, series] sums over hospitals."""
        return SampleTotals(self.total, self.n).sum_axis(1)


def compute_log_magnitude(values: FloatArray) -> FloatArray:
    """Return log(abs(values)), or NaN for zero. A unit change adds a constant to it."""
    return np.log(np.where(values == 0, np.nan, np.abs(values)))


def get_submitted_fields(dictionary: Dictionary) -> dict[str, Field]:
    """Return the fields to monitor, without derived ones, which repeat their sources' faults."""
    outcome_sources = dictionary.get_source_fields(
        outcome.field for outcome in dictionary.outcomes.values()
    )
    risk_fields = {name: field for name, field in dictionary.fields.items() if field.type == "risk"}
    return {
        name: field
        for name, field in (dictionary.variables | risk_fields).items()
        if not field.derive and not (field.phase == "post" and name in outcome_sources)
    }


class _NumericCounter:
    def __init__(self, name: str) -> None:
        statistics = (
            SeriesStatistic.MISSING,
            SeriesStatistic.ZERO,
            SeriesStatistic.FAR_BELOW,
            SeriesStatistic.FAR_ABOVE,
            SeriesStatistic.SIZE,
        )
        self.series = [SeriesKey(name, statistic) for statistic in statistics]

    def count_values(
        self, values: FloatArray, hospital_indices: IntArray, total: FloatArray, n: FloatArray
    ) -> float:
        """Fill `total` and `n` in place, and return the within-hospital variance."""
        log_values = compute_log_magnitude(values)
        sorted_values = np.sort(log_values[np.isfinite(log_values)])
        lower_quartile, median, upper_quartile = (
            sorted_values[quarter * len(sorted_values) // 4] if len(sorted_values) else 0.0
            for quarter in (1, 2, 3)
        )
        # Six standard deviations, estimated from the quartiles, and at least a factor of two.
        distance = max(MIN_OUTLIER_LOG_RATIO, OUTLIER_IQRS * (upper_quartile - lower_quartile))
        return _count_numbers(
            values == 0,
            log_values,
            median - distance,
            median + distance,
            hospital_indices,
            total,
            n,
        )


@compile_on_first_call
def _count_numbers(
    is_zero: BoolArray,
    log_values: FloatArray,
    lower_limit: float,
    upper_limit: float,
    hospital_indices: IntArray,
    total: FloatArray,
    n: FloatArray,
) -> float:
    missing, zero, far_below, far_above, size = 0, 1, 2, 3, 4  # as in `_NumericCounter.series`
    for case, hospital in enumerate(hospital_indices):
        n[hospital, missing] += 1
        if np.isfinite(log_values[case]):
            for series in range(zero, size + 1):
                n[hospital, series] += 1
            total[hospital, far_below] += log_values[case] < lower_limit
            total[hospital, far_above] += log_values[case] > upper_limit
            total[hospital, size] += log_values[case]
        elif is_zero[case]:
            n[hospital, zero] += 1
            total[hospital, zero] += 1
        else:
            total[hospital, missing] += 1
    squared_deviations = degrees_of_freedom = 0.0
    for case, hospital in enumerate(hospital_indices):
        if np.isfinite(log_values[case]):
            mean = total[hospital, size] / n[hospital, size]
            squared_deviations += (log_values[case] - mean) ** 2
    for hospital in range(len(n)):
        degrees_of_freedom += max(n[hospital, size] - 1, 0.0)
    return squared_deviations / degrees_of_freedom if degrees_of_freedom else np.nan


class _CategoricalCounter:
    """Counts a category or a boolean. A missing value is -1 or NaN."""

    def __init__(self, name: str, labels: list[list[str]], levels: list[str]) -> None:
        self.series = [SeriesKey(name, SeriesStatistic.MISSING)]
        self.series += [SeriesKey(name, SeriesStatistic.LEVEL, level) for level in levels]
        self.indicator_matrix = np.array(
            [[level in label for level in levels] for label in labels], float
        ).reshape(len(labels), len(levels))

    def count_values(
        self, values: np.ndarray, hospital_indices: IntArray, total: FloatArray, n: FloatArray
    ) -> float:
        codes = np.fmax(values, -1).astype(np.int64)
        _count_levels(codes, self.indicator_matrix, hospital_indices, total, n)
        return np.nan


@compile_on_first_call
def _count_levels(
    codes: IntArray,
    indicator_matrix: FloatArray,
    hospital_indices: IntArray,
    total: FloatArray,
    n: FloatArray,
) -> None:
    """Fill column 0 of `total` and `n` with the missing values, and the rest with the levels."""
    level_count = indicator_matrix.shape[1]
    for case, hospital in enumerate(hospital_indices):
        n[hospital, 0] += 1
        if codes[case] < 0:
            total[hospital, 0] += 1
        else:
            for level in range(level_count):
                total[hospital, level + 1] += indicator_matrix[codes[case], level]
    for hospital in range(len(n)):
        n[hospital, 1:] = n[hospital, 0] - total[hospital, 0]


def _create_counter(
    name: str, field: Field, column: pd.Categorical
) -> _NumericCounter | _CategoricalCounter:
    if field.type == "boolean":
        return _CategoricalCounter(name, [[], ["yes"]], ["yes"])
    if field.type == "category":
        return _CategoricalCounter(name, *get_category_levels(field, column))
    return _NumericCounter(name)


def get_category_levels(field: Field, column: pd.Categorical) -> tuple[list[list[str]], list[str]]:
    """Return the levels that each category code represents, and the levels to monitor."""
    texts = map(str, column.categories.tolist())
    labels = [text.split(";") if field.multiple else [text] for text in texts]
    levels = dict.fromkeys(chain(*labels))
    if len(levels) > MAX_CATEGORY_LEVELS:
        present_codes = get_used_codes(column.codes)
        levels = dict.fromkeys(chain(*(labels[code] for code in present_codes)))
    return labels, list(levels) if len(levels) <= MAX_CATEGORY_LEVELS else []


class _AggregateCache:
    """Caches the totals of `fields`, and recomputes only the months whose cases changed."""

    def __init__(self, cohort: Cohort, fields: dict[str, Field], lag_days: int) -> None:
        self.counters = {
            name: _create_counter(name, field, cohort.get_column(name))
            for name, field in fields.items()
        }
        self.series = [series for counter in self.counters.values() for series in counter.series]
        self.lag = timedelta(days=lag_days)
        self.entries: dict[Month, tuple[object, np.ndarray, FloatArray]] = {}

    def iter_monthly_totals(
        self, cohort: Cohort, fingerprints: dict[Month, object]
    ) -> Iterator[tuple[np.ndarray, FloatArray]]:
        due_row_count = int(
            np.searchsorted(cohort.day, np.datetime64(cohort.as_of - self.lag), "right")
        )
        self.entries = {
            month: entry for month, entry in self.entries.items() if month in fingerprints
        }
        row_ranges = pairwise(cohort.month_offsets.clip(max=due_row_count).tolist())
        for (month, fingerprint), row_range in zip(fingerprints.items(), row_ranges, strict=True):
            rows = slice(*row_range)
            key = (fingerprint, rows.stop - rows.start)
            if month not in self.entries or self.entries[month][0] != key:
                self.entries[month] = (key, *self._aggregate_rows(cohort, rows))
            yield self.entries[month][1:]

    def _aggregate_rows(self, cohort: Cohort, rows: slice) -> tuple[np.ndarray, FloatArray]:
        counts = np.zeros((2, len(cohort.hospitals), len(self.series)))
        variance = np.full(len(self.series), np.nan)
        hospital_indices, start = cohort.hospital_index[rows], 0
        for name, counter in self.counters.items():
            stop = start + len(counter.series)
            total, n = counts[:, :, start:stop]
            variance[stop - 1] = counter.count_values(
                cohort.get_values(name)[rows], hospital_indices, total, n
            )
            start = stop
        return counts.astype(np.float32), variance


def _estimate_sd(variance: FloatArray) -> FloatArray:
    """Return each series' SD from the median of its monthly variances.

    The median is used because the month of a unit change has a very large variance.
    """
    sorted_variance = np.sort(np.vstack([variance, np.full(variance.shape[1], np.nan)]), axis=0)
    median_indices = np.maximum(np.isfinite(sorted_variance).sum(axis=0) - 1, 0) // 2
    median_variance = sorted_variance[median_indices, np.arange(len(median_indices))]
    return np.maximum(np.sqrt(np.nan_to_num(median_variance, nan=1.0)), 0.01)


class MonthlyAggregator:
    """Builds MonthlyAggregates for successive cohorts, reusing unchanged months."""

    def __init__(self) -> None:
        self._layout: object = None
        self._caches: list[_AggregateCache] = []

    def aggregate_cohort(self, cohort: Cohort) -> MonthlyAggregates:
        self._update_layout(cohort)
        series = [series for cache in self._caches for series in cache.series]
        months = cohort.months
        fingerprints: dict[Month, object] = {
            month: cohort.get_month_fingerprint(month) for month in months
        }
        counts = np.empty((2, len(months), len(cohort.hospitals), len(series)), np.float32)
        variance = np.empty((len(months), len(series)))
        start = 0
        for cache in self._caches:
            columns = slice(start, start := start + len(cache.series))
            for index, month_totals in enumerate(cache.iter_monthly_totals(cohort, fingerprints)):
                counts[:, index, :, columns], variance[index, columns] = month_totals
        return MonthlyAggregates(months.start, series, counts[0], counts[1], _estimate_sd(variance))

    def _update_layout(self, cohort: Cohort) -> None:
        dictionary = cohort.dictionary
        fields = {
            name: field
            for name, field in get_submitted_fields(dictionary).items()
            if name in cohort.cases
        }
        levels = [
            get_category_levels(field, cohort.get_column(name))
            for name, field in fields.items()
            if field.type == "category"
        ]
        layout = (dictionary, list(fields), cohort.hospitals, levels)
        if layout == self._layout:
            return
        postoperative_fields = {
            name: field for name, field in fields.items() if field.phase == "post"
        }
        immediate_fields = {
            name: field for name, field in fields.items() if name not in postoperative_fields
        }
        follow_up_days = max(
            (outcome.follow_up_days for outcome in dictionary.outcomes.values()), default=0
        )
        self._caches = [
            _AggregateCache(cohort, immediate_fields, 0),
            _AggregateCache(cohort, postoperative_fields, follow_up_days),
        ]
        self._layout = layout
