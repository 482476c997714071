"""What every source guarantees, tested on a local directory and a SQLite file."""

import os
import random
import sqlite3
from contextlib import closing
from datetime import date, timedelta
from types import SimpleNamespace

import pytest

from monitoring.domain.errors import ConfigurationError
from monitoring.domain.settings import Settings
from monitoring.intake import decisions
from monitoring.intake.erasure import erase_case
from monitoring.intake.held_rows import list_held_rows
from monitoring.intake.sources import directories
from monitoring.intake.withdrawal import withdraw_batch
from monitoring.pipeline.source_polling import list_due_sources
from monitoring.store import source_checkpoints
from tests.commands import run_cli
from tests.intake.harness import make_case
from tests.intake.sources.polling import (
    configure_source,
    get_failure_summary,
    list_open_incidents,
    poll_sources,
    write_cases,
)


@pytest.fixture
def directory(registry):
    path = registry.directory / "outgoing"
    path.mkdir()
    configure_source(registry, directory="../outgoing")
    return path


def execute_sql(registry, statement, *parameters):
    with closing(sqlite3.connect(registry.directory / "source.db", autocommit=True)) as db:
        db.execute(statement, parameters)


def configure_query(registry, **overrides):
    execute_sql(registry, "CREATE TABLE IF NOT EXISTS operations (op PRIMARY KEY, age, updated)")
    options = {
        "database": "sqlite:///../source.db",
        "query": "SELECT *, 'A' site, '2019-03-15' day, 0.02 risk, 0 died FROM operations;",
        "updated_column": "updated",
    }
    configure_source(registry, **options | overrides)


def save_row(registry, op, age=70, updated="2020-01-01 09:00"):
    execute_sql(registry, "REPLACE INTO operations VALUES (?, ?, ?)", op, age, updated)


def test_files_are_read_once_and_oldest_first(registry, directory):
    write_cases(directory / "z" / "cases.csv", [make_case("1", age=60)], mtime=1000)
    write_cases(directory / "cases.csv", [make_case("1", age=61)], mtime=2000)
    for name in ("cases.csv.part", ".hidden/cases.csv", "~$cases.csv"):
        write_cases(directory / name, [make_case("ignored")], mtime=1000)
    (directory / "link.csv").symlink_to(registry.write_file([make_case("ignored")]))
    assert [result.actor for result in poll_sources(registry)] == ["source:feed"] * 2
    assert registry.get_values("age") == {"1": 61}
    assert poll_sources(registry) == []
    write_cases(directory / "cases.csv", [make_case("1", age=62)], mtime=500)
    poll_sources(registry)
    assert registry.get_values("age") == {"1": 62}


def test_growing_file_waits_for_next_poll(registry, directory, monkeypatch):
    write_cases(directory / "a.csv", [make_case("1")], mtime=1000)
    with monkeypatch.context() as patch:
        cases = [make_case("1"), make_case("2")]
        clock = SimpleNamespace(sleep=lambda _: write_cases(directory / "a.csv", cases, 1000))
        patch.setattr(directories, "time", clock)
        assert poll_sources(registry) == []
    assert poll_sources(registry)[0].counts["rows"] == 2


def test_touched_file_stays_withdrawn(registry, directory):
    write_cases(directory / "a.csv", [make_case("1")], mtime=1000)
    poll_sources(registry)
    run_cli("batches", "withdraw", 1, "--workspace", registry.workspace.root)
    os.utime(directory / "a.csv")
    assert poll_sources(registry) == []
    assert registry.export_cases().empty


def test_oversized_file_blocks_no_other(registry, directory):
    registry.replace_settings(intake={"settle_seconds": 0, "limits": {"file_megabytes": 1}})
    write_cases(directory / "Smith.csv", [make_case("1", surname="x" * 1_000_000)], mtime=1000)
    write_cases(directory / "b.csv", [make_case("2")], mtime=2000)
    poll_sources(registry)
    assert list(registry.get_values("age")) == ["2"]
    assert "one of its files is over 1 MB" in get_failure_summary(registry)
    assert b"Smith" not in registry.read_workspace_bytes()


def test_crash_before_checkpoint_repeats_nothing(registry, directory, monkeypatch):
    write_cases(directory / "a.csv", [make_case("1")], mtime=1000)
    with monkeypatch.context() as patch:
        patch.delattr(source_checkpoints, "save_checkpoint")
        with pytest.raises(AttributeError):
            poll_sources(registry)
    assert [result.state for result in poll_sources(registry)] == ["repeat"]
    assert poll_sources(registry) == []


