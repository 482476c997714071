"""A temporary PostgreSQL server that a test may crash."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.ports import find_free_port
from tests.prerequisites import skip_missing_dependency


@dataclass(frozen=True)
class PostgresServer:
    bin_directory: Path
    directory: Path
    port: int
    options: str

    @property
    def url(self):
        return f"postgresql://postgres@127.0.0.1:{self.port}/postgres"

    @property
    def log_path(self):
        return self.directory / "log"

    def run_pg_ctl(self, *arguments):
        # PostgreSQL refuses to run as root.
        user_options = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}
        command = [self.bin_directory / "pg_ctl", "--silent", "-t", "600", "-D", "data", *arguments]
        subprocess.run(command, cwd=self.directory, check=True, **user_options)

    def start_server(self):
        listen_options = f"-h 127.0.0.1 -p {self.port} -k {self.directory} -c fsync=off"
        self.run_pg_ctl("start", "-l", self.log_path, "-o", f"{listen_options} {self.options}")

    def crash_and_restart(self):
        self.run_pg_ctl("stop", "--mode", "immediate")
        self.start_server()


@contextmanager
def run_postgres(options=""):
    """Yield a running server. Over TCP, only the superuser connects without a password."""
    initdb_paths = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    if not initdb_paths[0]:
        skip_missing_dependency("PostgreSQL's server programs are not installed")
    with tempfile.TemporaryDirectory(prefix="riskwatch-postgres-") as directory:
        if os.geteuid() == 0:
            shutil.chown(directory, "postgres", "postgres")
        server = PostgresServer(
            Path(initdb_paths[0]).resolve().parent, Path(directory), find_free_port(), options
        )
        server.run_pg_ctl(
            "initdb", "-o", "--auth trust --username postgres --encoding UTF8 --no-sync"
        )
        hba_rules = (
            "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )
        Path(directory, "data", "pg_hba.conf").write_text(hba_rules)
        server.start_server()
        try:
            yield server
        finally:
            server.run_pg_ctl("stop", "--mode", "immediate")
