"""A TLS proxy, live edits of portal settings, and an independent one-time code generator."""

import base64
import hmac
import shutil
import subprocess
import time
import tomllib
from contextlib import contextmanager

import tomli_w

from monitoring.domain.workspace import SETTINGS_FILE
from tests.prerequisites import skip_missing_dependency

NGINX_SERVER_TEMPLATE = """
  server {{
    listen 127.0.0.1:{port} ssl;
    location / {{
      proxy_pass {upstream_url};
      proxy_set_header Host $http_host;
      proxy_set_header X-Forwarded-For $remote_addr;
      proxy_set_header X-Forwarded-Proto https;
    }}
  }}"""


def set_portal_settings(portal, **settings):
    path = portal.store.workspace.root / SETTINGS_FILE
    path.write_text(tomli_w.dumps(tomllib.loads(path.read_text()) | {"portal": settings}))


def compute_code(key, step_offset=0):
    """Return the RFC 6238 code for the base32 `key`, `step_offset` steps of 30 s from now."""
    counter = (int(time.time()) // 30 + step_offset).to_bytes(8)
    digest = hmac.digest(base64.b32decode(key.replace(" ", "")), counter, "sha1")
    offset = digest[-1] & 15
    return f"{(int.from_bytes(digest[offset : offset + 4]) & 0x7FFFFFFF) % 10**6:06}"


@contextmanager
def run_tls_proxy(directory, upstream_urls):
    """Run nginx with TLS on each port of `upstream_urls`, and yield the CA certificate's path."""
    import trustme

    nginx = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if nginx is None:
        skip_missing_dependency("there is no nginx on PATH")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(directory / "server.pem")
    temporary_paths = "".join(
        f"{name}_temp_path {name}; "
        for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    servers = "".join(
        NGINX_SERVER_TEMPLATE.format(port=port, upstream_url=url)
        for port, url in upstream_urls.items()
    )
    (directory / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}\n"
        f"http {{ access_log off; {temporary_paths}\n"
        f"ssl_certificate server.pem; ssl_certificate_key server.pem; {servers} }}"
    )
    command = [nginx, "-e", "stderr", "-p", directory, "-c", directory / "nginx.conf"]
    with subprocess.Popen(command) as process:
        try:
            while not (directory / "nginx.pid").exists():  # written once the ports are bound
                assert process.poll() is None, "nginx exited during startup"
                time.sleep(0.05)
            yield directory / "ca.pem"
        finally:
            process.terminate()
