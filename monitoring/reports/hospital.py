"""A hospital's report, for its quality lead. It names no other hospital."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from monitoring.documents.array_table import AnyTable, ArrayTable
from monitoring.documents.blocks import (
    Block,
    Figures,
    Report,
    Section,
    Stat,
    Stats,
    Table,
    Text,
    truncate_table,
)
from monitoring.documents.formatters import format_count, format_number
from monitoring.domain.findings import Verdict
from monitoring.reports import components, labels
from monitoring.reports.hospital_outcome import HospitalOutcomeBuilder, SharedOutcomeData
from monitoring.reports.report_data import ReportData
from monitoring.reports.sections.base import ReportSection
from monitoring.reports.verdicts import build_verdict_banner
from monitoring.store.alerts import Incident


class HospitalReportBuilder:
    """Builds hospital reports, computing their shared data once."""

    def __init__(self, report_data: ReportData, sections: Sequence[ReportSection]) -> None:
        self.sections = sections
        self.report_data = report_data
        self.shared_outcome_data = [
            SharedOutcomeData(report_data, outcome) for outcome in report_data.outcomes
        ]
        self.incidents: dict[str, list[Incident]] = defaultdict(list)
        for incident in components.sort_by_severity(report_data.incidents):
            self.incidents[incident.hospital].append(incident)

    def build_report(self, code: str) -> Report:
        report_data = self.report_data
        outcome_builders = [
            HospitalOutcomeBuilder(shared_data, code)
            for shared_data in self.shared_outcome_data
            if code in shared_data.outcome.standing_by_hospital
        ]
        outcome_builders.sort(
            key=lambda builder: labels.VERDICTS_BY_SEVERITY.index(builder.standing.verdict)
        )
        sections = [
            Section("Open incidents", self._build_incident_blocks(code)),
            *(
                builder.build_section(
                    is_primary=builder is outcome_builders[0],
                    is_only_outcome=len(outcome_builders) == 1,
                )
                for builder in outcome_builders
            ),
        ]
        tables: dict[str, AnyTable] = {
            "results": ArrayTable.concat([builder.results for builder in outcome_builders]),
            "months": components.convert_months_to_iso(
                ArrayTable.concat([builder.periods for builder in outcome_builders])
            ),
            "model-fit": pd.DataFrame(
                [row for builder in outcome_builders for row in builder.build_fit_rows()]
            ),
        }
        other_results: list[Block] = []
        for section in self.sections:
            if content := section.build_hospital_content(code):
                sections.append(Section(content.title, content.blocks))
                tables |= content.tables
                other_results += content.summary
        title = report_data.get_hospital_name(code)
        summary_blocks = self._build_summary(code, outcome_builders, other_results)
        return report_data.assemble_report(
            title, "Confidential hospital report", summary_blocks, sections, tables
        )

    def _build_summary(
        self, code: str, outcome_builders: list[HospitalOutcomeBuilder], other_results: list[Block]
    ) -> list[Block]:
        alarms = [incident for incident in self.incidents[code] if incident.alarmed]
        if other_results and not self.report_data.outcomes:
            notices = [Text(f"Open alarm: {alarm.summary}", "warning") for alarm in alarms]
            return [*notices, Text(labels.NO_VERDICTS_NOTE), *other_results]
        if not outcome_builders:
            no_data_reason = "No recent case here has both an outcome and a predicted risk."
            return [build_verdict_banner(Verdict.TOO_FEW, no_data_reason, "", alarms)]
        row, outcome = outcome_builders[0].standing, outcome_builders[0].outcome
        reason = row.reason if len(outcome_builders) == 1 else f"{outcome.label}. {row.reason}"
        blocks: list[Block] = [
            build_verdict_banner(row.verdict, reason, outcome.event_label, alarms),
            _build_stats(outcome_builders[0]),
        ]
        if len(outcome_builders) > 1:
            rows = [
                [builder.outcome.label, *components.build_result_cells(builder.standing)]
                for builder in outcome_builders
            ]
            return [
                *blocks,
                Table("Every outcome", ["Outcome", *components.RESULT_COLUMNS], "wtnnnn", rows),
            ]
        return [*blocks, Figures(outcome_builders[0].figures.build_primary_figures())]

    def _build_incident_blocks(self, code: str) -> list[Block]:
        rows = [components.build_incident_cells(incident) for incident in self.incidents[code]]
        table = Table("Raised about this hospital", ["Level", "What was seen"], "tw", rows)
        return truncate_table(table, 50, "The rest are in the portal.")


def _build_stats(builder: HospitalOutcomeBuilder) -> Stats:
    row, event_label = builder.standing, builder.outcome.event_label
    interval_text = (
        f"95% interval {format_number(row.oe_low)} to {format_number(row.oe_high)}"
        if row.n
        else "no cases"
    )
    missing_note = components.format_pending_count(row.pending)
    if row.missing:
        ratio_bounds = (
            format_number(row.oe_missing_as_none),
            format_number(row.oe_missing_as_events),
        )
        missing_note = (
            f"the ratio is {ratio_bounds[0]} if none were {event_label}, "
            f"{ratio_bounds[1]} if all were, {missing_note}"
        )
    return Stats(
        f"{builder.outcome.label}, over the whole of {builder.outcome.period_label}",
        [
            Stat(
                f"Observed {event_label}",
                format_count(row.observed),
                f"in {labels.format_quantity(row.n, 'case')}",
            ),
            Stat(
                f"Expected {event_label}", format_number(row.expected, 1), "for patients like yours"
            ),
            Stat("Observed ÷ expected", format_number(row.oe), interval_text),
            Stat("Outcomes missing", format_count(row.missing), missing_note),
        ],
    )
