"""A database outage during a form submission is not reported as invalid input."""

from monitoring.domain.errors import DatabaseError
from monitoring.web import accounts
from tests.web.factories import PASSWORD


def test_outage_while_saving_a_form_returns_503(portal, monkeypatch):
    def raise_database_error(*_):
        raise DatabaseError("the database cannot be used: disk I/O error")

    client = portal.create_session_client("lead")
    monkeypatch.setattr(accounts, "set_password", raise_database_error)
    response = client.submit_form("/account", password=PASSWORD, new=PASSWORD, again=PASSWORD)
    assert response.status_code == 503
    assert "disk I/O error" in response.text
