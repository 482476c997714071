"""Disclosure control. The public, and leads, see other hospitals only through this table."""

import numpy as np
import pandas as pd

from monitoring.metrics import oe_interval
from monitoring.surveillance.hospitals import funnel

ROUNDING_BASE = 5
RESULT_SUPPRESSED, RESULT_INCOMPLETE = "too few to publish", "data incomplete"
RESULT_WITHIN_LIMITS = "within the expected range"
RESULT_HIGH, RESULT_LOW = "higher than expected", "lower than expected"
RESULT_ABOVE_CHANCE = "higher than chance explains, but within hospitals’ usual spread"
RESULT_BELOW_CHANCE = "lower than chance explains, but within hospitals’ usual spread"


def apply_disclosure_control(standings: pd.DataFrame, min_count: int) -> pd.DataFrame:
    """Return columns hospital, result, cases, observed, expected, oe, oe_low and oe_high.

    Every value is suppressed for a hospital with a count below `min_count`. Other counts are
    rounded, so that subtracting two editions gives no exact monthly count, and ratios are computed
    from the rounded counts. Any total must be a sum of these rows, so that subtraction cannot
    recover a suppressed value.
    """
    n, observed = standings["n"], standings["observed"]
    cases, events = ((counts / ROUNDING_BASE).round() * ROUNDING_BASE for counts in (n, observed))
    # Check the rounded count too: with min_count=12, a published 10 could only be 12.
    is_small_count = (observed < min_count) | (events < min_count) | (n - observed < min_count)
    is_unreliable = ~standings["is_reliable"].astype(bool)
    is_published = ~is_small_count & ~is_unreliable
    cases, events = cases.where(is_published), events.where(is_published)
    expected = standings["expected"].round().clip(lower=1).where(is_published)
    low, high = oe_interval(events, expected)
    return pd.DataFrame(
        {
            "hospital": standings["hospital"],
            "result": np.select(
                [is_small_count, is_unreliable],
                [RESULT_SUPPRESSED, RESULT_INCOMPLETE],
                _get_result_labels(standings),
            ),
            "cases": cases.astype("Int64"),
            "observed": events.astype("Int64"),
            "expected": expected.astype("Int64"),
            "oe": (events / expected).round(2),
            "oe_low": low.round(2),
            "oe_high": high.round(2),
        }
    ).reset_index(drop=True)


def _get_result_labels(standings: pd.DataFrame) -> np.ndarray:
    """Label each three-year ratio by the 99.8% limits. Watches and alarms are not published."""
    signs, band = get_exact_outlier_signs(standings), standings["funnel_band"]
    label_masks = {
        RESULT_HIGH: band == funnel.BANDS[-1],
        RESULT_LOW: band == funnel.BANDS[0],
        RESULT_ABOVE_CHANCE: signs > 0,
        RESULT_BELOW_CHANCE: signs < 0,
    }
    return np.select(list(label_masks.values()), list(label_masks), RESULT_WITHIN_LIMITS)


def get_exact_outlier_signs(standings: pd.DataFrame) -> np.ndarray:
    """Return each row's side of the 99.8% limits that make no allowance for over-dispersion."""
    observed, expected = standings[["observed", "expected"]].to_numpy(float).T
    bands = funnel.classify_counts(observed, np.where(expected > 0, expected, np.nan))
    return funnel.get_outlier_signs(bands)
