"""`riskwatch db`: database administration."""

from typing import Annotated

import typer

from monitoring.cli.common import (
    CURRENT_DIRECTORY,
    WorkspaceOption,
    format_examples,
    open_store,
    print_notice,
    show_progress,
)

app = typer.Typer()
group = typer.Typer(help="Upgrade the database, move it, or let analysts in.", no_args_is_help=True)
app.add_typer(group, name="db")


@group.command("upgrade", epilog=format_examples("db upgrade"))
def upgrade_database(workspace: WorkspaceOption = CURRENT_DIRECTORY) -> None:
    """Migrate the database to this release's schema. Other commands also do so automatically."""
    from monitoring.store.migrations import HEAD

    open_store(workspace)
    print(f"The database is at schema {HEAD}.")


@group.command("move", epilog=format_examples("db move --workspace audit"))
def move_database(workspace: WorkspaceOption = CURRENT_DIRECTORY) -> None:
    """Move from SQLite to the empty PostgreSQL database in RISKWATCH_DATABASE_URL."""
    from monitoring.domain.workspace import Workspace
    from monitoring.store import database_copy

    old_database_path = database_copy.move_to_postgres(Workspace.open(workspace), show_progress)
    print("Moved to PostgreSQL. Keep RISKWATCH_DATABASE_URL set from now on.")
    print_notice(
        f"{old_database_path} still holds patients' records, until keep_files_days have passed. "
        "Delete it sooner if you are satisfied."
    )


@group.command("grant", epilog=format_examples("db grant analyst"))
def grant_view_access(
    role: Annotated[str, typer.Argument(metavar="ROLE", help="A PostgreSQL role that exists.")],
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Grant a role read access to the analyst views, which contain no case-level data."""
    from monitoring.store import views

    with open_store(workspace).begin_write() as db:
        views.grant_view_access(db, role)
    print(f"{role} can read {', '.join(views.load_view_definitions())}.")
