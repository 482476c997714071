"""Portal response times on the national demo, over HTTP on loopback.

Pass the directory of a demo workspace to skip building one. It is copied, not modified.
"""

import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.databases import use_postgres_database
from monitoring.documents.spreadsheets import encode_csv
from monitoring.domain.progress import ignore_progress
from monitoring.domain.workspace import Workspace
from monitoring.pipeline import audit, demo
from monitoring.reports import editions
from monitoring.store import alerts, batches, case_export
from monitoring.store.database import Store
from monitoring.store.users import Role, User
from monitoring.web import accounts
from monitoring.web.case_lists import has_cases

REQUEST_COUNT = 40
CASE_LIST_COUNT = 20
UPLOAD_ROW_COUNT = 60  # a month at a typical hospital
POLL_SECONDS = 0.05
PAGE_PATHS = (
    *("/", "/incidents?all=1", "/hospitals", "/reports", "/files", "/files/1", "/models"),
    *("/calculator", "/system", "/system/log", "/runbook", "/health", "/submissions"),
)
API_PATHS = ("/api/v1/incidents", "/api/v1/hospitals", "/api/v1/metrics", "/metrics")
CALCULATOR_INPUTS: dict[str, Callable[[int], dict[str, object]]] = {
    "live": lambda age: {"q:AGE_AT_OP": age, "q:HEIGHT": 170, "q:WEIGHT": 140 - age},
    "euroscore2": lambda age: {"q:age": age, "q:female": 1},
}


class PortalSession:
    def __init__(self, client: httpx.Client, server: psutil.Process) -> None:
        self.client, self.server = client, server

    def post_form(self, path: str, token: str, **fields: object) -> httpx.Response:
        return self.client.post(path, data={"csrf_token": token, **fields})

    def fetch_csrf_token(self) -> str:
        return re.findall(r'csrf_token"[^>]* value="([^"]+)', self.client.get("/sign-in").text)[0]

    def measure_request(self, label: str, request: Callable[[int], httpx.Response]) -> list[float]:
        latencies_ms, initial_cpu_seconds = [], 0.0
        for request_index in range(REQUEST_COUNT + 1):
            start = time.perf_counter()
            request(request_index).raise_for_status()
            latencies_ms.append(1000 * (time.perf_counter() - start))
            initial_cpu_seconds = initial_cpu_seconds or sum(self.server.cpu_times()[:2])
        cpu_ms = 1000 * (sum(self.server.cpu_times()[:2]) - initial_cpu_seconds) / REQUEST_COUNT
        statistics = latencies_ms[0], *np.percentile(latencies_ms, [50, 95]), cpu_ms
        print(f"| {label} | {' | '.join(f'{value:,.0f}' for value in statistics)} |", flush=True)
        return latencies_ms

    def measure_page(self, path: str, label: str = "") -> list[float]:
        return self.measure_request(label or f"`{path}`", lambda _: self.client.get(path))

    def measure_calculator(self, model: str) -> None:
        token = self.fetch_csrf_token()

        def submit_calculator_form(request_index: int) -> httpx.Response:
            fields = CALCULATOR_INPUTS[model](45 + request_index)
            response = self.post_form(f"/calculator?model={model}", token, answer_only=1, **fields)
            assert 'class="figure"' in response.text, response.text
            return response

        self.measure_request(f"Calculator answer, `{model}`", submit_calculator_form)


