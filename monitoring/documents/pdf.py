"""Renders a document as a PDF, with Typst."""

import json
from dataclasses import asdict, replace
from datetime import datetime
from functools import cache
from importlib.resources import files

import typst

from monitoring.documents.blocks import Report


def render_pdf(report: Report, timestamp: datetime) -> bytes:
    """Render `report` as a PDF. It is passed as JSON, so Typst never parses it as markup."""
    content = json.dumps(asdict(replace(report, tables={})))
    document = _get_typst_compiler().compile(
        format="pdf", sys_inputs={"report": content}, timestamp=timestamp
    )
    assert isinstance(document, bytes)
    return document


@cache
def _get_typst_compiler() -> typst.Compiler:
    return typst.Compiler(str(files("monitoring.documents") / "templates" / "report.typ"))
