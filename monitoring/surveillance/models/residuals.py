"""Monthly residual sums for the model score tests, additive over hospitals and months.

Every test is a weighted sum of observed minus predicted. The calibration-level test has all weights
equal to 1. The other tests use predictions recalibrated to the month's observed total, so that a
shift in calibration level does not affect them.
"""

import numpy as np

from monitoring.domain.cohort import BoolArray, FloatArray, IntArray
from monitoring.domain.outcome_families import OutcomeFamily
from monitoring.surveillance.compilation import compile_on_first_call
from monitoring.surveillance.event_counts import EPSILON, apply_odds_ratio, estimate_odds_ratio
from monitoring.surveillance.models.scan import Residuals

# The national tests, in index order. One test per subgroup follows them.
NATIONAL_TESTS = ("oe", "calibration_slope", "auc", "cem")
OE_TEST, SLOPE_TEST, AUC_TEST, CEM_TEST = range(len(NATIONAL_TESTS))

# Indices of the sums stored per test, for weight w and variance v: w(y - p), wp, w, wv, w²v and
# w²(y - p)².
EXCESS, EXPECTED, CASES, LOADING, INFORMATION, SQUARED_RESIDUALS = range(6)


def compute_monthly_sums(
    outcome: FloatArray,
    predicted: FloatArray,
    subgroup_masks: BoolArray,
    hospital_indices: IntArray,
    hospital_count: int,
    *,
    family: OutcomeFamily,
    threshold: float | None,
) -> FloatArray:
    """Return one month's sums, with shape [hospital, sum, test].

    An extra last column holds the sums of the calibration-level test after recalibration.
    """
    recalibrated = _recalibrate_to_observed(outcome, predicted, family)
    weights = np.zeros((len(NATIONAL_TESTS) + len(subgroup_masks) + 1, len(outcome)))
    weights[SLOPE_TEST] = family.apply_link(predicted)
    if family.is_event:
        weights[AUC_TEST], weights[CEM_TEST] = _compute_influences(
            predicted, recalibrated, threshold
        )
    weights[len(NATIONAL_TESTS) : -1] = subgroup_masks
    weights[OE_TEST] = weights[-1] = 1
    squared_residuals = (outcome - recalibrated) ** 2

    def sum_tests(test_weights: FloatArray, mean: FloatArray) -> FloatArray:
        terms = outcome, mean, family.compute_variances(mean), squared_residuals
        return _sum_weighted_terms(test_weights, *terms, hospital_indices, hospital_count)

    sums = [sum_tests(weights[:1], predicted), sum_tests(weights[1:], recalibrated)]
    return np.concatenate(sums).transpose(1, 2, 0).copy()


@compile_on_first_call
def _sum_weighted_terms(
    weights: FloatArray,
    outcome: FloatArray,
    mean: FloatArray,
    variance: FloatArray,
    squared_residuals: FloatArray,
    hospital_indices: IntArray,
    hospital_count: int,
) -> FloatArray:
    """Return [test, hospital, sum], for `weights` with shape [test, case]."""
    sums = np.zeros((len(weights), hospital_count, SQUARED_RESIDUALS + 1))
    for test in range(len(weights)):
        for case, hospital in enumerate(hospital_indices):
            weight = weights[test, case]
            sums[test, hospital, EXCESS] += weight * (outcome[case] - mean[case])
            sums[test, hospital, EXPECTED] += weight * mean[case]
            sums[test, hospital, CASES] += weight
            sums[test, hospital, LOADING] += weight * variance[case]
            sums[test, hospital, INFORMATION] += weight * weight * variance[case]
            sums[test, hospital, SQUARED_RESIDUALS] += weight * weight * squared_residuals[case]
    return sums


