"""Crude indicators by hospital and quarter. They are reported, and raise no findings."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import bdtr, bdtrc, bdtrik

from monitoring.domain.cohort import (
    QUARANTINED,
    WINDOW_MONTHS,
    BoolArray,
    Cohort,
    FloatArray,
    IntArray,
    get_cutoff_month,
)
from monitoring.domain.dictionary import Outcome
from monitoring.domain.errors import ConfigurationError
from monitoring.domain.expressions.evaluator import evaluate_expression, get_field_names
from monitoring.domain.indicators import Indicator
from monitoring.domain.months import Month
from monitoring.domain.rows import get_key_columns
from monitoring.metrics import proportion_interval
from monitoring.surveillance.budget import get_compared_outcomes, needs_direction
from monitoring.surveillance.case_mix.disclosure import MIN_CELL_SIZE
from monitoring.surveillance.hospitals import funnel
from monitoring.surveillance.hospitals.reference import select_reference_hospitals

YEAR_MONTHS, QUARTER_MONTHS = 12, 3
COUNTRY = ""


class IndicatorResult(StrEnum):
    UNFAVOURABLE = "unfavourable"
    FAVOURABLE = "favourable"
    HIGHER = "higher"  # these two, if no direction is declared
    LOWER = "lower"
    INCOMPLETE = "data incomplete"
    SIMILAR = "similar"
    TOO_FEW = "too few cases"


def list_indicators(cohort: Cohort, modelled_outcomes: Collection[str]) -> dict[str, Indicator]:
    """Return the declared indicators, and one for each outcome that has no other comparison."""
    dictionary = cohort.dictionary
    indicators = dict(dictionary.indicators)
    covered_fields = {indicator.field for indicator in indicators.values() if not indicator.where}
    covered_outcomes = {*get_compared_outcomes(cohort), *modelled_outcomes}
    for name, outcome in dictionary.outcomes.items():
        if name not in covered_outcomes and outcome.field not in covered_fields:
            indicators[name] = Indicator(
                field=outcome.field,
                statistic="rate" if outcome.family.is_event else "median",
                better=None if needs_direction(cohort, name) else outcome.better or "lower",
                where=outcome.eligible and f"coalesce(field({outcome.eligible!r}), 1)",
                label=outcome.label or name,
                follow_up_days=outcome.follow_up_days,
            )
    return indicators


@dataclass(frozen=True)
class IndicatorCases:
    """One indicator's cases in the window that ends on `last_month`."""

    indicator: Indicator
    hospital_codes: list[str]
    last_month: Month
    hospital: IntArray
    month: IntArray
    value: FloatArray  # NaN if missing; 0 or 1 unless the statistic is a median

    @cached_property
    def is_latest_year(self) -> BoolArray:
        return self.month > self.last_month - YEAR_MONTHS

    def compare_hospitals(self, faulty_hospitals: Collection[str] = ()) -> pd.DataFrame:
        """Return the latest year's row for the country, and for each hospital with a `result`.

        Hospitals with incomplete data, and `faulty_hospitals`, do not set the country's value.
        """
        hospital, value = self.hospital[self.is_latest_year], self.value[self.is_latest_year]
        is_faulty = np.isin(self.hospital_codes, list(faulty_hospitals))
        is_reference = np.zeros(len(is_faulty), bool)
        if not np.isnan(value).all():
            is_reference = select_reference_hospitals(
                is_faulty, hospital, self._dichotomise(value, value), np.ones(len(value))
            )
        reference_values = value[is_reference[hospital]]
        table = self._summarise(value, [hospital])
        is_event = self._dichotomise(value, reference_values) == 1
        events = np.bincount(hospital, is_event, len(is_faulty))[table.index]
        table["result"] = self._classify(
            table, events, is_reference[table.index], is_faulty[table.index]
        )
        table.index = np.array(self.hospital_codes, object)[table.index]
        country = self._summarise(reference_values, [np.full(len(reference_values), COUNTRY)])
        return pd.concat([country.assign(result=""), table]).rename_axis("hospital").reset_index()

    def summarise_quarters(self) -> pd.DataFrame:
        """Return rows for the country and each hospital, by three-month period to `month`."""
        last_months = self.month + (self.last_month - self.month) % QUARTER_MONTHS
        tables = [
            self._summarise(self.value, [indices, last_months])
            for indices in (np.full(len(self.hospital), -1), self.hospital)
        ]
        table = pd.concat(tables).rename_axis(["hospital", "month"]).reset_index()
        codes = np.array([*self.hospital_codes, COUNTRY], object)
        return table.assign(hospital=codes[table["hospital"]])

    def _summarise(self, values: FloatArray, keys: list[np.ndarray]) -> pd.DataFrame:
        """Return n, missing, value, low and high for each key. Small cells have no value."""
        order = np.argsort(values)  # so that each group's values are sorted, with NaN last
        groups = pd.Series(values[order]).groupby([key[order] for key in keys])
        n, sizes = groups.count(), groups.size()
        if self.indicator.statistic == "median":
            # The distribution-free 95% interval, from order statistics.
            sorted_values = values[order][np.argsort(groups.ngroup().to_numpy(), kind="stable")]
            starts, counts = (sizes.cumsum() - sizes).to_numpy(), n.to_numpy()
            offsets = np.floor(np.nan_to_num(bdtrik(0.025, counts, 0.5))).astype(int)
            value = groups.median()
            low = sorted_values[starts + offsets]
            high = sorted_values[starts + np.maximum(counts - 1 - offsets, 0)]
        else:
            value = groups.mean()
            low, high = proportion_interval(groups.sum(), n)
        estimates = pd.DataFrame({"value": value, "low": low, "high": high})
        counts_table = pd.DataFrame({"n": n, "missing": sizes - n})
        return counts_table.join(estimates.where(n >= MIN_CELL_SIZE, axis=0))

    def _dichotomise(self, values: FloatArray, reference_values: FloatArray) -> FloatArray:
        """Return `values` as 0, 1 or NaN. A median is compared by the sign test."""
        if self.indicator.statistic != "median" or np.isnan(reference_values).all():
            return values
        median = np.nanmedian(reference_values)
        is_high = values >= median if median == np.nanmax(reference_values) else values > median
        return np.where(np.isnan(values), np.nan, is_high)

    def _classify(
        self, table: pd.DataFrame, events: FloatArray, is_reference: BoolArray, is_faulty: BoolArray
    ) -> np.ndarray:
        n, missing = table["n"].to_numpy(), table["missing"].to_numpy()
        direction = self.indicator.better_result
        rate = float(events @ is_reference / max(n @ is_reference, 1))
        # Over-dispersion is estimated for the rarer class, scaled to vary like a Poisson count.
        rare_rate, rare_events = (rate, events) if rate <= 0.5 else (1 - rate, n - events)
        tau2 = funnel.estimate_between_variance(
            rare_events[is_reference] / (1 - rare_rate),
            n[is_reference] * rare_rate / (1 - rare_rate),
        )
        signs = _get_outlier_signs(events, n, rate, tau2)
        if direction is None:
            masks = {IndicatorResult.HIGHER: signs > 0, IndicatorResult.LOWER: signs < 0}
        else:
            good_sign = 1 if direction == "higher" else -1
            worst_events = events + missing * (good_sign < 0)
            worst_signs = _get_outlier_signs(worst_events, n + missing, rate, tau2)
            is_unreliable = (signs == good_sign) & ((worst_signs != signs) | is_faulty)
            masks = {
                IndicatorResult.UNFAVOURABLE: signs == -good_sign,
                IndicatorResult.INCOMPLETE: is_unreliable | ~is_reference,
                IndicatorResult.FAVOURABLE: signs == good_sign,
            }
        is_small = n < MIN_CELL_SIZE
        masks = {IndicatorResult.TOO_FEW: is_small & (n + missing < MIN_CELL_SIZE)} | {
            result: mask & ~is_small for result, mask in masks.items()
        }
        default = np.where(is_small, IndicatorResult.INCOMPLETE, IndicatorResult.SIMILAR)
        return np.select(list(masks.values()), list(masks), default)


