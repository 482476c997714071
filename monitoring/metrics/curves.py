"""The points of calibration plots and decision curves."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from monitoring.domain.errors import InputError
from monitoring.metrics import validation
from monitoring.metrics.intervals import proportion_interval

if TYPE_CHECKING:
    import pandas as pd


def calibration_curve(outcome: ArrayLike, risk: ArrayLike, bins: int = 10) -> pd.DataFrame:
    """Return `predicted, observed, low, high, n, events` for each quantile bin of `risk`.

    Equal risks share a bin, so there may be fewer rows than `bins`.
    """
    import pandas as pd

    y, p = validation.validate_binary_inputs(outcome, risk)
    if bins < 1:
        raise InputError("A calibration curve needs at least one bin.")
    edges = np.quantile(p, np.arange(1, bins) / bins) if len(p) else p
    _, bin_index, n = np.unique(edges.searchsorted(p), return_inverse=True, return_counts=True)
    events = np.bincount(bin_index, y).astype(int)
    low, high = proportion_interval(events, n)
    rates = {"predicted": np.bincount(bin_index, p) / n, "observed": events / n}
    return pd.DataFrame({**rates, "low": low, "high": high, "n": n, "events": events})


@np.errstate(invalid="ignore")
def decision_curve(outcome: ArrayLike, risk: ArrayLike, thresholds: ArrayLike) -> pd.DataFrame:
    """Return the net benefit of treating cases with `risk` at or above each threshold.

    The columns are `threshold, tp_rate, fp_rate, net_benefit, net_benefit_treat_all`.
    """
    import pandas as pd

    y, p = validation.validate_binary_inputs(outcome, risk)
    threshold_values = validation.validate_numbers(thresholds, "thresholds")
    if np.any((threshold_values < 0) | (threshold_values >= 1)):
        raise InputError("Thresholds are risks from 0 up to, but not including, 1.")
    events, non_events = np.sort(p[y == 1]), np.sort(p[y == 0])
    tp, fp = (
        (len(class_risks) - class_risks.searchsorted(threshold_values)) / len(y)
        for class_risks in (events, non_events)
    )
    odds = threshold_values / (1 - threshold_values)
    return pd.DataFrame(
        {
            "threshold": threshold_values,
            "tp_rate": tp,
            "fp_rate": fp,
            "net_benefit": tp - fp * odds,
            "net_benefit_treat_all": (len(events) - len(non_events) * odds) / len(y),
        }
    )
