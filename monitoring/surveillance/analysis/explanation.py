"""Locates a hospital's or a surgeon's excess of events among groups of its cases.

Each part is tested against the rest of the same unit's cases, so an even excess singles out none.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, logsumexp

from monitoring.domain.cohort import BoolArray, FloatArray
from monitoring.domain.errors import InputError
from monitoring.domain.months import Month, get_month
from monitoring.domain.surgeons import NO_SURGEON, find_surgeon_code
from monitoring.surveillance.analysis.comparison import iter_levels
from monitoring.surveillance.analysis.periods import PeriodCases
from monitoring.surveillance.analysis.rescue import split_by_complications
from monitoring.surveillance.event_counts import (
    apply_odds_ratio,
    compute_deviance_z,
    estimate_odds_ratio,
)
from monitoring.surveillance.subgroups import Subgroups

PART_COLUMNS = ("variable", "level", "n", "observed", "expected", "oe", "rest_oe", "p_adjusted")
SIGNIFICANCE_LEVEL = 0.05
COMPUTED_VARIABLE_LABELS = {"risk_band": "Expected risk", "weekday": "Weekday", "period": "Period"}
# Each variable's share of the significance level. Care is organised by surgeon and by type of
# operation, so those are the likeliest locations of a real excess.
PRIMARY_WEIGHT, SECONDARY_WEIGHT = 20, 1
ODDS_RATIO_ITERATIONS = 4
MAX_LOOKBACK_MONTHS, LOOKBACK_STEP_MONTHS = 24, 2  # before a signal's estimated start


@dataclass(frozen=True)
class Explanation:
    cases: PeriodCases  # the unit's cases that have an outcome
    parts: pd.DataFrame  # PART_COLUMNS, strongest evidence first
    rescue: pd.DataFrame | None  # see `split_by_complications`
    has_earlier_cases: bool  # that count towards the order and p-values of `parts`

    @property
    def has_excess(self) -> bool:
        return bool(self.cases.outcome.sum() > self.cases.expected.sum())

    @property
    def significant_parts(self) -> pd.DataFrame:
        return self.parts[self.parts["p_adjusted"] < SIGNIFICANCE_LEVEL]

    def require_rescue(self) -> pd.DataFrame:
        if self.rescue is None:
            raise InputError(
                "no complications are recorded for these cases or for their peers: list the "
                f"fields as `complications` under [outcomes.{self.cases.outcome_name}]"
            )
        return self.rescue


class _Variable(NamedTuple):
    name: str
    weight: int
    masks: dict[str, BoolArray]  # by level


def explain_excess(
    cases: PeriodCases, hospital: str, surgeon: str | None = None, since: date | None = None
) -> Explanation:
    """Explain the results of `hospital`, or of `surgeon`'s operations there.

    `cases` must cover every hospital: the others supply the expected complication rates.
    `since` is a signal's estimated start. Earlier cases then count only towards the ranking.
    """
    if not cases.definition.family.is_event:
        raise InputError(f"{cases.outcome_name} is not a binary outcome: use `riskwatch compare`")
    cases = cases.select_cases(cases.is_observed)
    unit_mask = np.asarray(cases.hospitals == hospital)
    if surgeon:
        code = find_surgeon_code(surgeon, cases.surgeons.categories)
        unit_mask &= np.asarray(cases.surgeons == code)
    history = cases.select_cases(unit_mask)
    if since and since > cases.start:
        unit_mask = unit_mask[cases.cohort.day[cases.rows] >= np.datetime64(since)]
        cases = cases.select_dates(since, cases.end)
    if not unit_mask.any():
        unit_text = f"surgeon {surgeon} at {hospital}" if surgeon else hospital
        raise InputError(
            f"{unit_text} has no case with an outcome from {cases.start} to {cases.end}: "
            "check the code and the dates"
        )
    unit_cases = cases.select_cases(unit_mask)
    parts = _rank_parts(unit_cases, _list_variables(unit_cases), history)
    has_earlier_cases = len(history.rows) > len(unit_cases.rows)
    return Explanation(
        unit_cases, parts, split_by_complications(cases, unit_mask), has_earlier_cases
    )


def compute_contrast_z(outcome: FloatArray, risk: FloatArray, masks: BoolArray) -> FloatArray:
    """Return, for each row of `masks`, a z-score for higher odds inside it than outside it.

    It is the signed root of the likelihood-ratio statistic against one common odds ratio.
    """
    for _ in range(ODDS_RATIO_ITERATIONS):
        odds_ratio = estimate_odds_ratio(outcome.sum(), risk.sum(), (risk * (1 - risk)).sum())
        risk = apply_odds_ratio(risk, odds_ratio)
    values = np.array([outcome - risk, risk, risk * (1 - risk)])
    part_z, rest_z = (compute_deviance_z(*(values @ mask.T)) for mask in (masks, ~masks))
    return np.sign(part_z - rest_z) * np.hypot(part_z, rest_z)


def _rank_parts(
    cases: PeriodCases, variables: list[_Variable], history: PeriodCases
) -> pd.DataFrame:
    """Test every level, with a weighted Bonferroni adjustment for the number of tests."""
    if not variables:
        return pd.DataFrame(columns=PART_COLUMNS)
    table = pd.DataFrame(
        [(variable.name, level) for variable in variables for level in variable.masks],
        columns=["variable", "level"],
    )
    masks = np.array([mask for variable in variables for mask in variable.masks.values()])
    observed, expected = masks @ cases.outcome, masks @ cases.expected
    variable_indices = np.repeat(range(len(variables)), [len(item.masks) for item in variables])
    # A very small part can seldom hold the excess, so it gets less of its variable's weight.
    weights = np.sqrt(expected)
    weights /= np.bincount(variable_indices, weights)[variable_indices]
    weights *= np.array([variable.weight for variable in variables])[variable_indices]
    period_log_p = log_ndtr(-compute_contrast_z(cases.outcome, cases.expected, masks))
    log_p = period_log_p.copy()
    if primary_masks := _get_primary_masks(history, table):
        indices = list(primary_masks)
        log_p[indices] = _combine_start_months(
            history, np.array([*primary_masks.values()]), get_month(cases.start)
        )
    # Earlier cases alone never single out a part.
    log_p = np.maximum(log_p - np.log(weights / weights.sum()), period_log_p)
    table = table.assign(
        n=masks.sum(axis=1),
        observed=observed.astype(int),
        expected=expected,
        oe=observed / expected,
        rest_oe=(~masks @ cases.outcome) / (~masks @ cases.expected),
        p_adjusted=np.exp(np.minimum(log_p, 0)),
    )
    return table.iloc[log_p.argsort(kind="stable")][list(PART_COLUMNS)].reset_index(drop=True)


def _get_primary_masks(history: PeriodCases, table: pd.DataFrame) -> dict[int, BoolArray]:
    """Return the masks over `history` of the primary variables' parts, by row of `table`."""
    masks = {
        (name, level): mask
        for name, weight, values in _iter_columns(history)
        if weight == PRIMARY_WEIGHT
        for level, mask in iter_levels(values)
    }
    parts = zip(table["variable"], table["level"], strict=True)
    return {index: masks[part] for index, part in enumerate(parts) if part in masks}


