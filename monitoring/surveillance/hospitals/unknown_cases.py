"""Tests whether missing outcomes and absent cases could change a funnel plot's result."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monitoring.domain.cohort import BoolArray, FloatArray
from monitoring.surveillance.hospitals import funnel


@dataclass(frozen=True)
class IncompleteCounts:
    """Arrays by hospital. `observed` and `expected` cover the cases with a known outcome."""

    observed: FloatArray
    expected: FloatArray
    missing_count: FloatArray  # submitted cases with no outcome or no risk
    missing_expected: FloatArray
    absent_expected: FloatArray  # events expected in the cases that were not submitted

    def could_cross_outer_limit(
        self, odds_ratio: float, tau2: float, tails: Sequence[float] = funnel.TAIL_PROBABILITIES
    ) -> BoolArray:
        """Return where the unknown cases could cross an outer limit, exact or widened by `tau2`.

        At best they have no event. At worst every missing outcome is an event, and the absent
        cases reach their upper limit under `odds_ratio`.
        """
        absent_events = funnel.compute_poisson_quantiles(
            self.absent_expected * odds_ratio, tails[-1]
        )
        full_expected = self.expected + self.missing_expected + self.absent_expected
        worst_observed = self.observed + self.missing_count + absent_events
        observed = np.concatenate([self.observed, self.observed, worst_observed])
        expected = np.concatenate([self.expected, full_expected, full_expected])
        expected = np.where(expected > 0, expected, np.nan)
        bands = funnel.classify_exact_and_overdispersed(observed, expected, tau2, tails)
        signs = funnel.get_outlier_signs(np.reshape(bands, (2, 3, -1)))
        return np.ptp(signs, axis=1).any(axis=0)
