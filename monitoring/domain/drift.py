"""The result of comparing each hospital's latest months with the reference period."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from monitoring.domain.cohort import BoolArray, FloatArray, IntArray
from monitoring.domain.dictionary import Dictionary, Field

# Of stored values. It hides rounding differences between a replay and a live run.
DECIMALS = 6
MAX_JS_DISTANCE = float(np.sqrt(np.log(2)))  # between two categories with no level in common


class DriftNote(IntEnum):
    """Why a variable has no distance."""

    NONE = 0
    TOO_FEW_VALUES = 1
    NEW = 2
    NO_LONGER_COLLECTED = 3

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ") if self else ""


class Distances(NamedTuple):
    """Sample distances, which are positive even if both periods have the same distribution."""

    value: FloatArray
    sampling_error: FloatArray  # the typical value when nothing has changed
    standard_error: FloatArray

    @property
    def corrected_value(self) -> FloatArray:
        """`value` without the sampling error, which adds to the true distance in quadrature."""
        return self._remove_sampling_error(self.value)

    def compute_interval(self, z: float) -> tuple[FloatArray, FloatArray]:
        """Return limits for the true distance, `z` standard errors wide on each side."""
        half_width = z * self.standard_error
        return (
            self._remove_sampling_error(self.value - half_width),
            self._remove_sampling_error(self.value + half_width),
        )

    def _remove_sampling_error(self, value: FloatArray) -> FloatArray:
        return np.sqrt(np.maximum(np.maximum(value, 0) ** 2 - self.sampling_error**2, 0))


@dataclass(frozen=True)
class DriftResult:
    """Drift on one as-of date. An undefined value is NaN."""

    months: range  # the window
    hospitals: Sequence[str]  # those with cases in the window, then "" for the country
    variables: Sequence[str]
    methods: Sequence[str]  # the display name of each variable's distance

    # By hospital.
    case_counts: IntArray
    has_national_reference: BoolArray
    overall: Distances  # of all inputs together

    # By hospital and variable.
    value_counts: IntArray
    distances: Distances
    effects: FloatArray  # the relative change in mean predicted risk
    notes: IntArray  # `DriftNote` values


def get_prediction_variable(model: str) -> str:
    """Return the variable name under which the drift of `model`'s predictions is stored."""
    return f"prediction: {model}"


def get_comparable_fields(dictionary: Dictionary) -> dict[str, Field]:
    """Return the variables whose drift is measured: those that can be a model's input."""
    return {name: field for name, field in dictionary.variables.items() if field.phase != "post"}
