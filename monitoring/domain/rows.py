"""Cases as a mapping of column names to arrays, for reading and writing the store.

DataFrames are too slow for the many small operations on a hospital's monthly file.
"""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from monitoring.domain.batch_results import VOID_REASON
from monitoring.domain.categoricals import concatenate_categoricals, make_categorical, unify_levels
from monitoring.domain.cohort import CASE, DATE, HOSPITAL, BoolArray
from monitoring.domain.dictionary import Dictionary, Field
from monitoring.domain.errors import ConfigurationError
from monitoring.domain.expressions.evaluator import evaluate_on_columns, get_field_names

Column = Any  # an array, or a Categorical of text
Rows = dict[str, Column]

LINE = "_line"  # the row's number in its file
# The columns whose values quarantined it, each followed by a line break.
INVALID_COLUMNS = "_faults"
STATE = "_state"
REASON = "_reason"  # why it is excluded
BATCH = "_batch"
AVAILABLE_ON = "_known"
SUPERSEDED_ON = "_superseded"
REPLACES = "_replaces"  # a revision, or 0
REPLACED_ON = "_replaced_on"
HELD_AGAINST = "_held_against"  # a revision, NO_REVISION, or 0 if the row is not held
NO_REVISION = -1  # the held row would be a new case
PATIENT = "_patient"  # the id before pseudonymisation; present during ingestion, never stored
# During ingestion, a field that is not critical takes a narrower dtype if that holds it exactly.
# Compare such a column freely, but widen it before arithmetic.
COMPACT_BOOLEAN_DTYPE = np.float16
COMPACT_INTEGER_DTYPE = np.float32


def get_submitted_column_name(name: str, field: Field) -> str:
    """Return the column that stores a field's value before the rules that read other fields."""
    has_rule = field.backfill or field.implied or field.implausible
    return f"_sent:{name}" if has_rule and not field.derive else name


def get_stored_columns(dictionary: Dictionary) -> dict[str, Field]:
    """Return the value columns of a revision, each with its field definition."""
    keys = dictionary.key_fields
    fields = {name: field for name, field in dictionary.stored_fields.items() if name not in keys}
    submitted_columns = {
        get_submitted_column_name(name, field): field for name, field in fields.items()
    }
    return {DATE: Field(type="date"), **fields, **submitted_columns}


def get_key_columns(dictionary: Dictionary) -> dict[str, str]:
    """Return the internal column name for each of the registry's key fields."""
    operation_id_column = {dictionary.operation_id: CASE} if dictionary.operation_id else {}
    return {dictionary.hospital: HOSPITAL, dictionary.date: DATE, **operation_id_column}


def count_rows(rows: Rows) -> int:
    return len(rows[DATE])


def select_rows(rows: Rows, selector: Any) -> Rows:
    return {name: column[selector] for name, column in rows.items()}


def concatenate_rows(tables: Sequence[Rows]) -> Rows:
    """Return the rows of all `tables`, with the columns of the first."""
    return {
        name: concatenate_categoricals([table[name] for table in tables])
        if isinstance(column, pd.Categorical)
        else np.concatenate([table[name] for table in tables])
        for name, column in tables[0].items()
    }


def build_key_index(rows: Rows) -> pd.Index:
    """Return each row's hospital and case key as one string."""
    return pd.Index(np.asarray(rows[HOSPITAL], object) + "\n" + rows[CASE], object)


def find_void_revisions(rows: Rows) -> BoolArray:
    return np.asarray((rows[STATE] == "withdrawn") & (rows[REASON] == VOID_REASON))


def make_null_column(field: Field, length: int) -> Column:
    if field.type in ("category", "text"):
        return make_categorical(np.full(length, -1, np.int8), ())
    if field.type == "date":
        return np.full(length, "NaT", "datetime64[s]")
    return np.full(length, np.nan)


