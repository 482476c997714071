"""Prepares the data for Evidently's drill-down page, with no patient's values in it."""

from collections.abc import Iterator
from html import escape
from typing import NamedTuple

import numpy as np
import pandas as pd

from monitoring.domain.cohort import HOSPITAL, Cohort
from monitoring.domain.dictionary import Field
from monitoring.domain.drift import get_prediction_variable
from monitoring.domain.settings.surveillance import DRIFT_WINDOW_MONTHS
from monitoring.surveillance.case_mix.disclosure import (
    MIN_CELL_SIZE,
    anonymise_columns,
    assign_block_index,
    escape_label,
)
from monitoring.surveillance.drift.periods import sample_periods

MAX_PAGE_CASES = 50_000  # per period
MAX_PAGE_COLUMNS = 12  # each takes about 0.2 s to render
PREFACE = (
    "The latest twelve months against the reference period, for the variables that moved most. "
    "“Drift detected” is Evidently’s own cut-off, which small samples pass by chance, and its "
    "share of drifted columns counts only these. Neither raises an alarm. "
    "So that no patient is shown, rare levels are pooled and extreme values clipped. "
    "That changes the drift scores: quote those of “riskwatch export drift”, which have intervals. "
    "A chart’s index runs through the months in order."
)


class ScoredCases(NamedTuple):
    """The cases on which one model's CEM is shown."""

    label: str
    threshold: float | None
    cases: pd.DataFrame  # with the columns `outcome` and `risk`


def render_drift_page(
    cohort: Cohort, reference: pd.DataFrame, distances: pd.DataFrame, hospital: str, seed: int = 0
) -> str:
    """Return the HTML page for `hospital` ("" for the country), given its stored `distances`."""
    title = f"Case mix: {hospital or 'all hospitals'}, as of {cohort.as_of}"
    periods = sample_periods(cohort, reference, hospital, MAX_PAGE_CASES, seed)
    models = {get_prediction_variable(name): model for name, model in cohort.models.items()}
    column_pairs: dict[str, tuple[pd.Series, pd.Series]] = {}
    for name in _select_variables(distances):
        if name in models:
            field = Field(type="risk")
            columns = [pd.Series(models[name].predictor.predict(cases)) for cases in periods]
        elif name in cohort.dictionary.fields:
            field, columns = cohort.dictionary.fields[name], [cases[name] for cases in periods]
        else:  # removed from the dictionary since the run
            continue
        if min(column.count() for column in columns) >= 3 * MIN_CELL_SIZE:
            label = escape_label(cohort.dictionary.get_label(name))
            label = escape_label(name) if label in column_pairs else label
            column_pairs[label] = anonymise_columns(columns[0], columns[1], field)
    if not column_pairs:
        return (
            f'<!DOCTYPE html><html lang="en"><meta charset="utf-8"><title>{escape(title)}'
            "</title><p>There are too few cases to compare.</p></html>"
        )
    from monitoring.surveillance.drift.evidently_adapter import render_page

    reference, current = (
        assign_block_index(pd.DataFrame({name: pair[index] for name, pair in column_pairs.items()}))
        for index in (0, 1)
    )
    return render_page(reference, current, [*_iter_scored_cases(cohort, hospital)], title, PREFACE)


def _select_variables(distances: pd.DataFrame) -> list[str]:
    """Select half of the page's columns by effect on risk, and the rest by distance.

    Distance reveals faults in fields that are not model inputs.
    """
    rows = distances.dropna(subset="distance").sort_values("distance", ascending=False)
    by_effect = rows.sort_values("effect", key=np.abs, ascending=False, kind="stable")
    names = dict.fromkeys([*by_effect["variable"][: MAX_PAGE_COLUMNS // 2], *rows["variable"]])
    return list(names)[:MAX_PAGE_COLUMNS]


def _iter_scored_cases(cohort: Cohort, hospital: str) -> Iterator[ScoredCases]:
    """Yield the cases of each model's stored twelve-month CEM, where it is defined."""
    from monitoring.surveillance.drift.evidently_adapter import compute_cem

    for model in cohort.models.values():
        if not cohort.dictionary.outcomes[model.outcome].family.is_event:
            continue
        last_month = cohort.get_latest_month(model.outcome)
        rows = cohort.get_row_slice(last_month - DRIFT_WINDOW_MONTHS + 1, last_month)
        outcome = cohort.get_observed_outcome(model.outcome).value[rows]
        cases = pd.DataFrame({"outcome": outcome, "risk": model.risk[rows]})
        if hospital:
            cases = cases[(cohort.cases[HOSPITAL].iloc[rows] == hospital).to_numpy()]
        cases = cases.dropna()
        if len(cases) >= 3 * MIN_CELL_SIZE and compute_cem(cases, model.threshold) is not None:
            label = f"CEM of {escape_label(model.name)}, on {len(cases):,} cases"
            yield ScoredCases(label, model.threshold, cases)
