import errno
import multiprocessing
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date

import pandas as pd
import pytest

from monitoring.alerts.incidents import report_finding
from monitoring.domain.errors import Refusal
from monitoring.domain.settings import Settings
from monitoring.domain.workspace import Workspace
from monitoring.intake.erasure import erase_case
from monitoring.reports import editions, rendering
from monitoring.store.database import Store
from tests.incident_factories import make_finding
from tests.pipeline.factories import make_history
from tests.reports import factories
from tests.reports.factories import (
    DECEMBER_END,
    FORMULA_CODE,
    HIGH_MORTALITY_CODE,
    extract_page_text,
    load_latest_run,
)

NO_PDF_SETTINGS = {"pdf": False}


@pytest.fixture
def store(audit, tmp_path):
    """Return a copy of the audit whose latest run is not yet published."""
    root = shutil.copytree(audit.store.workspace.root, tmp_path / "copy")
    shutil.rmtree(root / "reports" / audit.second_edition.name)
    return open_store_with_settings(Workspace.open(root), reports=NO_PDF_SETTINGS)


def open_store_with_settings(workspace, **overrides):
    settings = Settings.model_validate(workspace.settings.model_dump() | overrides)
    return Store(replace(workspace, settings=settings))


def select_national_report(reports, _):
    return reports[:1]


def test_rebuild_is_byte_identical_after_later_changes(audit, tmp_path):
    overrides = {
        "seed": 7,
        "surveillance": {"odds_ratio": 3},
        "reports": {"smallest_public_count": 500},
    }
    store = open_store_with_settings(audit.store.workspace, **overrides)
    rebuilt_directory = editions.rebuild_edition(
        *load_latest_run(store, DECEMBER_END), tmp_path / "again"
    )
    original_files = factories.read_directory_files(audit.first_edition)
    rebuilt_files = factories.read_directory_files(rebuilt_directory)
    assert original_files.keys() == rebuilt_files.keys()
    assert [name for name in original_files if original_files[name] != rebuilt_files[name]] == []
    assert "open alarm" in extract_page_text(rebuilt_directory / "national.html")


def test_rebuild_after_erasure_shows_mismatch_notice(audit, store, tmp_path):
    case = audit.cases[audit.cases["site"] == FORMULA_CODE].iloc[100]
    erase_case(store, FORMULA_CODE, case["op"], date(2018, 3, 1), "operator", "request 1")
    rebuilt_directory = editions.rebuild_edition(
        *load_latest_run(store, DECEMBER_END), tmp_path / "again", select_national_report
    )
    assert "Cases have been erased" in extract_page_text(rebuilt_directory / "national.html")
    assert "Cases have been erased" not in extract_page_text(audit.first_edition / "national.html")


