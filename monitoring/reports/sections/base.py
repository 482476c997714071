"""The base class of a section of the national report, the hospital reports, or both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from monitoring.documents.array_table import AnyTable
from monitoring.documents.blocks import Block
from monitoring.reports.report_data import ReportData


@dataclass(frozen=True)
class SectionContent:
    title: str
    blocks: Sequence[Block]
    tables: Mapping[str, AnyTable] = field(default_factory=dict)  # exported as CSV and XLSX
    summary: Sequence[Block] = ()  # for the first page of a hospital that has no verdict


class ReportSection:
    """One instance serves a whole edition, so it can cache data that all hospitals share."""

    order: ClassVar[int] = 50  # sections follow the results, in ascending `order`

    def __init__(self, report_data: ReportData) -> None:
        self.report_data = report_data

    def build_national_content(self) -> SectionContent | None:
        return None

    def build_hospital_content(self, code: str) -> SectionContent | None:
        """Return the content for hospital `code`, which must name no other hospital."""
        return None
