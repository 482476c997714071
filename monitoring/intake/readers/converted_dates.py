"""Repairs dates that a spreadsheet converted with the day and month exchanged.

A month-first spreadsheet that opens day-first text converts days 1 to 12 wrongly, and leaves the
later days as text. A day-first spreadsheet does the same to month-first text.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from monitoring.domain.cohort import BoolArray
from monitoring.intake.readers.dates import DateColumn, TimestampArray, infer_date_orders
from monitoring.intake.readers.text_column import TextColumn, to_text_column

MONTH_COUNT = 12
# This many distinct dates all fall on days 1 to 12 by chance once in 10,000 columns.
MIN_DECISIVE_DATES = 10
MIN_FIT = 0.8  # the share of converted dates that must be in a month of the text dates

type Diagnosis = Literal["correct", "exchanged", "ambiguous", "no evidence"]


@dataclass(frozen=True)
class DateRepair:
    columns: dict[str, TextColumn]  # the repaired columns, by header
    row_masks: dict[str, BoolArray]  # the rows changed in each
    ambiguous_headers: frozenset[str]


def repair_converted_dates(columns: Mapping[str, TextColumn], serial_offset: int) -> DateRepair:
    """Exchange the day and month back, wherever the unconverted dates show that it is right."""
    candidates = {
        header: _MixedDates(column, serial_offset)
        for header, column in columns.items()
        if column.is_date_like
    }
    if not any(dates.numeric_days for dates in candidates.values()):
        return DateRepair({}, {}, frozenset())
    diagnoses = {header: dates.diagnose() for header, dates in candidates.items()}
    # One spreadsheet converted every column, so one clear column settles the others.
    if "exchanged" not in diagnoses.values():
        ambiguous_headers = (header for header in diagnoses if diagnoses[header] == "ambiguous")
        return DateRepair({}, {}, frozenset(ambiguous_headers))
    repairs = {
        header: dates.exchange_day_and_month()
        for header, dates in candidates.items()
        if diagnoses[header] != "correct"
    }
    return DateRepair(
        {header: column for header, (column, _) in repairs.items()},
        {header: row_mask for header, (_, row_mask) in repairs.items()},
        frozenset(),
    )


class _MixedDates:
    """A column's days, split into text such as 14/03/2019 and dates in any unambiguous form."""

    def __init__(self, column: TextColumn, serial_offset: int) -> None:
        self.column = column
        self.serial_offset = serial_offset
        self.dates: DateColumn = column.dates
        self.numeric_days = self.dates.get_numeric_days()

    def diagnose(self) -> Diagnosis:
        if len(self.numeric_days) == len(self.dates.day_texts):
            return "correct"
        text_days, converted_days = (days[~np.isnat(days)] for days in self._parse_days())
        converted_days = np.unique(converted_days.astype("datetime64[D]"))
        if (
            (_get_day_numbers(converted_days) > MONTH_COUNT).any()
            or (_get_day_numbers(text_days) <= MONTH_COUNT).any()
            or np.array_equal(exchanged_days := _swap_day_and_month(converted_days), converted_days)
        ):
            return "correct"
        if not len(text_days):
            return "no evidence" if self._has_several_days(converted_days) else "correct"
        text_months = text_days.astype("datetime64[M]")
        fits_as_written, fits_exchanged = (
            np.isin(days.astype("datetime64[M]"), text_months).mean() >= MIN_FIT
            for days in (converted_days, exchanged_days)
        )
        if fits_as_written and not fits_exchanged:
            return "correct"
        is_decisive = min(len(converted_days), len(text_days)) >= MIN_DECISIVE_DATES
        return (
            "exchanged" if is_decisive or (fits_exchanged and not fits_as_written) else "ambiguous"
        )

    def exchange_day_and_month(self) -> tuple[TextColumn, BoolArray]:
        """Return the repaired column, and a mask of the rows that changed."""
        _, converted_days = self._parse_days()
        day_indices = self.dates.days.indices.to_numpy()
        repaired_days = _swap_day_and_month(converted_days)
        is_changed = (~np.isnat(converted_days) & (repaired_days != converted_days))[day_indices]
        texts = self.column.texts.to_pylist()
        for index in np.flatnonzero(is_changed):
            day_index = day_indices[index]
            time_suffix = texts[index].partition(self.dates.day_texts[day_index])[2]
            texts[index] = str(repaired_days[day_index]).removesuffix("T00:00:00") + time_suffix
        column = to_text_column(pa.DictionaryArray.from_arrays(self.column.codes, pa.array(texts)))
        return column, is_changed[self.column.codes]

    def _parse_days(self) -> tuple[TimestampArray, TimestampArray]:
        """Return (text dates, converted dates), each NaT where a day is of the other sort."""
        order = infer_date_orders(self.numeric_days)[0]
        days = self.dates.parse_days(order, self.serial_offset)
        is_text = pd.Index(self.dates.day_texts).isin(self.numeric_days)
        missing = np.datetime64("NaT", "s")
        return np.where(is_text, days, missing), np.where(is_text, missing, days)

    def _has_several_days(self, days: TimestampArray) -> bool:
        """Return False for months written as their first day, or numbers that are not dates."""
        is_serial = all(text.isdigit() for text in self.dates.day_texts if text)
        return not is_serial and bool((_get_day_numbers(days) > 1).any())


def _get_day_numbers(days: TimestampArray) -> np.ndarray:
    return (days.astype("datetime64[D]") - days.astype("datetime64[M]")).astype(np.int64) + 1


def _swap_day_and_month(days: TimestampArray) -> TimestampArray:
    """Exchange the day and month of `days`, keeping any time."""
    years, months, dates = (days.astype(f"datetime64[{unit}]") for unit in "YMD")
    new_months = years + (dates - months).astype("int64").astype("timedelta64[M]")
    new_days = (months - years).astype("int64").astype("timedelta64[D]")
    exchanged: TimestampArray = new_months + new_days + (days - dates)
    return exchanged
