"""A surgeon's private report. It is built on request, and is never part of an edition."""

from dataclasses import replace

import pandas as pd

from monitoring.documents.blocks import Block, Figure, Figures, Report, Section, Stat, Stats, Text
from monitoring.documents.charts.outcomes import MAX_PLOTTED_RATIO, plot_cusum
from monitoring.documents.formatters import format_count, format_date, format_number
from monitoring.domain.errors import InputError
from monitoring.domain.findings import Scope, Verdict
from monitoring.domain.surgeons import find_surgeon_code
from monitoring.reports import components, labels
from monitoring.reports.outcome_results import OutcomeResults
from monitoring.reports.verdicts import build_verdict_banner
from monitoring.store import alerts, runs, surgeons
from monitoring.store.alerts import Incident
from monitoring.store.database import Store

ALARM_STEPS = (
    "With the hospital’s quality lead, check that these cases are yours, and that their outcomes "
    "and risk factors are right.",
    "If they are, review them together. An alarm is a reason to look, and does not prove poor "
    "care: results also depend on the team and on referrals.",
)
READERS_NOTE = (
    "These results cover your operations at every hospital. Only you and the audit’s operators "
    "see them all. A hospital’s lead sees only the results of your operations there."
)


def build_surgeon_report(store: Store, code: str) -> Report:
    """Build the report of surgeon `code` from the latest run's stored results."""
    with store.begin_read() as db:
        run = runs.get_latest_run(db)
        standings = surgeons.load_standings(db, run.id if run else 0)
        stored_code = find_surgeon_code(code, standings["surgeon"])
        if run is None or stored_code is None:
            raise InputError(f"there are no results for the surgeon {code!r} in the latest run")
        series_by_outcome = surgeons.load_series(db, run.id)
        incidents = alerts.list_incidents(db, open_only=True, scope=Scope.for_surgeon(stored_code))
    # `OutcomeResults` and the series call their unit `hospital`.
    own_standings = standings[standings["surgeon"] == stored_code].assign(hospital=stored_code)
    sections = [
        _build_outcome_section(
            OutcomeResults(name, outcome, own_standings, series_by_outcome[name]), incidents
        )
        for name, outcome in store.workspace.dictionary.outcomes.items()
        if (own_standings["outcome"] == name).any()
    ]
    settings = store.workspace.settings
    return Report(
        f"Surgeon {stored_code}",
        f"{settings.title} · Private surgeon report",
        f"As known on {format_date(run.as_of)}",
        f"Riskwatch {run.release} · run {run.id} · data up to batch {run.last_batch}",
        settings.simulated,
        [
            Section(
                "",
                [
                    *(block for section in sections[:1] for block in section.blocks),
                    Text(READERS_NOTE, "note"),
                ],
            ),
            *sections[1:],
        ],
    )


def _build_outcome_section(outcome: OutcomeResults, incidents: list[Incident]) -> Section:
    ((code, row),) = outcome.standing_by_hospital.items()
    alarms = [incident for incident in incidents if outcome.name in incident.finding.outcomes]
    banner = build_verdict_banner(Verdict(row.verdict), row.reason, outcome.event_label, [])
    if alarms and row.verdict != Verdict.ALARM:
        banner = replace(banner, text=f"{banner.text} An earlier alarm is still open.")
    interval_text = f"95% interval {format_number(row.oe_low)} to {format_number(row.oe_high)}"
    stats = [
        Stat(
            f"Observed {outcome.event_label}",
            format_count(row.observed),
            f"in {labels.format_quantity(row.n, 'case')}",
        ),
        Stat(
            f"Expected {outcome.event_label}", format_number(row.expected, 1), "for such patients"
        ),
        Stat("Observed ÷ expected", format_number(row.oe), interval_text),
        Stat("Outcomes missing", format_count(row.missing)),
    ]
    blocks: list[Block] = [
        replace(banner, steps=ALARM_STEPS if alarms else ()),
        Stats(f"{outcome.label}, over the whole of {outcome.period_label}", stats),
    ]
    if row.n:
        blocks.append(Figures(_build_figures(outcome, code, outcome.standings)))
    return Section(outcome.label, blocks)


def _build_figures(outcome: OutcomeResults, code: str, standing: pd.DataFrame) -> list[Figure]:
    # Colleagues know each other's volumes, so even unlabelled points would identify them.
    plot = components.build_funnel_plot(outcome, standing)
    plot.add_diamonds(standing["expected"], standing["oe"], "You")
    caption = (
        "By chance, about 1 surgeon in 20 falls outside the shading, and 1 in 500 outside the "
        "dashes. Other surgeons are not shown."
    )
    if standing["oe"].item() > MAX_PLOTTED_RATIO:
        caption += f" A ratio above {MAX_PLOTTED_RATIO} is drawn at the top."
    figures = [components.build_figure("Against the limits (funnel plot)", plot, caption)]
    months, cusum, _ = outcome.compute_chart_series(code)
    if len(months):
        index, limit = outcome.hospital_indices[code], standing["cusum_limit"].item()
        plot = plot_cusum(months, cusum, outcome.series.cusum_watch_limit[index], limit)
        caption = (
            f"The line rises with {outcome.event_label}, most in low-risk patients, and falls with "
            f"good outcomes. Its recent peak is {outcome.series.cusum_peak[index]:.1f}, "
            f"and the alarm line is at {limit:.1f}."
        )
        figures.append(components.build_figure("Evidence over time (CUSUM)", plot, caption))
    return figures
