"""`riskwatch serve`: the portal."""

from typing import Annotated

import typer

from monitoring.cli.common import (
    CURRENT_DIRECTORY,
    WorkspaceOption,
    format_examples,
    open_store,
    print_notice,
)

app = typer.Typer()


@app.command("serve", epilog=format_examples("serve", "serve --port 8080"))
def serve_portal(
    host: Annotated[str, typer.Option(help="Beyond loopback, put TLS in front.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The portal's port.")] = 8000,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Serve the portal, its JSON API and its health endpoint."""
    import shlex

    from monitoring.store import users
    from monitoring.web import server

    store = open_store(workspace)
    with store.begin_read() as db:
        if not users.list_users(db):
            quoted_directory = shlex.quote(str(store.workspace.root))
            print_notice("Nobody can sign in yet. Add the first user, in another terminal:")
            print_notice(
                f"  riskwatch users add NAME --role operator --workspace {quoted_directory}"
            )
    server.run_server(store, host, port, lambda url: print_notice(f"The portal is at {url}"))
