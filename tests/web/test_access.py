"""Access control of every route, for anonymous clients and for each role."""

import io
import zipfile
from urllib.parse import quote

import pytest
from pypdf import PdfReader

from monitoring.reports import editions
from monitoring.web.app import VIEW_MODULES
from tests.outliers.test_portal import REVIEW_ROUTE_ROLES
from tests.web import factories
from tests.web.factories import LEAD_HOSPITAL, OTHER_HOSPITAL, OTHER_HOSPITAL_NAME

ALL_CLIENTS = {None, "operator", "lead", "on-call"}
ALL_ROLES, CLINICAL_ROLES = ALL_CLIENTS - {None}, {"operator", "lead"}
OPERATOR_ROLES, TECHNICAL_ROLES = {"operator"}, {"operator", "on-call"}

# Specified independently of the route decorators, so that an error in either fails a test.
ALLOWED_ROLES = {
    "GET /sign-in": ALL_CLIENTS,
    "POST /sign-in": ALL_CLIENTS,
    "GET /sign-in/code": ALL_CLIENTS,
    "POST /sign-in/code": ALL_CLIENTS,
    "GET /sign-in/oidc": ALL_CLIENTS,
    "GET /sign-in/oidc/callback": ALL_CLIENTS,
    "GET /static/{name}": ALL_CLIENTS,
    "GET /health": ALL_CLIENTS,
    "GET /health/live": ALL_CLIENTS,
    "GET /": ALL_ROLES,
    "GET /runbook": ALL_ROLES,
    "GET /account": ALL_ROLES,
    "POST /account": ALL_ROLES,
    "GET /account/code": ALL_ROLES,
    "POST /account/code": ALL_ROLES,
    "GET /incidents": ALL_ROLES,
    "GET /incidents/{incident_id}": ALL_ROLES,
    "POST /incidents/{incident_id}": ALL_ROLES,
    "GET /incidents/{incident_id}/cases": CLINICAL_ROLES,
    "GET /incidents/{incident_id}/cases.{extension}": CLINICAL_ROLES,
    "GET /submissions": CLINICAL_ROLES,
    "POST /submissions": OPERATOR_ROLES,
    "GET /hospital": CLINICAL_ROLES,
    "GET /hospitals": OPERATOR_ROLES,
    "GET /compare": OPERATOR_ROLES,
    "GET /surgeons": CLINICAL_ROLES,
    "GET /surgeon": CLINICAL_ROLES,
    "GET /surgeon/report.pdf": CLINICAL_ROLES,
    "GET /reports": CLINICAL_ROLES,
    "GET /reports/{run}/{name:path}": CLINICAL_ROLES,
    "GET /trends": OPERATOR_ROLES,
    "GET /trends/map": OPERATOR_ROLES,
    "GET /reports/drift": OPERATOR_ROLES,
    "GET /reports/drift/run-{run}/{name}": OPERATOR_ROLES,
    "GET /files": CLINICAL_ROLES,
    "POST /files": CLINICAL_ROLES,
    "GET /files/{batch}": CLINICAL_ROLES,
    "GET /files/{batch}/remarks.csv": CLINICAL_ROLES,
    "GET /files/template": CLINICAL_ROLES,
    "GET /files/template.csv": CLINICAL_ROLES,
    "GET /files/{batch}/held": CLINICAL_ROLES,
    "POST /files/{batch}/held": OPERATOR_ROLES,
    "GET /models": OPERATOR_ROLES,
    "POST /models": OPERATOR_ROLES,
    "GET /calculator": CLINICAL_ROLES,
    "POST /calculator": CLINICAL_ROLES,
    "GET /system": TECHNICAL_ROLES,
    "GET /system/log": OPERATOR_ROLES,
    "GET /system/log.csv": OPERATOR_ROLES,
    "GET /metrics": TECHNICAL_ROLES,
    "GET /api/v1/health": TECHNICAL_ROLES,
    "GET /api/v1/incidents": ALL_ROLES,
    "GET /api/v1/incidents/{incident_id}": ALL_ROLES,
    "GET /api/v1/hospitals": CLINICAL_ROLES,
    "GET /api/v1/metrics": CLINICAL_ROLES,
    "GET /api/v1/batches": CLINICAL_ROLES,
    "GET /api/v1/models": OPERATOR_ROLES,
    "POST /sign-out": ALL_ROLES,
}


def requires_token(path):
    return path.startswith(("/api/", "/metrics"))


