"""Renders documents as HTML: a self-contained page, or blocks to embed in another page."""

from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from monitoring.documents.blocks import Block, Report, Table
from monitoring.documents.formatters import format_count, format_interval, format_number

# Reports are self-contained, so the policy blocks every network request.
REPORT_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:"
)


@cache
def get_jinja_environment(package: str) -> Environment:
    """Return the Jinja environment that loads templates from `package`/templates.

    A template embeds blocks with `{{ render_blocks(blocks) }}`.
    """
    environment = Environment(
        loader=PackageLoader(package),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(count=format_count, number=format_number, interval=format_interval)
    environment.globals["render_blocks"] = render_blocks
    return environment


def render_blocks(blocks: Iterable[Block]) -> Markup:
    """Render `blocks` as an HTML fragment, for a page that loads riskwatch.css and blocks.css."""
    return Markup(_render_template("blocks.html", blocks=blocks))


def render_html(report: Report, downloads: Mapping[str, str] | None = None) -> bytes:
    """Render `report` as a self-contained page. `downloads` maps relative URLs to link text."""
    blocks = (block for section in report.sections for block in section.blocks)
    return _render_template(
        "report.html",
        report=report,
        downloads=downloads or {},
        has_sortable_table=any(isinstance(block, Table) and block.sortable for block in blocks),
        read_static_file=_read_static_file,
        policy=REPORT_CONTENT_SECURITY_POLICY,
    ).encode()


def _render_template(name: str, **variables: object) -> str:
    return get_jinja_environment("monitoring.documents").get_template(name).render(variables)


@cache
def _read_static_file(name: str) -> Markup:
    return Markup((files("monitoring.documents") / "static" / name).read_text(encoding="utf-8"))
