"""Routes for uploading files and viewing their validation results."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import date

import pandas as pd
from fastapi import APIRouter, HTTPException, Response

from monitoring.alerts import health
from monitoring.documents.spreadsheets import encode_csv
from monitoring.domain.batch_results import BatchResult, BatchState, IssueAction
from monitoring.intake.correction_files import list_template_fields
from monitoring.pipeline import batch_outlook, ingest
from monitoring.store import batches, cases, decisions, runs
from monitoring.store.users import Role, User
from monitoring.web import uploads
from monitoring.web.authorization import allow_roles, keep_unsent_form
from monitoring.web.drafts import NamedFile
from monitoring.web.list_filters import ListFilter, apply_filters, make_hospital_filter
from monitoring.web.request_context import (
    PageNumber,
    RequestContext,
    RequestContextDependency,
    RowId,
    build_download_response,
    paginate_rows,
)
from monitoring.web.work_queues import UPLOAD_QUEUE

router = APIRouter(prefix="/files")


@router.get("")
@allow_roles(Role.OPERATOR, Role.LEAD)
def list_files(context: RequestContextDependency, page: PageNumber = 1) -> Response:
    with context.store.begin_read() as db:
        held_lines, withdrawals = cases.get_held_line_numbers(db), decisions.get_withdrawals(db)

    def list_states(batch_result: BatchResult) -> list[str]:
        if batch_result.batch in withdrawals:
            return ["withdrawn"]
        states = [] if batch_result.is_wholly_held else [batch_result.state.value]
        return [*states, "held"] if batch_result.batch in held_lines else states or ["decided"]

    batch_results, controls = apply_filters(
        context,
        list_visible_batches(context)[::-1],
        [
            make_hospital_filter(context, lambda batch_result: batch_result.hospitals),
            ListFilter("state", "State", list_states),
        ],
        lambda batch_result: f"{batch_result.name} {batch_result.actor}",
    )
    draft = context.restored_draft
    return context.render_page(
        "files.html",
        rows=paginate_rows(batch_results, page),
        controls=controls,
        list_states=list_states,
        draft_file_names=[name for _, name in draft.files] if draft else [],
    )


@router.post("")
@allow_roles(Role.OPERATOR, Role.LEAD)
@keep_unsent_form
async def upload_files(context: RequestContextDependency) -> Response:
    return await UPLOAD_QUEUE.run(lambda: _submit_upload_form(context))


@router.get("/template")
@allow_roles(Role.OPERATOR, Role.LEAD)
def show_template_guide(context: RequestContextDependency) -> Response:
    dictionary = context.store.workspace.dictionary
    return context.render_page(
        "file_template.html", fields=list_template_fields(dictionary), dictionary=dictionary
    )


@router.get("/template.csv")
@allow_roles(Role.OPERATOR, Role.LEAD)
def download_template(context: RequestContextDependency) -> Response:
    headers = list(list_template_fields(context.store.workspace.dictionary))
    return build_download_response(encode_csv(pd.DataFrame(columns=headers)), "template.csv")


@router.get("/{batch}")
@allow_roles(Role.OPERATOR, Role.LEAD)
def show_batch(context: RequestContextDependency, batch: RowId) -> Response:
    store, batch_result = context.store, get_visible_batch(context, batch)
    with store.begin_read() as db:
        issues, run = batches.list_validation_issues(db, batch), runs.get_latest_run(db)
        held_lines = cases.get_held_line_numbers(db).get(batch, [])
        row_decisions = decisions.list_row_decisions(db, batch)
        is_withdrawn = batch in decisions.get_withdrawals(db)
    has_new_cases = not is_withdrawn and (
        batch_result.state == BatchState.CONFIRMATION
        or any(map(batch_result.counts.get, ("new", "corrected")))
    )
    return context.render_page(
        "file.html",
        batch_result=batch_result,
        # Held rows have their own page, and a rejection is in the summary.
        issues=[i for i in issues if i.action not in (IssueAction.REJECTED, IssueAction.HELD)],
        held_count=len(held_lines),
        row_decisions=row_decisions,
        is_withdrawn=is_withdrawn,
        has_new_cases=has_new_cases,
        including_run=run if run and run.last_batch >= batch else None,
        is_scheduler_running=health.is_scheduler_running(store.workspace),
        pending_cases=batch_outlook.list_pending_cases(store, batch, date.today()),
        repeated_faults=[
            fault
            for fault in batch_outlook.find_repeated_faults(store, batch_result)
            if context.user.can_view_hospital(fault.incident.hospital) and not is_withdrawn
        ],
    )


@router.get("/{batch}/remarks.csv")
@allow_roles(Role.OPERATOR, Role.LEAD)
def download_validation_issues(context: RequestContextDependency, batch: RowId) -> Response:
    """Return a CSV with one line per affected row, because the page truncates long lists."""
    get_visible_batch(context, batch)
    with context.store.begin_read() as db:
        issues = batches.list_validation_issues(db, batch)
    table = pd.DataFrame(
        [
            (row, issue.action.value, issue.column, issue.rule, issue.remedy)
            for issue in issues
            for row in [*issue.rows] or [pd.NA]
        ],
        columns=["row", "action", "column", "rule", "remedy"],
    )
    return build_download_response(
        encode_csv(table.astype({"row": "Int64"})), f"batch-{batch}-remarks.csv"
    )


def list_visible_batches(context: RequestContext) -> list[BatchResult]:
    with context.store.begin_read() as db:
        return [
            batch_result
            for batch_result in batches.list_batches(db)
            if _can_view_batch(context.user, batch_result)
        ]


def get_visible_batch(context: RequestContext, batch: int) -> BatchResult:
    with context.store.begin_read() as db:
        batch_result = batches.get_batch(db, batch)
    if batch_result is None or not _can_view_batch(context.user, batch_result):
        raise HTTPException(404)
    return batch_result


def _can_view_batch(user: User, batch_result: BatchResult) -> bool:
    """Return whether `user` may view the batch. Only operators see multi-hospital files."""
    return user.hospital_restriction is None or batch_result.hospitals == [
        user.hospital_restriction
    ]


def _submit_upload_form(context: RequestContext) -> Response:
    """Ingest the form's files, or else send or discard those of the user's draft."""
    draft_action = context.get_form_value("draft")
    if not draft_action:
        return _ingest_uploads(context, context.list_form_files())
    response: Response = context.redirect_to("/files")
    if draft_action == "send" and (draft := context.draft_slot.load_draft()):
        with ExitStack() as stack:
            files = [(stack.enter_context(path.open("rb")), name) for path, name in draft.files]
            response = _ingest_uploads(context, files)
    context.draft_slot.delete_draft()
    return response


def _ingest_uploads(context: RequestContext, files: Sequence[NamedFile]) -> Response:
    if not files:
        raise HTTPException(400, "No file was chosen. Go back, and choose one.")
    if context.settings_error:
        raise HTTPException(
            503, "No file can be accepted until an operator corrects the audit’s settings."
        )
    batch_results = []
    with ingest.get_ingest_lock(context.store.workspace):
        for content, name in files:
            batch_results.append(uploads.ingest_upload(context.store, content, name, context.user))
            context.log_access(
                "uploaded file", f"batch {batch_results[-1].batch} ({batch_results[-1].state})"
            )
    if len(batch_results) > 1:
        return _report_several_files(context, batch_results)
    is_repeat = batch_results[0].state == BatchState.REPEAT
    return context.redirect_to(
        f"/files/{batch_results[0].batch}",
        "This file had already been received, so nothing has changed." if is_repeat else None,
    )


def _report_several_files(context: RequestContext, batch_results: list[BatchResult]) -> Response:
    state_counts = Counter(
        "held" if result.is_wholly_held else result.state for result in batch_results
    )
    state_summary = ", ".join(f"{count} {state}" for state, count in state_counts.items())
    message = f"{len(batch_results)} files were checked: {state_summary}."
    faulty_batches = [
        str(result.batch)
        for result in batch_results
        if batch_outlook.find_repeated_faults(context.store, result)
    ]
    if faulty_batches:
        message += f" These batches repeat an open fault: {', '.join(faulty_batches)}."
    is_warning = bool(faulty_batches) or any(result.needs_attention for result in batch_results)
    return context.redirect_to("/files", message, is_warning=is_warning)