def test_run_polls_other_sources_after_failure(registry, directory):
    write_cases(directory / "a.csv", [make_case("1")], mtime=1000)
    registry.replace_settings(
        sources={"feed": {"directory": "missing"}, "other": {"directory": str(directory)}}
    )
    assert list_due_sources(registry.workspace) == ["feed", "other"]
    result = run_cli("run", "--workspace", registry.workspace.root, "--as-of", "2019-01-31")
    assert "Source feed cannot be read" in result.stdout
    assert registry.get_values("died") == {"1": 0}
    assert list_due_sources(registry.workspace) == []
    registry.replace_settings(sources={})
    poll_sources(registry)
    assert list_open_incidents(registry) == []


@pytest.mark.parametrize("kind", ["directory", "query"])
def test_erased_case_does_not_return(registry, directory, kind):
    def publish_cases(age):
        for op in ("ERASED-1", "other") if kind == "query" else ():
            save_row(registry, op, age)
        write_cases(
            directory / "a.csv", [make_case(op, age=age) for op in ("ERASED-1", "other")], age
        )

    if kind == "query":
        configure_query(registry)
    publish_cases(60)
    poll_sources(registry)
    erase_case(registry.store, "A", "ERASED-1", date.today(), "operator", "DPO-1")
    publish_cases(61)
    poll_sources(registry)
    assert registry.get_values("age") == {"other": 61}
    assert b"ERASED-1" not in registry.read_workspace_bytes()


@pytest.mark.parametrize("updated_column", ["updated", None])
def test_random_updates_are_each_submitted_once(backend_registry, updated_column):
    registry, generator = backend_registry, random.Random(1)
    configure_query(registry, updated_column=updated_column)
    expected_ages = {}
    for poll_index in range(4):
        ops = generator.sample("abcdefgh", 4)
        for op in ops:
            expected_ages[op] = 50 + poll_index
            day = date(2020, 1, 1) + timedelta(days=5 * poll_index - generator.randrange(8))
            # Some are late, and some have no timestamp or a mistyped one.
            updated = generator.choice([f"{day}T10:00:00", f"{day}", None, "2999-01-01"])
            save_row(registry, op, expected_ages[op], updated)
        (result,) = poll_sources(registry)
        assert result.counts["rows"] == len(ops)
        assert registry.get_values("age") == expected_ages
        assert poll_sources(registry) == []


def poll_on_next_day(registry):
    with registry.store.begin_write() as db:
        for key, checkpoint in source_checkpoints.load_checkpoints(db, "feed").items():
            checkpoint["complete_read_on"] = str(date.today() - timedelta(days=1))
            source_checkpoints.save_checkpoint(db, "feed", key, checkpoint)
    return poll_sources(registry)


def test_rows_with_old_timestamps_are_submitted_by_the_daily_complete_read(registry):
    configure_query(registry)
    for op in ("changed", "unchanged"):
        save_row(registry, op, updated="2019-06-01")
    save_row(registry, "recent")
    poll_sources(registry)
    for op in ("changed", "added"):
        save_row(registry, op, 50, updated="2019-06-01")
    assert poll_sources(registry) == []
    (result,) = poll_on_next_day(registry)
    assert result.counts["rows"] == 2
    assert registry.get_values("age") == {"changed": 50, "added": 50, "unchanged": 70, "recent": 70}
    assert poll_on_next_day(registry) == []


@pytest.mark.parametrize("updated_column", ["updated", None])
def test_deleted_rows_are_held_once_for_withdrawal(backend_registry, updated_column):
    registry, today = backend_registry, date.today()
    configure_query(registry, updated_column=updated_column)
    registry.submit_content([make_case("from a file")])
    for age, op in enumerate(("confirmed", "discarded", "erased", "kept"), 60):
        save_row(registry, op, age)
        poll_sources(registry)
    erase_case(registry.store, "A", "erased", today, "operator", "DPO-1")
    execute_sql(registry, "DELETE FROM operations WHERE op <> 'kept'")
    (result,) = poll_on_next_day(registry)
    lines = {row.case: row.line for row in list_held_rows(registry.store, result.batch)}
    assert set(lines) == {"confirmed", "discarded"}
    assert len(registry.export_cases()) == 4
    assert [incident.kind for incident in list_open_incidents(registry)] == ["held-rows"]
    assert poll_on_next_day(registry) == []

    decisions.confirm_held_rows(registry.store, result.batch, today, "ann", [lines["confirmed"]])
    discard = decisions.discard_held_rows(registry.store, result.batch, today, "ann")
    assert poll_on_next_day(registry) == []
    assert list_open_incidents(registry) == []
    withdraw_batch(registry.store, discard.batch, today, "ann")
    assert [row.case for row in list_held_rows(registry.store, result.batch)] == ["discarded"]
    assert set(registry.get_values("age")) == {"from a file", "discarded", "kept"}