def test_rebuild_rejects_non_empty_directory(audit, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(Refusal, match="new or empty directory"):
        editions.rebuild_edition(*load_latest_run(audit.store), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_editions_are_listed_newest_first(audit):
    second_edition, first_edition = editions.list_editions(audit.store.workspace)
    assert (first_edition.directory, first_edition.as_of, second_edition.directory) == (
        audit.first_edition,
        DECEMBER_END,
        audit.second_edition,
    )
    assert editions.get_edition(audit.store.workspace, first_edition.run) == first_edition
    assert next(iter(first_edition.list_national_files())) == "national.html"
    assert next(
        iter(first_edition.list_hospital_files(HIGH_MORTALITY_CODE).values())
    ) == audit.get_page_path(HIGH_MORTALITY_CODE)
    assert (
        first_edition.list_hospital_files("..")
        == first_edition.list_hospital_files("*")
        == first_edition.list_hospital_files("")
        == {}
    )


def test_concurrent_publish_builds_edition_once(audit, store):
    build_calls, arguments = [], load_latest_run(store)

    def publish_and_count_builds(_):
        return editions.publish_edition(
            *arguments, lambda reports, _: build_calls.append(1) or reports[:1]
        )

    with ThreadPoolExecutor(2) as pool:
        first_directory, second_directory = pool.map(publish_and_count_builds, range(2))
    assert (first_directory, build_calls) == (second_directory, [1])
    assert (first_directory / "national.html").exists()


def test_full_disk_leaves_no_edition_and_reports_cause(store, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    original_files = factories.read_directory_files(store.workspace.reports_directory)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(Refusal, match="No space left"):
        editions.publish_edition(*load_latest_run(store))
    assert factories.read_directory_files(store.workspace.reports_directory) == original_files


def publish_until_killed(root):
    def kill_after_one_report(reports, _):
        yield reports[-1]
        os.kill(os.getpid(), signal.SIGKILL)

    editions.publish_edition(*load_latest_run(Store(Workspace.open(root))), kill_after_one_report)


def test_killed_build_leaves_no_edition_and_retry_removes_temporary_files(audit, store):
    reports_directory = store.workspace.reports_directory
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=publish_until_killed, args=[store.workspace.root])
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert list(reports_directory.glob(".edition-*/**/*.html"))
    assert [edition.as_of for edition in editions.list_editions(store.workspace)] == [DECEMBER_END]

    edition_directory = editions.publish_edition(*load_latest_run(store))
    assert not list(reports_directory.glob(".edition-*"))
    name = "national-hospitals.csv"
    assert (edition_directory / name).read_bytes() == (audit.second_edition / name).read_bytes()


def test_national_table_qualifies_verdict_while_data_alarm_is_open(tmp_path):
    store = factories.create_store(tmp_path, reports=NO_PDF_SETTINGS)
    report_finding(store, make_finding("data", hospital="B"), DECEMBER_END)
    factories.run_monitoring(store, make_history(), DECEMBER_END)
    text = extract_page_text(
        editions.publish_edition(*load_latest_run(store), select_national_report) / "national.html"
    )
    assert "B As expected; check data" in text
    assert text.count("check data") == 1


def test_oversized_page_is_truncated_and_csv_has_all_hospitals(audit, store, monkeypatch):
    monkeypatch.setattr(rendering, "ROW_LIMITS", (1000, 2))
    monkeypatch.setattr(
        rendering, "MAX_PAGE_BYTES", (audit.second_edition / "national.html").stat().st_size
    )
    edition_directory = editions.publish_edition(*load_latest_run(store), select_national_report)
    assert "The first 2 of 5 are shown" in extract_page_text(edition_directory / "national.html")
    assert len(pd.read_csv(edition_directory / "national-hospitals.csv")) == 5


@pytest.mark.parametrize(
    ("change", "settings", "said"),
    [
        (lambda cases: cases.assign(died=0), {}, "AUC and CEM are undefined"),
        (lambda cases: cases.assign(site="A"), {}, "no other hospital"),
        (lambda cases: cases.tail(8), {}, "Too few cases to tell"),
        (lambda cases: cases, {"models": {}}, "Death (% of cases; lower is better)"),
    ],
    ids=["no deaths", "one hospital", "all pending", "no model"],
)
def test_reports_are_published_for_degenerate_data(tmp_path, change, settings, said):
    store = factories.create_store(tmp_path, **settings)
    cases = change(make_history(start="2016-10-01", end="2017-02-28", case_count=600))
    edition_directory = factories.monitor_and_publish(store, cases, date(2017, 2, 28))
    assert said in extract_page_text(edition_directory / "hospitals/A/A.html")
    for page_path in edition_directory.rglob("*.html"):
        assert " nan" not in extract_page_text(page_path).lower()
        assert page_path.with_suffix(".pdf").exists()


def test_postgresql_and_sqlite_editions_are_identical(tmp_path, postgres_url, monkeypatch):
    cases, edition_files = make_history(start="2016-10-01", end="2017-03-31", case_count=900), []
    for name in ("sqlite", "postgresql"):
        store = factories.create_store(tmp_path / name, reports=NO_PDF_SETTINGS)
        edition_files.append(
            factories.read_directory_files(
                factories.monitor_and_publish(store, cases, date(2017, 3, 31))
            )
        )
        monkeypatch.setenv("RISKWATCH_DATABASE_URL", postgres_url)
    assert [
        name for name in edition_files[0] if edition_files[0][name] != edition_files[1][name]
    ] == []
