"""Opens a source's local, SFTP or S3 directory through fsspec."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import fsspec

from monitoring.domain.errors import ConfigurationError
from monitoring.intake.sources.base import FetchRequest

# Below WARNING, these log file names and request signatures.
CLIENT_LOGGERS = ("aiobotocore", "botocore", "fsspec", "paramiko", "s3fs")
CONNECT_TIMEOUT_SECONDS = 20
SSH_PORT = 22

type FileInfo = dict[str, Any]


class SourceDirectory(NamedTuple):
    file_system: fsspec.AbstractFileSystem
    root: str

    def list_files(self) -> dict[str, FileInfo]:
        """Return the regular files outside hidden directories, by path relative to `root`."""
        is_object_store = "s3" in self.file_system.protocol
        infos = (
            # A prefix without objects is empty, not missing.
            self.file_system.find(self.root, detail=True).values()
            if is_object_store
            else self._walk_directory(self.root)
        )
        infos_by_path = {info["name"].removeprefix(self.root).lstrip("/"): info for info in infos}
        return {path: info for path, info in infos_by_path.items() if "/." not in f"/{path}"}

    def _walk_directory(self, path: str) -> Iterator[FileInfo]:
        # Not `find`, which would return nothing for a missing or unreadable directory.
        for info in self.file_system.ls(path, detail=True):
            name = info["name"].rpartition("/")[2]
            if info.get("islink") or name.startswith(".") or name == "lost+found":
                continue
            if info["type"] == "directory":
                yield from self._walk_directory(info["name"])
            elif info["type"] == "file":
                yield info


def open_directory(request: FetchRequest) -> AbstractContextManager[SourceDirectory]:
    for name in CLIENT_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
    assert request.source.directory is not None
    return _OPENERS_BY_KIND[request.source.kind](request, request.source.directory)


@contextmanager
def _open_local(request: FetchRequest, directory: str) -> Iterator[SourceDirectory]:
    workspace, path = request.workspace, _resolve_path(request, directory)
    for reserved_path in (workspace.inbox_directory, workspace.private_directory):
        if path.is_relative_to(reserved_path) or reserved_path.is_relative_to(path):
            raise ConfigurationError(
                f"`directory` overlaps the workspace's {reserved_path.name}/: name another"
            )
    if path.is_file():
        raise ConfigurationError("`directory` is a file: name its directory, and set `pattern`")
    yield SourceDirectory(fsspec.filesystem("file"), str(path))


@contextmanager
def _open_sftp(request: FetchRequest, directory: str) -> Iterator[SourceDirectory]:
    _require_extra("sftp", "paramiko")
    import paramiko

    class RejectUnknownHost(paramiko.MissingHostKeyPolicy):
        def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
            client.close()
            raise ConfigurationError(
                f"the host key {key.fingerprint} is not in `known_hosts`: "
                "verify it with the server's owner, and add it"
            )

    source, credentials, url = request.source, request.credentials, urlsplit(directory)
    if not (host := credentials.host or url.hostname):
        raise ConfigurationError("`directory` has no host: write sftp://host/path")
    if not (credentials.password or source.key_file):
        raise ConfigurationError("it has no credentials: set `key_file` or `password`")
    try:
        file_system = fsspec.filesystem(
            "sftp",
            host=host,
            port=credentials.port or url.port or SSH_PORT,
            username=credentials.login or (url.username and unquote(url.username)),
            password=credentials.password,  # also the passphrase of `key_file`
            key_filename=source.key_file and _require_file(request, "key_file", source.key_file),
            known_hosts=_require_file(request, "known_hosts", source.known_hosts),
            host_key_policy=RejectUnknownHost(),
            allow_agent=False,
            look_for_keys=False,
            timeout=CONNECT_TIMEOUT_SECONDS,
            channel_timeout=CONNECT_TIMEOUT_SECONDS,
            skip_instance_cache=True,
        )
    except paramiko.BadHostKeyException:
        raise ConfigurationError(
            "the host key differs from the one in `known_hosts`: "
            "ask the server's owner why before replacing it"
        ) from None
    except paramiko.AuthenticationException:
        raise ConfigurationError("the server refused the credentials: correct them") from None
    with closing(file_system.client):
        file_system.ftp.get_channel().settimeout(source.timeout_seconds)
        yield SourceDirectory(file_system, unquote(url.path).rstrip("/") or "/")


@contextmanager
def _open_s3(request: FetchRequest, directory: str) -> Iterator[SourceDirectory]:
    _require_extra("s3", "s3fs")
    source, credentials = request.source, request.credentials
    key, secret, token = credentials.login, credentials.password, None
    if not (key or secret):
        key = os.environ.get("AWS_ACCESS_KEY_ID")
        secret = os.environ.get("AWS_SECRET_ACCESS_KEY")
        token = os.environ.get("AWS_SESSION_TOKEN")
    if not (key and secret):  # the client would ask an instance-metadata service
        raise ConfigurationError(
            "it has no credentials: set `login` and `password`, "
            "or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    file_system = fsspec.filesystem(
        "s3",
        key=key,
        secret=secret,
        token=token,
        endpoint_url=source.endpoint_url,
        client_kwargs={"region_name": source.region},
        config_kwargs={
            "connect_timeout": CONNECT_TIMEOUT_SECONDS,
            "read_timeout": source.timeout_seconds,
            "retries": {"total_max_attempts": 1},  # s3fs has its own retries
        },
        use_listings_cache=False,
        skip_instance_cache=True,
    )
    yield SourceDirectory(file_system, directory.removeprefix("s3://").rstrip("/"))


def _require_extra(extra: str, module: str) -> None:
    if find_spec(module) is None:
        raise ConfigurationError(f"{module} is missing: install riskwatch[{extra}]")


def _require_file(request: FetchRequest, option: str, setting: str) -> str:
    path = _resolve_path(request, setting)
    if not path.is_file():
        raise ConfigurationError(f"{setting} does not exist: create it, or correct `{option}`")
    return str(path)


def _resolve_path(request: FetchRequest, setting: str) -> Path:
    return (request.workspace.root / Path(setting).expanduser()).resolve()


_OPENERS_BY_KIND: dict[
    str, Callable[[FetchRequest, str], AbstractContextManager[SourceDirectory]]
] = {"local": _open_local, "sftp": _open_sftp, "s3": _open_s3}
