"""Runs the services of docker-compose.yml as local processes, without a Docker engine.

Compose itself parses the file. Only host names, ports and paths are then rewritten.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

from monitoring.domain.files import shipped
from monitoring.orchestration.process_guard import list_session_processes
from monitoring.orchestration.supervisor import ProcessSupervisor
from tests.airflow_support import TIMEOUT_SECONDS
from tests.deployment import servers
from tests.deployment.privacy import build_guard_environment
from tests.ports import find_free_port
from tests.prerequisites import skip_missing_dependency

REPOSITORY = Path(__file__).parents[2]
WORKERS = ("worker-1", "worker-2")


def set_up_deployment(directory):
    for name in ("docker-compose.yml", "Dockerfile"):
        shutil.copy(REPOSITORY / name, directory)
    shutil.copytree(REPOSITORY / "deploy", directory / "deploy")
    subprocess.run([directory / "deploy" / "setup.sh"], check=True, capture_output=True)


def run_compose(directory, *arguments, **variables):
    for program in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(program[0]) and _is_command_successful([*program, "version"]):
            environment = {name: os.environ.get(name, "") for name in ("PATH", "HOME")} | variables
            command = [*program, "--profile", "cli", *arguments]
            return subprocess.run(
                command, cwd=directory, env=environment, capture_output=True, text=True
            )
    return skip_missing_dependency("Docker Compose is not installed")


def load_service_configs(directory, **variables):
    process = run_compose(directory, "config", "--format", "json", **variables)
    assert (process.returncode, process.stderr) == (0, "")
    return json.loads(process.stdout.replace("$$", "$"))["services"]


def _is_command_successful(command, **options):
    return subprocess.run(command, capture_output=True, **options).returncode == 0


class ComposeHarness:
    def __init__(self, directory, mail_port, **variables):
        self.directory = directory
        self.service_configs = load_service_configs(directory, **variables)
        self.ports = {"1025": mail_port} | {
            default_port: find_free_port() for default_port in ("6379", "8000", "8080")
        }
        self.supervisor = ProcessSupervisor({}, directory / "logs")
        self.secrets = dict(line.split("=", 1) for line in (directory / ".env").read_text().split())

    @contextmanager
    def run_stack(self):
        with servers.run_postgres(
            " ".join(self.service_configs["postgres"]["command"][1:])
        ) as self.postgres:
            self.ports["5432"] = self.postgres.port
            script = self.directory / "deploy" / "databases.sql"
            psql = ["psql", "-X", "-q", "-v", "ON_ERROR_STOP=1", "-f", script, self.postgres.url]
            subprocess.run(psql, env=self._build_service_environment("postgres"), check=True)
            with self.supervisor:
                try:
                    yield self
                finally:
                    self.kill_services(*self.supervisor.processes)

    def get_database_url(self, role):
        password_variable = (
            "ANALYST_PASSWORD" if role == "analyst" else f"{role.upper()}_DB_PASSWORD"
        )
        database = "airflow" if role == "airflow" else "riskwatch"
        return f"postgresql://{role}:{self.secrets[password_variable]}@127.0.0.1:{self.postgres.port}/{database}"

    def start_services(self, *names):
        for name in names:
            # In Docker, each worker container has a distinct host name.
            extra_arguments = ["--celery-hostname", name] if name in WORKERS else []
            self.supervisor.environment = self._build_service_environment(name)
            self.supervisor.start_process(
                name,
                self._localize_values(self._get_service_config(name)["command"]) + extra_arguments,
            )

    def start_cli(self, *arguments):
        self.supervisor.environment = self._build_service_environment("cli")
        self.supervisor.start_process(
            "cli", [*self.service_configs["cli"]["entrypoint"], *arguments]
        )

    def run_service(self, name):
        self.start_services(name)
        exit_status = self.supervisor.wait_for_exit(name)
        assert exit_status == 0, (self.supervisor.log_directory / f"{name}.log").read_text()

    def restart_stopped_services(self):
        """Restart exited services, as Docker does for `restart: unless-stopped`."""
        for name, process in list(self.supervisor.processes.items()):
            if process.poll() is not None and self._get_service_config(name)["restart"] != "no":
                self.kill_services(name)
                self.start_services(name)

    def wait_until_healthy(self, *names):
        for name in names:
            self.supervisor.wait_until(partial(self._is_healthy, name), TIMEOUT_SECONDS)

    def _is_healthy(self, name):
        command_form, *health_command = self._localize_values(
            self._get_service_config(name)["healthcheck"]["test"]
        )
        return _is_command_successful(
            health_command,
            shell=command_form == "CMD-SHELL",
            env=self._build_service_environment(name),
        )

    def kill_services(self, *names):
        """Suspend and SIGKILL each service's process tree, so that none can report its exit."""
        for name in names:
            for process in list_session_processes(self.supervisor.processes[name].pid):
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
        self.supervisor.kill_processes(*names)

    def find_worker_by_pid(self, pid):
        ancestors = {parent.pid for parent in psutil.Process(pid).parents()}
        return next(name for name in WORKERS if self.supervisor.processes[name].pid in ancestors)

    def _get_service_config(self, name):
        return self.service_configs["worker" if name in WORKERS else name]

    def _build_service_environment(self, name):
        declared_variables = self._get_service_config(name).get("environment", {})
        home = self.directory / "containers" / name
        home.mkdir(parents=True, exist_ok=True)
        return {
            # Results are compared to the last digit, which depends on the BLAS routines chosen.
            **{
                variable: value
                for variable, value in os.environ.items()
                if re.search("^OPENBLAS_|_NUM_THREADS$", variable)
            },
            **dict(
                zip(
                    declared_variables,
                    self._localize_values(declared_variables.values()),
                    strict=True,
                )
            ),
            **build_guard_environment(self.directory / "attempts", self.ports.values()),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "HOME": str(home),
            "AIRFLOW_HOME": str(home),
            "HOSTNAME": name,
        }

    def _localize_values(self, values):
        def localize_value(text):
            text = re.sub(r"\b(postgres|redis|mail|api-server):(?=\d{4}\b)", "127.0.0.1:", text)
            text = re.sub(
                rf"\b({'|'.join(self.ports)})\b", lambda match: str(self.ports[match[0]]), text
            )
            text = text.replace("0.0.0.0", "127.0.0.1")
            text = re.sub("^/workspace", str(self.directory / "workspace"), text)
            return text.replace("/opt/riskwatch/dags", str(shipped("dags")))

        return [localize_value(text) for text in values]
