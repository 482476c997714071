"""Routes for reviewing and deciding a batch's held rows. They show patient data, so are logged."""

from datetime import date

from fastapi import APIRouter, Response

from monitoring.domain.errors import InputError
from monitoring.store.users import Role
from monitoring.web import forms
from monitoring.web.authorization import allow_roles, keep_unsent_form
from monitoring.web.request_context import (
    PageNumber,
    RequestContext,
    RequestContextDependency,
    RowId,
    paginate_rows,
)
from monitoring.web.views.files import get_visible_batch

router = APIRouter(prefix="/files/{batch}/held")

CONFIRM, DISCARD = "confirm", "discard"


@router.get("")
@allow_roles(Role.OPERATOR, Role.LEAD)
def show_held_rows(
    context: RequestContextDependency, batch: RowId, page: PageNumber = 1
) -> Response:
    return _render_page(context, batch, page)


@router.post("")
@allow_roles(Role.OPERATOR)
@keep_unsent_form
def decide_held_rows(
    context: RequestContextDependency, batch: RowId, page: PageNumber = 1
) -> Response:
    """Apply each row's choice, in the field `row-LINE`. `others` decides the rows without one."""
    from monitoring.intake import decisions
    from monitoring.intake.held_rows import list_held_rows

    def apply_decisions() -> str:
        form_values, lines_by_decision = context.form_values, {CONFIRM: [], DISCARD: list[int]()}
        default_decision = form_values.get("others", "")
        for row in list_held_rows(context.store, batch):
            # A change of outcome is never confirmed unseen.
            has_default = not (row.changes_outcome and default_decision == CONFIRM)
            decision = form_values.get(f"row-{row.line}") or (has_default and default_decision)
            if decision in (CONFIRM, DISCARD):
                lines_by_decision[decision].append(row.line)
        if not any(lines_by_decision.values()):
            raise InputError("no waiting row has a decision: choose Confirm or Discard for one")
        for decision, decide_rows in (
            (DISCARD, decisions.discard_held_rows),
            (CONFIRM, decisions.confirm_held_rows),
        ):
            if lines := lines_by_decision[decision]:
                result = decide_rows(context.store, batch, date.today(), context.user.name, lines)
                context.log_access(f"{result.state} of held rows", f"batch {batch}")
        return (
            f"Rows confirmed: {len(lines_by_decision[CONFIRM]):,}. "
            f"Rows discarded: {len(lines_by_decision[DISCARD]):,}."
        )

    get_visible_batch(context, batch)
    return forms.submit_form(
        context, apply_decisions, lambda error: _render_page(context, batch, page, error)
    )


def _render_page(
    context: RequestContext, batch: int, page: int, error_message: str | None = None
) -> Response:
    from monitoring.intake.held_rows import list_held_rows
    from monitoring.store.decisions import list_row_decisions

    batch_result = get_visible_batch(context, batch)
    held_rows = sorted(
        list_held_rows(context.store, batch), key=lambda row: not row.changes_outcome
    )
    with context.store.begin_read() as db:
        row_decisions = list_row_decisions(db, batch)
    if held_rows:
        context.log_access("viewed held rows", f"batch {batch}")
    return context.render_page(
        "held_rows.html",
        400 if error_message else 200,
        error_message=error_message,
        batch_result=batch_result,
        rows=paginate_rows(held_rows, page),
        held_count=len(held_rows),
        outcome_change_count=sum(row.changes_outcome for row in held_rows),
        row_decisions=row_decisions,
        has_operation_id=bool(context.store.workspace.dictionary.operation_id),
    )
