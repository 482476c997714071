"""Routes for sign-in, sign-out and password changes."""

from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Response

from monitoring.domain.errors import InputError
from monitoring.store import users
from monitoring.store.users import Role
from monitoring.web import accounts
from monitoring.web.authorization import allow_anonymous, allow_roles
from monitoring.web.request_context import RequestContext, RequestContextDependency, format_sentence
from monitoring.web.sign_in_flow import finish_sign_in, render_sign_in_form
from monitoring.web.throttle import limit_attempts

router = APIRouter()


@router.get("/sign-in")
@allow_anonymous
def show_sign_in_form(
    context: RequestContextDependency, next_url: Annotated[str, Query(alias="next")] = "/"
) -> Response:
    return render_sign_in_form(context, next_url)


@router.post("/sign-in")
@allow_anonymous
def sign_in(context: RequestContextDependency) -> Response:
    name = accounts.normalise_user_name(context.get_form_value("name"))[:101]
    password, next_url = context.get_form_value("password"), context.get_form_value("next")
    credential = limit_attempts(
        context, "password", name, lambda: accounts.sign_in(context.store, name, password)
    )
    if credential is None:
        error_message = "That name and password do not match."
        return render_sign_in_form(context, next_url, 400, error_message, name)
    if credential.kind == "session":
        return finish_sign_in(context, credential.secret, next_url)
    context.request.session.clear()
    context.request.session["pending_secret"] = credential.secret
    return context.redirect_to(f"/sign-in/code?{urlencode({'next': next_url})}")


@router.post("/sign-out")
@allow_roles(*Role)
def sign_out(context: RequestContextDependency) -> Response:
    accounts.sign_out(context.store, context.request.session["secret"])
    context.request.session.clear()
    context.request.session["has_signed_out"] = True
    return context.redirect_to("/sign-in", "You have signed out.")


@router.get("/account")
@allow_roles(*Role)
def show_account(context: RequestContextDependency) -> Response:
    return _render_account(context)


@router.post("/account")
@allow_roles(*Role)
def change_password(context: RequestContextDependency) -> Response:
    store, name, password = context.store, context.user.name, context.get_form_value("password")
    try:
        if not limit_attempts(
            context, "password", name, lambda: accounts.verify_password(store, name, password)
        ):
            raise InputError("that is not your current password")
        if context.get_form_value("new") != context.get_form_value("again"):
            raise InputError("the two new passwords differ")
        accounts.set_password(store, name, context.get_form_value("new"), name)
    except InputError as error:
        return _render_account(context, format_sentence(error))
    context.request.session.clear()
    return context.redirect_to("/sign-in", "Your password is changed. Sign in with the new one.")


def _render_account(context: RequestContext, error_message: str | None = None) -> Response:
    with context.store.begin_read() as db:
        account = users.get_account(db, context.user.name)
    return context.render_page(
        "account.html",
        400 if error_message else 200,
        error_message=error_message,
        account=account,
        min_password_length=accounts.MIN_PASSWORD_LENGTH,
    )
