"""Group fairness metrics at a risk threshold."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from monitoring.domain.errors import InputError
from monitoring.metrics import validation


@dataclass(frozen=True)
class Fairness:
    """Ratios of the lowest group rate to the highest; 1 is parity.

    An undefined ratio is None, with the reason in `note`.
    """

    demographic_parity_ratio: float | None
    equalised_odds_ratio: float | None
    note: str = ""


def fairness(outcome: ArrayLike, risk: ArrayLike, group: ArrayLike, threshold: float) -> Fairness:
    """Return the demographic parity and equalised odds ratios at `threshold`.

    The first compares the shares flagged. The second is the lower of the true and false positive
    rate ratios. `group` may hold any labels; cases with a missing label are excluded.
    """
    import pandas as pd

    y, p = validation.validate_binary_inputs(outcome, risk)
    codes, labels = pd.factorize(pd.Series(group))
    if len(codes) != len(y):
        raise InputError(
            f"There are {len(y):,} cases but {len(codes):,} groups. Give one for each."
        )
    if len(labels) < 2:
        return Fairness(None, None, "fewer than two groups")
    is_flagged, has_group = p >= validation.validate_threshold(threshold), codes >= 0
    if not is_flagged[has_group].any():
        return Fairness(None, None, "no risk reaches the threshold")

    def compute_flag_rates(mask: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            n = np.bincount(codes[mask], minlength=len(labels))
            return np.bincount(codes[mask], is_flagged[mask], len(labels)) / n

    parity_ratio = _compute_min_max_ratio(compute_flag_rates(has_group))
    true_positive_rates = compute_flag_rates(has_group & (y == 1))
    false_positive_rates = compute_flag_rates(has_group & (y == 0))
    if np.isnan(true_positive_rates + false_positive_rates).any():
        return Fairness(parity_ratio, None, "a group has no events, or nothing else")
    return Fairness(
        parity_ratio,
        min(
            _compute_min_max_ratio(true_positive_rates),
            _compute_min_max_ratio(false_positive_rates),
        ),
    )


def _compute_min_max_ratio(rates: np.ndarray) -> float:
    return float(rates.min() / rates.max()) if rates.any() else 1.0