def select_indicator_cases(cohort: Cohort, indicator: Indicator) -> IndicatorCases:
    """Return the cases that `indicator` counts. Raise if its `where` is not a condition."""
    dictionary, cases = cohort.dictionary, cohort.cases
    follow_up = Outcome(field=indicator.field, follow_up_days=indicator.follow_up_days)
    cutoff_month = get_cutoff_month(cohort.as_of, follow_up)
    last_month = int(cohort.month[cohort.month <= cutoff_month].max(initial=0)) or cutoff_month
    last_day = np.datetime64(cohort.as_of) - np.timedelta64(indicator.follow_up_days, "D")
    is_counted = (
        (cohort.month > last_month - WINDOW_MONTHS)
        & (cohort.month <= last_month)
        & (cohort.day <= last_day)
    )
    if indicator.where:
        expression = dictionary.groups.get(indicator.where, indicator.where)
        key_columns = get_key_columns(dictionary)
        columns = {name: cases[key_columns.get(name, name)] for name in get_field_names(expression)}
        condition = evaluate_expression(expression, pd.DataFrame(columns, cases.index))
        if condition.dtype.kind != "f" or not condition.dropna().isin([0, 1]).all():
            raise ConfigurationError(f"`where` is {expression!r}, which is not true or false")
        is_counted &= condition.to_numpy() == 1
    value = cases[indicator.field].mask(cases[QUARANTINED]).to_numpy(np.float64)[is_counted]
    if indicator.target is not None:
        is_met = (
            value <= indicator.target if indicator.better == "lower" else value >= indicator.target
        )
        value = np.where(np.isnan(value), np.nan, is_met)
    return IndicatorCases(
        indicator,
        cohort.hospitals,
        last_month,
        cohort.hospital_index[is_counted],
        cohort.month[is_counted],
        value,
    )


def _get_outlier_signs(events: FloatArray, n: IntArray, rate: float, tau2: float) -> IntArray:
    """Return the side of the 99.8% limits: exact binomial, widened for over-dispersion."""
    if rate > 0.5:
        return -_get_outlier_signs(n - events, n, 1 - rate, tau2)
    tail_probability = funnel.TAIL_PROBABILITIES[0]
    is_high = (events > 0) & (bdtrc(events - 1, n, rate) < tail_probability)
    is_low = bdtr(events, n, rate) < tail_probability
    if tau2:
        expected = np.where(n > 0, n * rate, np.nan)
        limits = funnel.compute_overdispersed_limits(expected / (1 - rate), tau2)
        is_high &= events / expected > limits[-1]
        is_low &= events / expected < limits[0]
    return is_high.astype(int) - is_low
