"""Converts an annual false-alarm budget to significance limits for one monthly test."""

from dataclasses import dataclass

from scipy.special import ndtri

from monitoring.domain.findings import Severity

# The false-signal rate of a watch, as a multiple of that of an alarm.
WATCH_P_FACTOR = 10
# Testing every start month multiplies the false-signal rate by about this factor.
SCAN_MULTIPLICITY = 3
MAX_ALARM_P = 1e-3  # however large the budget

EPSILON = 1e-9  # the floor of a denominator
MIN_EXPOSURE = 1e-6  # a smaller sum of cases or risks is rounding error


@dataclass(frozen=True)
class ControlLimits:
    """The p-values and two-sided z-scores at which a test raises an alarm or a watch."""

    alarm_p: float

    @classmethod
    def from_budget(cls, alarms_per_year: float, test_count: int) -> ControlLimits:
        return cls(min(alarms_per_year / (12 * max(test_count, 1)), MAX_ALARM_P))

    @property
    def watch_p(self) -> float:
        return self.alarm_p * WATCH_P_FACTOR

    @property
    def alarm_z(self) -> float:
        return float(-ndtri(self.alarm_p / 2))

    @property
    def watch_z(self) -> float:
        return float(-ndtri(self.watch_p / 2))

    def get_severity(self, z: float) -> Severity:
        return Severity.ALARM if z >= self.alarm_z else Severity.WATCH
