"""Runs a year of daily deliveries with faults, and compares the result with a fault-free run.

The faults are kills at random moments, PostgreSQL crashes, interrupted uploads, transfers and
backups, and a receiver outage. Finally `riskwatch up` is started and killed.
"""

import argparse
import io
import multiprocessing
import os
import random
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.disk import measure_directory
from monitoring.alerts import delivery
from monitoring.domain.clock import get_utc_now
from monitoring.domain.errors import DatabaseError
from monitoring.domain.workspace import Workspace
from monitoring.intake import archive
from monitoring.pipeline.runner import run_pipeline
from monitoring.store import backups
from monitoring.store.database import Store
from monitoring.store.users import Role, User
from monitoring.web.uploads import ingest_upload
from tests.airflow_support import is_alive, start_services, wait_until
from tests.deployment.fault_injection import PRELOADED_MODULES, kill_current_process
from tests.deployment.privacy import find_files_with_marker
from tests.deployment.servers import PostgresServer, run_postgres
from tests.notification_servers import FakeWebhookServer
from tests.pipeline.factories import create_workspace, make_history
from tests.simulated_audit import SENTINEL_TEXT, read_result_tables

START_DATE = date(2017, 1, 1)
OUTAGE_DAYS = 10
DAILY_REPORTS_MONTH = 1  # other months publish only at their end
FAULT_RATES = {
    "kill": 0.04,
    "database crash": 0.02,
    "upload": 0.01,
    "backup": 0.01,
    "transfer": 0.01,
}


