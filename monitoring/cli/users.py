"""`riskwatch users`: manages the portal's user accounts and API tokens."""

import getpass
import sys
from typing import Annotated, Literal

import typer

from monitoring.cli.common import (
    CURRENT_DIRECTORY,
    WorkspaceOption,
    format_examples,
    open_store,
    print_notice,
    print_table,
)

app = typer.Typer()
group = typer.Typer(help="Manage the portal's users and API tokens.", no_args_is_help=True)
app.add_typer(group, name="users")

UserNameArgument = Annotated[
    str, typer.Argument(metavar="NAME", help="A word or an email address.")
]


@group.command(
    "add",
    epilog=format_examples(
        "users add ann --role operator", "users add raj --role lead --hospital H07"
    ),
)
def add_user(
    name: UserNameArgument,
    role: Annotated[
        Literal["operator", "lead", "on-call", "surgeon"], typer.Option(help="What they may see.")
    ],
    hospital: Annotated[str, typer.Option(help="A lead's hospital, as coded in its files.")] = "",
    surgeon: Annotated[str, typer.Option(metavar="CODE", help="A surgeon's own code.")] = "",
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Add a user. The password is asked for, or read from standard input."""
    from monitoring.intake.matching.hospital_codes import resolve_hospital_codes
    from monitoring.store import cases
    from monitoring.store.users import Role, User
    from monitoring.web import accounts

    store = open_store(workspace)
    with store.begin_read() as db:
        existing_codes = {*cases.list_hospital_codes(db), *store.workspace.settings.hospitals}
    hospital_code = (
        hospital.strip() and resolve_hospital_codes([hospital.strip()], existing_codes)[0]
    )
    user = User(accounts.normalise_user_name(name), Role(role), hospital_code, surgeon.strip())
    accounts.add_user(store, user, _read_new_password(), getpass.getuser())
    print(f"Added {user.name}.")
    if hospital_code and hospital_code not in existing_codes:
        print_notice(
            f"No case has come from the hospital {hospital_code!r} yet. "
            "Check that this is its code."
        )


@group.command("list", epilog=format_examples("users list"))
def list_users(workspace: WorkspaceOption = CURRENT_DIRECTORY) -> None:
    """List the users."""
    from monitoring.store import users

    with open_store(workspace).begin_read() as db:
        accounts = users.list_accounts(db)
    rows = [
        (user.name, user.role, user.hospital, user.surgeon, account.sign_in_method)
        for account in accounts
        for user in [account.user]
    ]
    print_table(["Name", "Role", "Hospital", "Surgeon", "Signs in with"], rows)


@group.command("password", epilog=format_examples("users password ann"))
def set_password(name: UserNameArgument, workspace: WorkspaceOption = CURRENT_DIRECTORY) -> None:
    """Set a user's password, and end their sessions."""
    from monitoring.web import accounts

    store = open_store(workspace)
    accounts.set_password(
        store, accounts.normalise_user_name(name), _read_new_password(), getpass.getuser()
    )
    print("The password is changed.")


@group.command("reset-code", epilog=format_examples("users reset-code ann"))
def reset_code(name: UserNameArgument, workspace: WorkspaceOption = CURRENT_DIRECTORY) -> None:
    """Remove a user's lost authenticator, and end their sessions."""
    from monitoring.web import accounts, one_time_codes

    one_time_codes.reset_codes(
        open_store(workspace), accounts.normalise_user_name(name), getpass.getuser()
    )
    print(f"{name} can now sign in with their password, and set up one-time codes again.")


@group.command("remove", epilog=format_examples("users remove ann"))
def remove_user(name: UserNameArgument, workspace: WorkspaceOption = CURRENT_DIRECTORY) -> None:
    """Remove a user, with their sessions and tokens."""
    from monitoring.web import accounts

    accounts.remove_user(
        open_store(workspace), accounts.normalise_user_name(name), getpass.getuser()
    )
    print(f"Removed {name}.")


@group.command("token", epilog=format_examples("users token ann --days 90"))
def issue_token(
    name: UserNameArgument,
    days: Annotated[int, typer.Option(min=1, max=3650, help="How long it lasts.")] = 365,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Print a new read-only API token with the same visibility as the user."""
    from monitoring.web import accounts

    store = open_store(workspace)
    print(accounts.issue_token(store, accounts.normalise_user_name(name), days, getpass.getuser()))
    print_notice("Keep it safe: it cannot be shown again.")


@group.command("revoke", epilog=format_examples("users revoke ann"))
def revoke_access(name: UserNameArgument, workspace: WorkspaceOption = CURRENT_DIRECTORY) -> None:
    """End all of a user's sessions and tokens."""
    from monitoring.web import accounts

    accounts.revoke_credentials(
        open_store(workspace), accounts.normalise_user_name(name), getpass.getuser()
    )
    print(f"Ended the sessions and tokens of {name}.")


def _read_new_password() -> str:
    if sys.stdin.isatty():
        return typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    return sys.stdin.readline().rstrip("\r\n")
