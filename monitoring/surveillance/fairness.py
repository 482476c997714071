"""Model performance by protected group, such as sex or ethnicity, in rolling windows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from monitoring import metrics
from monitoring.domain.cohort import (
    WINDOW_MONTHS,
    BoolArray,
    Cohort,
    DeployedModel,
    FloatArray,
    IntArray,
)
from monitoring.domain.outcome_families import OutcomeFamily
from monitoring.metrics.estimates import MIN_EVENTS_FOR_INTERVAL
from monitoring.surveillance.case_mix.disclosure import MIN_CELL_SIZE

FAIRNESS_WINDOW_MONTHS, STRIDE_MONTHS = 12, 3  # small groups have too few events for less
# For each ratio, the sets of outcome values within which flag rates are compared.
PARITY_RATIOS = {"demographic_parity_ratio": [[0, 1]], "equalised_odds_ratio": [[0], [1]]}
COLUMNS = ["month", "variable", "level", "metric", "value", "low", "high", "n", "events", "note"]

MetricRow = tuple[str, str, float | None, float | None, float | None, int, int | None, str]


def over_time(cohort: Cohort, model: DeployedModel | str) -> pd.DataFrame:
    """Return metrics for twelve-month windows, a quarter apart, keyed by last `month`.

    Each level of a protected variable has calibration and discrimination metrics, unless it has so
    few cases that they could identify a patient. The parity ratios have an empty `level`.
    """
    model = cohort.models[model] if isinstance(model, str) else model
    observed = cohort.get_observed_outcome(model.outcome)
    family = cohort.dictionary.outcomes[model.outcome].family
    is_evaluable = observed.is_observed & ~np.isnan(model.risk)
    last_month = cohort.get_latest_month(model.outcome)
    rows = []
    for name, field in cohort.dictionary.variables.items():
        if not field.protected or field.type == "number":
            continue
        column = cohort.cases[name]
        if field.type == "boolean":
            column = column.map({0.0: "no", 1.0: "yes"}).astype("category")
        group, levels = column.cat.codes.to_numpy(np.int64), list(column.cat.categories)
        for end_month in range(
            last_month - WINDOW_MONTHS + FAIRNESS_WINDOW_MONTHS, last_month + 1, STRIDE_MONTHS
        ):
            window = cohort.get_row_slice(end_month - FAIRNESS_WINDOW_MONTHS + 1, end_month)
            selected_rows = window.start + np.flatnonzero(
                is_evaluable[window] & (group[window] >= 0)
            )
            if not len(selected_rows):
                continue
            cases = observed.value[selected_rows], model.risk[selected_rows], group[selected_rows]
            rows += [
                (end_month, name, *row) for row in _compute_level_metrics(*cases, levels, family)
            ]
            if family.is_event:
                rows += [
                    (end_month, name, *row)
                    for row in _compute_parity_ratios(*cases, model.threshold)
                ]
    return pd.DataFrame(rows, columns=COLUMNS).astype(
        dict.fromkeys(("value", "low", "high"), float)
    )


def _compute_level_metrics(
    y: FloatArray, risk: FloatArray, group: IntArray, levels: list[str], family: OutcomeFamily
) -> Iterator[MetricRow]:
    estimates = metrics.evaluate_groups(
        y, risk, group, len(levels), kind=family.kind, metrics=family.subgroup_metrics
    )
    for index in np.flatnonzero(estimates.n >= MIN_CELL_SIZE):
        for metric, estimate in estimates.of(int(index)).items():
            events = estimate.events if family.is_event else None
            yield (
                levels[index],
                metric,
                estimate.value,
                estimate.low,
                estimate.high,
                estimate.n,
                events,
                estimate.note,
            )


def _compute_parity_ratios(
    y: FloatArray, risk: FloatArray, group: IntArray, threshold: float | None
) -> Iterator[MetricRow]:
    # Exclude small groups: sampling error alone usually gives one of them the lowest rate.
    is_large = np.bincount(group, y) >= MIN_EVENTS_FOR_INTERVAL
    in_large_group = is_large[group]
    if threshold is None:
        ratios = metrics.Fairness(None, None, "the model has no threshold")
    elif is_large.sum() < 2:
        ratios = metrics.Fairness(
            None, None, f"fewer than two groups with {MIN_EVENTS_FOR_INTERVAL} events"
        )
    else:
        ratios = metrics.fairness(
            y[in_large_group], risk[in_large_group], group[in_large_group], threshold
        )
    note = ratios.note or (
        "" if in_large_group.all() else f"without groups of under {MIN_EVENTS_FOR_INTERVAL} events"
    )
    counts = int(in_large_group.sum()), int(y[in_large_group].sum())
    for metric, outcome_sets in PARITY_RATIOS.items():
        low = high = None
        if threshold is not None and getattr(ratios, metric) is not None:
            strata = [in_large_group & np.isin(y, outcomes) for outcomes in outcome_sets]
            bounds = [
                _compute_ratio_interval(risk[rows] >= threshold, group[rows]) for rows in strata
            ]
            low, high = map(float, np.min(bounds, axis=0))
        yield "", metric, getattr(ratios, metric), low, high, *counts, note


def _compute_ratio_interval(is_flagged: BoolArray, group: IntArray) -> tuple[float, float]:
    """Return an interval for the lowest flag rate divided by the highest.

    Each group's rate may lie anywhere in its own exact interval, which is conservative. A bootstrap
    interval would never include 1, even for identical groups.
    """
    n = np.bincount(group)
    low, high = metrics.proportion_interval(np.bincount(group, is_flagged)[n > 0], n[n > 0])
    return low.min() / high.max(), high.min() / max(low.max(), high.min())
