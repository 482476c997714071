"""Compares each hospital's case mix with the national case mix."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from monitoring.domain.cohort import Cohort, FloatArray
from monitoring.surveillance.case_mix.disclosure import MIN_CELL_SIZE
from monitoring.surveillance.case_mix.shift import PREDICTED_RISK_LABEL
from monitoring.surveillance.data.aggregates import MAX_CATEGORY_LEVELS

COLUMNS = ["hospital", "variable", "level", "label", "kind", "n", "value", "national", "difference"]
BLANK_LEVEL = "left blank"


def against_country(cohort: Cohort) -> pd.DataFrame:
    """Return means and shares of pre-operative variables over the latest twelve months.

    Each hospital's predicted risk comes first, then its largest standardised differences. A value
    based on fewer than MIN_CELL_SIZE patients is NaN.

    A share is of all patients, because a blank often means "does not apply": only mitral cases name
    a mitral procedure. The blanks have a share of their own. A mean is of the recorded values.
    """
    if not len(cohort.cases):
        return pd.DataFrame(columns=COLUMNS)
    rows = cohort.get_row_slice(cohort.month[-1] - 11, cohort.month[-1])
    hospital_indices, hospital_codes = cohort.hospital_index[rows], cohort.hospitals
    active_indices = np.flatnonzero(np.bincount(hospital_indices)).tolist()
    records = []
    for variable, level, label, kind, values in _iter_measures(cohort, rows):
        is_observed = ~np.isnan(values)
        values, observed_hospital_indices = values[is_observed], hospital_indices[is_observed]
        if not _is_disclosable(values.sum(), len(values), kind) or not (sd := values.std()):
            continue
        n, total = (
            np.bincount(observed_hospital_indices, weights, len(hospital_codes))
            for weights in (None, values)
        )
        value = total / np.where(_is_disclosable(total, n, kind), n, np.nan)
        mean = values.mean()
        records += [
            (
                hospital_codes[index],
                variable,
                level,
                label,
                kind,
                n[index],
                value[index],
                mean,
                (value[index] - mean) / sd,
            )
            for index in active_indices
        ]
    if not records:
        return pd.DataFrame(columns=COLUMNS)
    table = pd.DataFrame(records, columns=COLUMNS)
    sort_key = table["difference"].abs().mask(table["variable"] == PREDICTED_RISK_LABEL, np.inf)
    table = table.loc[sort_key.sort_values(ascending=False, kind="stable").index]
    return table.sort_values("hospital", kind="stable", ignore_index=True)


def _is_disclosable(total: np.ndarray | float, n: np.ndarray | int, kind: str) -> np.ndarray:
    """Return whether a mean or share is based on enough patients to be shown.

    A share may be 0 or 1. Otherwise, both groups need at least MIN_CELL_SIZE patients.
    """
    minority_count = np.minimum(total, n - total)
    return (n >= MIN_CELL_SIZE) & (
        (kind == "mean") | (minority_count == 0) | (minority_count >= MIN_CELL_SIZE)
    )


def _iter_measures(cohort: Cohort, rows: slice) -> Iterator[tuple[str, str, str, str, FloatArray]]:
    dictionary = cohort.dictionary
    for name, outcome in dictionary.outcomes.items():
        if outcome.family.is_event and (benchmark := cohort.get_benchmark(name)):
            yield PREDICTED_RISK_LABEL, "", PREDICTED_RISK_LABEL, "mean", benchmark.risk[rows]
            break
    for name, field in dictionary.variables.items():
        if field.phase != "pre" or name not in cohort.cases:
            continue
        column, label = cohort.cases[name].iloc[rows], dictionary.get_label(name)
        if field.type == "number":
            yield (
                name,
                "",
                f"{label} ({field.unit})" if field.unit else label,
                "mean",
                column.to_numpy(float),
            )
            continue
        if field.type == "boolean":
            yield name, "yes", label, "share", (column == 1).to_numpy(float)
        elif not field.multiple and len(column.cat.categories) <= MAX_CATEGORY_LEVELS:
            codes = column.cat.codes.to_numpy()
            for code, level in enumerate(column.cat.categories):
                yield name, level, f"{label}: {level}", "share", (codes == code).astype(float)
        else:
            continue
        yield name, BLANK_LEVEL, f"{label}: {BLANK_LEVEL}", "share", column.isna().to_numpy(float)
