"""The portal's application factory and exception handler."""

from urllib.parse import urlencode

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.middleware.sessions import SessionMiddleware

from monitoring.documents.html import get_jinja_environment
from monitoring.domain.batch_results import format_row_ranges
from monitoring.domain.errors import DatabaseError, Refusal
from monitoring.store.database import Store
from monitoring.web.authorization import authorize_request, derive_key, get_access_policy
from monitoring.web.middleware import SecurityMiddleware
from monitoring.web.reloading import ConfigReloader
from monitoring.web.request_context import RequestContext, format_sentence
from monitoring.web.views import (
    access_log,
    api,
    assets,
    authentication,
    calculator,
    cases,
    comparisons,
    files,
    held_rows,
    hospitals,
    incidents,
    models,
    outliers,
    reports,
    second_factor,
    single_sign_on,
    submissions,
    surgeons,
    system,
    trends,
)

VIEW_MODULES = (
    *(second_factor, single_sign_on),
    *(access_log, held_rows, submissions),
    *(comparisons, surgeons),
    *(api, assets, calculator, cases, files, hospitals),
    *(incidents, models, outliers, reports, authentication, system, trends),
)

STATUS_MESSAGES = {
    401: "Send a current API token as `Authorization: Bearer TOKEN`.",
    403: "Your role does not give access to this.",
    404: "There is nothing at this address.",
}


def create_app(store: Store) -> FastAPI:
    app = FastAPI(
        openapi_url=None,
        dependencies=[Depends(authorize_request)],
        redirect_slashes=False,
        # OpenTelemetry variables set for other programs would otherwise export exception messages.
        telemetry={"auto_configure": False, "logs": False, "metrics": False, "tracing": False},
    )
    attach_store(app, store)
    for view in VIEW_MODULES:
        app.include_router(view.router)
    for exception_type in (HTTPException, RequestValidationError, Refusal):
        app.add_exception_handler(exception_type, _handle_exception)
    get_jinja_environment("monitoring.web").filters.update(
        sentence=format_sentence, row_ranges=format_row_ranges
    )
    portal_settings = store.workspace.settings.portal
    is_https = portal_settings.base_url.startswith("https:")
    app.add_middleware(
        SessionMiddleware,
        secret_key=derive_key(store, "session").hex(),
        session_cookie="__Host-riskwatch" if is_https else "riskwatch",
        max_age=None,  # hospital computers are shared: closing the browser signs out
        https_only=is_https,
    )
    app.add_middleware(
        SecurityMiddleware,
        max_upload_bytes=portal_settings.upload_megabytes * 10**6,
        is_https=is_https,
    )
    return app


def attach_store(app: FastAPI, store: Store) -> None:
    app.state.store = store
    app.state.reloader = ConfigReloader(store)


def _handle_exception(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status_code = error.status_code
        reason = STATUS_MESSAGES.get(error.status_code, error.detail)
    elif isinstance(error, RequestValidationError):
        status_code, reason = 400, f"The value of {error.errors()[0]['loc'][-1]} is not valid."
    elif isinstance(error, Refusal) and hasattr(request.state, "user"):
        status_code = 503 if isinstance(error, DatabaseError) else 409
        reason = format_sentence(error)
    else:  # the message may contain paths and hosts, so hide it from unauthenticated clients
        status_code, reason = 503, "The portal cannot be used just now. Try again in a few minutes."
    policy, context = get_access_policy(request.scope.get("route")), RequestContext(request)
    if (policy and policy.credential == "token") or request.url.path.startswith("/api/"):
        challenge = {"WWW-Authenticate": "Bearer"} if status_code == 401 else None
        return JSONResponse({"error": reason}, status_code, challenge)
    if status_code == 401:
        is_draft_saved = hasattr(request.state, "is_draft_saved")
        if is_draft_saved or not context.form_values.get("note"):
            return _redirect_to_sign_in(context, is_draft_saved)
        reason = "Nothing was sent. Sign in, and send it again."
    return context.render_page("error.html", status_code, code=status_code, reason=reason)


def _redirect_to_sign_in(context: RequestContext, is_draft_saved: bool) -> Response:
    request, message = context.request, None
    next_url = request.url.path + (f"?{request.url.query}" if request.url.query else "")
    if is_draft_saved:
        message = "Your session had ended, so nothing was sent yet. Sign in to return to it."
    elif request.method != "GET" and request.url.path == "/sign-out":
        next_url = "/"
    elif request.method != "GET":
        message = "Your session had ended, so nothing was sent. Sign in, and try again."
    return context.redirect_to(
        f"/sign-in?{urlencode({'next': next_url})}", message, is_warning=True
    )
