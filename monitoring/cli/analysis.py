"""`riskwatch compare` and `riskwatch explain`."""

from datetime import date
from typing import Annotated, Literal

import typer

from monitoring.cli.common import (
    CURRENT_DIRECTORY,
    CsvOption,
    JsonOption,
    WorkspaceOption,
    format_examples,
    make_date_option,
    open_store,
    print_frame,
    print_notice,
)

app = typer.Typer()

OutcomeOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The outcome.", show_default="the first")
]
NoOverdispersionOption = Annotated[
    bool, typer.Option("--no-overdispersion", help="Allow for chance alone in the limits.")
]


@app.command(
    "compare",
    epilog=format_examples(
        "compare --from 2017-04-01 --to 2018-03-31",
        "compare --from 2017-04-01 --to 2018-03-31 --by groups --csv",
    ),
)
def compare_period(
    start: Annotated[date, make_date_option("The first day of the period.", "--from")],
    end: Annotated[date, make_date_option("The last day of the period.", "--to")],
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    outcome: OutcomeOption = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="A live model.", show_default="the benchmark")
    ] = None,
    where: Annotated[
        str | None,
        typer.Option(metavar="EXPRESSION", help="Only these cases, or a declared group's name."),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="FIELD", help="Split by a field, or by the declared `groups`."),
    ] = None,
    level: Annotated[
        Literal["hospital", "surgeon"], typer.Option(help="The units to compare.")
    ] = "hospital",
    no_overdispersion: NoOverdispersionOption = False,
    as_csv: CsvOption = False,
    as_json: JsonOption = False,
) -> None:
    """Compare hospitals or surgeons over any period, on today's data. Stores nothing."""
    from monitoring.domain.findings import ScopeLevel
    from monitoring.pipeline.analysis import load_period_cases
    from monitoring.surveillance.analysis.comparison import compare_units

    cases = load_period_cases(open_store(workspace), start, end, outcome=outcome, model=model)
    table = compare_units(
        cases, level=ScopeLevel(level), where=where, by=by, overdispersion=not no_overdispersion
    )
    print_frame(table, as_csv=as_csv, as_json=as_json)
    if notice := cases.describe_omitted_cases():
        print_notice(notice)


@app.command(
    "explain", epilog=format_examples("explain H07", "explain H07 --surgeon S031 --from 2018-01-01")
)
def explain_hospital(
    hospital: Annotated[str, typer.Argument(help="The hospital's code.")],
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    surgeon: Annotated[
        str | None, typer.Option(metavar="CODE", help="Only this surgeon's cases there.")
    ] = None,
    start: Annotated[
        date | None, make_date_option("By default, the start of the current signal.", "--from")
    ] = None,
    end: Annotated[
        date | None, make_date_option("By default, the end of the reports' period.", "--to")
    ] = None,
    outcome: OutcomeOption = None,
    rescue: Annotated[
        bool, typer.Option("--rescue", help="Print only the split by complications.")
    ] = False,
    as_csv: CsvOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show where a hospital's excess lies, strongest evidence first. Stores nothing."""
    from monitoring.pipeline.analysis import load_explanation
    from monitoring.reports.explanations import summarise_explanation

    explanation = load_explanation(open_store(workspace), hospital, surgeon, start, end, outcome)
    is_for_reading = not (as_csv or as_json)
    (print if is_for_reading else print_notice)(summarise_explanation(explanation))
    table = explanation.require_rescue() if rescue else explanation.parts
    print_frame(table, as_csv=as_csv, as_json=as_json)
    if is_for_reading and not rescue and explanation.rescue is not None:
        print("The excess, split into more complications and worse results with and without one:")
        print_frame(explanation.rescue, as_csv=False, as_json=False)
