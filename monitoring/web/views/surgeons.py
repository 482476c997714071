"""Surgeons' results. A lead sees only the part that comes from their own hospital's cases."""

from datetime import UTC, datetime

from fastapi import APIRouter, HTTPException, Response

from monitoring.documents.blocks import Report
from monitoring.domain.findings import ScopeLevel
from monitoring.domain.surgeons import NO_SURGEON, find_surgeon_code
from monitoring.pipeline import analysis
from monitoring.reports.labels import VERDICTS_BY_SEVERITY
from monitoring.reports.surgeon import build_surgeon_report
from monitoring.store import runs, surgeons
from monitoring.store.users import Role
from monitoring.surveillance.analysis.comparison import compare_units
from monitoring.web.authorization import allow_roles
from monitoring.web.request_context import (
    PageNumber,
    RequestContext,
    RequestContextDependency,
    paginate_rows,
)

router = APIRouter()

READER_ROLES = (Role.OPERATOR, Role.LEAD, Role.SURGEON)


@router.get("/surgeons")
@allow_roles(Role.OPERATOR, Role.LEAD)
def list_surgeons(context: RequestContextDependency, page: PageNumber = 1) -> Response:
    with context.store.begin_read() as db:
        run = runs.get_latest_run(db)
        table = surgeons.load_standings(db, run.id if run else 0)
    hospital = context.user.hospital_restriction
    rows = table[table["hospital"] == hospital] if hospital else table
    records = sorted(
        rows.to_dict("records"), key=lambda row: VERDICTS_BY_SEVERITY.index(row["verdict"])
    )
    # A surgeon who also works elsewhere has local counts here, and no verdict.
    for outcome in table["outcome"].unique() if hospital else ():
        cases = analysis.load_report_cases(context.store, outcome, run)
        local = compare_units(
            cases.select_cases(cases.hospitals == hospital), level=ScopeLevel.SURGEON
        )
        is_visiting = local["surgeon"].isin(table["surgeon"]) & ~local["surgeon"].isin(
            [*rows["surgeon"], NO_SURGEON]
        )
        records += local[is_visiting].assign(outcome=outcome, verdict="").to_dict("records")
    outcomes = context.store.workspace.dictionary.outcomes
    return context.render_page(
        "surgeons.html",
        run=run,
        rows=paginate_rows(records, page),
        outcome_labels={name: outcome.label or name for name, outcome in outcomes.items()},
    )


@router.get("/surgeon")
@allow_roles(*READER_ROLES)
def show_surgeon(context: RequestContextDependency, code: str = "") -> Response:
    code = code or context.user.surgeon
    return context.render_page("surgeon.html", code=code, report=_build_report(context, code))


@router.get("/surgeon/report.pdf")
@allow_roles(*READER_ROLES)
def download_surgeon_report(context: RequestContextDependency, code: str = "") -> Response:
    from monitoring.documents.pdf import render_pdf

    if (report := _build_report(context, code or context.user.surgeon)) is None:
        raise HTTPException(404)
    return Response(
        render_pdf(report, datetime.now(UTC).replace(microsecond=0)),
        headers={"Content-Disposition": 'attachment; filename="surgeon-report.pdf"'},
        media_type="application/pdf",
    )


def _build_report(context: RequestContext, code: str) -> Report | None:
    """Return the report if the user may read it, or None for a surgeon with no results yet."""
    user = context.user
    with context.store.begin_read() as db:
        run = runs.get_latest_run(db)
        table = surgeons.load_standings(db, run.id if run else 0)
    rows = table[table["surgeon"] == find_surgeon_code(code, table["surgeon"])]
    if user.is_surgeon(code):
        if rows.empty:
            return None
    elif rows.empty or not all(map(user.can_view_hospital, rows["hospital"])):
        raise HTTPException(404)
    context.log_access("viewed surgeon report", code)
    return build_surgeon_report(context.store, code)
