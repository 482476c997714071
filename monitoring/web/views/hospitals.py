"""The overview, and each hospital's standing."""

from collections import Counter
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

from fastapi import APIRouter, HTTPException, Response

from monitoring.alerts import health
from monitoring.alerts.incidents import sort_by_urgency
from monitoring.alerts.messages import format_hospital_name
from monitoring.documents.blocks import Figures
from monitoring.domain.findings import Cause
from monitoring.registry import model_versions
from monitoring.reports import trends
from monitoring.reports.labels import VERDICTS_BY_SEVERITY
from monitoring.reports.verdicts import (
    build_verdict_banner,
    get_data_alarm_hospitals,
    get_verdict_display,
)
from monitoring.store import alerts, metrics, models, results, runs
from monitoring.store.alerts import Incident
from monitoring.store.database import Store
from monitoring.store.users import Role
from monitoring.web.authorization import allow_roles
from monitoring.web.hospital_charts import load_hospital_figures
from monitoring.web.hospital_sections import build_hospital_sections
from monitoring.web.list_filters import ListFilter, apply_filters
from monitoring.web.request_context import (
    MENUS,
    PageNumber,
    RequestContext,
    RequestContextDependency,
    paginate_rows,
)
from monitoring.web.views.reports import build_latest_report_links
from monitoring.web.work_queues import COHORT_QUEUE

router = APIRouter()

MAX_LISTED_ALARMS = 20
RESOLUTION_NOTICE_PERIOD = timedelta(days=366)


@router.get("/")
@allow_roles(*Role)
def show_overview(context: RequestContextDependency) -> Response:
    if context.user.role != Role.OPERATOR:
        return context.redirect_to(next(iter(MENUS[context.user.role])))
    run, rows = load_latest_standings(context.store)
    with context.store.begin_read() as db:
        incidents = sort_by_urgency(alerts.list_incidents(db, open_only=True))
        alarms = [incident for incident in incidents if incident.alarmed]
        reply_authors = alerts.get_last_repliers(db)
        candidates = [
            version for version in models.list_versions(db) if version.state == "candidate"
        ]
    # Count each hospital once, under its most severe verdict. Rows are sorted most severe first.
    verdict_counts = Counter({row["hospital"]: row["verdict"] for row in reversed(rows)}.values())
    return context.render_page(
        "overview.html",
        run=run,
        verdicts={
            verdict: verdict_counts[verdict]
            for verdict in VERDICTS_BY_SEVERITY
            if verdict_counts[verdict]
        },
        alarms=alarms,
        listed_alarms=alarms[:MAX_LISTED_ALARMS],
        replies=[(alarm, reply_authors[alarm.id]) for alarm in alarms if alarm.id in reply_authors],
        watch_count=len(incidents) - len(alarms),
        failed_checks=[
            check for check in health.get_health_checks(context.store) if check.level == "failed"
        ],
        candidates=candidates,
        links=build_latest_report_links(context, hospital=""),
    )


@router.get("/hospitals")
@allow_roles(Role.OPERATOR)
def list_hospitals(context: RequestContextDependency, page: PageNumber = 1) -> Response:
    run, rows = load_latest_standings(context.store)
    with context.store.begin_read() as db:
        incidents = alerts.list_incidents(db, open_only=True)
    data_alarm_hospitals = get_data_alarm_hospitals(incidents)
    alarm_by_result = {
        (incident.hospital, outcome): incident
        for incident in filter(_is_outcome_alarm, incidents)
        for outcome in incident.finding.outcomes
    }
    for row in rows:
        row["verdict_label"], row["tone"] = get_verdict_display(
            row["verdict"], row["hospital"] in data_alarm_hospitals
        )
        # An alarm stays open until it is resolved, even if the latest verdict is milder.
        row["open_alarm"] = alarm_by_result.get((row["hospital"], row["outcome"]))
    rows.sort(key=lambda row: (not row["open_alarm"], VERDICTS_BY_SEVERITY.index(row["tone"])))
    has_multiple_outcomes = len({row["outcome"] for row in rows}) > 1
    rows, controls = apply_filters(
        context,
        rows,
        [
            ListFilter("verdict", "Verdict", lambda row: [row["verdict"]]),
            ListFilter("outcome", "Outcome", lambda row: [row["label"]]),
        ],
        lambda row: f"{row['hospital']} {context.settings.get_hospital_name(row['hospital'])}",
    )
    return context.render_page(
        "hospitals.html",
        controls=controls,
        run=run,
        rows=paginate_rows(rows, page),
        has_multiple_outcomes=has_multiple_outcomes,
    )


