"""Routes for the yearly outlier review. A lead sees only their own entries, once notified."""

from datetime import date

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse

from monitoring.documents.spreadsheets import encode_csv
from monitoring.domain.errors import DatabaseError, InputError, Refusal
from monitoring.domain.settings.outliers import ReviewStage
from monitoring.outliers import annual_report, letters, register, reminders, workflow
from monitoring.outliers.register import RegisterEntry, ReviewRecord
from monitoring.pipeline import outlier_review
from monitoring.store.schema.outliers import ReviewResult
from monitoring.store.users import Role, User
from monitoring.web.authorization import allow_roles, keep_unsent_form
from monitoring.web.request_context import (
    RequestContext,
    RequestContextDependency,
    RowId,
    build_download_response,
    format_sentence,
)
from monitoring.web.views.reports import SANDBOX_HEADERS

router = APIRouter(prefix="/outliers")

# Maps each stage to (instruction, button text).
STAGE_PROMPTS = {
    ReviewStage.NOTIFICATION: (
        "Read the draft letter. Issuing it shows this page to the hospital’s lead.",
        "Issue the letter",
    ),
    ReviewStage.DATA_CHECK: (
        "Check the period’s records, and send any corrections under Files. "
        "Then say what you found.",
        "Record the data check",
    ),
    ReviewStage.REANALYSIS: (
        "Analyse the same period again, with every correction received. This issues a letter.",
        "Analyse again",
    ),
    ReviewStage.RESPONSE: ("Give the hospital’s response to the result.", "Record the response"),
    ReviewStage.DECISION: ("Give the reason for the decision. This issues a letter.", "Dismiss"),
}
TEMPLATE_HELPERS = {
    "scope_note": annual_report.SCOPE_NOTE,
    "result_tones": annual_report.RESULT_TONES,
    "get_entry_path": letters.get_entry_path,
}


@router.get("")
@allow_roles(Role.OPERATOR, Role.LEAD)
def show_register(context: RequestContextDependency) -> Response:
    return _render_register(context)


@router.post("")
@allow_roles(Role.OPERATOR)
def open_review(context: RequestContextDependency) -> Response:
    try:
        start = _parse_date(context, "from") if context.get_form_value("from") else None
        outcome = context.get_form_value("outcome") or None
        record = outlier_review.open_review(
            context.store, start, _parse_date(context, "to"), outcome, context.user.name
        )
    except DatabaseError:
        raise
    except Refusal as error:
        return _render_register(context, 400, format_sentence(error))
    return context.redirect_to(f"/outliers/{record.review.id}")


@router.get("/register.csv")
@allow_roles(Role.OPERATOR)
def download_register(context: RequestContextDependency) -> Response:
    with context.store.begin_read() as db:
        table = register.build_register_table(register.list_records(db))
    return build_download_response(encode_csv(table), "register.csv")


@router.get("/{review_id}")
@allow_roles(Role.OPERATOR)
def show_review(context: RequestContextDependency, review_id: RowId) -> Response:
    return _render_review(context, review_id)


@router.post("/{review_id}")
@allow_roles(Role.OPERATOR)
def sign_off_review(context: RequestContextDependency, review_id: RowId) -> Response:
    try:
        outlier_review.sign_off_review(context.store, review_id, context.user.name)
    except DatabaseError:
        raise
    except Refusal as error:
        return _render_review(context, review_id, 400, format_sentence(error))
    return context.redirect_to(f"/outliers/{review_id}", "The review is signed off.")


@router.get("/{review_id}/hospital")
@allow_roles(Role.OPERATOR, Role.LEAD)
def show_entry(context: RequestContextDependency, review_id: RowId, code: str) -> Response:
    return _render_entry(context, review_id, code)


@router.post("/{review_id}/hospital")
@allow_roles(Role.OPERATOR, Role.LEAD)
@keep_unsent_form
def complete_stage(context: RequestContextDependency, review_id: RowId, code: str) -> Response:
    _, entry = _get_visible_entry(context, review_id, code)
    context.draft_slot.delete_draft()
    get_value = context.get_form_value
    try:
        seen_stage = ReviewStage(get_value("stage"))
        seen_result = ReviewResult(get_value("result"))
    except ValueError:
        raise HTTPException(400, "This form is incomplete. Reload its page.") from None
    # The workflow refuses the request unless `seen_stage` is still the current stage.
    if seen_stage == entry.stage and not _can_complete_stage(context.user, entry):
        raise HTTPException(403)
    if context.user.role == Role.LEAD and seen_stage != entry.stage:
        return _render_entry(context, review_id, code, 400, "That stage is already complete.")
    decisions = {stage.value: stage for stage in ReviewStage if stage.is_final}
    completion = workflow.StageCompletion(
        context.user.name,
        get_value("note"),
        decisions.get(get_value("decision")),
        get_value("checked_against"),
        seen_stage,
        seen_result,
    )
    try:
        outlier_review.advance_outlier(context.store, review_id, code, completion)
    except DatabaseError:
        raise
    except Refusal as error:
        return _render_entry(context, review_id, code, 400, format_sentence(error))
    return context.redirect_to(
        letters.get_entry_path(review_id, code), f"The {seen_stage} stage is complete."
    )


