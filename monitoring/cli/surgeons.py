"""`riskwatch surgeon`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from monitoring.cli.common import CURRENT_DIRECTORY, WorkspaceOption, format_examples, open_store
from monitoring.domain.errors import InputError

app = typer.Typer()


@app.command("surgeon", epilog=format_examples("surgeon S031 --out S031.pdf"))
def write_surgeon_report(
    code: Annotated[str, typer.Argument(help="The surgeon's code.")],
    out: Annotated[Path, typer.Option(metavar="FILE", dir_okay=False, help="A PDF or HTML file.")],
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Write a surgeon's private report, from the latest run."""
    from monitoring.documents.html import render_html
    from monitoring.documents.pdf import render_pdf
    from monitoring.reports.surgeon import build_surgeon_report

    if out.suffix.lower() not in (".pdf", ".html"):
        raise InputError("--out must end in .pdf or .html")
    report = build_surgeon_report(open_store(workspace), code)
    is_pdf = out.suffix.lower() == ".pdf"
    out.write_bytes(
        render_pdf(report, datetime.now(UTC).replace(microsecond=0))
        if is_pdf
        else render_html(report)
    )
    print(out)
