"""Routes that ask for a one-time code at sign-in, and that turn codes on and off."""

from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Query, Response

from monitoring.store.users import Account, Role
from monitoring.web import accounts, one_time_codes
from monitoring.web.authorization import allow_anonymous, allow_roles
from monitoring.web.request_context import RequestContext, RequestContextDependency
from monitoring.web.sign_in_flow import finish_sign_in
from monitoring.web.throttle import limit_attempts

router = APIRouter()

NextUrl = Annotated[str, Query(alias="next")]
WRONG_CODE_MESSAGE = "That code is wrong, or has been used. Enter the next one from your app."


@router.get("/sign-in/code")
@allow_anonymous
def show_code_form(context: RequestContextDependency, next_url: NextUrl = "/") -> Response:
    if (account := _find_pending_account(context)) is None:
        return _restart_sign_in(context, next_url)
    return _render_code_form(context, account)


@router.post("/sign-in/code")
@allow_anonymous
def verify_code(context: RequestContextDependency, next_url: NextUrl = "/") -> Response:
    if (account := _find_pending_account(context)) is None:
        return _restart_sign_in(context, next_url)
    session, code = context.request.session, context.get_form_value("code")
    secret = limit_attempts(
        context,
        "code",
        account.user.name,
        lambda: one_time_codes.complete_sign_in(
            context.store, session["pending_secret"], code, session.get("new_salt", "")
        ),
    )
    if secret is None:
        return _render_code_form(context, account, WRONG_CODE_MESSAGE)
    return finish_sign_in(context, secret, next_url)


@router.get("/account/code")
@allow_roles(*Role)
def show_code_settings(context: RequestContextDependency) -> Response:
    return _render_code_form(context, _get_changeable_account(context))


@router.post("/account/code")
@allow_roles(*Role)
def change_code_settings(context: RequestContextDependency) -> Response:
    """Turn codes on if they are off, and otherwise off. Both need the password and a code."""
    account, session = _get_changeable_account(context), context.request.session
    store, name = context.store, account.user.name
    password, code = context.get_form_value("password"), context.get_form_value("code")

    def apply_change() -> bool:
        if account.code_salt:
            return one_time_codes.disable_codes(store, name, code)
        return one_time_codes.enable_codes(store, name, code, session.get("new_salt", ""))

    if not limit_attempts(
        context, "password", name, lambda: accounts.verify_password(store, name, password)
    ):
        return _render_code_form(context, account, "That is not your current password.")
    if not limit_attempts(context, "code", name, apply_change):
        return _render_code_form(context, account, WRONG_CODE_MESSAGE)
    if account.code_salt:
        return context.redirect_to("/account", "One-time codes are off.")
    session.clear()
    return context.redirect_to("/sign-in", "One-time codes are on. Sign in with the next code.")


def _find_pending_account(context: RequestContext) -> Account | None:
    """Return the account whose password this browser has just given, if any."""
    secret = context.request.session.get("pending_secret", "")
    with context.store.begin_read() as db:
        user = accounts.find_credential_holder(db, "pending", secret)
        return accounts.require_local_account(db, user.name) if user else None


def _get_changeable_account(context: RequestContext) -> Account:
    with context.store.begin_read() as db:
        account = accounts.require_local_account(db, context.user.name)
    if account.code_salt and context.settings.portal.require_one_time_code:
        raise HTTPException(409, "This audit requires one-time codes. Its operator can reset them.")
    return account


def _restart_sign_in(context: RequestContext, next_url: str) -> Response:
    return context.redirect_to(
        f"/sign-in?{urlencode({'next': next_url})}",
        "The time for entering a code has passed. Sign in again.",
        is_warning=True,
    )


def _render_code_form(
    context: RequestContext, account: Account, error_message: str | None = None
) -> Response:
    enrolment = None
    if not account.code_salt:
        salt = context.request.session.setdefault("new_salt", one_time_codes.generate_salt())
        enrolment = one_time_codes.build_enrolment(context.store, account.user.name, salt)
    status_code = 400 if error_message else 200
    return context.render_page(
        "one_time_code.html", status_code, error_message=error_message, enrolment=enrolment
    )