def compute_residuals(sums: FloatArray, family: OutcomeFamily) -> Residuals:
    """Convert `sums` [month, sum, test], summed over any hospitals, to the scan's input."""
    test_sums, overall_sums = sums[:, :, :-1], sums[:, :, -1:]
    loading_ratio = test_sums[:, LOADING] / (overall_sums[:, LOADING] + EPSILON)
    loading_ratio[:, OE_TEST] = 0
    excess = test_sums[:, EXCESS] - loading_ratio * overall_sums[:, EXCESS]
    information = np.maximum(test_sums[:, INFORMATION] - loading_ratio * test_sums[:, LOADING], 0)
    # If a weight is nearly constant, the remaining information is only rounding error.
    is_degenerate = information <= 1e-9 * test_sums[:, INFORMATION]
    excess[is_degenerate] = information[is_degenerate] = 0
    if not family.is_overdispersed:
        return Residuals(excess, test_sums[:, EXPECTED] * ~is_degenerate, information)
    # The dispersion of durations is estimated from the data. A month with higher dispersion, such
    # as one with a very long stay, gets less weight.
    pooled_dispersion = test_sums[:, SQUARED_RESIDUALS].sum(axis=0) / (
        test_sums[:, INFORMATION].sum(axis=0) + EPSILON
    )
    dispersion = np.maximum(
        test_sums[:, SQUARED_RESIDUALS] / (test_sums[:, INFORMATION] + EPSILON), pooled_dispersion
    )
    scale = np.divide(information.sum(axis=0), (information * dispersion).sum(axis=0) + EPSILON)
    return Residuals(
        excess * scale, test_sums[:, EXPECTED], information * scale * dispersion * scale
    )


def _recalibrate_to_observed(
    outcome: FloatArray, predicted: FloatArray, family: OutcomeFamily
) -> FloatArray:
    if not family.is_event:
        return predicted * max(outcome.sum(), EPSILON) / predicted.sum()
    for _ in range(3):
        variance = predicted @ (1 - predicted)
        predicted = apply_odds_ratio(
            predicted, estimate_odds_ratio(outcome.sum(), predicted.sum(), variance)
        )
    return predicted


def _compute_influences(
    risk: FloatArray, recalibrated: FloatArray, threshold: float | None
) -> tuple[FloatArray, FloatArray]:
    """Return the effect of an event in each case on the AUC and on the log CEM.

    Residuals with these weights compare a metric with the value that the predicted risks imply, so
    a case-mix change is not mistaken for model degradation. The ECE has no derivative at zero, and
    is covered by the calibration tests. Both arrays are scaled to unit variance among the expected
    events.
    """
    _, tie_group = np.unique(risk, return_inverse=True)
    events = np.bincount(tie_group, recalibrated)
    non_events = np.bincount(tie_group, 1 - recalibrated)
    non_event_share_below = (non_events.cumsum() - non_events / 2)[tie_group] / non_events.sum()
    event_share_above = 1 - (events.cumsum() - events / 2)[tie_group] / events.sum()
    auc = non_event_share_below / events.sum() - event_share_above / non_events.sum()

    is_flagged = risk >= (threshold or np.inf)
    cutoffs = np.arange(1, 100) / 100
    cutoffs_reached = np.searchsorted(cutoffs, risk, side="right")
    benefit_if_event = (
        cutoffs_reached
        - np.append(((1 - cutoffs) / cutoffs)[::-1].cumsum()[::-1], 0)[cutoffs_reached]
    ) / len(cutoffs)
    benefit_if_no_event = (
        len(cutoffs)
        - cutoffs_reached
        - np.append(0, (cutoffs / (1 - cutoffs)).cumsum())[cutoffs_reached]
    ) / len(cutoffs)
    benefit = max(
        float(recalibrated @ benefit_if_event + (1 - recalibrated) @ benefit_if_no_event),
        0.1 * len(risk),
    )
    cem = (
        auc / (recalibrated @ non_event_share_below / events.sum())
        + is_flagged / max(float(recalibrated @ is_flagged), 1)
        + 2 * risk / (len(risk) - recalibrated @ (1 - recalibrated))
        + (benefit_if_event - benefit_if_no_event) / benefit
    )
    return _standardise_weights(auc, recalibrated), _standardise_weights(cem, recalibrated)


def _standardise_weights(weight: FloatArray, recalibrated: FloatArray) -> FloatArray:
    variance_share = recalibrated * (1 - recalibrated) / (recalibrated @ (1 - recalibrated))
    centred_weight = weight - variance_share @ weight
    standard_deviation = np.sqrt(variance_share @ centred_weight**2)
    return (
        centred_weight / standard_deviation
        if standard_deviation > EPSILON
        else np.zeros(len(weight))
    )
