"""Renders the files of an edition: each report as HTML, PDF, XLSX and CSV."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, time
from functools import partial
from pathlib import Path

from monitoring.documents import spreadsheets
from monitoring.documents.blocks import Report
from monitoring.documents.html import render_html
from monitoring.documents.pdf import render_pdf
from monitoring.domain.progress import ProgressCallback
from monitoring.reports.hospital import HospitalReportBuilder
from monitoring.reports.national import NationalReportBuilder
from monitoring.reports.paths import NATIONAL_STEM, PUBLIC_STEM, get_hospital_stem
from monitoring.reports.public import build_public_report
from monitoring.reports.report_data import ReportData
from monitoring.reports.sections import create_sections

MAX_PAGE_BYTES = 500_000  # small enough to email
ROW_LIMITS = (1000, 500, 240, 120, 60, 20)


def render_edition_files(
    report_data: ReportData, progress: ProgressCallback
) -> Iterator[tuple[Path, bytes]]:
    """Yield (path relative to the edition directory, content) for each file."""
    sections = create_sections(report_data)
    hospital_builder = HospitalReportBuilder(report_data, sections)
    builders: list[tuple[Path, Callable[[], Report]]] = [
        (
            NATIONAL_STEM,
            lambda: _build_within_size_limit(
                NationalReportBuilder(report_data, sections).build_report
            ),
        ),
        (PUBLIC_STEM, lambda: _build_within_size_limit(partial(build_public_report, report_data))),
        *(
            (get_hospital_stem(code), partial(hospital_builder.build_report, code))
            for code in report_data.hospitals
        ),
    ]
    timestamp = datetime.combine(report_data.run.as_of, time(), UTC)
    for stem, build_report in progress(builders, "Writing reports"):
        yield from render_report_files(
            build_report(), stem, timestamp, include_pdf=report_data.settings.reports.pdf
        )


def render_report_files(
    report: Report, stem: Path, timestamp: datetime, *, include_pdf: bool
) -> Iterator[tuple[Path, bytes]]:
    """Yield (path, content) for `report`'s downloads, and then for its page."""
    link_texts = {}
    for suffix, link_text, content in _render_downloads(report, timestamp, include_pdf=include_pdf):
        link_texts[stem.name + suffix] = link_text
        yield stem.with_name(stem.name + suffix), content
    yield stem.with_name(f"{stem.name}.html"), render_html(report, link_texts)


def _render_downloads(
    report: Report, timestamp: datetime, *, include_pdf: bool
) -> Iterator[tuple[str, str, bytes]]:
    """Yield (file name suffix, link text, content) for each file that the HTML page links to."""
    if include_pdf:
        yield ".pdf", "This report (PDF)", render_pdf(report, timestamp)
    if report.tables:
        yield ".xlsx", "Every table (XLSX)", spreadsheets.encode_xlsx(report.tables)
    for name, table in report.tables.items():
        yield f"-{name}.csv", f"{name} (CSV)", spreadsheets.encode_csv(table)


def _build_within_size_limit(build_report: Callable[[int], Report]) -> Report:
    """Build the report with the largest of ROW_LIMITS that fits in MAX_PAGE_BYTES.

    The download tables always include every hospital.
    """
    max_bytes = MAX_PAGE_BYTES - 5_000  # reserved for the download links
    for max_rows in ROW_LIMITS:
        report = build_report(max_rows)
        if len(render_html(report)) < max_bytes:
            break
    return report
