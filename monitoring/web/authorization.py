"""Route authorization. A route with no access policy denies every request."""

import hmac
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

from fastapi import HTTPException, Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from wtforms import Form
from wtforms.csrf.session import SessionCSRF

from monitoring.store import users
from monitoring.store.database import Store
from monitoring.store.users import CredentialKind, Role
from monitoring.web import accounts, drafts

MAX_UPLOAD_FILES = 100


@dataclass(frozen=True)
class AccessPolicy:
    roles: frozenset[Role]
    credential: CredentialKind | None  # None when no sign-in is needed


def allow_roles[Endpoint: Callable[..., Any]](
    *roles: Role, credential: CredentialKind | None = "session"
) -> Callable[[Endpoint], Endpoint]:
    def attach_policy(endpoint: Endpoint) -> Endpoint:
        endpoint.__dict__["access"] = AccessPolicy(frozenset(roles), credential)
        return endpoint

    return attach_policy


allow_anonymous = allow_roles(credential=None)


def keep_unsent_form[Endpoint: Callable[..., Any]](endpoint: Endpoint) -> Endpoint:
    """Mark a route whose form is saved as a draft if the session has ended.

    Never mark a form that holds a password, or values that must not be stored.
    """
    endpoint.__dict__["keeps_unsent_form"] = True
    return endpoint


def get_access_policy(route: Any) -> AccessPolicy | None:
    return getattr(getattr(route, "endpoint", None), "access", None)


async def authorize_request(request: Request) -> AsyncIterator[None]:
    """Authorize `request` before its route, and store the user and form in `request.state`.

    Routes never declare form parameters, because FastAPI would parse an unauthenticated upload to
    fill them.
    """
    policy = get_access_policy(request.scope["route"])
    if policy is None:
        raise HTTPException(403)
    if policy.credential:
        try:
            await _require_role(request, policy.credential, policy.roles)
        except HTTPException as error:
            if error.status_code == 401 and hasattr(
                request.scope["route"].endpoint, "keeps_unsent_form"
            ):
                await _keep_unsent_form(request)
            raise
    if request.method in ("GET", "HEAD"):
        yield
        return
    async with request.form(max_files=MAX_UPLOAD_FILES) as form:
        request.state.form = form
        if not build_csrf_form(request, form).validate():
            raise HTTPException(
                400, "This form is out of date, so nothing was sent. Reload its page and try again."
            )
        yield


async def _keep_unsent_form(request: Request) -> None:
    """Save the form as a draft, if it came from a session that its cookie shows was signed in."""
    store: Store = request.app.state.store
    user_name = request.session.get("user", "")
    if not await run_in_threadpool(_is_existing_user, store, user_name):
        # Nothing is stored, and no upload is parsed. The error page shows the text instead.
        if request.headers.get("content-type", "") == "application/x-www-form-urlencoded":
            async with request.form() as form:
                request.state.form = form
        return
    async with request.form(max_files=MAX_UPLOAD_FILES) as form:
        request.state.form = form
        if build_csrf_form(request, form).validate():
            fields, files = drafts.split_form(form)
            # Only a button was pressed, and any earlier draft is kept.
            if not fields.get("draft"):
                slot = drafts.DraftSlot(store.workspace, user_name, drafts.get_page_url(request))
                await run_in_threadpool(slot.save_draft, fields, files)
            request.state.is_draft_saved = True


def _is_existing_user(store: Store, name: str) -> bool:
    with store.begin_read() as db:
        return any(user.name == name for user in users.list_users(db))


async def _require_role(request: Request, kind: CredentialKind, roles: frozenset[Role]) -> None:
    if kind == "session":
        secret = request.session.get("secret", "")
    else:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        secret = token.strip() if scheme.lower() == "bearer" else ""
    user = await run_in_threadpool(
        accounts.authenticate_credential, request.app.state.store, kind, secret
    )
    if user is None:
        raise HTTPException(401)
    request.state.user = user
    if kind == "session" and request.session.get("user") != user.name:
        request.session["user"] = user.name  # identifies a draft's owner after the session ends
    if user.role not in roles:
        raise HTTPException(403)


def build_csrf_form(request: Request, form_data: FormData | None = None) -> Form:
    meta = {
        "csrf": True,
        "csrf_class": SessionCSRF,
        "csrf_secret": derive_key(request.app.state.store, "csrf"),
        "csrf_context": request.session,
        "csrf_time_limit": None,  # the token expires with the session, so a long reply is not lost
    }
    return Form(form_data, meta=meta)


def derive_key(store: Store, purpose: str) -> bytes:
    return hmac.digest(store.workspace.secret_key, f"portal {purpose}".encode(), "sha256")
