"""The annual report and its public edition, built only from a review's stored rows."""

from datetime import UTC
from pathlib import Path

import numpy as np
import pandas as pd

from monitoring.documents.blocks import Block, Bullets, Cell, Figures, Report, Section, Table, Text
from monitoring.documents.charts.outcomes import plot_funnel_limits
from monitoring.documents.charts.theme import BLUE, VERMILION
from monitoring.documents.formatters import (
    format_count,
    format_date,
    format_interval,
    format_number,
)
from monitoring.domain.cohort import FloatArray
from monitoring.domain.errors import InputError, Refusal
from monitoring.domain.files import write_atomically
from monitoring.domain.findings import Verdict
from monitoring.domain.settings.outliers import ReviewStage
from monitoring.domain.workspace import Workspace
from monitoring.outliers.letters import describe_result, format_limit
from monitoring.outliers.register import ReviewRecord, build_register_table, list_records
from monitoring.reports import components, disclosure, editions, public
from monitoring.reports.labels import capitalise_first
from monitoring.reports.rendering import render_report_files
from monitoring.store.database import Store
from monitoring.store.schema.outliers import ReviewResult
from monitoring.surveillance.hospitals import funnel

ANNUAL_STEM, PUBLIC_STEM = Path("annual"), Path("public", "public")
RESULT_TONES = {
    ReviewResult.ALARM: Verdict.ALARM,
    ReviewResult.NON_PARTICIPATION: Verdict.INCOMPLETE,
    ReviewResult.REPEAT_ALERT: Verdict.WATCH,
    ReviewResult.ALERT: Verdict.WATCH,
    ReviewResult.POSITIVE: Verdict.BETTER,
    ReviewResult.INCOMPLETE: Verdict.INCOMPLETE,
    ReviewResult.WITHIN: Verdict.AS_EXPECTED,
    ReviewResult.TOO_FEW: Verdict.TOO_FEW,
}
RESULT_NON_PARTICIPANT = "did not take part in full"
RESULT_NOT_CONFIRMED = "beyond the limit, but not confirmed on review"
PUBLIC_TONES = public.RESULT_TONES | {
    RESULT_NON_PARTICIPANT: Verdict.INCOMPLETE,
    RESULT_NOT_CONFIRMED: Verdict.WATCH,
}
SCOPE_NOTE = (
    "This review looks once at a closed period, under this audit’s own outlier policy. It is "
    "separate from the monthly monitoring, whose watches and alarms follow other rules."
)


def publish_reports(workspace: Workspace, record: ReviewRecord) -> Path:
    """Write a signed-off review's reports unless they exist, and return their directory."""
    directory = workspace.get_review_directory(record.review.id)
    with editions.hold_editions_lock(workspace):
        if not directory.exists():
            write_reports(record, directory, include_pdf=workspace.settings.reports.pdf)
    return directory


def publish_missing_reports(store: Store) -> None:
    """Write again the signed-off reports that an erasure deleted."""
    with store.begin_read() as db:
        records = list_records(db)
    for record in records:
        if record.review.is_signed_off:
            publish_reports(store.workspace, record)


def write_reports(record: ReviewRecord, output_directory: Path, *, include_pdf: bool) -> None:
    """Write both reports to `output_directory`, which must be new or empty."""
    review = record.review
    if not (review.closure and review.is_signed_off):
        raise Refusal(f"review {review.id} is {review.state}: reports exist only after sign-off")
    if output_directory.is_file() or any(output_directory.glob("*")):
        raise InputError(f"{output_directory} is in use: name a new or empty directory")
    output_directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    timestamp = review.closure.at.replace(tzinfo=UTC)
    reports = {ANNUAL_STEM: _build_annual_report(record), PUBLIC_STEM: _build_public_report(record)}
    with editions.stage_directory(output_directory) as staging_directory:
        for stem, report in reports.items():
            for path, content in render_report_files(
                report, stem, timestamp, include_pdf=include_pdf
            ):
                write_atomically(staging_directory / path, content)


def build_result_blocks(record: ReviewRecord) -> list[Block]:
    """Return the confidential funnel plot and table of every hospital."""
    results = record.analysis.results
    ranks = results["result"].map({result: rank for rank, result in enumerate(ReviewResult)})
    rows = [
        [
            row.name,
            Cell(
                capitalise_first(row.result), RESULT_TONES[row.result], order=int(ranks[row.Index])
            ),
            format_count(row.n),
            format_count(row.observed),
            format_number(row.expected, 1),
            format_interval(row.oe, row.oe_low, row.oe_high),
            format_count(row.missing + row.absent),
        ]
        for row in results.loc[ranks.sort_values(kind="stable").index].itertuples()
    ]
    columns = ["Hospital", "Result", *components.RESULT_COLUMNS[1:], "Cases unknown"]
    is_outlier = results["result"].map(lambda result: ReviewResult(result).is_outlier)
    return [
        *_build_funnel_blocks(record, results[~is_outlier], results[is_outlier]),
        Table(record.period_label, columns, "wtnnnnn", rows, sortable=True),
    ]