def merge_columns(mask: BoolArray, true_values: Column, false_values: Column) -> Column:
    """Return `true_values` where `mask` is set and `false_values` elsewhere."""
    if not mask.any():
        return false_values
    if not isinstance(false_values, pd.Categorical):
        return np.where(mask, true_values, false_values)
    false_values, true_values = unify_levels(false_values, true_values)
    return pd.Categorical.from_codes(
        np.where(mask, true_values.codes, false_values.codes), dtype=false_values.dtype
    )


def compare_columns(left: Column, right: Column) -> BoolArray:
    """Return elementwise equality, ignoring the seconds and last digits that spreadsheets drop."""
    if isinstance(left, pd.Categorical):
        left, right = (column.codes for column in unify_levels(left, right))
    elif left.dtype.kind == "M":
        left, right = (column.astype("datetime64[m]").view(np.int64) for column in (left, right))
    elif left.dtype.kind == "f":
        return np.asarray(np.isclose(left, right, rtol=1e-7, atol=1e-9, equal_nan=True))
    return np.asarray(left == right)


def _widen_column(column: Column) -> Column:
    return column.astype(np.float64, copy=False) if column.dtype.kind == "f" else column


def evaluate_on_rows(expression: str, rows: Rows, dictionary: Dictionary) -> Column:
    internal_names = get_key_columns(dictionary)
    inputs = {
        name: _widen_column(rows[internal_names.get(name, name)])
        for name in get_field_names(expression)
    }
    text_inputs = {
        name: pd.Categorical(column) for name, column in inputs.items() if column.dtype == object
    }
    return evaluate_on_columns(expression, inputs | text_inputs, count_rows(rows)).copy()


def derive_column(name: str, expression: str, rows: Rows, dictionary: Dictionary) -> Column:
    """Evaluate `expression` and convert the result to the type of the field `name`."""
    field = dictionary.fields[name]
    column = evaluate_on_rows(expression, rows, dictionary)
    null_column = make_null_column(field, len(column))
    if column.dtype.kind == null_column.dtype.kind:
        return np.sign(np.abs(column)) if field.type == "boolean" else column
    if pd.isna(column).all():
        return null_column
    if field.type == "category" and column.dtype.kind == "f":
        return pd.Categorical(column).rename_categories("{:g}".format)
    raise ConfigurationError(
        f"the expression for {name} in the dictionary does not give a {field.type}"
    )


def order_levels(column: pd.Categorical, declared_levels: Iterable[str]) -> pd.Categorical:
    """Return `column` with `declared_levels` first, then the other levels in use, sorted."""
    levels, old_levels = list(declared_levels), column.categories.tolist()
    if extra_levels := set(old_levels) - set(levels):
        is_used = np.zeros(len(old_levels) + 1, bool)  # the last item is for the code -1
        is_used[column.codes] = True
        levels += sorted(extra_levels.intersection(compress(old_levels, is_used)))
    if levels == old_levels:
        return make_categorical(column.codes, levels)
    code_by_level = {level: code for code, level in enumerate(levels)}
    new_codes = [*(code_by_level.get(level, -1) for level in old_levels), -1]
    return make_categorical(np.array(new_codes, np.int32).take(column.codes), levels)


def build_case_frame(
    rows: Rows, dictionary: Dictionary, internal_columns: Sequence[str], fields: Iterable[str]
) -> pd.DataFrame:
    """Return a frame of cases with `internal_columns` followed by `fields`."""
    internal_names = get_key_columns(dictionary)
    rows = rows | {HOSPITAL: order_levels(rows[HOSPITAL], ())}
    columns = {name: rows[name] for name in internal_columns}
    for name in fields:
        column = _widen_column(rows[internal_names.get(name, name)])
        field = dictionary.fields[name]
        columns[name] = (
            order_levels(column, field.levels)
            if field.type == "category" and name not in internal_names
            else column
        )
    return pd.DataFrame(columns, copy=False)
