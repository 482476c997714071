"""The protocol of the monitors in `monitors/`, and the context in which they run."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from enum import IntEnum, auto
from functools import cached_property
from typing import Protocol

from monitoring.domain.cohort import Cohort
from monitoring.domain.drift import DriftResult
from monitoring.domain.findings import Finding, IncidentKey, Severity
from monitoring.domain.settings import Settings
from monitoring.surveillance.budget import BudgetShare
from monitoring.surveillance.complications.chart import CombinedChart
from monitoring.surveillance.data.aggregates import MonthlyAggregates, MonthlyAggregator
from monitoring.surveillance.hospitals.standings import Standings
from monitoring.surveillance.surgeons.standings import SurgeonStandings

type Restarts = Mapping[IncidentKey, date]


class Stage(IntEnum):
    """The order in which monitors run. Each stage takes the earlier ones' findings into account."""

    DATA = auto()
    LOCAL_FIT = auto()  # a model's fit at one hospital, which qualifies that hospital's verdict
    OUTCOMES = auto()
    COMPLICATIONS = auto()
    NATIONAL_FIT = auto()
    THRESHOLDS = auto()
    CASE_MIX = auto()
    SURGEONS = auto()
    REVIEW = auto()  # of the open incidents, against the current data


@dataclass
class MonitorContext:
    """The inputs of one assessment, and the results of the monitors that have run so far."""

    cohort: Cohort
    settings: Settings
    # The date on which each key's alarm was last resolved. Earlier evidence is ignored.
    restarts: Restarts = field(default_factory=dict)
    # The findings of the open incidents, for a monitor that checks whether their cause still holds.
    open_findings: Sequence[Finding] = ()
    aggregator: MonthlyAggregator = field(default_factory=MonthlyAggregator)
    drift: DriftResult | None = None  # None if there is no reference period to compare with
    findings_by_stage: dict[Stage, list[Finding]] = field(default_factory=lambda: defaultdict(list))
    standings: list[Standings] = field(default_factory=list)  # one per compared outcome
    surgeon_standings: list[SurgeonStandings] = field(default_factory=list)
    # The chart of events and complications together, for each outcome that declares some.
    combined_charts: dict[str, CombinedChart] = field(default_factory=dict)
    # For an open incident's history and summary: how the data behind it have changed.
    incident_notes: dict[IncidentKey, str] = field(default_factory=dict)

    @cached_property
    def aggregates(self) -> MonthlyAggregates:
        return self.aggregator.aggregate_cohort(self.cohort)

    def get_findings(self, before: Stage | None = None) -> list[Finding]:
        """Return one finding per incident key, from the stages that precede `before`, or from all.

        A later finding revises an earlier one, except that a watch never replaces an alarm.
        """
        findings_by_key: dict[IncidentKey, Finding] = {}
        for stage in Stage:
            if stage == before:
                break
            for finding in self.findings_by_stage[stage]:
                previous = findings_by_key.get(finding.incident_key, finding)
                if finding.severity == Severity.ALARM or previous.severity == Severity.WATCH:
                    findings_by_key[finding.incident_key] = finding
        return list(findings_by_key.values())


class Monitor(Protocol):
    """A detector, constructed without arguments once per replay. It never reads the database.

    An instance may cache between cohorts, provided that its findings are unaffected.
    """

    stage: Stage
    budget_share: BudgetShare

    def detect_findings(self, context: MonitorContext, alarms_per_year: float) -> Iterable[Finding]:
        """Return the findings for `context.cohort`, within `alarms_per_year` false alarms."""
