"""The OpenID Connect authorization code flow, with PKCE, through Authlib."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from fastapi import Request, Response

from monitoring.domain.errors import ConfigurationError
from monitoring.domain.settings.oidc import OidcSettings

TIMEOUT_SECONDS = 15

logger = logging.getLogger(__name__)


class ProviderError(Exception):
    """The provider could not be reached, refused the request, or sent an invalid response."""


async def redirect_to_provider(
    request: Request, settings: OidcSettings, callback_url: str, *, force_login: bool
) -> Response:
    with _translate_errors():
        parameters = {"prompt": "login"} if force_login else {}
        return await _get_client(settings).authorize_redirect(request, callback_url, **parameters)


async def fetch_claims(request: Request, settings: OidcSettings) -> dict[str, Any]:
    """Return the verified claims for the provider's callback `request`."""
    with _translate_errors():
        client, issuer = _get_client(settings), settings.issuer.rstrip("/")
        token = await client.authorize_access_token(
            request, claims_options={"iss": {"essential": True, "values": [issuer, f"{issuer}/"]}}
        )
        if "id_token" not in token:
            raise ValueError("the token response has no id_token")
        claims = dict(token["userinfo"])
        # Some providers leave the name and groups out of the ID token.
        if "userinfo_endpoint" in client.server_metadata:
            user_info = dict(await client.userinfo(token=token))
            if user_info.get("sub") != claims["sub"]:  # OpenID Connect Core, section 5.3.2
                raise ValueError("the UserInfo response and the ID token differ in `sub`")
            claims = user_info | claims
        return claims


@lru_cache(maxsize=1)  # the client caches the provider's metadata and keys
def _get_client(settings: OidcSettings) -> Any:
    from authlib.integrations.starlette_client import OAuth

    return OAuth().register(
        "oidc",
        client_id=settings.client_id,
        client_secret=settings.resolve_client_secret() or None,
        server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": " ".join(dict.fromkeys(["openid", *settings.scopes])),
            "code_challenge_method": "S256",
            "timeout": TIMEOUT_SECONDS,
        },
    )


@contextmanager
def _translate_errors() -> Iterator[None]:
    from authlib.common.errors import AuthlibBaseError
    from httpx2 import HTTPError

    try:
        yield
    except (AuthlibBaseError, HTTPError, ValueError, ConfigurationError) as error:
        # %r escapes line breaks, because the text may come from the callback's query string.
        logger.warning("single sign-on failed: %s: %.300r", type(error).__name__, str(error))
        raise ProviderError from None
