"""DeLong's variance of the AUC, and his test of the difference between two AUCs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, stdtr

from monitoring.metrics import validation
from monitoring.metrics.estimates import Estimate
from monitoring.metrics.evaluation import evaluate
from monitoring.metrics.intervals import Z_95

Placements = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class AucEstimate(Estimate):
    variance: float | None = None


@dataclass(frozen=True)
class AucTest:
    """The first AUC minus the second.

    An undefined field is None, with the reason in `note`.
    """

    difference: float | None = None
    low: float | None = None
    high: float | None = None
    z: float | None = None
    p_value: float | None = None
    note: str = ""


def delong(outcome: ArrayLike, risk: ArrayLike) -> AucEstimate:
    """Return the AUC with DeLong's variance and 95% interval."""
    auc = evaluate(outcome, risk, metrics=["auc"], bootstrap=0)["auc"]
    placements = _compute_placements(outcome, risk)
    return AucEstimate(**vars(auc), variance=_compute_variance(placements) if placements else None)


def delong_test(
    outcome: ArrayLike, risk_a: ArrayLike, risk_b: ArrayLike, outcome_b: ArrayLike | None = None
) -> AucTest:
    """Run DeLong's two-sided test of the AUC of `risk_a` against that of `risk_b`.

    The test is paired, unless `outcome_b` gives the outcomes of different cases for `risk_b`.
    """
    placements_a = _compute_placements(outcome, risk_a)
    placements_b = _compute_placements(outcome if outcome_b is None else outcome_b, risk_b)
    if not placements_a or not placements_b:
        return AucTest(note="needs at least two cases with the event and two without")
    difference = float(placements_a[0].mean() - placements_b[0].mean())
    is_paired = outcome_b is None
    variance = (
        _compute_variance((placements_a[0] - placements_b[0], placements_a[1] - placements_b[1]))
        if is_paired
        else _compute_variance(placements_a) + _compute_variance(placements_b)
    )
    if variance < 1e-24:
        if difference:
            return AucTest(difference, note="the difference has no variance in these cases")
        return AucTest(0.0, 0.0, 0.0, 0.0, 1.0)
    standard_error = variance**0.5
    z = difference / standard_error
    if is_paired:
        tail_probability = ndtr(-abs(z))
    else:  # Welch's degrees of freedom, as in pROC
        welch_denominator = sum(
            _compute_variance(placements) ** 2 / (len(placements[0]) + len(placements[1]) - 1)
            for placements in (placements_a, placements_b)
        )
        tail_probability = stdtr(variance**2 / welch_denominator, -abs(z))
    return AucTest(
        difference,
        difference - Z_95 * standard_error,
        difference + Z_95 * standard_error,
        z,
        float(2 * tail_probability),
    )


def _compute_placements(outcome: ArrayLike, risk: ArrayLike) -> Placements | None:
    """Return, for events and non-events, the share of the other class ranked correctly.

    Return None if either class has fewer than two cases.
    """
    y, p = validation.validate_binary_inputs(outcome, risk)
    events, non_events = p[y == 1], p[y == 0]
    if min(len(events), len(non_events)) < 2:
        return None
    return _compute_share_below(events, non_events), 1 - _compute_share_below(non_events, events)


def _compute_share_below(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    sorted_reference = np.sort(reference)
    doubled_ranks = sorted_reference.searchsorted(values, "left") + sorted_reference.searchsorted(
        values, "right"
    )
    return doubled_ranks / (2 * len(sorted_reference))


def _compute_variance(placements: Placements) -> float:
    return float(
        sum(class_placements.var(ddof=1) / len(class_placements) for class_placements in placements)
    )
