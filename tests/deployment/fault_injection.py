"""Runs the CLI in a child process, injecting a fault at the first step not yet faulted.

Repeated calls on one workspace fault every step in turn, and each call also retries the previous
one.
"""

import multiprocessing
import os
import signal
import sys
import traceback
from contextlib import contextmanager
from pathlib import Path

import monitoring
from monitoring.cli.main import main
from monitoring.store.database import Database

# Children are forked from a process that has imported these, which saves seconds on each.
PRELOADED_MODULES = [
    __name__,
    "monitoring.pipeline.runner",
    "monitoring.intake.submissions",
    "monitoring.reports.rendering",
    "alembic.command",
    "evidently.presets",
    "great_expectations",
    "xgboost",
]
PACKAGE_DIRECTORY = str(Path(monitoring.__file__).parent)


def start_cli(arguments, output_path, environment=(), injector=None):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    child = context.Process(
        target=_run_child, args=(arguments, output_path, dict(environment), injector)
    )
    child.start()
    return child


def run_cli(arguments, output_path, environment=(), injector=None):
    """Run the CLI and return its exit status. Its stdout and stderr go to `output_path`."""
    child = start_cli(arguments, output_path, environment, injector)
    child.join()
    return child.exitcode


def _run_child(arguments, output_path, environment, injector):
    with output_path.open("w") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    os.environ.update(environment)
    sys.argv = ["riskwatch", *map(str, arguments)]
    if injector:
        injector.install_hooks()
    main()


def kill_current_process():
    os.kill(os.getpid(), signal.SIGKILL)


class FaultInjector:
    """Calls `fault` at one step, identified by its call stack.

    A step is a commit or a change to a workspace file.
    """

    def __init__(self, workspace, fault, injection_points):
        self.workspace, self.fault, self.injection_points = workspace, fault, injection_points
        self.log_path = workspace.parent / "faulted-steps"
        self.log_path.touch()
        self.is_enabled = False

    def list_faulted_steps(self):
        return self.log_path.read_text().splitlines()

    def install_hooks(self):
        self.is_enabled, original_transaction = True, Database._begin_transaction

        @contextmanager
        def intercept_transaction(database, sqlite_statements, postgres_statement):
            is_write = "BEGIN IMMEDIATE" in sqlite_statements
            with original_transaction(database, sqlite_statements, postgres_statement) as db:
                yield db
                if is_write:
                    self._inject_fault_once("before commit")
            if is_write:
                self._inject_fault_once("after commit")

        Database._begin_transaction = intercept_transaction
        sys.addaudithook(self._handle_audit_event)

    def _handle_audit_event(self, event, arguments):
        is_file_change = event in ("os.rename", "shutil.rmtree")
        if is_file_change and str(arguments[0]).startswith(str(self.workspace)):
            self._inject_fault_once("before file change")

    def _inject_fault_once(self, injection_point):
        if not self.is_enabled or injection_point not in self.injection_points:
            return
        frames = [
            frame
            for frame in traceback.extract_stack()
            if frame.filename.startswith(PACKAGE_DIRECTORY)
        ]
        calls = [f"{Path(frame.filename).stem}.{frame.name}:{frame.lineno}" for frame in frames]
        step = f"{injection_point} in {' > '.join(calls[-4:])}"
        if step not in self.list_faulted_steps():
            self.is_enabled = False
            with self.log_path.open("a") as log_file:
                print(step, file=log_file)
            self.fault()
