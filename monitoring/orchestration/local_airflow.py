"""Runs a dedicated Airflow instance and the portal for one workspace, on loopback."""

import fcntl
import getpass
import hmac
import json
import os
import re
import secrets
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from monitoring.domain.errors import Refusal
from monitoring.domain.files import shipped, write_atomically
from monitoring.domain.workspace import Workspace
from monitoring.orchestration.housekeeping import DATABASE_URL_VARIABLE
from monitoring.orchestration.supervisor import LOOPBACK, ProcessSupervisor

STARTUP_TIMEOUT_SECONDS = 300
INSTANCE_LOCK_TIMEOUT_SECONDS = 3


@dataclass(frozen=True)
class LocalAirflow:
    workspace: Workspace
    airflow_port: int
    portal_port: int
    as_of: date | None = None

    @property
    def home_directory(self) -> Path:
        return self.workspace.root / "airflow"

    @property
    def airflow_url(self) -> str:
        return f"http://{LOOPBACK}:{self.airflow_port}"

    @property
    def portal_url(self) -> str:
        return f"http://{LOOPBACK}:{self.portal_port}"

    @property
    def username(self) -> str:
        """The operating system user's name, so that approvals are attributed to a person."""
        return re.sub(r"[^\w.@-]", "_", getpass.getuser())

    @property
    def password_file(self) -> Path:
        return self.home_directory / "passwords.json"

    @contextmanager
    def run_services(self) -> Iterator[ProcessSupervisor]:
        airflow_command = [sys.executable, "-m", "airflow"]
        portal_command = [
            sys.executable,
            "-m",
            "monitoring",
            "serve",
            "--port",
            str(self.portal_port),
        ]
        with (
            self.hold_instance_lock() as lock_descriptor,
            ProcessSupervisor(
                self._build_environment(), self.home_directory / "logs", [lock_descriptor]
            ) as supervisor,
        ):
            if not self.password_file.exists():
                # Otherwise Airflow would generate a password and write it to its log.
                passwords = {self.username: secrets.token_urlsafe(16)}
                write_atomically(self.password_file, json.dumps(passwords).encode())
            supervisor.start_process("portal", portal_command)
            supervisor.run_to_completion("migration", [*airflow_command, "db", "migrate"])
            supervisor.start_process("api-server", [*airflow_command, "api-server"])
            supervisor.start_process("dag-processor", [*airflow_command, "dag-processor"])
            # Otherwise another Airflow on the same port could pass the health checks.
            for name, port in (("portal", self.portal_port), ("api-server", self.airflow_port)):
                supervisor.wait_until_listening(name, port, STARTUP_TIMEOUT_SECONDS)
            supervisor.wait_until(
                lambda: self._is_healthy("dag_processor"), STARTUP_TIMEOUT_SECONDS
            )
            # Log servers listen on every interface, and local tasks do not need them.
            supervisor.start_process(
                "scheduler", [*airflow_command, "scheduler", "--skip-serve-logs"]
            )
            supervisor.wait_until(lambda: self._is_healthy("scheduler"), STARTUP_TIMEOUT_SECONDS)
            try:
                yield supervisor
            finally:
                # The scheduler stops first, because its tasks report to the API server on exit.
                supervisor.stop_processes("scheduler")

    @contextmanager
    def hold_instance_lock(self) -> Iterator[int]:
        """Yield the lock's descriptor. The lock is held while any process has inherited it."""
        self.home_directory.mkdir(mode=0o700, exist_ok=True)
        # The services of a killed supervisor take a moment to exit.
        deadline = time.monotonic() + INSTANCE_LOCK_TIMEOUT_SECONDS
        with (self.home_directory / "up.lock").open("a") as lock_file:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if time.monotonic() > deadline:
                    raise Refusal(
                        "`riskwatch up` is already running for this workspace: "
                        f"stop the processes that have {lock_file.name} open"
                    )
                time.sleep(0.1)
            yield lock_file.fileno()

    def _is_healthy(self, component: str) -> bool:
        proxyless_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with proxyless_opener.open(
                f"{self.airflow_url}/api/v2/monitor/health", timeout=5
            ) as response:
                return bool(json.load(response)[component]["status"] == "healthy")
        except OSError:
            return False

    def _build_environment(self) -> dict[str, str]:
        def derive_key(purpose: str) -> str:
            return hmac.new(self.workspace.secret_key, purpose.encode(), "sha512").hexdigest()

        database_url = f"sqlite:///{self.home_directory / 'airflow.db'}"
        options = {
            "core__dags_folder": shipped("dags"),
            "core__load_examples": False,
            "core__parallelism": 4,
            "core__mp_start_method": "fork",  # Python's default, forkserver, doubles the memory
            "core__hostname_callable": "socket.gethostname",  # the default makes a DNS query
            "core__execution_api_server_url": f"{self.airflow_url}/execution/",
            "core__simple_auth_manager_users": f"{self.username}:admin",
            "core__simple_auth_manager_passwords_file": self.password_file,
            "database__sql_alchemy_conn": database_url,
            "api__host": LOOPBACK,
            "api__port": self.airflow_port,
            "api__base_url": self.airflow_url,
            "api__enable_swagger_ui": False,  # it loads scripts from a CDN
            "api__secret_key": derive_key("airflow api"),
            "api_auth__jwt_secret": derive_key("airflow tokens"),
            "dag_processor__parsing_processes": 1,
            "dag_processor__min_file_process_interval": 3600,  # the DAGs change only on upgrade
            # On a busy machine the default timeouts lose a DAG's alarm and deactivate the DAG.
            "dag_processor__dag_file_processor_timeout": 600,
            "core__dagbag_import_timeout": 300,
            "logging__namespace_levels": "http.access=WARNING",  # a line for every heartbeat
            "scheduler__batch_asset_events": True,
            # How soon the tasks of a killed instance are retried.
            "scheduler__task_instance_heartbeat_timeout": 120,
            "workers__min_heartbeat_interval": 1,  # also how soon a finished task is noticed
            "workers__execution_api_timeout": 30,
        }
        # Drop inherited AIRFLOW variables, which could select another instance's database.
        inherited_variables = {
            name: value for name, value in os.environ.items() if "AIRFLOW" not in name
        }
        return inherited_variables | {
            **{f"AIRFLOW__{name.upper()}": str(value) for name, value in options.items()},
            "AIRFLOW_HOME": str(self.home_directory),
            **({"AIRFLOW_VAR_RISKWATCH_AS_OF": str(self.as_of)} if self.as_of else {}),
            DATABASE_URL_VARIABLE: database_url,
            "RISKWATCH_WORKSPACE": str(self.workspace.root),
            "RISKWATCH_PORTAL_URL": self.portal_url,
            "NO_PROXY": ",".join(filter(None, [LOOPBACK, os.environ.get("NO_PROXY")])),
        }
