"""Writes stored cases in the dictionary's own columns, so that they can be edited and sent back."""

from typing import Any

import numpy as np
import pandas as pd

from monitoring.domain.cohort import CASE, DATE
from monitoring.domain.dictionary import Dictionary, Field
from monitoring.domain.rows import Rows, get_submitted_column_name
from monitoring.intake.validation import case_references
from monitoring.intake.validation.keys import PLACEHOLDER_PREFIX


def list_template_fields(dictionary: Dictionary) -> dict[str, Field]:
    """Return the columns that a hospital sends: the keys, then each stored field not derived."""
    key_fields = {
        name: Field(
            type="date" if name == dictionary.date else "text", label=dictionary.get_label(name)
        )
        for name in dictionary.key_fields
    }
    return key_fields | dictionary.submitted_fields


def build_correction_table(rows: Rows, hospital: str, dictionary: Dictionary) -> pd.DataFrame:
    """Return `rows` with the values that were submitted. Ingesting it unedited changes nothing."""
    columns: dict[str, Any] = {
        dictionary.hospital: [hospital] * len(rows[CASE]),
        dictionary.date: _format_values(rows[DATE], Field(type="date"), dictionary),
    }
    if id_name := dictionary.operation_id or dictionary.patient_id:
        keys = pd.Series(rows[CASE], dtype="str")
        ids = keys if dictionary.operation_id else case_references.make_references(keys, rows[DATE])
        columns[id_name] = ids.mask(keys.str.startswith(PLACEHOLDER_PREFIX))
    for name, field in dictionary.submitted_fields.items():
        values = rows[get_submitted_column_name(name, field)]
        columns[name] = _format_values(values, field, dictionary)
    return pd.DataFrame(columns)


def _format_values(values: Any, field: Field, dictionary: Dictionary) -> pd.Series:
    column = pd.Series(values)
    if field.type == "boolean":
        return column.astype(float).map({0: "No", 1: "Yes"})
    if field.type == "date":
        text = column.dt.strftime("%Y-%m-%d %H:%M:%S")
        if dictionary.timezone and dictionary.file_timezone:  # otherwise it is converted again
            local_times = column.dt.tz_localize(
                dictionary.timezone, np.ones(len(column), bool), "shift_forward"
            )
            has_time = column != column.dt.normalize()
            text = text.mask(has_time, local_times.dt.strftime("%Y-%m-%d %H:%M:%S%z"))
        return text.str.removesuffix(" 00:00:00")
    if field.type not in ("number", "risk"):
        return column.astype(object)
    column = (100 * column).round(12) if field.percent else column
    if dictionary.decimal == ",":
        return column.map(lambda value: f"{value:.15g}".replace(".", ","), na_action="ignore")
    return column.astype("Int64") if (column.dropna() % 1 == 0).all() else column
