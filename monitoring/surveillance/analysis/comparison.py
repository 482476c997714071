"""Compares hospitals or surgeons over a fixed period, overall or in groups of cases."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from monitoring.domain.cohort import BoolArray, FloatArray
from monitoring.domain.errors import InputError
from monitoring.domain.expressions.parser import get_field_names
from monitoring.domain.findings import ScopeLevel
from monitoring.domain.surgeons import NO_SURGEON
from monitoring.metrics.intervals import oe_interval
from monitoring.surveillance.analysis.periods import PeriodCases
from monitoring.surveillance.hospitals import funnel

COMPARISON_COLUMNS = (
    *("hospital", "surgeon", "group", "n", "missing", "observed", "expected"),
    *("oe", "oe_low", "oe_high", "funnel_band"),
)
DECLARED_GROUPS = "groups"  # the value of `by` that selects the dictionary's procedure groups
MISSING_LABEL = "(missing)"
MAX_GROUPS = 500


def compare_units(
    cases: PeriodCases,
    *,
    level: ScopeLevel = ScopeLevel.HOSPITAL,
    where: str | None = None,
    by: str | None = None,
    overdispersion: bool = True,
) -> pd.DataFrame:
    """Return COMPARISON_COLUMNS for each unit of `level` and each group of `by`.

    `where` is an expression or a declared group's name. A surgeon's `hospital` lists all of theirs.
    """
    dictionary = cases.cohort.dictionary
    selection_fields = {by} if by else set()
    if where:
        where = dictionary.groups.get(where, where)
        cases = cases.select_cases(cases.evaluate_condition(where))
        selection_fields |= get_field_names(where)
    # A model miscalibrated for a whole group of patients says nothing about any one hospital.
    is_patient_group = bool(selection_fields) and selection_fields.isdisjoint(
        {dictionary.hospital, *dictionary.surgeon_fields}
    )
    tables = [
        _compare_group(cases.select_cases(mask), level, overdispersion, is_patient_group).assign(
            group=label
        )
        for label, mask in _iter_groups(cases, by)
        if mask.any()
    ]
    if not tables:
        return pd.DataFrame(columns=COMPARISON_COLUMNS)
    return pd.concat(tables, ignore_index=True)[list(COMPARISON_COLUMNS)]


def classify_units(
    observed: FloatArray, expected: FloatArray, dispersion_mask: BoolArray
) -> tuple[np.ndarray, float]:
    """Return each unit's funnel band, or "" if nothing is expected, and the τ² that was used.

    τ² is estimated from the units in `dispersion_mask`, and is 0 if there are none.
    """
    tau2 = funnel.estimate_between_variance(observed[dispersion_mask], expected[dispersion_mask])
    expected = np.where(expected > 0, expected, np.nan)
    indices = funnel.classify_counts(observed, expected, tau2)
    return np.where(expected > 0, np.array(funnel.BANDS)[indices], ""), tau2


def list_surgeon_hospitals(surgeons: pd.Categorical, hospitals: pd.Categorical) -> list[str]:
    """Return, for each category of `surgeons`, its hospitals' codes joined by semicolons."""
    is_present = np.zeros((len(surgeons.categories), len(hospitals.categories)), bool)
    is_present[surgeons.codes, hospitals.codes] = True
    codes = hospitals.categories.to_numpy()
    return ["; ".join(sorted(codes[mask])) for mask in is_present]


def iter_levels(values: pd.Series) -> Iterator[tuple[str, BoolArray]]:
    """Yield (label, mask) for each distinct member of `values`, with missing values last."""
    indices, levels = pd.factorize(values, sort=True)
    for index, value in enumerate(levels):
        yield f"{value:g}" if isinstance(value, float) else str(value), indices == index
    yield MISSING_LABEL, indices < 0


def _iter_groups(cases: PeriodCases, by: str | None) -> Iterator[tuple[str, BoolArray]]:
    dictionary = cases.cohort.dictionary
    if not by:
        yield "", np.ones(len(cases.rows), bool)
    elif by in (*dictionary.stored_fields, dictionary.hospital):
        values = cases.get_labels(by)
        if values.nunique() > MAX_GROUPS:
            raise InputError(f"{by} has over {MAX_GROUPS} values: derive a field with band()")
        yield from iter_levels(values)
    elif by == DECLARED_GROUPS and dictionary.groups:
        for name, expression in dictionary.groups.items():
            yield name, cases.evaluate_condition(expression)
    else:
        raise InputError(
            f"cannot group by {by}: name a stored field, "
            f"or declare [groups] in dictionary.toml and name {DECLARED_GROUPS!r}"
        )


def _compare_group(
    cases: PeriodCases, level: ScopeLevel, overdispersion: bool, is_patient_group: bool
) -> pd.DataFrame:
    units = cases.surgeons if level == ScopeLevel.SURGEON else cases.hospitals
    is_observed, is_event = cases.is_observed, cases.definition.family.is_event
    outcome, expected_values = np.nan_to_num(cases.outcome), cases.expected * is_observed
    n, missing, observed, expected, non_reference_counts = (
        np.bincount(units.codes, values, len(units.categories))
        for values in (is_observed, ~is_observed, outcome, expected_values, ~cases.is_reference)
    )
    is_reference = non_reference_counts == 0
    # A total duration, divided by the Pearson dispersion, varies like a count of events.
    scale = 1.0
    if not is_event and (squared_error := ((outcome - expected_values) ** 2).sum()):
        scale = squared_error / expected.sum()
    centre = 1.0
    if is_patient_group and observed @ is_reference:
        centre = (observed @ is_reference) / (expected @ is_reference)
    bands, _ = classify_units(
        observed / scale, expected * centre / scale, is_reference & overdispersion
    )
    oe_low, oe_high = oe_interval(observed / scale, expected / scale)
    table = pd.DataFrame(
        {
            "hospital": units.categories,
            "surgeon": NO_SURGEON,
            "n": n.astype(int),
            "missing": missing.astype(int),
            "observed": observed.astype(int) if is_event else observed,
            "expected": expected,
            "oe": observed / np.where(expected > 0, expected, np.nan),
            "oe_low": oe_low,
            "oe_high": oe_high,
            "funnel_band": bands,
        }
    )
    if level == ScopeLevel.SURGEON:
        table["surgeon"] = units.categories
        table["hospital"] = list_surgeon_hospitals(units, cases.hospitals)
        table.loc[table["surgeon"] == NO_SURGEON, "funnel_band"] = ""
    return table[n + missing > 0].sort_values(level.value)
