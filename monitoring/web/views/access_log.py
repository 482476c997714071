"""The users and the access log."""

from datetime import date
from typing import Annotated

import pandas as pd
from fastapi import APIRouter, Depends, Query, Response
from pydantic import BeforeValidator

from monitoring.documents.spreadsheets import encode_csv
from monitoring.store import access, users
from monitoring.store.access import AccessLogEntry, LogFilter
from monitoring.store.users import Role
from monitoring.web.authorization import allow_roles
from monitoring.web.list_filters import FilterControl
from monitoring.web.request_context import (
    PAGE_SIZE,
    RequestContextDependency,
    build_download_response,
)

router = APIRouter(prefix="/system")

OptionalDate = Annotated[date | None, BeforeValidator(lambda text: text or None)]


def _parse_log_filter(
    actor: str = "",
    action: str = "",
    q: str = "",
    since: OptionalDate = None,
    until: OptionalDate = None,
) -> LogFilter:
    return LogFilter(actor, action, q.strip(), since, until)


LogFilterDependency = Annotated[LogFilter, Depends(_parse_log_filter)]


@router.get("/log")
@allow_roles(Role.OPERATOR)
def show_access_log(
    context: RequestContextDependency,
    log_filter: LogFilterDependency,
    before: Annotated[int | None, Query(ge=1, lt=2**31)] = None,
) -> Response:
    with context.store.begin_read() as db:
        entries = access.list_recent_entries(db, PAGE_SIZE + 1, before, log_filter)
        all_users = users.list_users(db)
        actors = access.list_distinct_values(db, "actor")
        actions = access.list_distinct_values(db, "action")
    controls = [
        FilterControl("actor", "Who", log_filter.actor, {actor: actor for actor in actors}),
        FilterControl("action", "What", log_filter.action, {action: action for action in actions}),
        FilterControl("q", "Concerning", log_filter.target_text, input_type="search"),
        FilterControl("since", "From", str(log_filter.since or ""), input_type="date"),
        FilterControl("until", "To", str(log_filter.until or ""), input_type="date"),
    ]
    return context.render_page(
        "log.html",
        entries=entries[:PAGE_SIZE],
        has_earlier_entries=len(entries) > PAGE_SIZE,
        all_users=all_users,
        controls=controls,
        query={control.name: control.value for control in controls if control.value},
    )


@router.get("/log.csv")
@allow_roles(Role.OPERATOR)
def download_access_log(
    context: RequestContextDependency, log_filter: LogFilterDependency
) -> Response:
    with context.store.begin_read() as db:
        entries = access.list_recent_entries(db, None, log_filter=log_filter)
    context.log_access("downloaded access log", f"{len(entries):,} entries")
    table = pd.DataFrame(entries[::-1], columns=AccessLogEntry._fields)
    table["at"] = [f"{entry.at:%Y-%m-%dT%H:%M:%SZ}" for entry in entries[::-1]]
    return build_download_response(encode_csv(table), "access-log.csv")