class Worker:
    """A process that runs jobs in turn. After a kill, the next is forked with its imports done."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.context = multiprocessing.get_context("forkserver")
        self.context.set_forkserver_preload(["__main__", *PRELOADED_MODULES])
        self.process = None

    def start_job(self, job: partial) -> None:
        if self.process is None:
            self.connection, child_connection = self.context.Pipe()
            self.process = self.context.Process(
                target=_serve_jobs, args=(self.workspace, child_connection), daemon=True
            )
            self.process.start()
        self.connection.send(job)

    def wait_for_job(self) -> bool:
        """Return whether the job succeeded. Raise if it failed without an injected fault."""
        try:
            return self.connection.recv()
        except EOFError, ConnectionResetError:
            self.process.join()
            if self.process.exitcode != -signal.SIGKILL:
                raise
            self.process = None
            return False

    def kill_process(self) -> None:
        self.process.kill()
        self.process.join()
        self.process = None


def _serve_jobs(workspace: Workspace, connection: Connection) -> None:
    archive.PARTIAL_FILE_EXPIRY_SECONDS = 0  # a simulated day passes between two jobs
    while job := connection.recv():
        try:
            store = Store(workspace)
            job(store)
            store.engine.dispose()
            connection.send(True)
        except DatabaseError:
            connection.send(False)


class _InterruptedUpload(io.BytesIO):
    def read(self, size: int | None = -1) -> bytes:
        return super().read(size) or kill_current_process()


def _interrupt_upload(store: Store, content: bytes) -> None:
    ingest_upload(store, _InterruptedUpload(content), "upload.csv", User("ann", Role.OPERATOR))


def _interrupt_backup(store: Store, path: Path) -> None:
    os.fsync = lambda _: any(path.parent.glob(".draft-*/*.db")) and kill_current_process()
    backups.create_backup(store, path)


@dataclass
class SoakRun:
    workspace: Workspace
    receiver: FakeWebhookServer
    postgres: PostgresServer | None = None  # if None, no fault is injected
    outage_start: date = date.max
    fault_counts: Counter[str] = field(default_factory=Counter)
    report_bytes: dict[date, int] = field(default_factory=dict)

    def deliver_files(self, files: dict[date, bytes], rng: random.Random) -> None:
        worker = Worker(self.workspace)
        run_seconds = 1.0
        for day, content in files.items():
            if self.postgres:
                self._update_outage(day)
            (self.workspace.inbox_directory / f"{day}.csv").write_bytes(content)
            is_month_end = (day + timedelta(days=1)).day == 1
            # Rendering costs several times as much as the rest of a run.
            has_reports = is_month_end or day.month == DAILY_REPORTS_MONTH
            job = partial(run_pipeline, as_of=day, reports=bool(self.postgres) and has_reports)
            for fault, rate in FAULT_RATES.items():
                if self.postgres and rng.random() < rate:
                    self._inject_fault(fault, worker, job, content, rng.random() * run_seconds)
            start_time = time.monotonic()
            is_warm = worker.process is not None
            worker.start_job(job)
            if not worker.wait_for_job():
                raise RuntimeError(f"the run of {day} failed without an injected fault")
            if is_warm:
                run_seconds = time.monotonic() - start_time
            if self.postgres and is_month_end:
                print(f"Delivered up to {day}", file=sys.stderr)
            self.report_bytes[day] = measure_directory(self.workspace.reports_directory)
        worker.kill_process()
        self.receiver.status_code = 200
        # A killed sender's claim must expire before its message is sent again.
        expiry_time = get_utc_now() + delivery.CLAIM_TIMEOUT
        delivery.deliver_messages(Store(self.workspace), skip_backoff=True, now=expiry_time)

    def _update_outage(self, day: date) -> None:
        """Make the receiver fail for `OUTAGE_DAYS`, starting with its first request."""

        def start_outage() -> None:
            self.outage_start = min(self.outage_start, day)

        self.receiver.on_request = start_outage
        self.receiver.status_code = 503 if (day - self.outage_start).days < OUTAGE_DAYS else 200

    def _inject_fault(
        self, fault: str, worker: Worker, run_job: partial, content: bytes, delay_seconds: float
    ) -> None:
        self.fault_counts[fault] += 1
        if fault == "transfer":
            (self.workspace.inbox_directory / "cases.csv.filepart").write_bytes(content)
            return
        jobs_by_fault = {
            "upload": partial(_interrupt_upload, content=content * 1000),  # more than a buffer
            "backup": partial(_interrupt_backup, path=self.workspace.root.with_name("backup.zip")),
        }
        worker.start_job(jobs_by_fault.get(fault, run_job))
        time.sleep(delay_seconds)
        if fault == "kill":
            worker.kill_process()
            return
        if fault == "database crash":
            self.postgres.crash_and_restart()
        worker.wait_for_job()

    def count_alarm_messages(self) -> Counter[tuple[str, str]]:
        return Counter(
            (message["path"], message["title"])
            for message in self.receiver.received_messages
            if not message["title"].startswith("[system")
        )


def generate_files(day_count: int, rng: np.random.Generator) -> dict[date, bytes]:
    """Return each day's file. Hospital A's mortality rises, and one file cannot be read."""
    cases = make_history(end="2017-12-31", case_count=4000).query("site in ('A', 'B', 'C')")
    cases = cases.assign(surname=SENTINEL_TEXT)
    is_excess_death = rng.random(len(cases)) < 0.3
    cases.loc[
        (cases["site"] == "A") & (cases["day"] >= str(START_DATE)) & is_excess_death, "died"
    ] = 1
    days = [START_DATE + timedelta(days=offset) for offset in range(day_count)]
    delivery_days = pd.to_datetime(cases["day"]).dt.date.clip(lower=START_DATE)
    # Each file repeats the previous week's rows, so that none is empty.
    files = {
        day: cases[delivery_days.between(day - timedelta(days=7), day)].to_csv(index=False).encode()
        for day in days
    }
    files[days[day_count // 2]] = f"surname\n{SENTINEL_TEXT}\n".encode()
    return files


def create_audit(directory: Path, receiver: FakeWebhookServer, url: str | None) -> Workspace:
    routes = {name: receiver.get_route_url(name) for name in ("operator", "on_call")}
    create_workspace(directory, alerts=routes, reports={"pdf": False})
    (directory / "private" / "secret.key").write_text("5a" * 32)  # so that case keys agree
    return Workspace.open(directory, url or f"sqlite:///{directory / 'riskwatch.db'}")


def count_orphans_after_sigkill(directory: Path) -> tuple[int, int]:
    """Kill `riskwatch up` during a task. Return (processes before, processes left)."""
    with start_services(create_workspace(directory), expected_status=-signal.SIGKILL) as airflow:
        airflow.wait_until("a task", lambda: airflow.list_task_instances(state="running"))
        processes = psutil.Process(airflow.process.pid).children(recursive=True)
        airflow.process.kill()
    with suppress(AssertionError):
        wait_until("the processes to exit", lambda: not any(map(is_alive, processes)), 30)
    return len(processes), sum(map(is_alive, processes))


def compare_runs(soak: SoakRun, baseline: SoakRun) -> dict[str, int]:
    """Return the count of each kind of defect in `soak`."""
    defect_counts = {}
    results = [
        read_result_tables(run.workspace.root, run.workspace.database_url)
        for run in (soak, baseline)
    ]
    for name in ("cases", "alerts"):
        tables = [result[name] for result in results]
        if name == "alerts":  # the outage raises a system alarm
            tables = [table.query("cause != 'system'") for table in tables]
        actual, expected = (Counter(table.to_csv(index=False).splitlines()) for table in tables)
        label = f"Rows of `export {name}` that differ, of {len(tables[1]):,}"
        defect_counts[label] = ((actual - expected) + (expected - actual)).total()
    expected_messages = baseline.count_alarm_messages()
    defect_counts[f"Messages lost, of {len(expected_messages)}"] = len(
        expected_messages - soak.count_alarm_messages()
    )
    stray_paths = {
        *find_files_with_marker(soak.workspace.root),
        *soak.workspace.root.parent.glob(".draft-*"),
    } - set(archive.list_archived_files(soak.workspace))
    defect_counts["Stray patient files"] = len(stray_paths)
    return defect_counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    files = generate_files(options.days, np.random.default_rng(options.seed))
    rng = random.Random(options.seed)
    with (
        tempfile.TemporaryDirectory() as directory,
        run_postgres() as postgres,
        FakeWebhookServer().serve_in_background() as baseline_receiver,
        FakeWebhookServer().serve_in_background() as receiver,
    ):
        baseline = SoakRun(
            create_audit(Path(directory, "baseline"), baseline_receiver, None), baseline_receiver
        )
        workspace = create_audit(Path(directory, "soak"), receiver, postgres.url)
        soak = SoakRun(workspace, receiver, postgres)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda run: run.deliver_files(files, rng), (baseline, soak)))
        defect_counts = compare_runs(soak, baseline)
        process_count, orphan_count = count_orphans_after_sigkill(Path(directory, "services"))
    defect_counts[f"Processes left after SIGKILL of `up`, of {process_count}"] = orphan_count
    daily_megabytes = [
        (size - soak.report_bytes[day - timedelta(days=1)]) / 1e6
        for day, size in soak.report_bytes.items()
        if day.day > 1 and day.month == DAILY_REPORTS_MONTH
    ]
    rows = {
        "Faults": ", ".join(f"{fault}: {count}" for fault, count in soak.fault_counts.items()),
        "Receiver outage": f"{OUTAGE_DAYS} days from {soak.outage_start}",
        **defect_counts,
        "Messages repeated": (
            soak.count_alarm_messages() - baseline.count_alarm_messages()
        ).total(),
        "Reports added by a daily run within a month, MB": (
            f"median {statistics.median(daily_megabytes):.3f}, "
            f"mean {statistics.mean(daily_megabytes):.3f}, maximum {max(daily_megabytes):.3f}"
        ),
    }
    print(f"| {options.days} simulated daily deliveries | Result |\n|---|---|")
    for label, value in rows.items():
        print(f"| {label} | {value} |")
    raise SystemExit(any(defect_counts.values()))


if __name__ == "__main__":
    main()
