"""Categorical text columns for the export, which avoid allocating a string per row."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

type TextColumn = pd.Categorical


def encode_labels(codes: np.ndarray, *labels: str) -> TextColumn:
    """Return a column with `labels[code]` for each code. `labels` may contain duplicates."""
    category_codes, categories = pd.factorize(np.array(labels, object))
    return pd.Categorical.from_codes(category_codes.take(codes), categories, validate=False)


def format_numbers(values: np.ndarray, decimals: int = 0, missing_label: str = "") -> TextColumn:
    codes, scaled_values = pd.factorize(
        np.round(values.astype(float) * 10**decimals) + 0.0, sort=True
    )
    return encode_labels(
        codes,
        *(f"{scaled_value / 10**decimals:.{decimals}f}" for scaled_value in scaled_values),
        missing_label,
    )


def format_dates(days: np.ndarray, date_format: str) -> TextColumn:
    first_day = days.min()
    date_range = pd.DatetimeIndex(np.arange(first_day, days.max() + np.timedelta64(1, "D")))
    return encode_labels((days - first_day).astype(int), *date_range.strftime(date_format))


def format_datetimes(days: TextColumn, minutes: np.ndarray) -> pd.Series:
    time_labels = pa.array([f"{minute // 60:02}:{minute % 60:02}" for minute in range(24 * 60)])
    date_labels = pa.array(list(days.categories)).take(days.codes)
    return pc.binary_join_element_wise(date_labels, time_labels.take(minutes), " ").to_pandas()


def generate_identifiers(prefix: str, count: int, seed: int) -> pd.Series:
    """Return `count` unique identifiers in pseudorandom order, different for each `seed`."""
    prime = 9_999_999_967
    permuted_ids = (np.arange(count) * 6_180_339_887 + (seed + 1) * 2_718_281_829 % prime) % prime
    digits = pc.utf8_lpad(pa.array(permuted_ids).cast(pa.string()), 10, "0")
    return pc.binary_join_element_wise(prefix, digits, "").to_pandas()


def overwrite_rows(
    column: TextColumn, rows: np.ndarray, replacement: TextColumn | str
) -> TextColumn:
    """Return `column` with `rows` set to `replacement`: one label or a full-length column."""
    labels: Sequence[str] = (
        [replacement] if isinstance(replacement, str) else list(replacement.categories)
    )
    codes = len(column.categories) + (
        0 if isinstance(replacement, str) else replacement.codes.astype(np.int32)
    )
    merged_codes = np.where(rows, codes, column.codes.astype(np.int32))
    return encode_labels(merged_codes, *column.categories, *labels)


def format_events(reported_events: np.ndarray, no_label: str, yes_label: str) -> TextColumn:
    return encode_labels(
        np.nan_to_num(reported_events, nan=2).astype(np.int8), no_label, yes_label, ""
    )


def format_age_bands(ages: np.ndarray) -> TextColumn:
    band_codes = np.digitize(ages, [60, 70, 80])
    return encode_labels(band_codes, "Under 60", "60 to 69", "70 to 79", "80 and over")


def parse_numbers(column: TextColumn) -> np.ndarray:
    """Return `column` as floats, with NaN for non-numeric cells."""
    return pd.to_numeric(column.categories, errors="coerce").to_numpy(float)[column.codes]