def get_latest_edition(portal):
    return editions.list_editions(portal.store.workspace)[0]


def generate_requests(portal, hospital, batch):
    """Yield (route, method, URL) for each route, with the ids of `hospital` and `batch`."""
    edition = get_latest_edition(portal)
    drift_directory = portal.store.workspace.reports_directory / "drift" / f"run-{edition.run}"
    drift_directory.mkdir(parents=True, exist_ok=True)
    (drift_directory / "national.html").write_text("zebra")
    substitutions = {
        "{incident_id}": portal.find_incident("missing-values", hospital).id,
        "{batch}": str(batch),
        "{extension}": "csv",
        "{name:path}": next(iter(edition.list_hospital_files(hospital))),
        "static/{name}": "static/portal.css",
        "{name}": "national.html",
        "{run}": str(edition.run),
    }
    for route in ALLOWED_ROLES:
        method, path = route.split()
        for placeholder, value in substitutions.items():
            path = path.replace(placeholder, value)
        query = f"?code={quote(hospital)}&hospital={quote(hospital)}&all=1"
        yield route, method, path + query


def extract_response_text(response):
    if response.content.startswith(b"%PDF"):
        return " ".join(
            page.extract_text() for page in PdfReader(io.BytesIO(response.content)).pages
        )
    if response.content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(response.content)) as archive:
            return " ".join(archive.read(part).decode() for part in archive.namelist())
    return response.text


def test_allowed_roles_table_lists_every_route():
    routes = [route for view in VIEW_MODULES for route in view.router.routes]
    assert {f"{method} {route.path}" for route in routes for method in route.methods} == {
        *ALLOWED_ROLES,
        *REVIEW_ROUTE_ROLES,
    }


@pytest.mark.parametrize("role", [None, "operator", "lead", "on-call"])
def test_each_route_allows_only_its_roles(portal, role):
    session_client = portal.create_session_client(role)
    token_client = portal.create_token_client(role) if role else portal.create_session_client()
    for route, method, path in generate_requests(portal, LEAD_HOSPITAL, batch=1):
        client = token_client if requires_token(path) else session_client
        response = (
            client.get(path) if method == "GET" else client.submit_form(path, action="replied")
        )
        if role in ALLOWED_ROLES[route]:
            unhealthy_statuses = {503} if route == "GET /health" else set()
            expected_statuses = (
                {200, 303} | unhealthy_statuses if method == "GET" else {200, 303, 400}
            )
            if route in ("GET /surgeon", "GET /surgeon/report.pdf"):
                expected_statuses = {404}  # this audit has no surgeons
            if path.startswith("/sign-in/oidc"):
                expected_statuses = {404}  # this audit has no provider
            assert response.status_code in expected_statuses, route
            if not path.startswith("/sign-in/code"):  # it needs the password first
                assert "next=" not in response.headers.get("location", ""), route
        elif role or requires_token(path):
            assert response.status_code == (403 if role else 401), route
        else:
            assert response.headers["location"].startswith("/sign-in?next="), route


def test_sessions_and_tokens_are_not_interchangeable(portal):
    assert portal.create_session_client("operator").get("/api/v1/models").status_code == 401
    assert portal.create_token_client("operator").get("/models").status_code == 303


def test_lead_cannot_access_other_hospital_data(portal):
    lead, token_client, operator = (
        portal.create_session_client("lead"),
        portal.create_token_client("lead"),
        portal.create_session_client("operator"),
    )
    operator_match_count = 0
    for route, method, path in [
        *generate_requests(portal, OTHER_HOSPITAL, 2),
        *generate_requests(portal, LEAD_HOSPITAL, 4),
    ]:
        if method == "GET":
            response = (token_client if requires_token(path) else lead).get(path)
            response_text = extract_response_text(response).replace(path.partition("?")[2], "")
            assert "zebra" not in response_text.lower(), path
            operator_match_count += "zebra" in operator.get(path).text.lower()
        elif "{" in route:
            response = lead.submit_form(path, action="replied", note="Ours?")
        if "{" in route and "static" not in route and OTHER_HOSPITAL in path:
            assert response.status_code in (403, 404), path
    assert operator_match_count > 12  # positive control: operators do see "zebra"
    for path in (
        "/files/4",
        "/files/4/remarks.csv",
        "/files/4/held",
    ):  # batch 4 has rows of both hospitals
        assert lead.get(path).status_code == 404


