"""The steps that every sign-in method shares."""

import re

from fastapi import Response

from monitoring.store import users
from monitoring.web.request_context import RequestContext

# The limit keeps the session cookie, which holds the path during sign-in, under 4 kB.
LOCAL_PATH_PATTERN = re.compile(r"/(?!/)[\w/.%?=&+~:,-]{0,1500}", re.ASCII)


def get_local_path(url: str) -> str:
    """Return `url` if it is a path in the portal, and otherwise the start page."""
    return url if LOCAL_PATH_PATTERN.fullmatch(url) else "/"


def finish_sign_in(context: RequestContext, session_secret: str, next_url: str) -> Response:
    context.request.session.clear()
    context.request.session["secret"] = session_secret
    return context.redirect_to(get_local_path(next_url))


def render_sign_in_form(
    context: RequestContext,
    next_url: str,
    status_code: int = 200,
    error_message: str | None = None,
    name: str = "",
) -> Response:
    with context.store.begin_read() as db:
        has_local_users = any(account.is_local for account in users.list_accounts(db))
    return context.render_page(
        "sign_in.html",
        status_code,
        error_message=error_message,
        next_url=next_url,
        name=name,
        has_local_users=has_local_users,
    )
