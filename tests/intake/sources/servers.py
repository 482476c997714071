"""Real PostgreSQL, OpenSSH and SeaweedFS servers on loopback, which a test may stop."""

import getpass
import json
import os
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import fsspec
import psutil
import sqlalchemy as sa

from tests.ports import find_free_port, find_free_ports
from tests.prerequisites import skip_missing_dependency

LOOPBACK = "127.0.0.1"
LOGIN = "registry"
PASSWORD = "s3cr3t-p@ss/w0rd"
STARTUP_TIMEOUT_SECONDS = 180


def find_program(name, *extra_directories):
    """Return the path of `name`, preferring the build that .ci/run installs."""
    directories = [os.environ.get("RISKWATCH_TEST_SERVERS"), os.environ["PATH"], *extra_directories]
    search_path = os.pathsep.join(map(str, filter(None, directories)))
    return shutil.which(name, path=search_path) or skip_missing_dependency(f"{name} is missing")


class Server:
    """A subclass sets `command`, and defines `check_ready`, which raises until it is."""

    user = None

    def __init__(self, directory):
        self.directory = directory
        self.process = None

    def start(self):
        log_path = self.directory / "server.log"
        with log_path.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, cwd=self.directory, user=self.user
            )
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while True:
            with suppress(Exception):
                self.check_ready()
                return
            assert self.process.poll() is None, log_path.read_text()[-3000:]
            assert time.monotonic() < deadline, log_path.read_text()[-3000:]
            time.sleep(0.5)

    def stop(self):
        """Kill the server and its sessions."""
        if self.process and self.process.poll() is None:
            for child in psutil.Process(self.process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            self.process.kill()
            self.process.wait()


class PostgresServer(Server):
    def __init__(self, directory):
        super().__init__(directory)
        initdb = Path(find_program("initdb", *Path("/usr/lib/postgresql").glob("*/bin")))
        (directory / "password").write_text(PASSWORD)
        if os.getuid() == 0:  # PostgreSQL refuses to run as root
            self.user = "nobody"
            for path in (directory, directory / "password"):
                shutil.chown(path, self.user)
        options = f"-D data -U {LOGIN} --pwfile password --auth scram-sha-256 -E UTF8 --no-sync"
        subprocess.run(
            [initdb, *options.split()],
            cwd=directory,
            user=self.user,
            check=True,
            capture_output=True,
        )
        self.port = find_free_port()
        options = f"-D data -h {LOOPBACK} -p {self.port} -c unix_socket_directories= -c fsync=off"
        self.command = [initdb.resolve().with_name("postgres"), *options.split()]
        url = sa.URL.create("postgresql+psycopg2", LOGIN, PASSWORD, LOOPBACK, self.port, "postgres")
        self.engine = sa.create_engine(url, poolclass=sa.NullPool)

    def execute_sql(self, statement):
        with self.engine.begin() as db:
            db.exec_driver_sql(statement)

    def check_ready(self):
        self.execute_sql("SELECT 1")

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)  # immediate, but it frees shared memory
            self.process.wait()


class SshServer(Server):
    def __init__(self, directory):
        super().__init__(directory)
        sshd = find_program("sshd", "/usr/sbin")
        for name in ("host_key", "client_key", "other_key"):
            keygen = [find_program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", name]
            subprocess.run(keygen, cwd=directory, check=True)
        self.port = find_free_port()
        self.login = getpass.getuser()
        (directory / "sshd_config").write_text(
            f"ListenAddress {LOOPBACK}:{self.port}\n"
            f"HostKey {directory}/host_key\n"
            f"AuthorizedKeysFile {directory}/client_key.pub\n"
            "AuthenticationMethods publickey\n"
            "StrictModes no\n"  # the keys are under /tmp
            "PidFile none\n"
            "DisableForwarding yes\n"
            "Subsystem sftp internal-sftp\n"
            "ForceCommand internal-sftp -R\n"
        )
        self.command = [sshd, "-D", "-e", "-f", directory / "sshd_config"]

    def write_known_hosts(self, port, key_name="host_key"):
        path = self.directory / "known_hosts"
        path.write_text(f"[{LOOPBACK}]:{port} {(self.directory / f'{key_name}.pub').read_text()}")
        return path

    def check_ready(self):
        socket.create_connection((LOOPBACK, self.port)).close()


class S3Server(Server):
    def __init__(self, directory):
        super().__init__(directory)
        credentials = [{"accessKey": LOGIN, "secretKey": PASSWORD}]
        identity = {"name": LOGIN, "credentials": credentials, "actions": ["Admin"]}
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        port_options = [
            f"-{service}.port{suffix}"
            for service in ("s3", "master", "volume", "filer")
            for suffix in ("", ".grpc")
        ]
        ports = find_free_ports(len(port_options))
        self.port = ports[0]
        self.command = [
            find_program("weed"),
            "server",
            f"-dir={directory}",
            f"-ip={LOOPBACK}",
            f"-ip.bind={LOOPBACK}",
            "-master.telemetry=false",
            "-master.peers=none",
            "-master.volumeSizeLimitMB=16",
            "-volume.max=50",
            "-volume.minFreeSpace=0",
            "-s3",
            "-s3.config=s3.json",
            "-s3.port.iceberg=0",
            f"-s3.localSocket={directory}/s3.sock",
            f"-filer.localSocket={directory}/filer.sock",
            *(f"{option}={port}" for option, port in zip(port_options, ports, strict=True)),
        ]
        self.client = fsspec.filesystem(
            "s3",
            key=LOGIN,
            secret=PASSWORD,
            endpoint_url=f"http://{LOOPBACK}:{self.port}",
            use_listings_cache=False,
        )

    def check_ready(self):
        socket.create_connection((LOOPBACK, self.port)).close()
        self.client.makedirs("cases", exist_ok=True)
        self.client.pipe_file("cases/probe", b"0" * 10_000)
        self.client.cat_file("cases/probe")


class _RelayHandler(socketserver.BaseRequestHandler):
    def handle(self):
        relay = self.server
        with suppress(OSError), socket.create_connection((LOOPBACK, relay.target.port)) as upstream:
            while True:
                sender = select.select([self.request, upstream], [], [])[0][0]
                if not (data := sender.recv(8192)):
                    return
                if sender is upstream:
                    relay.byte_count += len(data)
                    if relay.byte_count > relay.stop_after_bytes:
                        relay.target.stop()
                        return
                (self.request if sender is upstream else upstream).sendall(data)


@contextmanager
def relay_connections(target):
    """Yield a TCP relay to `target`, which stops it once it has sent `stop_after_bytes`."""
    with socketserver.ThreadingTCPServer((LOOPBACK, 0), _RelayHandler) as relay:
        relay.daemon_threads = True
        relay.target = target
        relay.port = relay.server_address[1]
        relay.byte_count = 0
        relay.stop_after_bytes = float("inf")
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