def test_lead_can_download_only_own_hospital_reports(portal):
    lead, edition = portal.create_session_client("lead"), get_latest_edition(portal)
    hospital_files = edition.list_hospital_files(LEAD_HOSPITAL)
    all_file_names = [
        path.relative_to(edition.directory).as_posix() for path in edition.directory.rglob("*.*")
    ]
    assert len(hospital_files) >= 3
    assert "/public/" not in lead.get("/reports").text
    assert "/public/" in portal.create_session_client("operator").get("/reports").text
    for name in all_file_names:
        response = lead.get(f"/reports/{edition.run}/{name}")
        assert response.status_code == (200 if name in hospital_files else 404), name
        if name in hospital_files:
            assert "zebra" not in extract_response_text(response).lower(), name


@pytest.mark.parametrize("role", ["lead", "operator"])
def test_report_url_rejects_path_traversal(portal, role):
    client, edition = portal.create_session_client(role), get_latest_edition(portal)
    directory = next(iter(edition.list_hospital_files(LEAD_HOSPITAL))).rpartition("/")[0]
    for name in (
        f"{directory}/%2e%2e/%2e%2e/national.html",
        "%2e%2e/%2e%2e/private/secret.key",
        "..%2f..%2friskwatch.toml",
        f"{portal.store.workspace.root}/riskwatch.toml",
    ):
        assert client.get(f"/reports/{edition.run}/{name}").status_code == 404, name


def test_on_call_cannot_read_notes_or_cases(portal):
    incident = portal.find_incident("missing-values", LEAD_HOSPITAL)
    portal.create_session_client("lead").submit_form(
        f"/incidents/{incident.id}", action="replied", note="Mrs Quince"
    )
    assert (
        "Quince" in portal.create_session_client("operator").get(f"/incidents/{incident.id}").text
    )
    session_client = portal.create_session_client("on-call")
    token_client = portal.create_token_client("on-call")
    for _, method, path in generate_requests(portal, LEAD_HOSPITAL, 1):
        if method == "GET":
            text = (token_client if requires_token(path) else session_client).get(path).text
            assert "Quince" not in text, path
            assert "=op-" not in text, path


@pytest.mark.parametrize(
    ("role", "kind", "action"),
    [
        ("lead", "worse-outcomes", "resolved"),
        ("lead", "missing-values", "silenced"),
        ("lead", "worse-outcomes", "acknowledged"),
        ("lead", "worse-outcomes", "reopened"),
        ("on-call", "worse-outcomes", "resolved"),
        ("operator", "worse-outcomes", "cleared"),
    ],
)
def test_unauthorized_incident_action_returns_403(portal, role, kind, action):
    incident = portal.find_incident(kind, LEAD_HOSPITAL)
    response = portal.create_session_client(role).submit_form(
        f"/incidents/{incident.id}", action=action, note="Fine."
    )
    assert (response.status_code, portal.find_incident(kind, LEAD_HOSPITAL).state) == (403, "open")


def test_hospital_name_and_code_are_escaped_on_every_page(portal):
    operator, escaped_name_count = portal.create_session_client("operator"), 0
    for _, method, path in generate_requests(portal, LEAD_HOSPITAL, 1):
        if method == "GET" and not requires_token(path):
            text = operator.get(path).text
            assert "<img src=x" not in text, path
            escaped_name_count += "&lt;img src=x" in text
    assert escaped_name_count >= 8
    assert OTHER_HOSPITAL_NAME in operator.get(f"/hospital?code={OTHER_HOSPITAL}").text
    assert not list(portal.store.workspace.root.parent.glob("A&B*"))


def test_every_page_and_case_list_works_on_postgresql(tmp_path, postgres_url, monkeypatch):
    monkeypatch.setenv("RISKWATCH_DATABASE_URL", postgres_url)
    portal = factories.PortalHarness(factories.build_audit(tmp_path, publish_reports=False))
    session_client = portal.create_session_client("operator")
    token_client = portal.create_token_client("operator")
    incident_id = portal.find_incident("worse-outcomes", LEAD_HOSPITAL).id
    for route in ALLOWED_ROLES:
        method, path = (
            route.replace("{incident_id}", incident_id)
            .replace("{batch}", "1")
            .replace("{extension}", "csv")
            .split()
        )
        if (
            method == "GET"
            and "{" not in path
            and not path.startswith(("/health", "/surgeon", "/sign-in/"))
        ):
            response = (token_client if requires_token(path) else session_client).get(
                path, params={"code": LEAD_HOSPITAL}
            )
            assert response.status_code == 200, path
    portal.store.engine.dispose()
