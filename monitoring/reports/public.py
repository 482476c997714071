"""The public edition: three-year results, with no small count and no open incident."""

from collections.abc import Mapping

import pandas as pd

from monitoring.documents.blocks import (
    Block,
    Cell,
    Figures,
    Report,
    Section,
    Stat,
    Stats,
    Table,
    Text,
    truncate_table,
)
from monitoring.documents.charts.theme import BLUE
from monitoring.documents.formatters import UNDEFINED, format_count, format_interval
from monitoring.domain.findings import Verdict
from monitoring.reports import components, disclosure, labels
from monitoring.reports.outcome_results import OutcomeResults
from monitoring.reports.report_data import ReportData

RESULT_TONES = {
    disclosure.RESULT_HIGH: Verdict.ALARM,
    disclosure.RESULT_ABOVE_CHANCE: Verdict.WATCH,
    disclosure.RESULT_LOW: Verdict.BETTER,
    disclosure.RESULT_BELOW_CHANCE: Verdict.BETTER,
    disclosure.RESULT_WITHIN_LIMITS: Verdict.AS_EXPECTED,
    disclosure.RESULT_INCOMPLETE: Verdict.INCOMPLETE,
    disclosure.RESULT_SUPPRESSED: Verdict.TOO_FEW,
}


def build_public_report(report_data: ReportData, max_hospitals: int) -> Report:
    min_count = report_data.plan.smallest_public_count
    tables, sections = {}, []
    for outcome in report_data.outcomes:
        table = disclosure.apply_disclosure_control(outcome.standings, min_count)
        table["hospital"] = table["hospital"].map(report_data.get_hospital_name)
        table = tables[outcome.name] = table.sort_values("hospital", key=get_natural_sort_keys)
        sections.append(Section(outcome.label, _build_result_blocks(outcome, table, max_hospitals)))
    summary_blocks = [
        Text(
            "Hospitals treat different patients, so each one’s results are set against what would "
            "be expected for its own patients if it did as well as the country as a whole. A ratio "
            "of 1 is exactly as expected, and most differences from 1 are chance."
        ),
        Text(
            "A result is called higher or lower than expected only if chance would put about one "
            "hospital in 500 so far out. Even then the cause may be the records, or risks that the "
            "model cannot see. A low result is shown only once the hospital’s records have been "
            "checked. The figures cannot rank hospitals."
        ),
        build_disclosure_notice(min_count),
    ]
    if not sections:
        summary_blocks.append(Text("There are no results to publish yet."))
    download_tables = {"hospitals": components.concat_tables(tables, "outcome")}
    return report_data.assemble_report(
        "Results by hospital", "Public edition", summary_blocks, sections, download_tables
    )


def build_disclosure_notice(min_count: int) -> Text:
    return Text(
        f"To protect patients, a hospital’s figures are withheld if fewer than {min_count} "
        f"patients had the outcome, or fewer than {min_count} did not. Other counts are rounded "
        f"to the nearest {disclosure.ROUNDING_BASE}, and ratios are worked out from the rounded "
        "counts. Totals cover only the hospitals whose figures are shown.",
        "notice",
    )


def get_natural_sort_keys(names: pd.Series) -> pd.Series:
    return names.str.casefold().str.replace(r"\d+", lambda match: match[0].zfill(12), regex=True)


def _build_result_blocks(
    outcome: OutcomeResults, table: pd.DataFrame, max_hospitals: int
) -> list[Block]:
    published_rows = table.dropna(subset="oe")
    stats = [
        Stat(
            "Hospitals shown", format_count(len(published_rows)), f"of {format_count(len(table))}"
        ),
        Stat("Their cases", format_count(published_rows["cases"].sum()), "a sum of rounded counts"),
        Stat(
            f"Their {outcome.event_label}",
            format_count(published_rows["observed"].sum()),
            "a sum of rounded counts",
        ),
    ]
    blocks: list[Block] = []
    if len(published_rows):
        plot = components.build_funnel_plot(outcome, published_rows)
        plot.add_points(
            published_rows["expected"].to_numpy(float), published_rows["oe"], "Hospital", BLUE, 7
        )
        caption = (
            "Smaller hospitals, on the left, vary more by chance. The dots are drawn from rounded "
            "counts, so one close to a limit may lie on its other "
            f"side.{components.get_funnel_notes(outcome, published_rows)}"
        )
        blocks += [
            Stats(outcome.period_label, stats),
            Figures([components.build_figure("Funnel plot", plot, caption)]),
        ]
    results_table = build_results_table(outcome.period_label, table, RESULT_TONES)
    return [
        *blocks,
        *truncate_table(results_table, max_hospitals, "The rest are in the table “hospitals”."),
    ]


def build_results_table(title: str, table: pd.DataFrame, tones: Mapping[str, Verdict]) -> Table:
    """Return the rows of the disclosure-controlled `table`, with withheld hospitals last."""
    rows = []
    for row in table.sort_values("oe", key=pd.isna, kind="stable").itertuples():
        result = Cell(labels.capitalise_first(row.result), tones[row.result])
        counts = [
            UNDEFINED if pd.isna(n) else format_count(n)
            for n in (row.cases, row.observed, row.expected)
        ]
        rows.append(
            [row.hospital, result, *counts, format_interval(row.oe, row.oe_low, row.oe_high)]
        )
    columns = ["Hospital", "Result", *components.RESULT_COLUMNS[1:]]
    return Table(title, columns, "wtnnnn", rows, sortable=True)
