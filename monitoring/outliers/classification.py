"""Applies an outlier policy to hospitals' counts."""

import numpy as np
import pandas as pd
from scipy.special import pdtrc

from monitoring.domain.cohort import FloatArray
from monitoring.domain.settings.outliers import OutlierPolicy
from monitoring.domain.settings.surveillance import SurveillanceSettings
from monitoring.reports.disclosure import get_exact_outlier_signs
from monitoring.store.schema.outliers import ReviewResult
from monitoring.surveillance.hospitals import funnel
from monitoring.surveillance.hospitals.unknown_cases import IncompleteCounts


def classify_hospitals(
    counts: pd.DataFrame, policy: OutlierPolicy, settings: SurveillanceSettings
) -> tuple[pd.DataFrame, float]:
    """Return `counts` with `result` and `is_reliable` columns, and the τ² that was used.

    `counts` has these columns, with one row for each hospital that should have taken part:
    n, observed and expected, over the cases with a known outcome; missing and missing_expected,
    over the other cases; absent, the usual cases that were not submitted; is_reference;
    has_fault and has_outcome_fault; is_checked; and was_outlier, in a recent review.
    """
    observed, expected = counts[["observed", "expected"]].to_numpy(float).T
    case_counts = counts["n"] + counts["missing"] + counts["absent"]
    is_participant = (counts["n"] > 0) & (counts["n"] / case_counts >= policy.min_completeness)
    is_reference = (counts["is_reference"] & is_participant).to_numpy(bool)
    tau2 = 0.0
    if policy.overdispersion:
        tau2 = funnel.estimate_between_variance(observed[is_reference], expected[is_reference])
    bands = _classify_counts(observed, expected, policy, tau2)
    signs = funnel.get_outlier_signs(bands)
    # A lenient policy must not admit a result that the monthly public edition would withhold.
    exact_signs = np.sign(
        funnel.get_outlier_signs(_classify_counts(observed, expected, policy, 0.0))
        + get_exact_outlier_signs(counts)
    )

    incomplete_counts = IncompleteCounts(
        observed=observed,
        expected=expected,
        missing_count=counts["missing"].to_numpy(float),
        missing_expected=counts["missing_expected"].to_numpy(float),
        absent_expected=expected * (counts["absent"] / counts["n"].clip(lower=1)).to_numpy(float),
    )
    has_valid_data = (
        is_participant
        & ~counts["has_outcome_fault"]
        & ~(counts["has_fault"] & (exact_signs != 0))
        & ~incomplete_counts.could_cross_outer_limit(
            settings.odds_ratio, tau2, policy.tail_probabilities
        )
    )
    is_too_few = expected < settings.least_expected_events
    # Interpolated limits are too narrow for tiny counts, so those need the exact tail as well.
    is_improbable = pdtrc(observed - 1, expected) < policy.tail_probabilities[0]
    is_alert = (bands > funnel.WITHIN_BAND_INDEX) & ~is_too_few
    is_positive = (signs < 0) & has_valid_data & ~is_too_few & policy.positive_outliers
    # A positive outlier's data check is part of its review.
    is_reliable = has_valid_data & ((exact_signs >= 0) | is_positive | counts["is_checked"])
    masks_by_result = {
        ReviewResult.ALARM: (signs > 0) & (~is_too_few | is_improbable),
        ReviewResult.NON_PARTICIPATION: ~is_participant,
        ReviewResult.REPEAT_ALERT: is_alert & counts["was_outlier"],
        ReviewResult.ALERT: is_alert,
        ReviewResult.POSITIVE: is_positive,
        ReviewResult.TOO_FEW: is_too_few,
        ReviewResult.INCOMPLETE: ~is_reliable,
    }
    results = np.select(
        list(masks_by_result.values()), list(masks_by_result), ReviewResult.WITHIN.value
    )
    return counts.assign(result=results, is_reliable=is_reliable), tau2


def _classify_counts(
    observed: FloatArray, expected: FloatArray, policy: OutlierPolicy, tau2: float
) -> np.ndarray:
    expected = np.where(expected > 0, expected, np.nan)
    return funnel.classify_counts(observed, expected, tau2, policy.tail_probabilities)