def build_public_table(record: ReviewRecord) -> pd.DataFrame:
    """Return the disclosure-controlled results. Only a confirmed outlier is called one."""
    results = record.analysis.results.reset_index()
    confirmed_codes = [
        code for code, entry in record.entries.items() if entry.stage == ReviewStage.CONFIRMED
    ]
    is_confirmed = results["hospital"].isin(confirmed_codes)
    is_high, is_low, is_non_participant = (
        results["result"] == result
        for result in (ReviewResult.ALARM, ReviewResult.POSITIVE, ReviewResult.NON_PARTICIPATION)
    )
    standings = results.assign(
        hospital=results["name"],
        funnel_band=np.select([is_high, is_low], [funnel.BANDS[-1], funnel.BANDS[0]], ""),
        is_reliable=results["is_reliable"] & (is_confirmed | ~is_low),
    )
    table = disclosure.apply_disclosure_control(standings, record.analysis.context.min_public_count)
    table.loc[is_high & ~is_confirmed & table["oe"].notna(), "result"] = RESULT_NOT_CONFIRMED
    table.loc[is_non_participant & is_confirmed, "result"] = RESULT_NON_PARTICIPANT
    return table.sort_values("hospital", key=public.get_natural_sort_keys)


def _build_annual_report(record: ReviewRecord) -> Report:
    policy, context = record.review.policy, record.analysis.context
    entry_rows = [
        [
            record.get_hospital_name(code),
            *map(capitalise_first, (entry.first_result, entry.result, entry.stage)),
            entry.last_event.note,
        ]
        for code, entry in record.entries.items()
    ]
    columns = ["Hospital", "First result", "Final result", "Decision", "Reason"]
    register_block: Block = Text("No hospital was an outlier.")
    if entry_rows:
        register_block = Table("Outliers and decisions", columns, "wtttw", entry_rows)
    definitions = [
        f"{capitalise_first(result)}. {describe_result(result, policy, context.event_label)}"
        for result in ReviewResult
    ]
    sections = [
        Section("", [Text(SCOPE_NOTE), register_block]),
        Section(context.outcome_label, build_result_blocks(record)),
        Section("The policy", [Bullets(definitions)]),
    ]
    tables = {
        "hospitals": record.analysis.results.reset_index(),
        "register": build_register_table([record]).drop(columns=["owner", "due", "overdue"]),
    }
    return _assemble_report(record, sections, tables, is_public=False)


def _build_public_report(record: ReviewRecord) -> Report:
    context, table = record.analysis.context, build_public_table(record)
    introduction = (
        "Each hospital’s results are set against what would be expected for its own patients. "
        "A ratio of 1 is exactly as expected, and most differences from 1 are chance. A result "
        "is called higher or lower than expected only beyond the "
        f"{format_limit(record.review.policy.alarm_limit)} limits, and after the hospital’s "
        "records have been checked. The figures cannot rank hospitals."
    )
    summary_blocks = [
        Text(SCOPE_NOTE),
        Text(introduction),
        public.build_disclosure_notice(context.min_public_count),
    ]
    blocks = [
        *_build_funnel_blocks(record, table, table[:0]),
        Text("The dots are drawn from rounded counts, so one may lie across a limit.", "note"),
        public.build_results_table(record.period_label, table, PUBLIC_TONES),
    ]
    sections = [Section("", summary_blocks), Section(context.outcome_label, blocks)]
    return _assemble_report(record, sections, {"hospitals": table}, is_public=True)


def _build_funnel_blocks(
    record: ReviewRecord, hospitals: pd.DataFrame, outliers: pd.DataFrame
) -> list[Block]:
    policy, context = record.review.policy, record.analysis.context
    hospitals, outliers = hospitals.dropna(subset="oe"), outliers.dropna(subset="oe")
    expected, ratios = pd.concat([hospitals, outliers])[["expected", "oe"]].to_numpy(float).T
    if not len(ratios):
        return []

    def compute_limits(grid: FloatArray) -> pd.DataFrame:
        limits = funnel.compute_limits(grid, context.tau2, policy.tail_probabilities)
        return pd.DataFrame(limits.T, columns=["low_998", "low_95", "high_95", "high_998"])

    limit_labels = format_limit(policy.alert_limit), format_limit(policy.alarm_limit)
    plot = plot_funnel_limits(expected, ratios, compute_limits, context.event_label, limit_labels)
    plot.add_points(hospitals["expected"].to_numpy(float), hospitals["oe"], "Hospital", BLUE, 7)
    plot.add_diamonds(outliers["expected"].to_numpy(float), outliers["oe"], "Outlier", VERMILION)
    caption = "Smaller hospitals, on the left, vary more by chance."
    if context.tau2:
        caption += " The limits are widened to allow for hospitals’ usual spread."
    return [Figures([components.build_figure("Funnel plot", plot, caption)])]


def _assemble_report(
    record: ReviewRecord,
    sections: list[Section],
    tables: dict[str, pd.DataFrame],
    *,
    is_public: bool,
) -> Report:
    context, closure = record.analysis.context, record.review.closure
    assert closure is not None
    audience = "Public edition" if is_public else "Confidential"
    if context.is_simulated:
        tables = {name: table.assign(data="simulated") for name, table in tables.items()}
    signature = f"Signed off on {format_date(closure.at.date())}"
    if not is_public:
        signature += f" by {closure.actor}"
    if context.omission_notice:
        # The notice has exact case counts, which the public edition must not disclose.
        notice = "Part of the period has no predicted risks, and is not counted."
        blocks = [
            *sections[0].blocks,
            Text(notice if is_public else context.omission_notice, "notice"),
        ]
        sections = [Section("", blocks), *sections[1:]]
    return Report(
        "Annual report",
        f"{context.title} · {audience}",
        f"{record.period_label}. {signature}",
        f"Yearly review {record.review.id} · run {record.analysis.run} · "
        f"data up to batch {context.last_batch}",
        context.is_simulated,
        sections,
        tables,
    )
