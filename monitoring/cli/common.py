"""Options and output that the commands share."""

import sys
from collections.abc import Iterable, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    import pandas as pd

    from monitoring.store.database import Store


WorkspaceOption = Annotated[
    Path,
    typer.Option(
        "--workspace",
        "-w",
        envvar="RISKWATCH_WORKSPACE",
        metavar="DIR",
        help="The workspace directory.",
        show_default="the current directory",
    ),
]
CURRENT_DIRECTORY = Path()
CsvOption = Annotated[bool, typer.Option("--csv", help="Print CSV.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def make_date_option(description: str, *option_names: str) -> typer.models.OptionInfo:
    """Return an ISO date option, for use as `Annotated[date | None, make_date_option("...")]`."""
    return typer.Option(*option_names, parser=_parse_iso_date, metavar="DATE", help=description)


def _parse_iso_date(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f"write the date as YYYY-MM-DD, not {text!r}") from None


def format_examples(*commands: str) -> str:
    """Return a help epilog that lists `commands` as usage examples."""
    return "\n\n".join(["Examples:", *(f"$ riskwatch {command}" for command in commands)])


def open_store(workspace_directory: Path) -> Store:
    from monitoring.domain.workspace import Workspace
    from monitoring.store.database import Store

    return Store(Workspace.open(workspace_directory))


def print_notice(message: str) -> None:
    print(message, file=sys.stderr)


def show_progress[T](items: Sequence[T], description: str, /) -> Iterable[T]:
    """Iterate over `items`, with a progress bar on standard error if that is a terminal."""
    if not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, description, console=Console(stderr=True), transient=True)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(Text(name), overflow="fold") for name in headers), box=box.SIMPLE_HEAD)
    for row in rows:
        # Text prevents brackets in user-supplied names from being parsed as Rich markup.
        table.add_row(*(Text("" if cell is None else str(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 160).print(table)


def print_frame(table: pd.DataFrame, *, as_csv: bool, as_json: bool) -> None:
    """Print `table` in full precision as CSV or JSON, or else rounded for reading."""
    from monitoring.documents.formatters import format_number, format_p_value
    from monitoring.documents.spreadsheets import write_csv

    if as_csv and as_json:
        raise typer.BadParameter("give --csv or --json, not both")
    if as_csv:
        write_csv(table, sys.stdout)
    elif as_json:
        print(table.to_json(orient="records", double_precision=15, date_format="iso", indent=2))
    else:
        formatted_columns = {
            name: table[name].map(format_p_value if name == "p_adjusted" else format_number)
            for name in table.select_dtypes("float")
        }
        table = table.assign(**formatted_columns)
        print_table(list(table), table.to_numpy(object, na_value=None))
