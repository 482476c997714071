"""Routes that list and serve published report editions."""

from pathlib import Path
from urllib.parse import quote, urlencode

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse

from monitoring.pipeline import backlog
from monitoring.pipeline.post_run import PostRunSteps
from monitoring.reports import editions
from monitoring.reports.editions import Edition
from monitoring.store.configurations import list_equivalent_codes
from monitoring.store.users import Role
from monitoring.web.authorization import allow_roles
from monitoring.web.request_context import (
    PageNumber,
    RequestContext,
    RequestContextDependency,
    RowId,
    paginate_rows,
)

router = APIRouter(prefix="/reports")

PathsByName = dict[str, Path]
FORMAT_LABELS = {".html": "Read the report", ".pdf": "PDF", ".xlsx": "Tables"}

# Reports contain inline scripts, so they are sandboxed from the network and the portal's origin.
SANDBOX_HEADERS = {
    "Content-Security-Policy": (
        "sandbox allow-scripts allow-downloads; default-src 'none'; frame-ancestors 'none'; "
        "script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; font-src data:"
    ),
    "Cross-Origin-Opener-Policy": "unsafe-none",  # browsers reject any other value with a sandbox
}


@router.get("")
@allow_roles(Role.OPERATOR, Role.LEAD)
def show_editions(context: RequestContextDependency, page: PageNumber = 1) -> Response:
    rows = paginate_rows(editions.list_editions(context.store.workspace), page, page_size=12)
    user_hospital = context.user.hospital
    edition_links = [
        (
            edition,
            _build_links(edition, _list_primary_files(context, edition, user_hospital)),
            {} if user_hospital else _build_links(edition, edition.list_public_files()),
        )
        for edition in rows.items
    ]
    return context.render_page("reports.html", rows=rows, editions=edition_links)


@router.get("/drift")
@allow_roles(Role.OPERATOR)
def render_drift_page(context: RequestContextDependency, code: str = "") -> Response:
    """Serve Evidently's page on the latest run, for the hospital `code` or else the country."""
    post_run_steps = PostRunSteps(context.store, backlog.require_finished_run(context.store))
    return FileResponse(post_run_steps.write_drift_page(code), headers=SANDBOX_HEADERS)


@router.get("/drift/run-{run}/{name}")
@allow_roles(Role.OPERATOR)
def get_drift_page(context: RequestContextDependency, run: RowId, name: str) -> Response:
    path = _get_allowed_path(
        _list_files(editions.get_drift_directory(context.store.workspace, run)), name
    )
    return FileResponse(path, headers=SANDBOX_HEADERS)


@router.get("/{run}/{name:path}")
@allow_roles(Role.OPERATOR, Role.LEAD)
def get_report_file(context: RequestContextDependency, run: RowId, name: str) -> Response:
    edition = editions.get_edition(context.store.workspace, run)
    if edition is None:
        raise HTTPException(404)
    if context.user.role == Role.LEAD:
        # Leads cannot read the public edition: it names other hospitals and may be unreleased.
        allowed_files = _list_primary_files(context, edition, context.user.hospital)
    else:
        allowed_files = _list_files(edition.directory)
    path = _get_allowed_path(allowed_files, name)
    if path.suffix == ".html":
        return FileResponse(path, headers=SANDBOX_HEADERS)
    return FileResponse(path, filename=f"{edition.as_of}-{path.name}")


def build_latest_report_links(context: RequestContext, hospital: str) -> dict[str, str]:
    """Return links to the latest report for `hospital`, or the national one if it is ""."""
    latest_edition = next(iter(editions.list_editions(context.store.workspace)), None)
    if latest_edition is None:
        return {}
    links = _build_links(latest_edition, _list_primary_files(context, latest_edition, hospital))
    if context.user.role == Role.OPERATOR:
        links["Input drift"] = f"/reports/drift?{urlencode({'code': hospital})}"
    return links


def _build_links(edition: Edition, files: PathsByName) -> dict[str, str]:
    return {
        FORMAT_LABELS[path.suffix]: f"/reports/{edition.run}/{quote(name)}"
        for name, path in files.items()
        if path.suffix in FORMAT_LABELS
    }


def _list_files(directory: Path) -> PathsByName:
    return {path.relative_to(directory).as_posix(): path for path in directory.rglob("*.*")}


def _get_allowed_path(allowed_files: PathsByName, name: str) -> Path:
    """Look up `name` in `allowed_files`. To prevent traversal, it is never joined to a path."""
    if name not in allowed_files:
        raise HTTPException(404)
    return allowed_files[name]


def _list_primary_files(context: RequestContext, edition: Edition, hospital: str) -> PathsByName:
    """Return the national files if `hospital` is "", or else its files under any of its codes."""
    if not hospital:
        return edition.list_national_files()
    # The current code comes last, so that its files take precedence in the links.
    codes = reversed(list_equivalent_codes(hospital, context.settings.current_codes))
    return dict(item for code in codes for item in edition.list_hospital_files(code).items())
