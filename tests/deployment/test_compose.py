"""Tests the parsed Compose file, and runs its services locally with two Celery workers."""

import json
import os
import re
import ssl
import stat
import subprocess
from collections import Counter
from contextlib import closing, contextmanager, suppress
from datetime import date
from functools import partial
from importlib.metadata import version
from ipaddress import ip_address, ip_network
from itertools import chain, pairwise, repeat

import httpx
import pytest

from monitoring.domain.errors import Refusal
from monitoring.domain.workspace import Workspace
from monitoring.reports import editions
from monitoring.store.database import Database
from tests import simulated_audit
from tests.airflow_support import TIMEOUT_SECONDS, AirflowClient, wait_until
from tests.commands import run_cli
from tests.deployment import harness
from tests.deployment.harness import WORKERS, ComposeHarness
from tests.deployment.privacy import find_files_with_marker, has_patient_marker
from tests.notification_servers import mailbox  # noqa: F401
from tests.ports import find_free_port
from tests.web.sign_in_support import run_tls_proxy

pytestmark = pytest.mark.deployment

# The year's cases come in this many deliveries. Each takes about half a minute; 12 is monthly.
DELIVERY_COUNT = int(os.environ.get("RISKWATCH_TEST_DELIVERIES", "3"))
DELIVERY_DATES = simulated_audit.MONTH_ENDS[12 // DELIVERY_COUNT - 1 :: 12 // DELIVERY_COUNT]


def test_every_service_is_pinned_checked_unprivileged_and_on_loopback(tmp_path):
    harness.set_up_deployment(tmp_path)
    services = harness.load_service_configs(tmp_path)
    assert services["worker"]["image"] == f"riskwatch:{version('riskwatch')}"
    assert services["worker"]["deploy"]["replicas"] == len(WORKERS)
    for name, service in services.items():
        assert re.search(r":v?\d+\.\d+", service["image"]), name
        assert service["user"].partition(":")[0] not in ("root", "0"), name
        assert "healthcheck" in service or service["restart"] == "no", name
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", [])), name


@pytest.mark.parametrize("variables", [{}, {"NETWORK_PREFIX": "10.9.8"}])
def test_only_the_gateway_is_trusted_as_a_proxy(tmp_path, variables):
    harness.set_up_deployment(tmp_path)
    config = json.loads(
        harness.run_compose(tmp_path, "config", "--format", "json", **variables).stdout
    )
    [network] = config["networks"]["default"]["ipam"]["config"]
    assert ip_address(network["gateway"]) in ip_network(network["subnet"])
    for name in ("portal", "api-server"):
        assert config["services"][name]["environment"]["FORWARDED_ALLOW_IPS"] == network["gateway"]


def test_secrets_are_generated_private_and_have_no_default(tmp_path):
    harness.set_up_deployment(tmp_path)
    env_file = tmp_path / ".env"
    lines = env_file.read_text().splitlines()
    assert stat.S_IMODE(env_file.stat().st_mode) == 0o600
    assert len({line.split("=", 1)[1] for line in lines}) == len(lines)
    assert subprocess.run([tmp_path / "deploy" / "setup.sh"], capture_output=True).returncode == 1
    assert env_file.read_text().splitlines() == lines
    for line in lines:
        env_file.write_text("\n".join(other for other in lines if other != line))
        process = harness.run_compose(tmp_path, "config")
        assert process.returncode, line
        assert "run deploy/setup.sh" in process.stderr


@pytest.fixture
def deployed_stack(tmp_path, mailbox):  # noqa: F811
    """Follow the steps of docs/deployment.md, with the mail catcher's routes enabled."""
    harness.set_up_deployment(tmp_path)
    routes_file = tmp_path / "alerts.env"
    routes_file.write_text(routes_file.read_text().replace("# RISKWATCH", "RISKWATCH"))
    variables = {"LOST_TASK_SECONDS": "30"}
    with ComposeHarness(tmp_path, mailbox.port, **variables).run_stack() as stack:
        stack.start_services("redis")
        simulated_audit.create_workspace(tmp_path / "workspace")
        stack.run_service("migrate")
        stack.run_service("airflow-migrate")
        stack.start_services("portal", "api-server", "dag-processor", "scheduler")
        stack.wait_until_healthy("postgres", "redis", "portal", "api-server")
        stack.start_services(*WORKERS)
        stack.wait_until_healthy("dag-processor", "scheduler", *WORKERS)
        address = f"http://127.0.0.1:{stack.ports['8080']}"
        stack.airflow = AirflowClient(address, "admin", stack.secrets["AIRFLOW_ADMIN_PASSWORD"])
        with closing(stack.airflow.http):
            yield stack


def fetch_rows(url, statement):
    database = Database(url)
    with database.begin_read() as db:
        rows = db.exec_driver_sql(statement).all()
    database.engine.dispose()
    return rows


@contextmanager
def block_table_write(stack, table, deliver_cases):
    """Lock `table`, call `deliver_cases`, and yield once a task is blocked writing to it."""
    blocked_locks_query = "SELECT 1 FROM pg_locks WHERE NOT granted AND locktype = 'relation'"
    database = Database(stack.get_database_url("riskwatch"))
    with database.begin_read() as db:
        db.exec_driver_sql(f"LOCK TABLE {table} IN SHARE MODE")
        deliver_cases()
        stack.supervisor.wait_until(
            lambda: fetch_rows(stack.postgres.url, blocked_locks_query), TIMEOUT_SECONDS
        )
        yield
    database.engine.dispose()


def kill_worker(stack, deliver_cases, as_of):
    with block_table_write(stack, "metrics", deliver_cases):
        task, *_ = stack.airflow.list_task_instances(state="running", task_id="measure")
        worker = stack.find_worker_by_pid(task["pid"])
        stack.kill_services(worker)
    stack.start_services(worker)


def crash_postgres(stack, deliver_cases, as_of):
    # The crash also drops this test's lock.
    with suppress(Refusal), block_table_write(stack, "standings", deliver_cases):
        stack.postgres.crash_and_restart()


def run_cli_concurrently(stack, deliver_cases, as_of):
    with block_table_write(stack, "predictions", deliver_cases):
        stack.start_cli("run", "--as-of", str(as_of))
    assert stack.supervisor.wait_for_exit("cli") == 0


def deliver_without_fault(stack, deliver_cases, as_of):
    deliver_cases()


def wait_until_idle(stack, as_of):
    """Wait until the edition for `as_of` exists and only ingest and retrain runs are active."""

    def is_idle():
        stack.restart_stopped_services()
        published_editions = editions.list_editions(Workspace.open(stack.directory / "workspace"))
        if as_of and as_of not in [edition.as_of for edition in published_editions]:
            return False
        active_runs = fetch_rows(
            stack.get_database_url("airflow"), "SELECT dag_id FROM dag_run WHERE end_date IS NULL"
        )
        return {dag for (dag,) in active_runs} <= {"riskwatch_ingest", "riskwatch_retrain"}

    wait_until(f"the run of {as_of}", is_idle)


def test_airflow_cookies_are_secure_behind_tls_proxy(tmp_path):
    harness.set_up_deployment(tmp_path)
    proxy_port = find_free_port()
    url = f"https://127.0.0.1:{proxy_port}"
    variables = {"AIRFLOW_URL": url, "PROXY_ADDRESSES": "127.0.0.1"}
    with ComposeHarness(tmp_path, find_free_port(), **variables).run_stack() as stack:
        stack.run_service("airflow-migrate")
        stack.start_services("api-server")
        stack.wait_until_healthy("api-server")
        upstream_urls = {proxy_port: f"http://127.0.0.1:{stack.ports['8080']}"}
        with run_tls_proxy(tmp_path, upstream_urls) as ca_path:
            context = ssl.create_default_context(cafile=ca_path)
            with httpx.Client(base_url=url, verify=context, trust_env=False, timeout=120) as client:
                form = client.get("/auth/login/").raise_for_status().text
                fields = {
                    "username": "admin",
                    "password": stack.secrets["AIRFLOW_ADMIN_PASSWORD"],
                    "csrf_token": re.search(r'name="csrf_token"[^>]* value="([^"]+)"', form)[1],
                }
                headers = {"Referer": f"{url}/auth/login/"}
                client.post("/auth/login/", data=fields, headers=headers, follow_redirects=True)
                is_secure = {cookie.name: cookie.secure for cookie in client.cookies.jar}
    assert is_secure == {"session": True, "_token": True}


@pytest.mark.timeout(300 * DELIVERY_COUNT + 600)
def test_celery_results_match_single_process_despite_faults(deployed_stack, mailbox):  # noqa: F811
    stack, workspace = deployed_stack, deployed_stack.directory / "workspace"
    cli_workspace = simulated_audit.create_workspace(stack.directory / "direct")
    wait_until("the first daily run", lambda: stack.airflow.list_task_instances(task_id="plan"))
    wait_until_idle(stack, None)

    def deliver_cases(previous_date, as_of):
        variable = {"key": "riskwatch_as_of", "value": str(as_of)}
        action = {"action": "create", "entities": [variable], "action_on_existence": "overwrite"}
        stack.airflow.http.patch("/api/v2/variables", json={"actions": [action]}).raise_for_status()
        for directory in (workspace, cli_workspace):
            simulated_audit.submit_cases(directory, as_of, previous_date)

    faults = chain(
        [kill_worker, crash_postgres, run_cli_concurrently], repeat(deliver_without_fault)
    )
    for previous_date, as_of in pairwise([date.min, *DELIVERY_DATES]):
        next(faults)(stack, partial(deliver_cases, previous_date, as_of), as_of)
        run_cli("run", "-w", cli_workspace, "--as-of", as_of, "--no-reports")
        wait_until_idle(stack, as_of)

    results = simulated_audit.read_result_tables(workspace, stack.get_database_url("riskwatch"))
    simulated_audit.assert_tables_equal(results, simulated_audit.read_result_tables(cli_workspace))
    alarms = results["alerts"].query("severity == 'alarm'")
    assert set(alarms["cause"]) == {"hospital", "model", "data"}
    subject_counts = Counter(message["subject"] for message in mailbox.received_messages)
    assert sorted(subject_counts.values()) == [1] * len(alarms), subject_counts

    last_tries_query = "SELECT task_id, try_number, state FROM task_instance WHERE working_set"
    tasks = fetch_rows(stack.get_database_url("airflow"), last_tries_query)
    assert {"measure", "detect"} <= {task for task, try_number, _ in tasks if try_number > 1}
    assert "failed" not in {state for *_, state in tasks}
    for worker in WORKERS:
        assert "succeeded" in (stack.directory / "logs" / f"{worker}.log").read_text()
    assert fetch_rows(stack.get_database_url("analyst"), "SELECT * FROM analyst_metrics")
    with pytest.raises(Refusal, match="permission denied"):
        fetch_rows(stack.get_database_url("analyst"), "SELECT * FROM revisions")

    assert (stack.directory / "attempts").read_text() == ""
    dump_command = ["pg_dump", "--data-only", stack.get_database_url("airflow")]
    airflow_tables = subprocess.run(dump_command, capture_output=True, text=True, check=True).stdout
    assert "return_value" in airflow_tables  # XComs are among them
    assert not has_patient_marker(airflow_tables + stack.postgres.log_path.read_text())
    assert not any(
        has_patient_marker(message.get_body().get_content())
        for message in mailbox.received_messages
    )
    for directory in ("logs", "containers", "workspace/airflow", "workspace/reports"):
        assert not find_files_with_marker(stack.directory / directory)
