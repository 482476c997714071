"""Runs the monitors on a cohort, stage by stage, each within its share of the budget."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from monitoring.domain.cohort import Cohort
from monitoring.domain.drift import DriftResult
from monitoring.domain.findings import Finding, IncidentKey
from monitoring.domain.findings.discovery import import_monitor_modules
from monitoring.domain.outcome_series import OutcomeSeries
from monitoring.domain.settings import Settings
from monitoring.surveillance.complications.chart import CombinedChart
from monitoring.surveillance.data.aggregates import MonthlyAggregator
from monitoring.surveillance.hospitals.series import build_outcome_series
from monitoring.surveillance.hospitals.standings import STANDING_COLUMNS, Standings
from monitoring.surveillance.monitor import Monitor, MonitorContext, Restarts, Stage
from monitoring.surveillance.surgeons.standings import SurgeonStandings

ALL_STAGES = frozenset(Stage)
OUTCOME_STAGES = ALL_STAGES - {Stage.DATA, Stage.CASE_MIX, Stage.SURGEONS}


@dataclass(frozen=True)
class Assessment:
    findings: list[Finding]
    standings_by_outcome: Sequence[Standings]
    surgeon_standings: Sequence[SurgeonStandings]
    incident_notes: Mapping[IncidentKey, str]
    combined_charts: Mapping[str, CombinedChart]

    @cached_property
    def standings(self) -> pd.DataFrame:
        """One row per hospital and binary outcome that has a benchmark."""
        frames = [
            pd.DataFrame(outcome_standings.get_columns(), copy=False)
            for outcome_standings in self.standings_by_outcome
        ]
        if len(frames) > 1:
            return pd.concat(frames, ignore_index=True)
        return frames[0] if frames else pd.DataFrame(columns=STANDING_COLUMNS)

    def build_series(self) -> dict[str, OutcomeSeries]:
        """Return the chart series of each outcome in `standings`."""
        comparisons = (standings.comparison for standings in self.standings_by_outcome)
        series = {item.outcome: build_outcome_series(item) for item in comparisons}
        return series | {
            name: chart.add_to_series(series[name]) for name, chart in self.combined_charts.items()
        }


class Surveillance:
    """Runs the monitors. Reusing an instance across a replay is faster, with equal results."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._aggregator = MonthlyAggregator()
        self._monitors: list[Monitor] = sorted(
            (module.MONITOR() for module in import_monitor_modules()),
            key=lambda monitor: monitor.stage,
        )

    def assess_cohort(
        self,
        cohort: Cohort,
        restarts: Restarts | None = None,
        open_findings: Sequence[Finding] = (),
        drift: DriftResult | None = None,
        stages: Collection[Stage] = ALL_STAGES,
    ) -> Assessment:
        """Run the monitors of `stages`. `MonitorContext` describes the other optional arguments.

        A monitor that is left out keeps its share of the budget.
        """
        context = MonitorContext(
            cohort, self.settings, restarts or {}, open_findings, self._aggregator, drift=drift
        )
        return self._run_monitors(context, stages)

    def assess_outcomes(
        self,
        cohort: Cohort,
        data_findings: Sequence[Finding] = (),
        restarts: Restarts | None = None,
        open_findings: Sequence[Finding] = (),
    ) -> Assessment:
        """Skip the data, case-mix and surgeon stages, and take `data_findings` as given."""
        context = MonitorContext(
            cohort, self.settings, restarts or {}, open_findings, self._aggregator
        )
        context.findings_by_stage[Stage.DATA] += data_findings
        return self._run_monitors(context, OUTCOME_STAGES)

    def _run_monitors(self, context: MonitorContext, stages: Collection[Stage]) -> Assessment:
        for monitor in self._monitors:
            if monitor.stage in stages:
                allowance = monitor.budget_share.compute_allowance(
                    context.cohort, self.settings.surveillance
                )
                findings = list(monitor.detect_findings(context, allowance))
                context.findings_by_stage[monitor.stage] += findings
        return Assessment(
            context.get_findings(),
            context.standings,
            context.surgeon_standings,
            context.incident_notes,
            context.combined_charts,
        )
