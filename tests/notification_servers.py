"""An SMTP server and a webhook server on loopback, which tests can stop and restart."""

import email
import email.policy
import json
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from aiosmtpd.controller import Controller

from tests.ports import find_free_port


class FakeSmtpServer:
    def __init__(self):
        self.port, self.received_messages, self.server = find_free_port(), [], None
        self.dead_addresses = set()

    def get_route_url(self, recipient):
        return (
            f"mailto://127.0.0.1:{self.port}?from=riskwatch@example.org&to={recipient}@example.org"
        )

    def start(self, **options):
        self.server = Controller(
            self, "127.0.0.1", self.port, server_hostname="localhost", **options
        )
        self.server.start()

    def stop(self):
        if self.server:
            self.server.stop()
        self.server = None

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address in self.dead_addresses:
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.received_messages.append(
            email.message_from_bytes(envelope.content, policy=email.policy.SMTP)
        )
        return "250 OK"


class FakeWebhookServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _WebhookHandler)
        self.received_messages, self.status_code = [], 200
        self.on_request = lambda: None

    def get_route_url(self, path="hook"):
        return f"json://127.0.0.1:{self.server_port}/{path}"

    def get_status_code(self, message):
        return self.status_code

    @contextmanager
    def serve_in_background(self):
        with self:
            threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
            try:
                yield self
            finally:
                self.shutdown()


class FakePagerDutyServer(FakeWebhookServer):
    """Enforces the required fields and limits of Events API v2, and tracks each alert's state."""

    def __init__(self):
        super().__init__()
        self.states_by_dedup_key = {}

    def get_status_code(self, event):
        action, dedup_key = event.get("event_action"), event.get("dedup_key", "")
        payload = event.get("payload", {})
        is_valid_trigger = (
            action == "trigger"
            and 0 < len(payload.get("summary", "")) <= 1024
            and payload.get("source")
            and payload.get("severity") in ("critical", "error", "warning", "info")
        )
        is_valid_update = action in ("acknowledge", "resolve") and dedup_key
        if not (
            (is_valid_trigger or is_valid_update)
            and len(event.get("routing_key", "")) == 32
            and len(dedup_key) <= 255
            and len(json.dumps(event)) <= 512_000
        ):
            return 400
        if self.status_code != 200:
            return self.status_code
        # Only a trigger opens an alert, and it does not change one that is open.
        is_open = self.states_by_dedup_key.get(dedup_key, "resolve") != "resolve"
        if is_open != (action == "trigger"):
            self.states_by_dedup_key[dedup_key] = action
        return 202


def create_tls_context(directory):
    """Return a server context for 127.0.0.1, and the path of its self-signed certificate."""
    certificate_path, key_path = directory / "certificate.pem", directory / "key.pem"
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext "
        "subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(
        [*command.split(), "-keyout", key_path, "-out", certificate_path],
        check=True,
        capture_output=True,
    )
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate_path, key_path)
    return context, certificate_path


class _WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.on_request()
        status_code = self.server.get_status_code(message)
        if status_code < 300:
            self.server.received_messages.append(message | {"path": self.path})
        self.send_response(status_code)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def mailbox():
    server = FakeSmtpServer()
    server.start()
    yield server
    server.stop()


@pytest.fixture
def webhook():
    with FakeWebhookServer().serve_in_background() as server:
        yield server