@contextmanager
def start_authenticated_session(store: Store) -> Iterator[PortalSession]:
    user, password = User(f"bench-{secrets.token_hex(2)}", Role.OPERATOR), secrets.token_urlsafe()
    accounts.add_user(store, user, password, user.name)
    headers = {"Authorization": f"Bearer {accounts.issue_token(store, user.name, 1, user.name)}"}
    command = [sys.executable, "-m", "monitoring", "serve", "--port", "0"]
    with psutil.Popen(
        [*command, "-w", store.workspace.root], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            base_url = server.stderr.readline().split()[-1]
            while server.cpu_percent(1) > 5:  # until it has finished starting
                pass
            with httpx.Client(
                base_url=base_url, headers=headers, timeout=120, trust_env=False
            ) as client:
                session = PortalSession(client, server)
                session.post_form(
                    "/sign-in", session.fetch_csrf_token(), name=user.name, password=password
                )
                yield session
        finally:
            server.terminate()


def measure_portal(store: Store) -> None:
    with store.begin_read() as db:
        alarm = next(
            incident
            for incident in alerts.list_incidents(db)
            if incident.cause == "hospital" and incident.alarmed
        )
    edition = editions.list_editions(store.workspace)[0]
    pages = dict.fromkeys(PAGE_PATHS, "") | {
        f"/hospital?code={alarm.hospital}": "A hospital",
        f"/incidents/{alarm.id}": "An incident",
        f"/incidents/{alarm.id}/cases": "Its case list",
        f"/reports/{edition.run}/national.html": "The national report",
    }
    print("| Request (ms) | First | Median | 95th percentile | Server CPU, mean |")
    print("|---|--:|--:|--:|--:|")
    with start_authenticated_session(store) as session:
        latencies_ms = [
            latency_ms
            for path, label in pages.items()
            for latency_ms in session.measure_page(path, label)
        ]
        print(
            f"| **All pages** | | {np.median(latencies_ms):.0f} | "
            f"{np.percentile(latencies_ms, 95):.0f} | |"
        )
        for model in CALCULATOR_INPUTS:
            session.measure_calculator(model)
        for path in API_PATHS:
            session.measure_page(path)
        megabytes = session.server.memory_info().rss / 1e6
    print(f"\nServer memory: {megabytes:.0f} MB. Load average: {os.getloadavg()[0]:.1f}.")


def measure_case_lists(store: Store) -> None:
    """Measure simultaneous requests for case lists, each time on a new server."""
    with store.begin_read() as db:
        incidents = [item for item in alerts.list_incidents(db, open_only=True) if has_cases(item)]
    alarm = next(item for item in incidents if item.cause == "hospital" and item.alarmed)
    print(f"\n| {CASE_LIST_COUNT} simultaneous first case lists | Server CPU s | Peak MB |")
    print("|---|--:|--:|")
    for label, selected in {"One alarm's": [alarm], "Every open incident's": incidents}.items():
        paths = [f"/incidents/{item.id}/cases" for item in islice(cycle(selected), CASE_LIST_COUNT)]
        with start_authenticated_session(store) as session, ThreadPoolExecutor(len(paths)) as pool:
            initial_cpu_seconds = sum(session.server.cpu_times()[:2])
            futures = [pool.submit(session.client.get, path) for path in paths]
            peak_bytes = 0
            while wait(futures, POLL_SECONDS).not_done:
                peak_bytes = max(peak_bytes, session.server.memory_info().rss)
            for future in futures:
                future.result().raise_for_status()
            cpu_seconds = sum(session.server.cpu_times()[:2]) - initial_cpu_seconds
        print(f"| {label} ({len(set(paths))}) | {cpu_seconds:.1f} | {peak_bytes / 1e6:.0f} |")


def measure_liveness(store: Store) -> None:
    """Upload a file for every hospital at once, while polling `/health/live`."""
    dictionary = store.workspace.dictionary
    with store.begin_read() as db:
        rows = case_export.export_cases(db, dictionary)
    rows = rows.groupby(dictionary.hospital, observed=True).tail(UPLOAD_ROW_COUNT)
    rows[dictionary.key_fields[-1]] = [f"new-{index}" for index in rows.index]
    files = [encode_csv(group) for _, group in rows.groupby(dictionary.hospital, observed=True)]
    with start_authenticated_session(store) as session, ThreadPoolExecutor(len(files)) as pool:
        form, start = {"csrf_token": session.fetch_csrf_token()}, time.perf_counter()
        futures = [
            pool.submit(session.client.post, "/files", data=form, files={"files": ("a.csv", file)})
            for file in files
        ]
        latencies = []
        while wait(futures, POLL_SECONDS).not_done:
            response = session.client.get("/health/live").raise_for_status()
            latencies.append(response.elapsed.total_seconds())
        duration = time.perf_counter() - start
    with store.begin_read() as db:
        states = [result.state for result in batches.list_batches(db)[-len(files) :]]
    assert all(future.result().is_redirect for future in futures)
    assert "rejected" not in states
    print(
        f"\n{len(files)} simultaneous uploads took {duration:.0f} s. `/health/live` answered "
        f"{len(latencies)} times: median {np.median(latencies):.3f} s, "
        f"slowest {max(latencies):.2f} s."
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        workspace_directory = Path(temporary_directory, "demo")
        if sys.argv[1:]:
            store = Store(Workspace.open(shutil.copytree(sys.argv[1], workspace_directory)))
        else:
            store, _ = demo.build_demo_workspace(workspace_directory, 42, 0, ignore_progress)
            audit.replay_history(store, reports=True, progress=ignore_progress)
        print("SQLite:\n")
        measure_portal(store)
        measure_case_lists(store)
        measure_liveness(store)
        store.engine.dispose()
        with use_postgres_database(workspace_directory):
            print("\nPostgreSQL:\n")
            measure_portal(Store(Workspace.open(workspace_directory)))


if __name__ == "__main__":
    main()
