"""Conditions that remove deaths or cases from an export, though no risk has changed."""

from dataclasses import dataclass

import numpy as np

from monitoring.domain.findings import Cause
from monitoring.domain.months import get_month
from monitoring.domain.reporting_delay import TYPICAL_LATE_SHARES
from monitoring.simulator.faults import DroppedRowsFault, Rng, UnreportedDeaths
from monitoring.simulator.population import Population
from monitoring.simulator.schedule import Schedule


@dataclass(frozen=True, kw_only=True)
class LateDeaths(UnreportedDeaths):
    """Some deaths of the last three months, to `end` or the registry's end, have yet to arrive.

    `share` multiplies TYPICAL_LATE_SHARES.
    """

    as_alive: bool = True

    def select_misreported_rows(self, schedule: Schedule, rng: Rng) -> np.ndarray:
        months = schedule.day.astype("datetime64[M]").astype(int)
        ages = get_month(self.end or schedule.end) - months
        late_shares = np.append(TYPICAL_LATE_SHARES, 0).take(ages, mode="clip")
        return self.select_rows(schedule) & (rng.random(len(ages)) < late_shares)

    def describe_effect(self) -> str:
        shares = ", ".join(f"{share * self.share:.0%}" for share in TYPICAL_LATE_SHARES[::-1])
        return f"{shares} of the last three months' {self.subject} events not yet reported"


@dataclass(frozen=True, kw_only=True)
class CaseSelection(DroppedRowsFault):
    """The `share` of patients with the highest risk of death are not operated on."""

    cause = Cause.CASE_MIX
    subject: str = "case selection"
    share: float = 0.15

    def select_dropped_rows(self, population: Population, rng: Rng) -> np.ndarray:
        rows = self.select_rows(population.schedule)
        log_odds = population.outcomes["death"].linear_predictor
        return rows & (log_odds > np.quantile(log_odds[rows], 1 - self.share))

    def describe_effect(self) -> str:
        return f"The riskiest {self.share:.0%} of patients declined"
