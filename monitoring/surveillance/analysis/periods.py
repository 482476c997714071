"""The cases of any period, with the expected values that the reports use."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from monitoring.domain.cohort import WINDOW_MONTHS, BoolArray, Cohort, FloatArray, IntArray
from monitoring.domain.dictionary import Outcome
from monitoring.domain.errors import InputError
from monitoring.domain.expressions.evaluator import evaluate_expression, get_field_names
from monitoring.domain.months import Month, get_first_day, get_month
from monitoring.domain.rows import get_key_columns
from monitoring.domain.surgeons import get_surgeon_column
from monitoring.surveillance.hospitals.recalibration import build_benchmarked_cases


@dataclass(frozen=True)
class PeriodCases:
    """The cases that count for one outcome from `start` to `end`, in order of operation."""

    cohort: Cohort
    outcome_name: str
    start: date
    end: date
    rows: IntArray  # row indices in the cohort
    outcome: FloatArray  # NaN if the outcome or the risk is missing
    expected: FloatArray  # calibrated nationally
    is_reference: BoolArray  # whether the case's hospital set the national level

    @property
    def definition(self) -> Outcome:
        return self.cohort.dictionary.outcomes[self.outcome_name]

    @cached_property
    def is_observed(self) -> BoolArray:
        return ~np.isnan(self.outcome)

    @cached_property
    def hospitals(self) -> pd.Categorical:
        return pd.Categorical.from_codes(
            self.cohort.hospital_index[self.rows], self.cohort.hospitals
        )

    @cached_property
    def surgeons(self) -> pd.Categorical:
        return get_surgeon_column(self.cohort)[self.rows]

    def describe_omitted_cases(self) -> str:
        """Return a notice of the period's eligible cases that do not count, or "" if all do."""
        observed = self.cohort.get_observed_outcome(self.outcome_name)
        is_in_period = _is_between(self.cohort.day, self.start, self.end)
        case_count = (is_in_period & (observed.is_due | observed.is_pending)).sum()
        if case_count == len(self.rows):
            return ""
        return (
            f"{case_count - len(self.rows):,} of the period's {case_count:,} cases are not "
            "counted: their month is not past follow-up, or they precede the model's first "
            "prediction. A model does not score its own training cases."
        )

    def select_cases(self, mask: BoolArray) -> PeriodCases:
        return replace(
            self,
            rows=self.rows[mask],
            outcome=self.outcome[mask],
            expected=self.expected[mask],
            is_reference=self.is_reference[mask],
        )

    def select_dates(self, start: date, end: date) -> PeriodCases:
        mask = _is_between(self.cohort.day[self.rows], start, end)
        return replace(self.select_cases(mask), start=start, end=end)

    def trim_dates(self) -> PeriodCases:
        """Return the cases with `start` no earlier than the first month that has any."""
        if not len(self.rows):
            return self
        return replace(self, start=max(self.start, get_first_day(self.cohort.month[self.rows[0]])))

    def get_column(self, name: str) -> pd.Series:
        """Return the values of the field `name`, which may be the hospital or the date."""
        dictionary = self.cohort.dictionary
        if name == dictionary.surgeon:
            return pd.Series(self.surgeons)
        column = self.cohort.cases[get_key_columns(dictionary).get(name, name)]
        return column.iloc[self.rows].reset_index(drop=True)

    def get_labels(self, name: str) -> pd.Series:
        """Return the values of the field `name`, with a boolean's as "no" and "yes"."""
        field, values = self.cohort.dictionary.fields.get(name), self.get_column(name)
        return values.map({0: "no", 1: "yes"}) if field and field.type == "boolean" else values

    def evaluate_condition(self, expression: str) -> BoolArray:
        """Return a mask of the cases for which `expression` is known to be true."""
        try:
            self.cohort.dictionary.check_expression("the condition", expression)
        except ValueError as error:
            raise InputError(str(error)) from None
        columns = {name: self.get_column(name) for name in get_field_names(expression)}
        values = evaluate_expression(expression, pd.DataFrame(columns, range(len(self.rows))))
        if values.dtype.kind != "f" or not values.dropna().isin([0, 1]).all():
            raise InputError(f"{expression!r} is not true or false: write one like 'age >= 80'")
        return values.to_numpy() == 1


def select_period_cases(
    cohort: Cohort,
    outcome: str,
    start: date,
    end: date,
    report_month: Month | None = None,
    non_reference_hospitals: Collection[str] = (),
) -> PeriodCases:
    """Return the cases from `start` to `end`, with expected values from `outcome`'s benchmark.

    Risks are calibrated in consecutive windows, one of which is the reports' window that ends on
    `report_month`. A case therefore has the same expected risk in every period that includes it.
    From that window on, `non_reference_hospitals` do not set the national level. `cohort` must
    reach back to `get_first_window_month`.
    """
    latest_month = cohort.get_latest_month(outcome)
    report_month = latest_month if report_month is None else min(report_month, latest_month)
    first_month = max(get_month(start), int(cohort.month[0]) if len(cohort.month) else latest_month)
    parts = [(np.empty(0, np.int64), np.empty(0), np.empty(0), np.empty(0, bool))]
    for months in _iter_windows(first_month, get_month(end), report_month, latest_month):
        if not cohort.dictionary.outcomes[outcome].family.is_event:
            parts.append(_calibrate_durations(cohort, outcome, months))
            continue
        excluded = non_reference_hospitals if months[-1] >= report_month else ()
        cases = build_benchmarked_cases(cohort, outcome, excluded, months)
        parts.append((cases.rows, cases.outcome, cases.risk, cases.is_reference[cases.hospital]))
    arrays = map(np.concatenate, zip(*parts, strict=True))
    return PeriodCases(cohort, outcome, start, end, *arrays).select_dates(start, end)


def get_first_window_month(month: Month, report_month: Month) -> Month:
    """Return the first month whose cases are needed to calibrate the risks from `month` on."""
    window_count = max(report_month - month, 0) // WINDOW_MONTHS + 1
    return report_month - window_count * WINDOW_MONTHS + 1


def _iter_windows(
    first_month: Month, last_month: Month, report_month: Month, latest_month: Month
) -> Iterator[range]:
    """Yield the months of each window that overlaps the period, oldest first."""
    stop_month = min(last_month, latest_month) + 1
    first_window_month = get_first_window_month(first_month, report_month)
    for month in range(first_window_month, stop_month, WINDOW_MONTHS):
        if month + WINDOW_MONTHS > first_month:
            yield range(month, min(month + WINDOW_MONTHS, latest_month + 1))


def _calibrate_durations(
    cohort: Cohort, outcome: str, months: range
) -> tuple[IntArray, FloatArray, FloatArray, BoolArray]:
    """Scale the predictions so that each month's national total equals the observed total."""
    model, observed = cohort.get_benchmark(outcome), cohort.get_observed_outcome(outcome)
    assert model is not None
    window = cohort.get_row_slice(months[0], months[-1])
    rows = window.start + np.flatnonzero((observed.is_due & ~np.isnan(model.risk))[window])
    totals = (
        pd.DataFrame({"observed": observed.value[rows], "expected": model.risk[rows]})
        .mul(observed.is_observed[rows], axis=0)
        .groupby(cohort.month[rows])
        .transform("sum")
    )
    ratio = (totals["observed"] / totals["expected"]).fillna(1).to_numpy()
    return rows, observed.value[rows], model.risk[rows] * ratio, np.ones(len(rows), bool)


def _is_between(days: np.ndarray, start: date, end: date) -> BoolArray:
    return (days >= np.datetime64(start)) & (days <= np.datetime64(end))
