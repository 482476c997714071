"""A fault in how closely outcomes follow risk."""

from dataclasses import dataclass

import numpy as np

from monitoring.domain.errors import InputError
from monitoring.domain.findings import Cause
from monitoring.simulator.faults import OddsFault
from monitoring.simulator.population import Population


@dataclass(frozen=True, kw_only=True)
class FlatRisk(OddsFault):
    """Multiplies the calibration slope by `slope`. At 0, outcomes are unrelated to predicted risk.

    The expected total is unchanged, unless `ratio` multiplies the odds as well.
    """

    cause = Cause.MODEL
    ratio: float = 1.0
    slope: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.slope <= 2:
            raise InputError("a fault's slope must be from 0 to 2: write 0 for no relation to risk")

    def compute_shift(self, population: Population, linear_predictor: np.ndarray) -> np.ndarray:
        rows, outcome = self.select_rows(population.schedule), population.outcomes[self.outcome]
        offset = outcome.solve_offset(
            self.slope * linear_predictor[rows], outcome.compute_mean(linear_predictor[rows]).mean()
        )
        return rows * ((self.slope - 1) * linear_predictor + offset + np.log(self.ratio))

    def describe_effect(self) -> str:
        return f"Calibration slope of {self.outcome.replace('_', ' ')} × {self.slope:g}"
