"""Sign-in through a local OpenID provider, and the mapping of its claims to roles."""

from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from monitoring.domain.errors import ConfigurationError, InputError
from monitoring.domain.settings import Settings
from monitoring.store import access, users
from monitoring.store.users import Role, User
from monitoring.web import accounts
from tests.ports import find_free_port
from tests.web.factories import LEAD_HOSPITAL, OTHER_HOSPITAL, PASSWORD
from tests.web.openid_provider import generate_signing_key
from tests.web.sign_in_support import set_portal_settings

PORTAL_URL, EMAIL = "http://localhost", "sam@example.org"


@pytest.fixture
def oidc_settings(portal, provider):
    settings = provider.register_client(PORTAL_URL)
    set_portal_settings(portal, url=PORTAL_URL, oidc=settings)
    return settings


@pytest.fixture
def authorize(oidc_settings, provider):
    def get_callback_path(client, subject="1", next_url="/", **claims):
        """Sign in at the provider with `claims`, and return the path that it redirects to."""
        provider.claims_by_subject[subject] = {"email": EMAIL} | claims
        provider_url = client.get("/sign-in/oidc", params={"next": next_url}).headers["location"]
        response = httpx.post(provider_url, data={"sub": subject}, timeout=60)
        return response.headers["location"].removeprefix(PORTAL_URL)

    return get_callback_path


def find_user(portal, name=EMAIL):
    with portal.store.begin_read() as db:
        account = users.get_account(db, name)
    return account and account.user


@pytest.mark.parametrize(
    ("claims", "expected_user"),
    [
        ({"groups": ["audit-leads", "audit-operators"]}, User(EMAIL, Role.OPERATOR)),
        (
            {"groups": "audit-leads", "organisation": {"code": OTHER_HOSPITAL.lower()}},
            User(EMAIL, Role.LEAD, OTHER_HOSPITAL),
        ),
        ({"groups": ["surgeons"], "gmc": 1234567}, User(EMAIL, Role.SURGEON, surgeon="1234567")),
        ({"email": "pager@example.org"}, User("pager@example.org", Role.ON_CALL)),
    ],
)
def test_first_matching_rule_gives_the_role(portal, authorize, claims, expected_user):
    client = portal.create_session_client()
    response = client.get(authorize(client, next_url="/incidents?all=1", **claims))
    assert response.headers["location"] == "/incidents?all=1"
    assert find_user(portal, expected_user.name) == expected_user
    assert "You sign in with single sign-on" in client.get("/account").text


@pytest.mark.parametrize(
    ("claims", "reason"),
    [
        ({}, "no role"),
        ({"groups": "not-audit-operators"}, "no role"),
        ({"email": "pager@example.org", "email_verified": False}, "no role"),
        ({"groups": ["audit-leads"]}, "holds 0"),
        ({"groups": ["audit-leads"], "organisation": {"code": ["C", "D"]}}, "holds 2"),
        ({"groups": ["audit-leads"], "organisation": {"code": "Z9"}}, "not part of this audit"),
        ({"groups": ["surgeons"], "gmc": " "}, "holds 0"),
        ({"groups": ["audit-operators"], "email_verified": False}, "verified email"),
        ({"groups": ["audit-operators"], "email": "Lee"}, "already has the name lee"),
    ],
)
def test_access_is_denied_with_a_reason(portal, authorize, claims, reason):
    client = portal.create_session_client()
    response = client.get(authorize(client, **claims))
    assert response.status_code == 403
    assert reason in response.text
    assert client.get("/incidents").status_code == 303
    with portal.store.begin_read() as db:
        assert all(account.is_local for account in users.list_accounts(db))
        assert access.list_recent_entries(db, 1)[0].action == "was refused single sign-on"
    assert find_user(portal, "lee") == User("lee", Role.LEAD, LEAD_HOSPITAL)


def test_each_sign_in_updates_the_role_of_every_session(portal, authorize):
    first_client, second_client = portal.create_session_client(), portal.create_session_client()
    first_client.get(authorize(first_client, groups=["audit-operators"]))
    assert first_client.get("/models").status_code == 200
    lead_claims = {"groups": ["audit-leads"], "organisation": {"code": "C"}, "email": "new@a.org"}
    second_client.get(authorize(second_client, **lead_claims))
    assert find_user(portal) == User(EMAIL, Role.LEAD, "C")
    assert first_client.get("/models").status_code == 403
    second_client.get(authorize(second_client, groups=[]))
    assert first_client.get("/incidents").status_code == 303


