"""Funnel analysis of a file of aggregate counts. It needs no workspace."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from monitoring.domain.dictionary import Conventions, Field
from monitoring.domain.errors import InputError
from monitoring.intake.readers.file_reader import Table, read_table
from monitoring.intake.readers.typed_columns import read_columns
from monitoring.surveillance.analysis.comparison import classify_units


class AggregateFunnel(NamedTuple):
    rows: pd.DataFrame  # the file's columns as text, then `oe` and `funnel_band`
    units: pd.DataFrame  # `unit`, `observed`, `expected`, `oe` and `funnel_band`
    tau2: float


def analyse_aggregate_file(
    path: Path,
    unit: str,
    observed: str,
    expected: str,
    conventions: Conventions,
    *,
    overdispersion: bool = True,
) -> AggregateFunnel:
    """Classify each row of `path`. `unit`, `observed` and `expected` are column names."""
    table = read_table(path)
    headers = table.require_headers([[unit], [observed], [expected]])
    if len(set(headers)) < len(headers):
        raise InputError("give --unit, --observed and --expected a column each")
    if not len(table.lines):
        raise InputError(f"{table.name} has a header but no rows: export it again")
    fields = dict.fromkeys(headers[1:], Field(type="number"))
    counts = read_columns(table, fields, declared_only=True, conventions=conventions)
    rows = pd.DataFrame({header: _get_texts(table, header) for header in table.columns})
    units = pd.DataFrame(
        {"unit": rows[headers[0]], "observed": counts[headers[1]], "expected": counts[headers[2]]}
    )
    invalid_masks = {
        "has a negative count: correct it": (counts < 0).any(axis=1),
        "has events where none are expected: correct it": (units["expected"] == 0)
        & (units["observed"] > 0),
        "repeats a unit: add up each unit's counts first": units["unit"].duplicated(),
    }
    for problem, mask in invalid_masks.items():
        if mask.any():
            raise InputError(f"row {table.lines[mask.argmax()]} of {table.name} {problem}")

    # A row with a blank count keeps its position, and has no result.
    usable_expected = units["expected"].where(units["observed"].notna()).fillna(0).to_numpy()
    bands, tau2 = classify_units(
        units["observed"].fillna(0).to_numpy(), usable_expected, np.full(len(units), overdispersion)
    )
    results = {"oe": units["observed"] / units["expected"], "funnel_band": bands}
    return AggregateFunnel(rows.assign(**results), units.assign(**results), tau2)


def _get_texts(table: Table, header: str) -> np.ndarray:
    column = table.get_column(header)
    return np.array(column.texts.to_pylist(), object)[column.codes]
