"""Each hospital's counts, ratios and funnel bands for one outcome."""

import numpy as np

from monitoring.metrics.intervals import oe_interval
from monitoring.surveillance.hospitals import funnel
from monitoring.surveillance.hospitals.comparison import HospitalComparison


class HospitalStatistics:
    """Arrays indexed by hospital. `columns` are stored, with NaN for an undefined statistic."""

    def __init__(self, comparison: HospitalComparison) -> None:
        cohort, cases = comparison.cohort, comparison.cases
        n, observed, expected, variance, missing_counts, missing_expected = comparison.event_sums
        has_cases = n > 0
        is_pending = cohort.get_observed_outcome(comparison.outcome).is_pending
        self.expected_of_all = expected + missing_expected
        expected_or_nan = np.where(has_cases, expected, np.nan)
        expected_of_all_or_nan = np.where(self.expected_of_all > 0, self.expected_of_all, np.nan)

        # Indices into `funnel.BANDS`. The exact bands make no allowance for over-dispersion.
        worst_observed = observed + missing_counts
        worst_expected = np.where(missing_counts > 0, expected_of_all_or_nan, np.nan)
        self.exact_band, self.band = funnel.classify_exact_and_overdispersed(
            observed, expected_or_nan, comparison.tau2
        )
        self.exact_band_missing_as_events, self.band_missing_as_events = (
            funnel.classify_exact_and_overdispersed(worst_observed, worst_expected, comparison.tau2)
        )
        self.is_outlier = funnel.get_outlier_signs(self.exact_band) != 0

        effects = np.full((3, len(n)), np.nan)
        if has_cases.sum() > 1:
            effects[:, has_cases] = funnel.estimate_shrunken_effects(
                observed[has_cases], expected[has_cases], variance[has_cases]
            )
        self.columns: dict[str, np.ndarray] = {
            "n": n.astype(int),
            "observed": observed.astype(int),
            "expected": expected,
            "missing": missing_counts.astype(int),
            "pending": np.bincount(cohort.hospital_index[is_pending], minlength=len(n)),
            "oe": observed / expected_or_nan,
            **dict(zip(("oe_low", "oe_high"), oe_interval(observed, expected), strict=True)),
            "oe_missing_as_none": observed / expected_of_all_or_nan,
            "oe_missing_as_events": worst_observed / expected_of_all_or_nan,
            "funnel_band": np.where(has_cases, np.array(funnel.BANDS)[self.band], ""),
            "cusum": comparison.deterioration_cusum.current,
            "cusum_limit": comparison.deterioration_cusum.limit,
            "cusum_better": comparison.improvement_cusum.current,
            **dict(zip(("effect", "effect_low", "effect_high"), effects, strict=True)),
            "detectable_odds_ratio": comparison.detectable_odds_ratio,
            "is_reference": cases.is_reference,
        }
