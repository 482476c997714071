"""On PYTHONPATH, blocks and logs every connection that is not on the allowlist.

It intercepts the socket module, including name lookups, but not native code.
"""

import os
import socket
import sys

ALLOWED_PORTS = {int(port) for port in os.environ["GUARD_PORTS"].split()}
LOG_PATH = os.environ["GUARD_RECORD"]
LOCAL_NAMES = {None, "", "127.0.0.1", "localhost", socket.gethostname()}


def audit_socket_event(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        target = arguments[1]
        if not isinstance(target, tuple):  # a Unix socket, or one that is already connected
            return
        is_allowed = target[0] == "127.0.0.1" and target[1] in ALLOWED_PORTS
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        target = arguments[0]
        is_allowed = target in LOCAL_NAMES
    else:
        return
    if not is_allowed:
        with open(LOG_PATH, "a") as log_file:  # noqa: PTH123
            print(event, target, file=log_file)
        raise ConnectionRefusedError(f"the test refuses {target}")


sys.addaudithook(audit_socket_event)