def _combine_start_months(
    history: PeriodCases, masks: BoolArray, latest_start: Month
) -> FloatArray:
    """Return the log harmonic mean of each part's p-values, over periods that end together.

    An excess in one part lifts the hospital's CUSUM slowly, so it usually starts well before the
    signal does.
    """
    start_months = latest_start - np.arange(0, MAX_LOOKBACK_MONTHS + 1, LOOKBACK_STEP_MONTHS)
    log_p = [
        log_ndtr(
            -compute_contrast_z(history.outcome[start:], history.expected[start:], masks[:, start:])
        )
        for start in np.unique(history.cohort.month[history.rows].searchsorted(start_months))
    ]
    return np.log(len(log_p)) - logsumexp(-np.array(log_p), axis=0)


def _list_variables(cases: PeriodCases) -> list[_Variable]:
    """Return the variables that have at least two levels among `cases`."""
    variables = [
        _Variable(name, weight, {level: mask for level, mask in iter_levels(values) if mask.any()})
        for name, weight, values in _iter_columns(cases)
    ]
    return [variable for variable in variables if len(variable.masks) > 1]


def _iter_columns(cases: PeriodCases) -> Iterator[tuple[str, int, pd.Series]]:
    """Yield the (name, weight, values) of each variable to test."""
    dictionary = cases.cohort.dictionary
    if dictionary.surgeon:
        surgeons = pd.Series(cases.surgeons)
        yield dictionary.surgeon, PRIMARY_WEIGHT, surgeons.mask(surgeons == NO_SURGEON)
    for name in dict.fromkeys(group.variable for group in Subgroups(cases.cohort).definitions):
        field = dictionary.fields[name]
        input_types = {dictionary.fields.get(source, field).type for source in field.input_fields}
        is_patient_trait = field.protected or input_types == {"number"}  # such as an age band
        is_primary = field.type == "category" and not is_patient_trait
        yield name, PRIMARY_WEIGHT if is_primary else SECONDARY_WEIGHT, cases.get_labels(name)
    dates = cases.get_column(dictionary.date)
    yield "risk_band", SECONDARY_WEIGHT, _label_risk_bands(cases.expected)
    yield "weekday", SECONDARY_WEIGHT, dates.dt.day_name()
    yield "period", SECONDARY_WEIGHT, _label_periods(dates)


def _label_risk_bands(risk: FloatArray) -> pd.Series:
    """Label three bands that each have about a third of the expected events."""
    low, high = np.quantile(risk, [1 / 3, 2 / 3], weights=risk, method="inverted_cdf").round(3)
    labels = np.array([f"under {low:.1%}", f"{low:.1%} to {high:.1%}", f"{high:.1%} and over"])
    return pd.Series(labels[np.digitize(risk, [low, high])])


def _label_periods(dates: pd.Series) -> pd.Series:
    is_long = dates.max() - dates.min() > pd.Timedelta(days=730)
    return dates.dt.to_period("Y" if is_long else "Q")
