"""The simulated registries and random numbers that the sections share."""

from functools import cached_property

import numpy as np

from benchmarks import registries
from monitoring.metrics.intervals import proportion_interval
from monitoring.surveillance.simulation import MonitoringSimulation

type TableRow = tuple[str, str]


class Trials:
    def __init__(self, seed: int, scale: float) -> None:
        self.seed, self.scale, self.rng = seed, scale, np.random.default_rng(seed)

    @cached_property
    def national(self) -> MonitoringSimulation:
        """42 hospitals whose benchmark predicts the true risks, monitored for five years."""
        return registries.build_true_risk_trial(self.seed)

    def get_runs(self, run_count: int) -> range:
        return range(max(1, round(run_count * self.scale)))


def describe_share(count: int, total: int) -> str:
    low, high = proportion_interval(count, total)
    return f"{count} of {total} ({low:.0%} to {high:.0%})"
