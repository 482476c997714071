"""`riskwatch cases`: withdraw a case, or erase it on a lawful request."""

import getpass
import sys
from datetime import date
from typing import Annotated

import typer

from monitoring.cli.batches import ActorOption, print_batch_result
from monitoring.cli.common import (
    CURRENT_DIRECTORY,
    WorkspaceOption,
    format_examples,
    make_date_option,
    open_store,
    print_notice,
)
from monitoring.domain.errors import InputError

app = typer.Typer()
group = typer.Typer(help="Withdraw a case, or erase it on a lawful request.", no_args_is_help=True)
app.add_typer(group, name="cases")

HospitalArgument = Annotated[str, typer.Argument(help="Its code.")]
CaseIdArgument = Annotated[
    str,
    typer.Argument(metavar="ID", help="The id in the files, or the case in `export cases`."),
]
OperationDateOption = Annotated[
    date | None, make_date_option("The day of surgery, to choose among a patient's.")
]


@group.command("withdraw", epilog=format_examples("cases withdraw H07 R0012345"))
def withdraw_case(
    hospital: HospitalArgument,
    identity: CaseIdArgument,
    operated: OperationDateOption = None,
    by: ActorOption = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Exclude a case from results as of today. Earlier results do not change."""
    from monitoring.intake import decisions

    store, actor = open_store(workspace), by or getpass.getuser()
    print_batch_result(
        decisions.withdraw_case(store, hospital, identity, date.today(), actor, operated)
    )


@group.command("erase", epilog=format_examples("cases erase H07 R0012345 --reference DPO-114"))
def erase_case(
    hospital: HospitalArgument,
    identity: CaseIdArgument,
    reference: Annotated[str, typer.Option(help="The request, for the record. Name no patient.")],
    operated: OperationDateOption = None,
    mention: Annotated[
        list[str] | None,
        typer.Option(help="Also erase the notes with this text, such as a name. Repeatable."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    by: ActorOption = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Permanently delete a case, its predictions, its archived rows and the notes about it."""
    from monitoring.intake import erasure
    from monitoring.outliers.annual_report import publish_missing_reports

    store, actor = open_store(workspace), by or getpass.getuser()
    if not yes and not sys.stdin.isatty():
        raise InputError("erasure cannot be undone: add --yes to go ahead")
    if not yes:
        typer.confirm("Erasure cannot be undone. Go ahead?", abort=True, err=True)
    print_batch_result(
        erasure.erase_case(
            store, hospital, identity, date.today(), actor, reference, operated, mention or ()
        )
    )
    publish_missing_reports(store)
    print_notice("Earlier exports and backups still hold it. A restore erases it again.")