@pytest.mark.parametrize("hold_deleted", [True, False])
def test_source_that_is_emptied_and_reloaded_loses_nothing(registry, hold_deleted):
    configure_query(registry, updated_column=None, hold_deleted=hold_deleted)
    for _ in range(2):
        save_row(registry, "1")
        poll_sources(registry)
        assert list_open_incidents(registry) == []
        execute_sql(registry, "DELETE FROM operations")
        poll_sources(registry)
        assert len(list_open_incidents(registry)) == hold_deleted
        assert registry.get_values("age") == {"1": 70}


def test_case_that_leaves_a_rolling_date_window_is_not_held(registry):
    query = "SELECT *, 'A' site, updated day, 0.02 risk, 0 died FROM operations"
    configure_query(registry, query=query, updated_column=None)
    for day, op in enumerate(("expired", "kept", "deleted"), 1):
        save_row(registry, op, 60 + day, f"2019-03-0{day}")
    poll_sources(registry)
    execute_sql(registry, "DELETE FROM operations WHERE op = 'expired'")
    assert poll_sources(registry) == []
    execute_sql(registry, "DELETE FROM operations WHERE op = 'deleted'")
    (result,) = poll_sources(registry)
    assert [row.case for row in list_held_rows(registry.store, result.batch)] == ["deleted"]


def test_reverted_row_is_not_a_repeat(registry):
    configure_query(registry, updated_column=None)
    for age in (60, 61, 60):
        save_row(registry, "1", age)
        (result,) = poll_sources(registry)
    assert result.counts["held"] == 1


def test_rejected_extract_raises_one_alarm_and_is_read_again(registry):
    configure_query(registry, query="SELECT * FROM operations")
    save_row(registry, "1")
    assert [poll_sources(registry)[0].batch for _ in range(2)] == [1, 1]
    assert [incident.kind for incident in list_open_incidents(registry)] == ["rejected-file"]
    configure_query(registry)
    poll_sources(registry)
    assert registry.get_values("age") == {"1": 70}
    assert list_open_incidents(registry) == []


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"updated_column": "age"}, "not a date or timestamp"),
        ({"updated_column": "modified"}, "no column modified"),
        ({"database": "sqlite:///missing.db"}, "does not exist"),
        ({"database": "env:UNSET_FEED_URL"}, "UNSET_FEED_URL is empty"),
        ({"database": "warehouse"}, "not a SQLAlchemy URL"),
        ({"query": "SELECT op, op FROM operations", "updated_column": None}, "two columns"),
    ],
)
def test_misconfigured_query_raises_alarm(registry, overrides, reason):
    configure_query(registry, **overrides)
    save_row(registry, "1")
    assert poll_sources(registry) == []
    assert reason in get_failure_summary(registry)


@pytest.mark.parametrize("path", [".", "inbox", "private/received"])
def test_workspace_is_not_its_own_source(registry, path):
    configure_source(registry, directory=path)
    assert poll_sources(registry) == []
    assert "overlaps the workspace" in get_failure_summary(registry)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "give either"),
        ({"database": "postgresql://"}, "needs a `query`"),
        ({"database": "postgresql://u:s3cr3t/#@host/name"}, "remove the password"),
        ({"database": "postgresql://host/name?password=s3cr3t"}, "remove the password"),
        ({"directory": "sftp://host/path", "password": "s3cr3t"}, "environment variable"),
        ({"directory": "ftp://host/path"}, "must be a path"),
        ({"directory": "s3://"}, "no bucket"),
        ({"directory": "outgoing", "key_file": "key"}, "`key_file` does not apply"),
    ],
)
def test_invalid_settings_are_refused_without_quoting_secrets(options, reason):
    with pytest.raises(ConfigurationError, match=reason) as error:
        Settings.from_dict({"sources": {"feed": options}}, "the settings")
    assert "s3cr3t" not in str(error.value)
