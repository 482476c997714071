"""Stored results of comparing updates with the live version on held-out cases."""

from datetime import date
from typing import NamedTuple

from monitoring.domain.config_files import StrictModel

LIVE_VERSION_NAME = "live version"


class GainInterval(NamedTuple):
    value: float
    low: float
    high: float


class CandidateResult(StrictModel):
    name: str
    gain: GainInterval | None = None  # live loss minus this model's loss, per 1,000 cases
    figures: dict[str, float | None]  # metric name: value
    objections: tuple[str, ...] = ()  # one message per failed guard
    verdict: str = ""


class GroupCalibration(StrictModel):
    group: str
    cases: int
    live: float  # O/E
    update: float


class ParityRatios(StrictModel):
    """Fairness ratios as (live, update), at thresholds that flag equal shares of cases."""

    variable: str
    demographic_parity: tuple[float | None, float | None]
    equalised_odds: tuple[float | None, float | None]


class ModelComparison(StrictModel):
    first_day: date
    last_day: date
    cases: int
    events: int
    confidence: float
    contenders: tuple[CandidateResult, ...]  # the live version, then updates, simplest first
    chosen: str | None  # None if nothing is better than the live version
    groups: tuple[GroupCalibration, ...]  # for `chosen`, or else the highest-gain update
    parity: tuple[ParityRatios, ...]
    notes: tuple[str, ...] = ()

    def get_result(self, name: str | None) -> CandidateResult:
        return next(result for result in self.contenders if result.name == name)