def test_account_belongs_to_one_subject_and_has_no_password_or_token(portal, authorize):
    client, other_client = portal.create_session_client(), portal.create_session_client()
    client.get(authorize(client, groups=["audit-operators"]))
    callback_path = authorize(other_client, subject="2", groups=["audit-operators"])
    assert other_client.get(callback_path).status_code == 403
    assert other_client.sign_in(EMAIL, "").status_code == 400
    assert client.get("/account/code").status_code == 409
    with pytest.raises(InputError, match="needs a local account"):
        accounts.set_password(portal.store, EMAIL, PASSWORD, "test")
    with pytest.raises(InputError, match="needs a local account"):
        accounts.issue_token(portal.store, EMAIL, 1, "test")


def test_callback_works_once_and_only_in_the_browser_that_started_it(portal, authorize):
    client = portal.create_session_client()
    callback_path = authorize(client, next_url="//example.org", groups=["audit-operators"])
    assert portal.create_session_client().get(callback_path).status_code == 400
    assert client.get(callback_path).headers["location"] == "/"
    assert client.get(callback_path).status_code == 400


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param({"iss": "https://other.example.org"}, id="issuer"),
        pytest.param({"aud": "other"}, id="audience"),
        pytest.param({"nonce": "other"}, id="nonce"),
        pytest.param({"exp": 1}, id="expiry"),
        pytest.param({"sub": "other"}, id="subject"),
        pytest.param({}, id="signature"),
    ],
)
def test_invalid_id_token_gives_no_session(portal, provider, authorize, overrides):
    provider.id_token_overrides = overrides
    if not overrides:
        provider.signing_key = generate_signing_key()
    client = portal.create_session_client()
    assert client.get(authorize(client, groups=["audit-operators"])).status_code == 400
    assert find_user(portal) is None


def test_request_uses_pkce_and_asks_for_credentials_after_sign_out(portal, authorize):
    def get_request_parameters():
        return parse_qs(urlsplit(client.get("/sign-in/oidc").headers["location"]).query)

    client = portal.create_session_client()
    parameters = get_request_parameters()
    assert parameters["code_challenge_method"] == ["S256"]
    assert "prompt" not in parameters
    client.get(authorize(client, groups=["audit-operators"]))
    client.submit_form("/sign-out")
    assert get_request_parameters()["prompt"] == ["login"]


def test_wrong_client_secret_is_logged_and_gives_no_session(
    portal, oidc_settings, authorize, caplog, monkeypatch
):
    monkeypatch.setenv("OIDC_SECRET", "mistyped secret")
    settings = oidc_settings | {"client_secret": "env:OIDC_SECRET"}
    set_portal_settings(portal, url=PORTAL_URL, oidc=settings)
    client = portal.create_session_client()
    assert client.get(authorize(client, groups=["audit-operators"])).status_code == 400
    assert "invalid_client" in caplog.text
    assert find_user(portal) is None


def test_local_accounts_work_while_the_provider_is_down(portal, oidc_settings):
    set_portal_settings(
        portal, oidc=oidc_settings | {"issuer": f"http://127.0.0.1:{find_free_port()}"}
    )
    client = portal.create_session_client()
    response = client.get("/sign-in/oidc")
    assert response.status_code == 502
    assert 'action="/sign-in"' in response.text
    assert client.sign_in("olive").status_code == 303


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"issuer": "http://login.example.org"}, "https://"),
        ({"rules": [{"value": "leads", "role": "lead"}]}, "either `hospital` or"),
        ({"rules": [{"value": "all", "role": "operator", "surgeon": "1"}]}, "either `surgeon` or"),
    ],
)
def test_unsafe_settings_are_refused(settings, message):
    oidc = {"issuer": "https://login.example.org", "client_id": "riskwatch"} | settings
    with pytest.raises(ConfigurationError, match=message):
        Settings.from_dict({"portal": {"oidc": oidc}}, "test")
