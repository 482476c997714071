"""Validates arguments and converts them to arrays. The kernels do no validation."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from monitoring.domain.errors import InputError

MAX_RESAMPLES = 100_000


def validate_numbers(
    values: ArrayLike, label: str, expected_length: int | None = None
) -> np.ndarray:
    try:
        # Copy if read-only: numba would compile a second specialisation for a read-only array.
        array = np.require(values, np.float64, ["C", "W", "E"])
    except TypeError, ValueError:
        raise InputError(f"The {label} must all be numbers, with none missing.") from None
    if array.ndim != 1:
        raise InputError(f"The {label} must be a flat list, with one for each case.")
    if expected_length is not None and len(array) != expected_length:
        raise InputError(
            f"There are {expected_length:,} cases but {len(array):,} {label}. Give one for each."
        )
    if missing_count := np.count_nonzero(~np.isfinite(array)):
        raise InputError(
            f"{missing_count:,} of the {label} are missing or infinite. Leave those cases out."
        )
    return array


def validate_binary_inputs(outcome: ArrayLike, risk: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    y = validate_numbers(outcome, "outcomes")
    p = validate_numbers(risk, "risks", len(y))
    if np.any((y != 0) & (y != 1)):
        raise InputError("Outcomes must be 0 or 1. Recode them so that 1 means the event.")
    if np.any((p < 0) | (p > 1)):
        raise InputError(
            "Risks must lie between 0 and 1. Divide percentages by 100, and calibrate point scores."
        )
    return y.astype(np.uint8), p


def validate_duration_inputs(
    observed: ArrayLike, predicted: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    observed_values = validate_numbers(observed, "observed durations")
    if np.any(observed_values < 0):
        raise InputError("Observed durations cannot be negative. Correct or leave out those cases.")
    return observed_values, validate_numbers(predicted, "predicted durations", len(observed_values))


def validate_group_codes(group: ArrayLike, n_groups: int, expected_length: int) -> np.ndarray:
    values = validate_numbers(group, "group codes", expected_length)
    # NumPy sorts 8- and 16-bit integers in linear time.
    with np.errstate(invalid="ignore"):
        codes = values.astype(np.min_scalar_type(n_groups))
    if np.any(codes != values) or np.any(codes >= n_groups):
        raise InputError(f"Group codes must be whole numbers from 0 to {n_groups - 1}.")
    return codes


def validate_metric_names(
    metrics: Sequence[str] | None, supported_metrics: Sequence[str]
) -> tuple[str, ...]:
    if metrics is None:
        return tuple(supported_metrics)
    names = (metrics,) if isinstance(metrics, str) else tuple(metrics)
    unknown_names = [name for name in names if name not in supported_metrics]
    if unknown_names or not names:
        message = (
            f"There is no metric {unknown_names[0]!r} here"
            if unknown_names
            else "No metric was named"
        )
        raise InputError(f"{message}. Choose from {', '.join(supported_metrics)}.")
    return names


def validate_threshold(value: float | None) -> float:
    """Validate `value`. None becomes NaN, which selects the best-F1 threshold."""
    if value is None:
        return np.nan
    if not 0 <= value <= 1:
        raise InputError("The threshold is a risk between 0 and 1: write 10% as 0.1.")
    return float(value)


def validate_bootstrap_options(bootstrap: int, seed: int) -> None:
    if not 0 <= bootstrap <= MAX_RESAMPLES:
        raise InputError(f"The number of resamples must be from 0 to {MAX_RESAMPLES:,}.")
    if seed < 0:
        raise InputError("The seed cannot be negative.")