@router.get("/{review_id}/reports/{file_name:path}")
@allow_roles(Role.OPERATOR)
def get_report_file(
    context: RequestContextDependency, review_id: RowId, file_name: str
) -> Response:
    record = _get_record(context, review_id)
    if not record.review.is_signed_off:
        raise HTTPException(404)
    directory = annual_report.publish_reports(context.store.workspace, record)
    for path in directory.rglob("*.*"):
        if path.relative_to(directory).as_posix() == file_name:
            if path.suffix == ".html":
                return FileResponse(path, headers=SANDBOX_HEADERS)
            return FileResponse(path, filename=f"{record.review.last_day}-{path.name}")
    raise HTTPException(404)


def _parse_date(context: RequestContext, name: str) -> date:
    try:
        return date.fromisoformat(context.get_form_value(name))
    except ValueError:
        raise InputError(f"write the “{name}” date as YYYY-MM-DD") from None


def _can_view_entry(context: RequestContext, entry: RegisterEntry) -> bool:
    user, current_codes = context.user, context.settings.current_codes
    is_own_entry = user.hospital in (entry.hospital, current_codes.get(entry.hospital))
    return user.role == Role.OPERATOR or (is_own_entry and entry.is_notified)


def _can_complete_stage(user: User, entry: RegisterEntry) -> bool:
    """An operator may complete a lead's stage too, for a hospital that replies by other means."""
    return entry.is_pending and (user.role == Role.OPERATOR or entry.owner == user.role)


def _get_record(context: RequestContext, review_id: int) -> ReviewRecord:
    with context.store.begin_read() as db:
        try:
            return register.require_record(db, review_id)
        except InputError:
            raise HTTPException(404) from None


def _get_visible_entry(
    context: RequestContext, review_id: int, code: str
) -> tuple[ReviewRecord, RegisterEntry]:
    record = _get_record(context, review_id)
    entry = record.find_entry(code)
    if entry is None or not _can_view_entry(context, entry):
        raise HTTPException(404)
    return record, entry


def _render_register(
    context: RequestContext, status_code: int = 200, error_message: str | None = None
) -> Response:
    with context.store.begin_read() as db:
        records = register.list_records(db)
    reviews = [
        (
            record,
            [entry for entry in record.entries.values() if _can_view_entry(context, entry)],
        )
        for record in records
    ]
    return context.render_page(
        "outliers.html",
        status_code,
        error_message=error_message,
        reviews=[review for review in reviews if review[1] or context.user.role == Role.OPERATOR],
        outcomes={
            name: outcome.label or name
            for name, outcome in context.store.workspace.dictionary.outcomes.items()
            if outcome.family.is_event
        },
        **TEMPLATE_HELPERS,
    )


def _render_review(
    context: RequestContext,
    review_id: int,
    status_code: int = 200,
    error_message: str | None = None,
) -> Response:
    record = _get_record(context, review_id)
    return context.render_page(
        "outlier_review.html",
        status_code,
        error_message=error_message,
        record=record,
        blocks=annual_report.build_result_blocks(record),
        **TEMPLATE_HELPERS,
    )


def _render_entry(
    context: RequestContext,
    review_id: int,
    code: str,
    status_code: int = 200,
    error_message: str | None = None,
) -> Response:
    record, entry = _get_visible_entry(context, review_id, code)
    draft = ""
    if entry.is_pending and not entry.is_notified:
        draft = workflow.draft_notification(
            context.store.workspace, record, entry.hospital, context.user.name
        )
    event_label = record.analysis.context.event_label
    return context.render_page(
        "outlier.html",
        status_code,
        error_message=error_message,
        record=record,
        entry=entry,
        counts=record.analysis.results.loc[entry.hospital].to_dict(),
        meaning=letters.describe_result(entry.result, record.review.policy, event_label),
        prompt=STAGE_PROMPTS[entry.stage] if _can_complete_stage(context.user, entry) else None,
        delivery=reminders.describe_delivery(context.store, entry),
        draft=draft,
        **TEMPLATE_HELPERS,
    )
