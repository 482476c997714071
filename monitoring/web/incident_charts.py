"""The chart that shows an incident's evidence over time."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd

from monitoring.documents.blocks import Figure
from monitoring.documents.charts import outcomes as charts
from monitoring.documents.charts.plot import DASHED, Plot
from monitoring.documents.charts.theme import VERMILION
from monitoring.domain.cohort import Cohort
from monitoring.domain.findings import Cause, Impact, ScopeLevel
from monitoring.domain.findings.evidence import CaseTest, ModelEvidence
from monitoring.domain.metric_specs import METRIC_SPECS
from monitoring.domain.months import Month, get_first_day, get_month
from monitoring.pipeline.batch_outlook import list_outcome_fields
from monitoring.pipeline.history import CaseHistory
from monitoring.reports import trends
from monitoring.reports.components import build_figure
from monitoring.store import alerts, cases, metrics, runs, submissions
from monitoring.store.alerts import Incident
from monitoring.store.database import Store
from monitoring.surveillance.case_mix.disclosure import MIN_CELL_SIZE
from monitoring.surveillance.data.open_faults import is_testable
from monitoring.surveillance.data.signatures import (
    apply_case_test,
    derive_signatures,
    describe_case_test,
)
from monitoring.surveillance.monitors.complications import ComplicationEvidence
from monitoring.web.hospital_charts import load_hospital_figures

LEAD_IN_MONTHS = 12  # shown before the estimated start
MAX_VARIABLE_CHARTS = 3
CURRENT_DATA_CAPTION = "This shows today’s data, including any corrections since the latest run."


def build_incident_figures(store: Store, incident: Incident) -> list[Figure]:
    """Return the charts for `incident`. A data fault's show today's data, with any corrections."""
    with store.begin_read() as db:
        run = runs.get_latest_run(db)
    if not (run and incident.is_monitored) or incident.finding.scope.level == ScopeLevel.SURGEON:
        return []
    first_month = get_month(incident.since or incident.opened) - LEAD_IN_MONTHS
    last_day = min(run.as_of, incident.closed or date.max)
    if incident.cause == Cause.HOSPITAL:
        return _build_outcome_figures(store, incident, run.id)
    if incident.cause == Cause.MODEL:
        return _build_model_figures(store, incident, run.id, first_month)
    if incident.cause == Cause.CASE_MIX:
        return _build_drift_figures(store, incident, run.id)
    if incident.finding.spec.impact == Impact.SUBMISSION:
        return _build_volume_figures(store, incident, range(first_month, get_month(last_day) + 1))
    return _build_field_figures(store, incident, first_month, last_day)


def _build_outcome_figures(store: Store, incident: Incident, latest_run_id: int) -> list[Figure]:
    with store.begin_read() as db:
        code_at_finding = alerts.get_incident_at_finding(db, incident).hospital
    # The latest run is for an incident of release 0.1.0, which stored no series.
    for run_id, code in (
        (incident.finding_run_id, code_at_finding),
        (latest_run_id, incident.hospital),
    ):
        if figures := load_hospital_figures(store, run_id, code).get(incident.outcome):
            if isinstance(incident.finding.evidence, ComplicationEvidence):
                return figures.build_complication_figures()
            return figures.build_primary_figures()
    return []


def _build_model_figures(
    store: Store, incident: Incident, run_id: int, first_month: Month
) -> list[Figure]:
    evidence = incident.finding.evidence
    metric = evidence.metric if isinstance(evidence, ModelEvidence) else None
    metric = metric if metric and metric in METRIC_SPECS else "oe"
    with store.begin_read() as db:
        series = trends.load_metric_series(
            db,
            run_id,
            [metric],
            "12m",
            first_month=first_month,
            model=incident.model,
            hospitals=[incident.hospital or metrics.COUNTRY],
        )
    spec = METRIC_SPECS[metric]
    title = f"{spec.report_label} of {incident.model}, over rolling twelve months"
    return _build_series_figures(series, incident, title, spec.label, spec.ideal_value)


def _build_drift_figures(store: Store, incident: Incident, run_id: int) -> list[Figure]:
    with store.begin_read() as db:
        series = trends.load_overall_series(db, run_id, [incident.hospital or metrics.COUNTRY])
    return _build_series_figures(series, incident, trends.OVERALL_DRIFT_LABEL, "Distance", 0)


def _build_volume_figures(store: Store, incident: Incident, months: range) -> list[Figure]:
    with store.begin_read() as db:
        board = submissions.load_board(db, store.workspace.settings, months, date.today())
    hospital_counts = [
        counts for code, counts in board.case_counts.items() if incident.hospital in ("", code)
    ]
    totals = [sum(counts.get(month, 0) for counts in hospital_counts) for month in months]
    series = pd.DataFrame({"month": months, "value": totals})
    return _build_series_figures(series, incident, "Cases received for each month", "Cases", 0)


def _build_field_figures(
    store: Store, incident: Incident, first_month: Month, last_day: date
) -> list[Figure]:
    """Plot the monthly share of cases that meet each of the fault's tests."""
    finding, dictionary = incident.finding, store.workspace.dictionary
    with store.begin_read() as db:
        revisions = cases.load_revisions(
            db,
            dictionary,
            since=get_first_day(first_month),
            until=last_day,
            columns=[*finding.variables, *list_outcome_fields(store)],
            hospital=incident.hospital or None,
        )
    cohort = CaseHistory(dictionary, date.min, revisions).build_cohort(last_day, None)
    tests = [signature.test for signature in finding.evidence.signatures] or _list_default_tests(
        cohort, incident
    )
    figures = []
    for test in [test for test in tests if is_testable(cohort, test)][:MAX_VARIABLE_CHARTS]:
        is_met = pd.Series(apply_case_test(cohort, test, np.arange(len(cohort.day))))
        by_month = is_met.groupby(cohort.month)
        percentages = 100 * by_month.mean().where(by_month.count() >= MIN_CELL_SIZE)
        series = pd.DataFrame({"month": percentages.index, "value": percentages.to_numpy()})
        title = describe_case_test(dictionary, test)
        figures += _build_series_figures(series, incident, title, "% of the month’s cases", 0)
    return [replace(figure, caption=CURRENT_DATA_CAPTION) for figure in figures]


def _list_default_tests(cohort: Cohort, incident: Incident) -> list[CaseTest]:
    """Return tests for a finding with no stored signature, such as a watch."""
    signatures = derive_signatures(cohort, incident.finding) if len(cohort.day) else ()
    return [signature.test for signature in signatures]


def _build_series_figures(
    series: pd.DataFrame,
    incident: Incident,
    title: str,
    axis_title: str,
    reference_value: float | None,
) -> list[Figure]:
    """Return one figure, or none if `series` has too few values for a line."""
    series = series[series["value"].notna()].reindex(columns=["month", "value", "low", "high"])
    if len(series) < 2:
        return []
    reference_value = np.nan if reference_value is None else reference_value
    plot = charts.plot_time_series(series, axis_title, "", None, reference_value)
    plot.add_horizontal_line(reference_value)
    if incident.since:
        _mark_month(plot, get_month(incident.since), "Estimated start")
    return [build_figure(title, plot, "")]


def _mark_month(plot: Plot, month: Month, name: str) -> None:
    if plot.x_axis.low <= month <= plot.x_axis.high:
        y_range = [plot.y_axis.low, plot.y_axis.high]
        plot.add_line([month - 0.5] * 2, y_range, name, VERMILION, DASHED)
