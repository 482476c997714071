"""The per-request context that routes receive, and pagination and response helpers."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlencode

from fastapi import Depends, Path, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from monitoring.alerts.messages import format_headline
from monitoring.alerts.user_actions import MAX_NOTE_LENGTH
from monitoring.documents.html import get_jinja_environment
from monitoring.domain.errors import Refusal
from monitoring.domain.settings import Settings
from monitoring.store import access
from monitoring.store.database import Store
from monitoring.store.users import Role, User
from monitoring.web.authorization import build_csrf_form
from monitoring.web.drafts import Draft, DraftSlot, NamedFile, get_page_url, split_form

MENUS = {
    Role.OPERATOR: {
        "/": "Overview",
        "/incidents": "Incidents",
        "/hospitals": "Hospitals",
        "/trends": "Trends",
        "/reports": "Reports",
        "/outliers": "Review",
        "/submissions": "Submissions",
        "/files": "Files",
        "/models": "Models",
        "/calculator": "Calculator",
        "/system": "System",
    },
    Role.LEAD: {
        "/hospital": "My hospital",
        "/surgeons": "Surgeons",
        "/incidents": "Incidents",
        "/reports": "Reports",
        "/outliers": "Review",
        "/submissions": "Submissions",
        "/files": "Files",
        "/calculator": "Calculator",
    },
    Role.SURGEON: {"/surgeon": "My results", "/incidents": "Incidents"},
    Role.ON_CALL: {"/incidents": "Incidents", "/system": "System", "/runbook": "Runbook"},
}

PAGE_SIZE = 100

DOWNLOAD_MEDIA_TYPES = {
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}

RowId = Annotated[int, Path(ge=1, lt=2**31)]
PageNumber = Annotated[int, Query(ge=1, le=10**6)]


class ResultPage(NamedTuple):
    items: Any
    page_number: int
    page_count: int


def paginate_rows(rows: Any, page_number: int, page_size: int = PAGE_SIZE) -> ResultPage:
    """Return page `page_number` of a list or DataFrame, clamped to the last page."""
    page_count = max(1, math.ceil(len(rows) / page_size))
    page_number = min(page_number, page_count)
    return ResultPage(
        rows[(page_number - 1) * page_size : page_number * page_size], page_number, page_count
    )


@dataclass(frozen=True)
class RequestContext:
    request: Request

    @cached_property
    def store(self) -> Store:
        return self.request.app.state.reloader.get_store()

    @property
    def settings_error(self) -> str:
        self.request.app.state.reloader.get_store()
        return self.request.app.state.reloader.error_message

    @property
    def settings(self) -> Settings:
        return self.store.workspace.settings

    @property
    def user(self) -> User:
        return self.request.state.user

    def get_form_value(self, name: str) -> str:
        return next(iter(self.get_form_values(name)), "")

    def get_form_values(self, name: str) -> list[str]:
        form_values = self.request.state.form.getlist(name)
        return [value.replace("\0", "") for value in form_values if isinstance(value, str)]

    def list_form_files(self) -> list[NamedFile]:
        return split_form(self.request.state.form)[1]

    @property
    def draft_slot(self) -> DraftSlot:
        return DraftSlot(self.store.workspace, self.user.name, get_page_url(self.request))

    @cached_property
    def restored_draft(self) -> Draft | None:
        is_page_view = self.request.method == "GET" and hasattr(self.request.state, "user")
        return self.draft_slot.load_draft() if is_page_view else None

    @cached_property
    def form_values(self) -> dict[str, str]:
        """The fields that were posted, or else those of the user's draft for this page."""
        if hasattr(self.request.state, "form"):
            return split_form(self.request.state.form)[0]
        return self.restored_draft.fields if self.restored_draft else {}

    def log_access(self, action: str, target: str) -> None:
        with self.store.begin_write() as db:
            access.log_access(db, self.user.name, action, target)

    def render_page(
        self, template: str, status_code: int = 200, **template_context: Any
    ) -> HTMLResponse:
        user = getattr(self.request.state, "user", None)
        base_context = {
            "user": user,
            "menu": MENUS[user.role] if user else {},
            "path": self.request.url.path,
            "settings": self.settings,
            "csrf": lambda: build_csrf_form(self.request).csrf_token(id=False),
            "success_message": self.request.session.pop("success", None),
            "warning_message": self.request.session.pop("warning", None),
            "error_message": None,
            "form": self.form_values,
            "has_restored_draft": bool(self.restored_draft),
            "max_note_length": MAX_NOTE_LENGTH,
            "outcome_labels": self._get_outcome_labels(),
            "headline": lambda incident: format_headline(incident, self.store.workspace),
            "page_url": lambda page_number: (
                f"?{self.request.url.include_query_params(page=page_number).query}"
            ),
            "hospital_url": lambda code: f"/hospital?{urlencode({'code': code})}",
        }
        html = (
            get_jinja_environment("monitoring.web")
            .get_template(template)
            .render(base_context | template_context)
        )
        return HTMLResponse(html, status_code)

    def _get_outcome_labels(self) -> dict[str, str]:
        try:
            outcomes = self.store.workspace.dictionary.outcomes
        except Refusal:  # an invalid dictionary must not block sign-in
            return {}
        return {name: outcome.label or name for name, outcome in outcomes.items()}

    def redirect_to(
        self, path: str, flash_message: str | None = None, *, is_warning: bool = False
    ) -> RedirectResponse:
        """Redirect to `path`, and show `flash_message` on the next page.

        The message is stored in the session cookie, so it must be short.
        """
        if flash_message:
            self.request.session["warning" if is_warning else "success"] = flash_message
        return RedirectResponse(path, 303)


def build_download_response(content: bytes, filename: str) -> Response:
    disposition = {"Content-Disposition": f'attachment; filename="{filename}"'}
    media_type = DOWNLOAD_MEDIA_TYPES[filename.rpartition(".")[2]]
    return Response(content, headers=disposition, media_type=media_type)


def format_sentence(message: Refusal | str) -> str:
    """Capitalise `message` and add a full stop. A leading file or column name is unchanged."""
    text = str(message).rstrip(".").replace("`", "")
    return f"{text[:1].upper()}{text[1:]}." if text.partition(" ")[0].isalpha() else f"{text}."


RequestContextDependency = Annotated[RequestContext, Depends(RequestContext)]
