"""The style sheet, the script, the icon and the runbook."""

from functools import cache
from importlib.resources import files

from fastapi import APIRouter, HTTPException, Response
from markupsafe import Markup

from monitoring.domain.files import shipped
from monitoring.store.users import Role
from monitoring.web.authorization import allow_anonymous, allow_roles
from monitoring.web.markdown import render_markdown
from monitoring.web.request_context import RequestContextDependency

router = APIRouter()

ASSETS = {
    "riskwatch.css": ("monitoring.documents", "text/css"),
    "blocks.css": ("monitoring.documents", "text/css"),
    "portal.css": ("monitoring.web", "text/css"),
    "portal.js": ("monitoring.web", "text/javascript"),
    "icon.svg": ("monitoring.web", "image/svg+xml"),
}


@router.get("/static/{name}")
@allow_anonymous
def get_static_asset(name: str) -> Response:
    if name not in ASSETS:
        raise HTTPException(404)
    package, media_type = ASSETS[name]
    content = (files(package) / "static" / name).read_bytes()
    return Response(content, headers={"Cache-Control": "max-age=3600"}, media_type=media_type)


@router.get("/runbook")
@allow_roles(*Role)
def show_runbook(context: RequestContextDependency) -> Response:
    """Show the runbook, or the guide for clinicians, who have no access to the commands."""
    is_clinician = context.user.role in (Role.LEAD, Role.SURGEON)
    return context.render_page(
        "runbook.html",
        runbook=_render_document("quality-leads.md" if is_clinician else "runbook.md"),
    )


@cache
def _render_document(name: str) -> Markup:
    return render_markdown((shipped("docs") / name).read_text(encoding="utf-8"))
