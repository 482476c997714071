"""Free ports on loopback, for the servers that tests start."""

import socket
from contextlib import ExitStack

from monitoring.orchestration.supervisor import LOOPBACK


def find_free_ports(count):
    """Return `count` distinct ports."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


def find_free_port():
    return find_free_ports(1)[0]
