"""Sources on real servers, each of which is stopped during a transfer."""

import logging
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from monitoring.domain.credentials import Credentials
from tests.intake.harness import format_csv, make_case
from tests.intake.sources import servers
from tests.intake.sources.polling import (
    configure_source,
    get_failure_summary,
    list_open_incidents,
    poll_sources,
    write_cases,
)
from tests.intake.sources.servers import LOGIN, LOOPBACK, PASSWORD, relay_connections

SMALL_FILE_CASES = [make_case("first")]
LARGE_FILE_CASES = [make_case(f"R{index}", surname="Zyxwv" * 200) for index in range(400)]
STOP_AFTER_BYTES = 150_000  # within the 400 kB of LARGE_FILE_CASES


@contextmanager
def run_server(server_type):
    # Not tmp_path, whose parent another user cannot enter.
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", LOOPBACK)
        server = server_type(Path(directory))
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="module")
def postgres_server():
    with run_server(servers.PostgresServer) as server:
        yield server


@pytest.fixture(scope="module")
def ssh_server():
    with run_server(servers.SshServer) as server:
        yield server


@pytest.fixture(scope="module")
def s3_server():
    with run_server(servers.S3Server) as server:
        yield server


@pytest.fixture(autouse=True)
def _assert_no_secret_is_logged_or_stored(registry, monkeypatch, caplog):
    monkeypatch.setenv("FEED_PASSWORD", PASSWORD)
    caplog.set_level(logging.DEBUG)
    yield
    log_text = "\n".join(record.getMessage() for record in caplog.get_records("call"))
    assert "s3cr3t" not in log_text
    assert "Zyxwv" not in log_text
    assert b"s3cr3t" not in registry.read_workspace_bytes()


def assert_outage_loses_nothing(registry, relay, count_during_outage, final_count):
    poll_sources(registry)
    assert relay.target.process.poll() is not None, get_failure_summary(registry)
    assert "Source feed cannot be read" in get_failure_summary(registry)
    assert len(registry.export_cases()) == count_during_outage
    assert not list(registry.workspace.private_directory.glob(".draft-*"))

    assert poll_sources(registry) == []
    assert "Source feed cannot be read" in get_failure_summary(registry)

    relay.stop_after_bytes = float("inf")
    relay.target.start()
    assert [result.state for result in poll_sources(registry)] == ["accepted"]
    assert len(registry.export_cases()) == final_count
    assert list_open_incidents(registry) == []
    assert poll_sources(registry) == []


def configure_postgres(registry, port, **overrides):
    options = {
        "database": f"postgresql://{LOGIN}@{LOOPBACK}:{port}/postgres",
        "password": "env:FEED_PASSWORD",
        "query": "SELECT *, '12:30'::time AS t FROM operations WHERE site LIKE 'A%' -- comment",
        "updated_column": "UpdatedAt",
    }
    configure_source(registry, **options | overrides)


@pytest.fixture
def operations_table(postgres_server):
    postgres_server.execute_sql(
        """DROP TABLE IF EXISTS operations;
        CREATE TABLE operations (
            op text, surname text, "UpdatedAt" timestamptz DEFAULT now(), site text DEFAULT 'A',
            day date DEFAULT '2019-03-15', age int DEFAULT 70, height float8 DEFAULT 172.5,
            urgency int DEFAULT 1, risk numeric DEFAULT 0.027, died boolean DEFAULT false
        );
        INSERT INTO operations (op) VALUES ('007')"""
    )


@pytest.mark.usefixtures("operations_table")
class TestPostgres:
    def test_outage_during_transfer_loses_nothing(self, registry, postgres_server):
        with relay_connections(postgres_server) as relay:
            configure_postgres(registry, relay.port)
            poll_sources(registry)
            postgres_server.execute_sql(
                "INSERT INTO operations SELECT 'R' || n, 'Zyxwv' FROM generate_series(1, 5000) n"
            )
            relay.stop_after_bytes = 350_000  # after the first chunk of rows
            assert_outage_loses_nothing(registry, relay, 1, 5001)

    def test_typed_values_and_late_commit_arrive(self, registry, postgres_server):
        configure_postgres(registry, postgres_server.port)
        with postgres_server.engine.begin() as slow_transaction:
            slow_transaction.exec_driver_sql("INSERT INTO operations (op) VALUES ('late')")
            postgres_server.execute_sql(
                """UPDATE operations SET died = true, "UpdatedAt" = now()"""
            )
            poll_sources(registry)
        (result,) = poll_sources(registry)
        assert result.counts["rows"] == 1
        assert registry.get_values("died") == {"007": 1, "late": 0}
        assert registry.get_values("risk")["007"] == pytest.approx(0.027)
        assert registry.get_values("urgency")["007"] == "Elective"

    def test_connection_supplies_address_and_credentials(self, registry, postgres_server):
        configure_postgres(
            registry, None, database="postgresql://", password=None, connection="warehouse"
        )
        assert poll_sources(registry) == []
        assert list_open_incidents(registry) == []
        credentials = Credentials(LOGIN, PASSWORD, LOOPBACK, postgres_server.port, "postgres")
        poll_sources(registry, get_connection={"warehouse": credentials}.get)
        assert registry.get_values("died") == {"007": 0}

    def test_wrong_password_raises_alarm(self, registry, postgres_server, monkeypatch):
        monkeypatch.setenv("FEED_PASSWORD", "s3cr3t-but-wrong")
        configure_postgres(registry, postgres_server.port)
        poll_sources(registry)
        assert "cannot connect" in get_failure_summary(registry)

    @pytest.mark.parametrize(
        ("query", "error_type"),
        [
            ("SELECT ('Zyx' || 'wv' || op)::int FROM operations", "InvalidTextRepresentation"),
            ("SELECT * FROM operations FOR UPDATE", "ReadOnlySqlTransaction"),
            ("SELECT pg_sleep(60)", "QueryCanceled"),
        ],
    )
    def test_failed_query_reports_only_type(self, registry, postgres_server, query, error_type):
        configure_postgres(
            registry, postgres_server.port, query=query, updated_column=None, timeout_seconds=2
        )
        poll_sources(registry)
        assert f"the query failed ({error_type})" in get_failure_summary(registry)


