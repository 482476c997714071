"""Real Airflow for tests: `riskwatch up` as a user starts it, and a client for its REST API."""

import json
import re
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import psutil

from tests.ports import find_free_port

TIMEOUT_SECONDS = 600  # reached only by a failing test


def wait_until(description, condition, timeout_seconds=TIMEOUT_SECONDS):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {description}"
        time.sleep(0.5)
    return result


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class AirflowClient:
    def __init__(self, url, user, password):
        self.user = user
        self.http = httpx.Client(base_url=url, trust_env=False, timeout=120)
        login_response = self.http.post(
            "/auth/token", json={"username": user, "password": password}
        )
        token = login_response.raise_for_status().json()["access_token"]
        self.http.headers["Authorization"] = f"Bearer {token}"

    def get_json(self, path, **query):
        return self.http.get(f"/api/v2/{path}", params=query).raise_for_status().json()

    def list_dag_runs(self, dag_id):
        return self.get_json(f"dags/{dag_id}/dagRuns")["dag_runs"]

    def list_task_instances(self, **query):
        return self.get_json("dags/~/dagRuns/~/taskInstances", **query)["task_instances"]

    def wait_until(self, description, condition):
        """Poll `condition` until it is true. Fail at once if a task fails or is up for retry."""

        def check_tasks_and_condition():
            failed_tasks = self.list_task_instances(state=["failed", "up_for_retry"])
            assert not failed_tasks, [(task["dag_id"], task["task_id"]) for task in failed_tasks]
            return condition()

        return wait_until(description, check_tasks_and_condition)

    def list_pending_approvals(self):
        response = self.get_json("dags/~/dagRuns/~/hitlDetails", response_received=False)
        return response["hitl_details"]

    def respond_to_approval(self, approval_request, option):
        task = approval_request["task_instance"]
        path = "dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/{map_index}".format(
            **task
        )
        payload = {"chosen_options": [option], "params_input": {}}
        self.http.patch(f"/api/v2/{path}/hitlDetails", json=payload).raise_for_status()


@contextmanager
def start_services(workspace, *options, python=sys.executable, expected_status=0):
    """Run `riskwatch up` and yield an `AirflowClient` with `.process` and `.portal` set.

    On exit, assert that the process stops with `expected_status`.
    """
    log_path = Path(workspace).parent / f"{Path(workspace).name}-up.log"
    # Parallel tests that start together would both see the default ports as free.
    ports = [f"--{service}-port={find_free_port()}" for service in ("airflow", "portal")]
    command = [python, "-m", "monitoring", "up", "--workspace", str(workspace), *ports, *options]
    with log_path.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=log_path.parent)
    try:
        wait_until(
            "`riskwatch up`", lambda: "Ready." in log_path.read_text() or process.poll() is not None
        )
        assert process.poll() is None, log_path.read_text()
        log_text = log_path.read_text()
        url, user, password_file = re.search(
            r"Airflow: (\S+) \(user (\S+), password in (.+)\)", log_text
        ).groups()
        airflow = AirflowClient(url, user, json.loads(Path(password_file).read_text())[user])
        airflow.process, airflow.portal = process, re.search(r"Portal: +(\S+)", log_text)[1]
        with closing(airflow.http):
            yield airflow
    finally:
        process.send_signal(signal.SIGINT)
        exit_status = process.wait(120)
    assert exit_status == expected_status, log_path.read_text()
