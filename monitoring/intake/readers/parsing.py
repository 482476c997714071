"""Parses a table's text into typed values. Rejects ambiguity, but validates no ranges."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from monitoring.domain.categoricals import make_categorical
from monitoring.domain.cohort import BoolArray, FloatArray, IntArray
from monitoring.domain.dictionary import Conventions, DateOrder, Field
from monitoring.domain.errors import InputError
from monitoring.intake.readers import centuries, labels, numbers
from monitoring.intake.readers.boolean_context import find_misleading_labels
from monitoring.intake.readers.dates import DateColumn, infer_date_orders
from monitoring.intake.readers.patterns import match_pattern
from monitoring.intake.readers.table import Table
from monitoring.intake.readers.text_column import TextColumn

DATE_ORDER_LABELS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


@dataclass(frozen=True)
class ParsedColumn:
    """A column's distinct values, and each row's index into them."""

    values: NDArray[Any]  # floats, datetime64 or objects; NaN, NaT or None if missing or unreadable
    codes: IntArray
    unreadable: BoolArray
    conversion_masks: dict[str, BoolArray] = field(default_factory=dict)  # by source unit
    postoperative_rows: BoolArray | None = None  # with a preoperative date that follows surgery

    def to_array(self, null_mask: BoolArray | None = None, dtype: Any = None) -> Any:
        """Return one value per row, as an array or, for text, a Categorical."""
        values = self.values.copy()
        if null_mask is not None:
            values[null_mask] = None
        if values.dtype != object:
            return values.astype(dtype or values.dtype).take(self.codes)
        codes, levels = pd.factorize(values)
        return make_categorical(codes.astype(self.codes.dtype).take(self.codes), levels)


class ColumnParser:
    """Parses the columns of one table, which share a decimal mark and a date order."""

    def __init__(
        self,
        table: Table,
        fields: Mapping[str, Field],
        conventions: Conventions,
        operation_date_header: str | None = None,
    ) -> None:
        """`fields` is keyed by the headers of `table`, and includes any operation date."""
        self.table = table
        self.fields = fields
        self.conventions = conventions
        self.operation_date_header = operation_date_header

    def parse_column(self, header: str) -> ParsedColumn:
        cells, spec = self.table.get_column(header), self.fields[header]
        match spec.type:
            case "number" | "risk":
                return self._parse_numbers(header, cells, spec)
            case "boolean":
                return self._parse_booleans(header, cells, spec)
            case "date":
                return self._parse_dates(header, cells, spec)
            case "category":
                levels = labels.LevelParser(spec, self.conventions)
                values = np.array(list(map(levels.parse_value, cells.texts.to_pylist())), object)
                return _build_parsed_column(values, cells, pd.isna(values))
        return _build_parsed_column(
            cells.texts.to_numpy(False), cells, match_pattern(cells.texts, "")
        )

    def find_missing(self, cells: TextColumn, spec: Field) -> BoolArray:
        texts, _ = _parse_missing_markers(self._get_missing_markers(spec))
        is_missing: BoolArray = pc.is_in(pc.utf8_lower(cells.texts), texts).to_numpy(False)
        return is_missing

    @cached_property
    def date_order(self) -> DateOrder:
        days = {day for dates in self._date_columns.values() for day in dates.get_numeric_days()}
        candidate_orders = infer_date_orders(days)
        declared_order = self.conventions.date_order
        if declared_order is None and len(candidate_orders) > 1:
            raise InputError(
                f"the dates in {self.table.name} are ambiguous, as they can be read day first or "
                "month first: give --date-order dmy or mdy, or set `date_order` in the dictionary"
            )
        # One mismatch is an invalid date. More imply that the parseable dates are misread too.
        if (
            declared_order
            and declared_order not in candidate_orders
            and self._has_more_parse_failures(declared_order, candidate_orders[0])
        ):
            raise InputError(
                f"the dates in {self.table.name} are written "
                f"{DATE_ORDER_LABELS[candidate_orders[0]]}, but "
                f"{DATE_ORDER_LABELS[declared_order]} is declared: write them as YYYY-MM-DD, "
                "or change "
                "--date-order or `date_order` in the dictionary"
            )
        return declared_order or candidate_orders[0]

    @cached_property
    def decimal_mark(self) -> str:
        if self.conventions.decimal:
            return self.conventions.decimal
        marks = numbers.detect_decimal_marks(self._numeric_texts.values())
        if len(marks) == 1:
            return marks.pop()
        for header, texts in self._numeric_texts.items():
            if numbers.has_ambiguous_comma(texts):
                raise self._make_decimal_mark_error(header, "commas")
        # A command that parses more columns would take its decimal mark from them.
        other_texts = (
            column.texts
            for header, column in self.table.columns.items()
            if header not in self.fields and column.is_numeric
        )
        if not marks and numbers.detect_decimal_marks(other_texts) == {","}:
            for header, texts in self._numeric_texts.items():
                if numbers.depends_on_decimal_mark(texts):
                    raise self._make_decimal_mark_error(header, "points")
        return "."

    def _make_decimal_mark_error(self, header: str, mark_name: str) -> InputError:
        return InputError(
            f"{header} in {self.table.name} is ambiguous, as its {mark_name} may mark decimals "
            "or thousands: say which with --decimal, or `decimal` in the dictionary"
        )

    def _has_more_parse_failures(self, declared_order: DateOrder, likely_order: DateOrder) -> bool:
        def count_failures(order: DateOrder) -> int:
            parsed_columns = (
                dates.parse_timestamps(order, Conventions())
                for dates in self._date_columns.values()
            )
            return sum(int(np.isnat(timestamps).sum()) for timestamps in parsed_columns)

        return count_failures(declared_order) > count_failures(likely_order)

    @cached_property
    def _date_columns(self) -> dict[str, DateColumn]:
        date_headers = (header for header, spec in self.fields.items() if spec.type == "date")
        return {header: self.table.get_column(header).dates for header in date_headers}

    @cached_property
    def _numeric_texts(self) -> dict[str, pa.StringArray]:
        return {
            header: numbers.strip_formatting(self.table.get_column(header).texts, spec.unit)
            for header, spec in self.fields.items()
            if spec.type in ("number", "risk")
        }

    def _get_missing_markers(self, spec: Field) -> tuple[str, ...]:
        return tuple(map(labels.normalise_label, (*spec.missing, *self.conventions.missing)))

    def _parse_dates(self, header: str, cells: TextColumn, spec: Field) -> ParsedColumn:
        if header in self.table.ambiguous_date_headers:
            raise InputError(
                f"a spreadsheet has converted only some dates in {header} of {self.table.name}, "
                "and may have exchanged their day and month: write them all as YYYY-MM-DD"
            )
        timestamps = cells.dates.parse_timestamps(
            self.date_order, self.conventions, self.table.serial_offset
        )
        parsed = _build_parsed_column(timestamps, cells, self.find_missing(cells, spec))
        if spec.phase == "post" or self.operation_date_header in (None, header):
            return parsed
        dates = parsed.to_array()
        is_too_late = centuries.find_dates_after_surgery(header, dates, self._operation_dates)
        if not is_too_late.any():
            return parsed
        # One text can be in either century, so each distinct value gets a second, earlier one.
        is_shifted = is_too_late & cells.dates.find_two_digit_years()[cells.codes]
        values = np.concatenate([timestamps, centuries.subtract_century(timestamps)])
        return ParsedColumn(
            values,
            cells.codes + is_shifted * len(timestamps),
            np.tile(parsed.unreadable, 2),
            postoperative_rows=is_too_late & ~is_shifted,
        )

    @cached_property
    def _operation_dates(self) -> Any:
        return self.parse_column(self.operation_date_header or "").to_array()

    def _parse_numbers(self, header: str, cells: TextColumn, spec: Field) -> ParsedColumn:
        texts = self._numeric_texts[header]
        values = numbers.parse_numbers(texts, self._choose_decimal_mark(texts))
        _, missing_codes = _parse_missing_markers(self._get_missing_markers(spec))
        is_missing = self.find_missing(cells, spec) | np.isin(values, missing_codes)
        values[is_missing] = np.nan
        has_percent_sign = pc.ends_with(cells.texts, "%").to_numpy(False)
        if spec.type == "risk":
            self._check_risk_scale(
                header, spec, np.where(has_percent_sign, np.nan, values)[cells.codes]
            )
            values = np.where(has_percent_sign | spec.percent, np.round(values / 100, 15), values)
        source_values, conversion_masks = values.copy(), {}
        for conversion in reversed(spec.conversions):
            in_range = (conversion.low <= source_values) & (source_values < conversion.high)
            values[in_range] = np.round(source_values[in_range] * conversion.factor, 10)
            conversion_masks[conversion.unit] = in_range
        return ParsedColumn(values, cells.codes, np.isnan(values) & ~is_missing, conversion_masks)

    def _choose_decimal_mark(self, texts: pa.StringArray) -> str:
        """Return the decimal mark that `texts` imply, or else that of the whole file."""
        if not numbers.depends_on_decimal_mark(texts):
            return "."
        marks = numbers.detect_decimal_marks([texts])
        return marks.pop() if len(marks) == 1 else self.decimal_mark

    def _check_risk_scale(self, header: str, spec: Field, risks: FloatArray) -> None:
        risks = risks[~np.isnan(risks)]
        if not len(risks):
            return
        fraction_above_one, median = np.mean((risks > 1) & (risks <= 100)), np.median(risks)
        if not spec.percent and (
            fraction_above_one > 0.34 or (fraction_above_one >= 0.01 and median > 0.3)
        ):
            raise InputError(
                f"the risks in {header} of {self.table.name} go above 1 and look like percentages: "
                "if they are, give --risk-in-percent, or set `percent = true` for the field in the "
                "dictionary"
            )
        if spec.percent and len(risks) >= 20 and risks.max() <= 1 and median < 0.05:
            raise InputError(
                f"the risks in {header} of {self.table.name} look like proportions, but "
                "percentages are declared: leave out --risk-in-percent, or `percent` in the "
                "dictionary"
            )

    def _parse_booleans(self, header: str, cells: TextColumn, spec: Field) -> ParsedColumn:
        texts = list(map(labels.normalise_label, cells.texts.to_pylist()))
        misleading_labels = find_misleading_labels(
            header, {labels.split_code_and_label(text)[1] for text in texts}
        )
        spellings = labels.build_boolean_mapping(spec, self.conventions, misleading_labels)
        leading_codes = self.conventions.leading_codes
        parsed_values = [labels.parse_boolean(text, spellings, leading_codes) for text in texts]
        values = np.array(parsed_values, np.float64)
        markers = {*self._get_missing_markers(spec)}
        is_unknown = [
            t in markers or labels.split_code_and_label(t)[1] in labels.UNKNOWN_MARKERS
            for t in texts
        ]
        is_declared = np.array([t in spellings and t not in markers for t in texts], bool)
        is_missing = (self.find_missing(cells, spec) | np.array(is_unknown, bool)) & ~is_declared
        present_texts = {
            text for text, is_absent in zip(texts, is_missing, strict=True) if not is_absent
        }
        if "2" in present_texts and "2" not in spellings and not (values[~is_missing] == 0).any():
            raise InputError(
                f"{header} in {self.table.name} is coded 1 and 2, and either could mean the event: "
                "say which with --event 1 or --event 2, or set `yes` and `no` in the dictionary"
            )
        return _build_parsed_column(values, cells, is_missing)


@lru_cache(maxsize=256)
def _parse_missing_markers(declared_markers: tuple[str, ...]) -> tuple[pa.StringArray, FloatArray]:
    """Return the texts and the numbers that mean a missing value. Most columns share them."""
    texts = pa.array([*labels.NULL_MARKERS, *labels.UNKNOWN_MARKERS, "none", *declared_markers])
    return texts, numbers.parse_numbers(pa.array(declared_markers, pa.string()), ".")


def _build_parsed_column(
    values: NDArray[Any], cells: TextColumn, is_missing: BoolArray
) -> ParsedColumn:
    values[is_missing] = None
    return ParsedColumn(values, cells.codes, pd.isna(values) & ~is_missing)