def configure_sftp(registry, server, port, host_key="host_key", client_key="client_key"):
    directory = registry.directory / "outgoing"
    write_cases(directory / "march" / "b.csv", SMALL_FILE_CASES, mtime=1000)
    configure_source(
        registry,
        directory=f"sftp://{server.login}@{LOOPBACK}:{port}{directory}",
        key_file=str(server.directory / client_key),
        known_hosts=str(server.write_known_hosts(port, host_key)),
    )
    return directory


class TestSftp:
    def test_outage_during_transfer_loses_nothing(self, registry, ssh_server):
        with relay_connections(ssh_server) as relay:
            directory = configure_sftp(registry, ssh_server, relay.port)
            write_cases(directory / "a.csv", LARGE_FILE_CASES, mtime=2000)
            relay.stop_after_bytes = STOP_AFTER_BYTES
            assert_outage_loses_nothing(registry, relay, 1, 401)

    def test_unknown_host_key_is_refused(self, registry, ssh_server):
        configure_sftp(registry, ssh_server, ssh_server.port)
        (ssh_server.directory / "known_hosts").write_text("")
        assert poll_sources(registry) == []
        assert "is not in `known_hosts`" in get_failure_summary(registry)
        assert (ssh_server.directory / "known_hosts").read_text() == ""

    def test_changed_host_key_is_refused(self, registry, ssh_server):
        configure_sftp(registry, ssh_server, ssh_server.port, host_key="other_key")
        assert poll_sources(registry) == []
        assert "host key differs" in get_failure_summary(registry)

    def test_wrong_client_key_raises_alarm(self, registry, ssh_server):
        configure_sftp(registry, ssh_server, ssh_server.port, client_key="other_key")
        assert poll_sources(registry) == []
        assert "refused the credentials" in get_failure_summary(registry)

    def test_missing_directory_raises_alarm(self, registry, ssh_server):
        directory = configure_sftp(registry, ssh_server, ssh_server.port)
        directory.rename(directory.with_name("moved"))
        assert poll_sources(registry) == []
        assert "does not exist" in get_failure_summary(registry)


def configure_s3(registry, port, directory, **overrides):
    options = {"login": LOGIN, "password": "env:FEED_PASSWORD"} | overrides
    configure_source(
        registry, directory=directory, endpoint_url=f"http://{LOOPBACK}:{port}", **options
    )


class TestS3:
    def test_outage_during_transfer_loses_nothing(self, registry, s3_server):
        for key, cases in [
            ("outgoing/a.csv", SMALL_FILE_CASES),
            ("outgoing/april/b.csv", LARGE_FILE_CASES),
            ("outgoing-drafts/c.csv", [make_case("draft")]),
        ]:
            s3_server.client.pipe_file(f"cases/{key}", format_csv(cases).encode())
        with relay_connections(s3_server) as relay:
            configure_s3(registry, relay.port, "s3://cases/outgoing/")
            relay.stop_after_bytes = STOP_AFTER_BYTES
            assert_outage_loses_nothing(registry, relay, 1, 401)

    def test_empty_prefix_is_no_alarm_but_missing_bucket_is(self, registry, s3_server):
        configure_s3(registry, s3_server.port, "s3://cases/empty")
        assert poll_sources(registry) == []
        assert list_open_incidents(registry) == []
        configure_s3(registry, s3_server.port, "s3://missing/outgoing")
        poll_sources(registry)
        assert "does not exist" in get_failure_summary(registry)

    def test_standard_variables_supply_credentials(self, registry, s3_server, monkeypatch):
        s3_server.client.pipe_file("cases/other/a.csv", format_csv(SMALL_FILE_CASES).encode())
        configure_s3(registry, s3_server.port, "s3://cases/other", login=None, password=None)
        monkeypatch.delenv("AWS_SESSION_TOKEN", raising=False)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", LOGIN)
        for secret, reason in [("", "no credentials"), ("s3cr3t-but-wrong", "access was denied")]:
            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
            poll_sources(registry)
            assert reason in get_failure_summary(registry)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", PASSWORD)
        assert len(poll_sources(registry)) == 1
