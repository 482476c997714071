"""`riskwatch up`."""

import signal
from contextlib import suppress
from datetime import date
from typing import Annotated

import typer

from monitoring.cli.common import (
    CURRENT_DIRECTORY,
    WorkspaceOption,
    format_examples,
    make_date_option,
    open_store,
    print_notice,
)

app = typer.Typer()


def _make_port_option(service_label: str, default_port: int) -> typer.models.OptionInfo:
    return typer.Option(
        min=1, max=65535, help=f"{service_label} port.", show_default=f"{default_port} if free"
    )


@app.command(
    "up",
    epilog=format_examples("up --workspace audit", "up --airflow-port 8081 --portal-port 8001"),
)
def start_services(
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    airflow_port: Annotated[int | None, _make_port_option("Airflow's", 8080)] = None,
    portal_port: Annotated[int | None, _make_port_option("The portal's", 8000)] = None,
    as_of: Annotated[
        date | None, make_date_option("Run as if on this date, as `run` does.")
    ] = None,
) -> None:
    """Start Airflow, with the DAGs, and the portal, on loopback. Ctrl-C stops them."""
    from monitoring.alerts import health
    from monitoring.orchestration.local_airflow import LocalAirflow
    from monitoring.orchestration.supervisor import select_ports
    from monitoring.pipeline.preconditions import check_as_of_date

    store = open_store(workspace)
    check_as_of_date(store, as_of)
    loaded_workspace = store.workspace
    airflow_port, portal_port = select_ports((airflow_port, 8080), (portal_port, 8000))
    local_airflow = LocalAirflow(loaded_workspace, airflow_port, portal_port, as_of)
    _install_shutdown_handlers()
    print_notice("Starting Airflow and the portal...")
    with suppress(KeyboardInterrupt), local_airflow.run_services() as services:
        for name, check_status, detail in health.get_health_checks(store):
            if name == "routes" and check_status != "ok":
                print_notice(f"Some alarms will reach nobody. Routes: {detail}")
        print_notice(
            f"Portal:  {local_airflow.portal_url} (add people with `riskwatch users add`)\n"
            f"Airflow: {local_airflow.airflow_url} (user {local_airflow.username}, "
            f"password in {local_airflow.password_file})\n"
            f"Ready. Files dropped in {loaded_workspace.inbox_directory} are monitored. "
            "Ctrl-C stops everything."
        )
        try:
            services.wait_until(lambda: False)
        finally:
            print_notice("Stopping. Airflow's tasks are given a little time to finish...")
    print_notice("Stopped.")


def _install_shutdown_handlers() -> None:
    """Make the first signal start a graceful shutdown, and ignore later signals during it."""
    signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def handle_signal(*_: object) -> None:
        for signal_number in signals:
            signal.signal(signal_number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for signal_number in signals:
        signal.signal(signal_number, handle_signal)
