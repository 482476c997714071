"""The read-only JSON API. A token has its user's permissions. No route returns cases."""

from dataclasses import asdict
from datetime import date
from typing import Annotated, Any

import pandas as pd
from fastapi import APIRouter, Query, Response

from monitoring.alerts import health
from monitoring.store import alerts, metrics, models, runs
from monitoring.store.users import Role
from monitoring.web.authorization import allow_roles
from monitoring.web.incident_permissions import can_view_incident
from monitoring.web.request_context import RequestContextDependency
from monitoring.web.views.files import list_visible_batches
from monitoring.web.views.hospitals import load_latest_standings
from monitoring.web.views.incidents import get_visible_incident

router = APIRouter(prefix="/api/v1")


@router.get("/incidents")
@allow_roles(*Role, credential="token")
def list_incidents(
    context: RequestContextDependency,
    as_of: date | None = None,
    open_only: Annotated[bool, Query(alias="open")] = False,
) -> Any:
    with context.store.begin_read() as db:
        incidents = alerts.list_incidents(
            db, as_of, open_only, hospital=context.user.hospital_restriction
        )
    return [
        _serialise_incident(incident)
        for incident in incidents
        if can_view_incident(context.user, incident)
    ]


@router.get("/incidents/{incident_id}")
@allow_roles(*Role, credential="token")
def get_incident(context: RequestContextDependency, incident_id: str) -> Any:
    return _serialise_incident(get_visible_incident(context, incident_id))


@router.get("/hospitals")
@allow_roles(Role.OPERATOR, Role.LEAD, credential="token")
def list_standings(context: RequestContextDependency) -> Response:
    return _build_json_response(
        pd.DataFrame(load_latest_standings(context.store, context.user.hospital_restriction)[1])
    )


@router.get("/metrics")
@allow_roles(Role.OPERATOR, Role.LEAD, credential="token")
def list_metrics(
    context: RequestContextDependency,
    as_of: date | None = None,
    since: date | None = None,
    model: str | None = None,
    hospital: str | None = None,
    metric: Annotated[list[str] | None, Query()] = None,
    window: Annotated[list[str] | None, Query()] = None,
) -> Response:
    with context.store.begin_read() as db:
        run = runs.get_latest_run(db, as_of)
        metric_values = metrics.load_metrics(
            db,
            as_of=as_of,
            since=since or (run.as_of if run else None),
            model=model,
            hospital=context.user.hospital_restriction if hospital is None else hospital,
            metric_names=metric,
            windows=window,
        )
    return _build_json_response(
        metric_values[metric_values["hospital"].map(context.user.can_view_hospital).astype(bool)]
    )


@router.get("/batches")
@allow_roles(Role.OPERATOR, Role.LEAD, credential="token")
def list_batches(context: RequestContextDependency) -> Any:
    return [asdict(batch_result) for batch_result in list_visible_batches(context)]


@router.get("/models")
@allow_roles(Role.OPERATOR, credential="token")
def list_models(context: RequestContextDependency, as_of: date | None = None) -> Any:
    with context.store.begin_read() as db:
        return models.export_versions(db, as_of).to_dict("records")


@router.get("/health")
@allow_roles(Role.OPERATOR, Role.ON_CALL, credential="token")
def list_health_checks(context: RequestContextDependency) -> Any:
    return [check._asdict() for check in health.get_health_checks(context.store)]


def _serialise_incident(incident: alerts.Incident) -> dict[str, Any]:
    columns = {name: getattr(incident, name) for name in alerts.EXPORT_COLUMNS}
    return columns | {"evidence": incident.finding.evidence.get_labelled_values()}


def _build_json_response(frame: pd.DataFrame) -> Response:
    date_columns = {
        name: frame[name].dt.strftime("%Y-%m-%d") for name in frame.select_dtypes("datetime")
    }
    content = frame.assign(**date_columns).to_json(orient="records", double_precision=15)
    return Response(content, media_type="application/json")
