"""`riskwatch funnel`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from monitoring.cli.analysis import NoOverdispersionOption
from monitoring.cli.common import CsvOption, JsonOption, format_examples, print_frame
from monitoring.domain.errors import InputError

app = typer.Typer()

PLOT_SUFFIXES = (".svg", ".png", ".pdf", ".html")


@app.command(
    "funnel",
    epilog=format_examples(
        "funnel counts.csv --unit centre --observed deaths --expected predicted --out funnel.svg"
    ),
)
def classify_aggregate_counts(
    file: Annotated[Path, typer.Argument(help="A CSV file or spreadsheet, one row for each unit.")],
    unit: Annotated[str, typer.Option(metavar="COL", help="The unit's name.")],
    observed: Annotated[str, typer.Option(metavar="COL", help="Its observed count.")],
    expected: Annotated[str, typer.Option(metavar="COL", help="Its expected count.")],
    no_overdispersion: NoOverdispersionOption = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="Draw the plot: SVG, PNG, PDF or HTML."),
    ] = None,
    decimal: Annotated[
        Literal[".", ","] | None, typer.Option(help="The decimal mark, if it is ambiguous.")
    ] = None,
    as_csv: CsvOption = False,
    as_json: JsonOption = False,
) -> None:
    """Give each unit's funnel band, from observed and expected counts. Needs no workspace."""
    from monitoring.domain.dictionary import Conventions
    from monitoring.pipeline.aggregate_funnel import analyse_aggregate_file
    from monitoring.reports.funnel_plots import render_funnel_svg

    if out and out.suffix.lower() not in PLOT_SUFFIXES:
        raise InputError(f"--out must end in one of {', '.join(PLOT_SUFFIXES)}")
    conventions = Conventions(decimal=decimal)
    result = analyse_aggregate_file(
        file, unit, observed, expected, conventions, overdispersion=not no_overdispersion
    )
    if out:
        svg = render_funnel_svg(result.units, result.tau2)
        out.write_bytes(_convert_svg(svg, out.suffix.lower()))
    print_frame(result.rows, as_csv=as_csv, as_json=as_json)


def _convert_svg(svg: str, suffix: str) -> bytes:
    import vl_convert

    match suffix:
        case ".png":
            return vl_convert.svg_to_png(svg, scale=3)
        case ".pdf":
            return vl_convert.svg_to_pdf(svg)
        case ".html":
            return f'<!doctype html><meta charset="utf-8"><title>Funnel plot</title>{svg}'.encode()
    return svg.encode()
