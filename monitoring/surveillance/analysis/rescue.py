"""Splits an excess of events into more complications and failure to rescue."""

from enum import StrEnum

import numpy as np
import pandas as pd

from monitoring.domain.cohort import BoolArray, FloatArray, IntArray
from monitoring.metrics.intervals import oe_interval
from monitoring.surveillance.analysis.periods import PeriodCases

EVENTS_PER_STRATUM = 30
MAX_STRATA = 10


class RescueComponent(StrEnum):
    COMPLICATIONS = "complications"
    FAILURE_TO_RESCUE = "failure_to_rescue"  # events in cases with a complication
    NO_COMPLICATION = "no_complication"  # events in cases without one


def split_by_complications(cases: PeriodCases, unit_mask: BoolArray) -> pd.DataFrame | None:
    """Return a row per `RescueComponent` for the cases in `unit_mask`, or None without data.

    The `excess` column adds up to observed minus expected events in the cases whose complications
    are recorded. The other reference cases give the expected rates at each level of risk.
    """
    fields = cases.cohort.cases[list(cases.definition.complications)].iloc[cases.rows]
    is_recorded = fields.notna().any(axis=1).to_numpy()
    has_complication = (fields == 1).any(axis=1).to_numpy()
    is_peer, is_unit = is_recorded & cases.is_reference & ~unit_mask, is_recorded & unit_mask
    is_peer_event = is_peer & (cases.outcome == 1)
    if not is_unit.any() or not (is_peer_event & has_complication).any():
        return None

    strata = _assign_strata(cases.expected, int(is_peer_event.sum()))
    complication_rate, complicated_event_share = (
        _estimate_share(has_complication, mask, strata)[is_unit]
        for mask in (is_peer, is_peer_event)
    )
    risk, outcome = cases.expected[is_unit], cases.outcome[is_unit]
    has_complication = has_complication[is_unit]
    # By Bayes' rule, each case's risk given whether it had a complication.
    conditional_risk = np.minimum(
        1,
        np.where(
            has_complication,
            risk * complicated_event_share / complication_rate,
            risk * (1 - complicated_event_share) / (1 - complication_rate),
        ),
    )
    rows = [(len(risk), has_complication.sum(), complication_rate.sum())]
    rows += [
        (mask.sum(), outcome[mask].sum(), conditional_risk[mask].sum())
        for mask in (has_complication, ~has_complication)
    ]
    n, observed, expected = np.array(rows).T
    oe_low, oe_high = oe_interval(observed, expected)
    return pd.DataFrame(
        {
            "component": [component.value for component in RescueComponent],
            "n": n.astype(int),
            "observed": observed.astype(int),
            "expected": expected,
            "oe": observed / np.where(expected > 0, expected, np.nan),
            "oe_low": oe_low,
            "oe_high": oe_high,
            "excess": [conditional_risk.sum() - risk.sum(), *(observed - expected)[1:]],
        }
    )


def _assign_strata(risk: FloatArray, event_count: int) -> IntArray:
    """Return each case's risk stratum. Strata have equal numbers of expected events."""
    stratum_count = np.clip(event_count // EVENTS_PER_STRATUM, 1, MAX_STRATA)
    probabilities = np.arange(1, stratum_count) / stratum_count
    return np.digitize(risk, np.quantile(risk, probabilities, weights=risk, method="inverted_cdf"))


def _estimate_share(values: BoolArray, mask: BoolArray, strata: IntArray) -> FloatArray:
    """Return, for each case, the share of true `values` within `mask` in its stratum.

    One pseudo-observation at the overall share keeps every result between 0 and 1, exclusive.
    """
    overall_share = (values[mask].sum() + 0.5) / (mask.sum() + 1)
    shares = (np.bincount(strata, values & mask) + overall_share) / (np.bincount(strata, mask) + 1)
    return shares[strata]