# `code` is a query parameter because URL path normalisation would alter "/" and "..".
@router.get("/hospital")
@allow_roles(Role.OPERATOR, Role.LEAD)
def show_hospital(context: RequestContextDependency, code: str = "") -> Response:
    code = code or context.user.hospital
    if not code or not context.user.can_view_hospital(code):
        raise HTTPException(404)
    run, rows = load_latest_standings(context.store, code)
    with context.store.begin_read() as db:
        all_incidents = alerts.list_incidents(db, hospital=code)
    incidents = sort_by_urgency(incident for incident in all_incidents if not incident.closed)
    figures_by_outcome = load_hospital_figures(context.store, run.id, code) if run else {}
    for row in rows:
        alarms = [
            incident
            for incident in incidents
            if incident.alarmed
            and not incident.surgeon
            and (incident.cause != Cause.HOSPITAL or row["outcome"] in incident.finding.outcomes)
        ]
        row["banner"] = build_verdict_banner(row["verdict"], row["reason"], row["events"], alarms)
        row["resolved_alarm"] = run and _find_resolved_alarm(
            all_incidents, row["outcome"], run.as_of
        )
        row["blocks"], row["period"] = [], "the latest three years"
        if figures := figures_by_outcome.get(row["outcome"]):
            row["period"] = figures.outcome.period_label
            row["blocks"] = [
                Figures([*figures.build_primary_figures(), *figures.build_secondary_figures()])
            ]
    sections = run and COHORT_QUEUE.run_blocking(
        lambda: build_hospital_sections(context.store, run.id, code)
    )
    return context.render_page(
        "hospital.html",
        code=code,
        name=format_hospital_name(code, context.store.workspace),
        sections=sections or [],
        run=run,
        rows=rows,
        incidents=incidents,
        links=build_latest_report_links(context, code),
        trend_figures=_build_trend_figures(context, run.id, code) if run else [],
    )


def _is_outcome_alarm(incident: Incident) -> bool:
    return bool(incident.alarmed) and incident.cause == Cause.HOSPITAL and not incident.surgeon


def _find_resolved_alarm(
    incidents: Sequence[Incident], outcome: str, as_of: date
) -> Incident | None:
    """Return the hospital's latest alarm for `outcome`, if a person resolved it recently."""
    alarms = [
        incident
        for incident in incidents
        if _is_outcome_alarm(incident) and outcome in incident.finding.outcomes
    ]
    latest_alarm = alarms[-1] if alarms and all(alarm.closed for alarm in alarms) else None
    is_recent = latest_alarm and as_of - (latest_alarm.closed or as_of) <= RESOLUTION_NOTICE_PERIOD
    return latest_alarm if is_recent else None


def _build_trend_figures(context: RequestContext, run_id: int, code: str) -> list[Figures]:
    name = "You" if context.user.role == Role.LEAD else context.settings.get_hospital_name(code)
    with context.store.begin_read() as db:
        benchmarks = model_versions.load_benchmarks(db, context.store.workspace.dictionary.outcomes)
        model = next(iter([*benchmarks, *metrics.get_measured_outcomes(db)]), "")
        figures = trends.build_hospital_figures(db, run_id, model, code, name)
    return [Figures(figures)] if figures else []


def load_latest_standings(
    store: Store, hospital: str | None = None
) -> tuple[runs.Run | None, list[dict[str, Any]]]:
    """Return the latest run and its standings, most severe verdict first."""
    with store.begin_read() as db:
        run = runs.get_latest_run(db)
        if run is None:
            return None, []
        table = results.load_standings(db, run.id)
    if hospital is not None:
        table = table[table["hospital"] == hospital]
    rows = table.to_dict("records")
    outcomes = store.workspace.dictionary.outcomes
    for row in rows:
        outcome = outcomes.get(row["outcome"])
        row["label"] = (outcome and outcome.label) or row["outcome"]
        row["events"] = outcome.events if outcome else "events"
    return run, sorted(rows, key=lambda row: VERDICTS_BY_SEVERITY.index(row["verdict"]))
