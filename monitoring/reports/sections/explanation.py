"""Where the excess lies, for a hospital with an alarm or a watch."""

import pandas as pd

from monitoring.documents.blocks import Block, Text
from monitoring.domain.errors import InputError
from monitoring.domain.findings import FindingKind, Verdict
from monitoring.reports import components
from monitoring.reports.explanations import build_explanation_blocks, select_disclosable_parts
from monitoring.reports.sections.base import ReportSection, SectionContent
from monitoring.surveillance.analysis.explanation import explain_excess


class ExplanationSection(ReportSection):
    order = 10

    def build_hospital_content(self, code: str) -> SectionContent | None:
        report_data, tables = self.report_data, {}
        blocks: list[Block] = []
        start_by_outcome = {
            incident.outcome: incident.since
            for incident in report_data.incidents
            if incident.hospital == code and incident.kind == FindingKind.WORSE_OUTCOMES
        }
        for outcome in report_data.outcomes:
            row = outcome.standing_by_hospital.get(code)
            has_signal = row and row.verdict in (Verdict.ALARM, Verdict.WATCH)
            if not row or not (has_signal or outcome.name in start_by_outcome):
                continue
            cases = report_data.get_period_cases(outcome)
            since = start_by_outcome.get(outcome.name) if pd.isna(row.since) else row.since.date()
            try:
                explanation = explain_excess(cases, code, since=since)
            except InputError:  # the hospital has no outcome in the period
                continue
            if len(report_data.outcomes) > 1:
                blocks.append(Text(outcome.label, "heading"))
            blocks += build_explanation_blocks(explanation)
            tables[outcome.name] = select_disclosable_parts(explanation)
        if not tables:
            return None
        table = components.concat_tables(tables, "outcome")
        return SectionContent("Where the excess lies", blocks, {"explanation": table})
