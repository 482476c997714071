"""An incident's case list: which has patient records. Access is logged."""

from typing import Literal

from fastapi import APIRouter, HTTPException, Response

from monitoring.documents.spreadsheets import encode_csv, encode_xlsx
from monitoring.store.alerts import Incident
from monitoring.store.users import Role
from monitoring.web.authorization import allow_roles
from monitoring.web.case_lists import build_case_file, build_case_list, has_cases
from monitoring.web.request_context import (
    PageNumber,
    RequestContext,
    RequestContextDependency,
    build_download_response,
    paginate_rows,
)
from monitoring.web.views.incidents import get_visible_incident
from monitoring.web.work_queues import COHORT_QUEUE

router = APIRouter(prefix="/incidents/{incident_id}")


@router.get("/cases")
@allow_roles(Role.OPERATOR, Role.LEAD)
async def show_case_list(
    context: RequestContextDependency, incident_id: str, page: PageNumber = 1
) -> Response:
    return await COHORT_QUEUE.run(lambda: _render_case_list(context, incident_id, page))


@router.get("/cases.{extension}")
@allow_roles(Role.OPERATOR, Role.LEAD)
async def download_case_list(
    context: RequestContextDependency, incident_id: str, extension: Literal["csv", "xlsx"]
) -> Response:
    def build_response() -> Response:
        incident = _get_incident_with_cases(context, incident_id)
        table = build_case_file(context.store, incident)
        context.log_access("downloaded case list", f"{incident.id} ({incident.hospital})")
        content = encode_csv(table) if extension == "csv" else encode_xlsx({"Cases": table})
        return build_download_response(content, f"cases-{incident.id}.{extension}")

    return await COHORT_QUEUE.run(build_response)


def _render_case_list(context: RequestContext, incident_id: str, page: int) -> Response:
    incident = _get_incident_with_cases(context, incident_id)
    case_list = build_case_list(context.store, incident)
    rows = paginate_rows(case_list.table, page)
    numeric_columns = case_list.table.select_dtypes("number")
    context.log_access(
        "viewed case list", f"{incident.id} ({incident.hospital}), page {rows.page_number}"
    )
    dictionary = context.store.workspace.dictionary
    return context.render_page(
        "cases.html",
        incident=incident,
        case_list=case_list,
        rows=rows,
        cells=rows.items.astype(object).where(rows.items.notna(), None).itertuples(name=None),
        numeric=list(numeric_columns),
        fractional=list(numeric_columns.columns[(numeric_columns % 1 > 0).any()]),
        has_case_ids=bool(dictionary.operation_id or dictionary.patient_id),
    )


def _get_incident_with_cases(context: RequestContext, incident_id: str) -> Incident:
    incident = get_visible_incident(context, incident_id)
    if not has_cases(incident):
        raise HTTPException(404)
    return incident
