"""The board of submissions by hospital and month, and reminders to the leads."""

from datetime import date
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Response

from monitoring.alerts.reminders import ReminderSender
from monitoring.domain.clock import get_utc_now
from monitoring.domain.months import get_first_day, get_month
from monitoring.domain.submission_board import MonthlySubmission, SubmissionState, get_deadline
from monitoring.store import cases, submissions
from monitoring.store.users import Role
from monitoring.web.authorization import allow_roles
from monitoring.web.list_filters import ListFilter, apply_filters
from monitoring.web.request_context import (
    PageNumber,
    RequestContext,
    RequestContextDependency,
    paginate_rows,
)

router = APIRouter(prefix="/submissions")

BOARD_MONTHS = 6
MAX_NAMED_HOSPITALS = 10  # a flash message must fit in the session cookie

LastDate = Annotated[date | None, Query(ge=date(1900, 1, 1), le=date(2200, 1, 1))]


class BoardRow(NamedTuple):
    hospital: str
    months: list[MonthlySubmission]  # newest first

    @property
    def outstanding_months(self) -> list[MonthlySubmission]:
        return [submission for submission in reversed(self.months) if submission.is_outstanding]

    @property
    def urgency_rank(self) -> int:
        return min(list(SubmissionState).index(submission.state) for submission in self.months)


@router.get("")
@allow_roles(Role.OPERATOR, Role.LEAD)
def show_board(
    context: RequestContextDependency, until: LastDate = None, page: PageNumber = 1
) -> Response:
    months, rows = _load_rows(context, until)
    with context.store.begin_read() as db:
        reminders = submissions.list_reminders(db, get_first_day(months[0]))
    matching_rows, controls = apply_filters(
        context,
        rows,
        [ListFilter("state", "State", lambda row: [item.state for item in row.months])],
        lambda row: f"{row.hospital} {context.settings.get_hospital_name(row.hospital)}",
    )
    next_month = months[-1] + BOARD_MONTHS
    last_ended_month = get_month(date.today()) - 1
    return context.render_page(
        "submissions.html",
        rows=paginate_rows(matching_rows, page),
        controls=controls,
        deadlines={
            get_first_day(month): get_deadline(context.settings, month) for month in months[::-1]
        },
        outstanding_count=sum(bool(row.outstanding_months) for row in rows),
        hospital_count=len(rows),
        last_reminders={reminder.hospital: reminder for reminder in reminders},
        until=get_first_day(months[-1]),
        earlier_date=get_first_day(months[0] - 1),
        later_date=months[-1] < last_ended_month
        and get_first_day(min(next_month, last_ended_month)),
    )


@router.post("")
@allow_roles(Role.OPERATOR)
def send_reminders(context: RequestContextDependency, until: LastDate = None) -> Response:
    """Remind the hospital named in the form, or else each one that has a month outstanding."""
    months, rows = _load_rows(context, until)
    code = context.get_form_value("hospital")
    sender = ReminderSender(context.store, context.user.name, get_utc_now())
    is_sent_by_code = {
        row.hospital: sender.send_reminder(row.outstanding_months)
        for row in rows
        if row.outstanding_months and code in ("", row.hospital)
    }
    unreached_codes = [code for code, is_sent in is_sent_by_code.items() if not is_sent]
    sent_count = len(is_sent_by_code) - len(unreached_codes)
    context.log_access("sent reminders", f"{code or 'all hospitals'} ({sent_count} reached)")
    message = f"Hospitals reminded: {sent_count}."
    if unreached_codes:
        message += (
            f" Not reached, because a lead’s route is missing or failed: {len(unreached_codes)} "
            f"({', '.join(unreached_codes[:MAX_NAMED_HOSPITALS])}"
            f"{', …' if len(unreached_codes) > MAX_NAMED_HOSPITALS else ''})."
        )
    return context.redirect_to(
        f"/submissions?until={get_first_day(months[-1])}", message, is_warning=bool(unreached_codes)
    )


def _load_rows(context: RequestContext, until: date | None) -> tuple[range, list[BoardRow]]:
    """Return the board's months, and the rows that the user may see, most urgent first."""
    today = date.today()
    last_month = get_month(today) - 1
    with context.store.begin_read() as db:
        if until:
            last_month = min(last_month, get_month(until))
        elif date_range := cases.get_operation_date_range(db):
            newest_month = get_month(date_range[1])
            # A historical audit would otherwise open on months that are all empty.
            last_month = newest_month if newest_month <= last_month - BOARD_MONTHS else last_month
        months = range(last_month - BOARD_MONTHS + 1, last_month + 1)
        board = submissions.load_board(db, context.settings, months, today)
    rows = [
        BoardRow(code, [board.get_submission(code, month) for month in reversed(months)])
        for code in filter(context.user.can_view_hospital, board.hospitals)
    ]
    return months, sorted(rows, key=lambda row: row.urgency_rank)
