"""Metrics with intervals: for one sample, for many groups, and between two models."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike

from monitoring.domain.outcome_families import BINARY, DURATION, get_family
from monitoring.metrics import validation
from monitoring.metrics.estimates import (
    MIN_EVENTS_FOR_INTERVAL,
    TOO_FEW_CASES,
    Estimate,
    GroupEstimates,
    to_finite_or_none,
)
from monitoring.metrics.intervals import compute_percentile_interval
from monitoring.metrics.recalibration import has_finite_log_odds

_SLOPE = "calibration_slope"
_SMALL_SAMPLE_NOTE = "few cases or events: the interval is likely to be too narrow"


def evaluate(
    outcome: ArrayLike,
    risk: ArrayLike,
    *,
    metrics: Sequence[str] | None = None,
    threshold: float | None = None,
    bootstrap: int = 1000,
    seed: int = 0,
    kind: str = "binary",
) -> dict[str, Estimate]:
    """Return each metric with a percentile bootstrap interval; O/E has an exact interval.

    `bootstrap=0` gives exact or analytic intervals. If `threshold` is None, the threshold that
    maximises F1 is used.
    """
    validation.validate_bootstrap_options(bootstrap, seed)
    outcome_module = _load_outcome_module(kind)
    y, p = outcome_module.validate_inputs(outcome, risk)
    estimates = evaluate_groups(
        y, p, np.zeros(len(y)), 1, threshold=threshold, kind=kind, metrics=metrics
    ).of(0)
    if not get_family(kind).is_event:
        estimates = {name: replace(estimate, events=None) for name, estimate in estimates.items()}
    names = [
        name
        for name in estimates
        if estimates[name].value is not None and name not in outcome_module.EXACT_INTERVAL_METRICS
    ]
    if bootstrap and names:
        bootstrap_values = replicates(
            y, [p], metrics=names, threshold=threshold, bootstrap=bootstrap, seed=seed, kind=kind
        )
        for name, values in zip(names, bootstrap_values[0].T, strict=True):
            estimates[name] = _add_percentile_interval(estimates[name], values)
        if _SLOPE in names:
            note = _append_exclusion_note(estimates[_SLOPE].note, np.sum(~has_finite_log_odds(p)))
            estimates[_SLOPE] = replace(estimates[_SLOPE], note=note)
    return estimates


def evaluate_durations(
    observed: ArrayLike,
    predicted: ArrayLike,
    *,
    metrics: Sequence[str] | None = None,
    bootstrap: int = 1000,
    seed: int = 0,
) -> dict[str, Estimate]:
    """Return R², mean absolute error and O/E, with intervals as in `evaluate`."""
    return evaluate(
        observed, predicted, metrics=metrics, bootstrap=bootstrap, seed=seed, kind=DURATION.kind
    )


def evaluate_groups(
    outcome: ArrayLike,
    risk: ArrayLike,
    group: ArrayLike,
    n_groups: int,
    *,
    threshold: float | None = None,
    kind: str = "binary",
    metrics: Sequence[str] | None = None,
) -> GroupEstimates:
    """Return the metrics for groups 0 to `n_groups` - 1, with exact or analytic intervals.

    `kind` is "binary" or "duration". Cases already sorted by risk are not sorted again.
    """
    outcome_module = _load_outcome_module(kind)
    y, p = outcome_module.validate_inputs(outcome, risk)
    codes = validation.validate_group_codes(group, n_groups, len(y))
    names = validation.validate_metric_names(metrics, get_family(kind).metrics)
    estimates: GroupEstimates = outcome_module.estimate_metrics(
        y, p, codes, n_groups, names, validation.validate_threshold(threshold)
    )
    if _SLOPE in estimates.metrics:
        notes = estimates.note[:, estimates.metrics.index(_SLOPE)]
        excluded_counts = np.bincount(codes[~has_finite_log_odds(p)])
        for index in np.flatnonzero(excluded_counts):
            notes[index] = _append_exclusion_note(notes[index], excluded_counts[index])
    return estimates


def replicates(
    outcome: ArrayLike,
    risks: Sequence[ArrayLike],
    *,
    metrics: Sequence[str],
    threshold: float | None = None,
    bootstrap: int = 1000,
    seed: int = 0,
    kind: str = "binary",
) -> np.ndarray:
    """Return bootstrap values with shape [model, resample, metric], NaN where undefined.

    Every model is evaluated on the same resamples.
    """
    outcome_module = _load_outcome_module(kind)
    names = validation.validate_metric_names(metrics, get_family(kind).metrics)
    threshold_value = validation.validate_threshold(threshold)
    validation.validate_bootstrap_options(bootstrap, seed)
    bootstrap_values = np.full((len(risks), bootstrap, len(names)), np.nan)
    for model_index, risk in enumerate(risks):
        y, p = outcome_module.validate_inputs(outcome, risk)
        if len(y) and bootstrap:
            with np.errstate(all="ignore"):
                bootstrap_values[model_index] = np.vstack(
                    list(
                        outcome_module.bootstrap_metrics(
                            y, p, names, threshold_value, bootstrap, seed
                        )
                    )
                )
    return np.where(np.isfinite(bootstrap_values), bootstrap_values, np.nan)


def compare(
    outcome: ArrayLike,
    risk_a: ArrayLike,
    risk_b: ArrayLike,
    metric: str,
    *,
    threshold: float | None = None,
    bootstrap: int = 1000,
    seed: int = 0,
    kind: str = "binary",
) -> Estimate:
    """Return `metric` of `risk_a` minus that of `risk_b`, with a paired bootstrap interval.

    The interval uses the percentile method.
    """
    estimate_a, estimate_b = (
        evaluate(
            outcome, risk, metrics=[metric], threshold=threshold, bootstrap=0, seed=seed, kind=kind
        )[metric]
        for risk in (risk_a, risk_b)
    )
    if estimate_a.value is None or estimate_b.value is None:
        return estimate_a if estimate_a.value is None else estimate_b
    bootstrap_values = replicates(
        outcome,
        [risk_a, risk_b],
        metrics=[metric],
        threshold=threshold,
        bootstrap=bootstrap,
        seed=seed,
        kind=kind,
    )
    difference = replace(estimate_a, value=estimate_a.value - estimate_b.value)
    return _add_percentile_interval(
        difference, bootstrap_values[0, :, 0] - bootstrap_values[1, :, 0]
    )


def best_threshold(outcome: ArrayLike, risk: ArrayLike) -> float | None:
    """Return the threshold that maximises F1 for `risk >= threshold`; None without events."""
    y, p = validation.validate_binary_inputs(outcome, risk)
    samples = _load_outcome_module(BINARY.kind).build_grouped_samples(
        y, p, np.zeros(len(y), np.uint8), 1, np.nan
    )
    return to_finite_or_none(samples.aggregates["threshold"][0])


def _load_outcome_module(kind: str) -> ModuleType:
    """Return the module for outcome `kind`, imported lazily because it loads numba."""
    return import_module(get_family(kind).metrics_module)


def _append_exclusion_note(note: str, excluded_count: int | np.integer) -> str:
    if not excluded_count:
        return note
    cases = "1 case" if excluded_count == 1 else f"{excluded_count:,} cases"
    return "; ".join(filter(None, [f"leaves out {cases} with a risk of 0 or 1", note]))


def _add_percentile_interval(estimate: Estimate, bootstrap_values: np.ndarray) -> Estimate:
    # For an event, the size of the minority class limits the precision.
    n, events = estimate.n, estimate.events
    effective_count = n if events is None else min(events, n - events)
    if effective_count < 2:
        return replace(estimate, low=None, high=None, note=TOO_FEW_CASES)
    if not (interval := compute_percentile_interval(bootstrap_values)):
        return replace(
            estimate, low=None, high=None, note="too few usable resamples for an interval"
        )
    return replace(
        estimate,
        low=interval[0],
        high=interval[1],
        note=_SMALL_SAMPLE_NOTE if effective_count < MIN_EVENTS_FOR_INTERVAL else "",
    )
