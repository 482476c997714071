"""Middleware that applies to every request and response."""

import logging
import traceback

from starlette.datastructures import MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_FORM_BYTES = 256_000

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class SecurityMiddleware:
    """Limits request body size, sets security headers and redacts unhandled exceptions."""

    def __init__(self, app: ASGIApp, max_upload_bytes: int, is_https: bool) -> None:
        self.form_app = RequestBodyLimitMiddleware(app, MAX_FORM_BYTES)
        self.upload_app = RequestBodyLimitMiddleware(app, max_upload_bytes + MAX_FORM_BYTES)
        self.headers = SECURITY_HEADERS | (
            {"Strict-Transport-Security": "max-age=31536000"} if is_https else {}
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.form_app(scope, receive, send)
        has_response_started = False

        async def send_with_headers(message: Message) -> None:
            nonlocal has_response_started
            if message["type"] == "http.response.start":
                has_response_started = True
                headers = MutableHeaders(scope=message)
                for name, value in self.headers.items():
                    headers.setdefault(name, value)
            await send(message)

        app: ASGIApp = self.upload_app if scope["path"] == "/files" else self.form_app
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            app = PlainTextResponse("Not found", 404)  # PostgreSQL text cannot contain NUL
        try:
            await app(scope, receive, send_with_headers)
        except Exception as error:
            log_redacted_exception(error)
            if not has_response_started:
                error_message = "Something went wrong in the portal. Its log says where."
                await PlainTextResponse(error_message, 500)(scope, receive, send_with_headers)


def log_redacted_exception(error: Exception) -> None:
    """Log the type and traceback of `error`. Its message could contain patient data."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger(__name__).error("%s raised at:\n%s", type(error).__name__, frames)
