"""Routes for sign-in through an OpenID provider."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from starlette.concurrency import run_in_threadpool

from monitoring.domain.errors import InputError
from monitoring.domain.settings.oidc import OidcSettings
from monitoring.web import oidc_accounts, oidc_client
from monitoring.web.authorization import allow_anonymous
from monitoring.web.request_context import RequestContext, RequestContextDependency
from monitoring.web.sign_in_flow import finish_sign_in, get_local_path, render_sign_in_form

router = APIRouter(prefix="/sign-in/oidc")

FAILURE_MESSAGE = (
    "Single sign-on was not completed. Try again. "
    "If it fails again, the audit’s operator can find the reason in the portal’s log."
)


@router.get("")
@allow_anonymous
async def start_sign_in(
    context: RequestContextDependency, next_url: Annotated[str, Query(alias="next")] = "/"
) -> Response:
    settings, session = _require_settings(context), context.request.session
    session["next"] = get_local_path(next_url)
    callback_url = f"{context.settings.portal.base_url}{router.prefix}/callback"
    try:
        # On a shared computer, the provider's session would sign the previous user back in.
        return await oidc_client.redirect_to_provider(
            context.request, settings, callback_url, force_login="has_signed_out" in session
        )
    except oidc_client.ProviderError:
        return await run_in_threadpool(render_sign_in_form, context, next_url, 502, FAILURE_MESSAGE)


@router.get("/callback")
@allow_anonymous
async def handle_callback(context: RequestContextDependency) -> Response:
    settings, session = _require_settings(context), context.request.session
    next_url = session.get("next", "/")
    try:
        claims = await oidc_client.fetch_claims(context.request, settings)
        secret = await run_in_threadpool(oidc_accounts.sign_in, context.store, settings, claims)
    except oidc_client.ProviderError:
        status_code, error_message = 400, FAILURE_MESSAGE
    except InputError as error:
        status_code, error_message = 403, f"You have no access: {error}. Ask the audit’s operator."
        session["has_signed_out"] = True  # so that the user can try another account
    else:
        return finish_sign_in(context, secret, next_url)
    return await run_in_threadpool(
        render_sign_in_form, context, next_url, status_code, error_message
    )


def _require_settings(context: RequestContext) -> OidcSettings:
    if context.settings.portal.oidc is None:
        raise HTTPException(404)
    return context.settings.portal.oidc
