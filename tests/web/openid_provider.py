"""A small OpenID provider that checks the client secret, the redirect URI and PKCE."""

import base64
import hashlib
import secrets
import time
from urllib.parse import urlencode

import pytest
from joserfc import jwt
from joserfc.jwk import RSAKey
from starlette.applications import Starlette
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse
from starlette.routing import Route

from tests.browser import serve_app

CLIENT_ID, CLIENT_SECRET = "riskwatch", "a-client-secret"
ACCESS_RULES = [
    {"value": "audit-operators", "role": "operator"},
    {"value": "audit-leads", "role": "lead", "hospital_claim": "organisation.code"},
    {"value": "surgeons", "role": "surgeon", "surgeon_claim": "gmc"},
    {"claim": "email", "value": "pager@example.org", "role": "on-call"},
]
LOGIN_PAGE = """<link rel="icon" href="data:,">
<form method="post"><label>Account <input name="sub"></label><button>Authorize</button></form>"""


def generate_signing_key():
    return RSAKey.generate_key(2048, {"kid": "1"})


class OpenIdProvider:
    """Puts the email address in the ID token, and every claim in the UserInfo response."""

    def __init__(self):
        self.published_key = self.signing_key = generate_signing_key()
        self.claims_by_subject, self.id_token_overrides = {}, {}
        self.url = self.issuer = self.redirect_uri = ""
        self._request_by_code, self._subject_by_token = {}, {}
        self.app = Starlette(
            routes=[
                Route("/.well-known/openid-configuration", self._get_metadata),
                Route("/keys", self._get_keys),
                Route("/authorize", self._authorize, methods=["GET", "POST"]),
                Route("/token", self._issue_tokens, methods=["POST"]),
                Route("/userinfo", self._get_user_info),
            ]
        )

    def register_client(self, portal_url, issuer=None):
        """Return the `[portal.oidc]` settings of the portal at `portal_url`."""
        self.issuer, self.redirect_uri = issuer or self.url, f"{portal_url}/sign-in/oidc/callback"
        credentials = {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
        return {"issuer": self.issuer, "rules": ACCESS_RULES, **credentials}

    async def _get_metadata(self, request):
        return JSONResponse(
            {
                "issuer": self.issuer,
                "authorization_endpoint": f"{self.issuer}/authorize",
                "token_endpoint": f"{self.issuer}/token",
                "userinfo_endpoint": f"{self.issuer}/userinfo",
                "jwks_uri": f"{self.issuer}/keys",
                "id_token_signing_alg_values_supported": ["RS256"],
            }
        )

    async def _get_keys(self, request):
        return JSONResponse({"keys": [self.published_key.as_dict(private=False)]})

    async def _authorize(self, request):
        query = request.query_params
        assert (query["client_id"], query["redirect_uri"]) == (CLIENT_ID, self.redirect_uri)
        assert "openid" in query["scope"].split()
        if request.method == "GET":
            return HTMLResponse(LOGIN_PAGE)
        code = secrets.token_hex()
        self._request_by_code[code] = {**query, "sub": (await request.form())["sub"]}
        parameters = urlencode({"code": code, "state": query["state"]})
        return RedirectResponse(f"{self.redirect_uri}?{parameters}", 303)

    async def _issue_tokens(self, request):
        credentials = base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
        if request.headers.get("authorization") != f"Basic {credentials}":
            return JSONResponse({"error": "invalid_client"}, 401)
        form = await request.form()
        authorization = self._request_by_code.pop(form["code"])
        challenge = base64.urlsafe_b64encode(
            hashlib.sha256(form["code_verifier"].encode()).digest()
        )
        assert challenge.decode().rstrip("=") == authorization["code_challenge"]
        subject, now, access_token = authorization["sub"], int(time.time()), secrets.token_hex()
        self._subject_by_token[access_token] = subject
        claims = {
            "iss": self.issuer,
            "sub": subject,
            "aud": CLIENT_ID,
            "iat": now,
            "exp": now + 600,
            "nonce": authorization["nonce"],
            "email": self.claims_by_subject[subject]["email"],
        }
        header = {"alg": "RS256", "kid": "1"}
        id_token = jwt.encode(header, claims | self.id_token_overrides, self.signing_key)
        return JSONResponse(
            {"token_type": "Bearer", "access_token": access_token, "id_token": id_token}
        )

    async def _get_user_info(self, request):
        subject = self._subject_by_token[request.headers["authorization"].removeprefix("Bearer ")]
        return JSONResponse({"sub": subject, **self.claims_by_subject[subject]})


@pytest.fixture
def provider():
    openid_provider = OpenIdProvider()
    with serve_app(openid_provider.app) as url:
        openid_provider.url = url
        yield openid_provider
