"""Erasure reaches the text that people typed, and outlasts a restore."""

import shutil

import pytest

from monitoring.alerts import incidents
from monitoring.alerts.user_actions import apply_incident_action
from monitoring.domain.errors import InputError
from monitoring.domain.findings import Finding, FindingKind, Scope, Severity
from monitoring.domain.findings.evidence import BatchEvidence
from monitoring.domain.workspace import Workspace
from monitoring.intake import erasure
from monitoring.intake.text_erasure import compile_mention_pattern
from monitoring.store import access, alerts, erasure_record
from monitoring.store.alerts import IncidentAction
from monitoring.store.database import Store
from monitoring.store.free_text import ERASED_TEXT
from tests.commands import read_export, run_cli
from tests.intake.harness import RECEIVED_ON, format_csv, make_case
from tests.intake.test_patient_file_copies import erase_case, ingest_file

ROWS = [
    make_case("FORGET-ME", surname="QUIXOTE", nhs_number="9990001234", age=61),
    make_case("7", surname="Will", nhs_number="9990005678", age=62),
    make_case("8", surname="Okafor", nhs_number="9990009012", age=63),
]


def add_replies(store, hospital, notes):
    finding = Finding(
        FindingKind.REJECTED_FILE,
        Severity.ALARM,
        "A file was rejected.",
        scope=Scope.for_hospital(hospital),
        evidence=BatchEvidence(batch=1),
    )
    incidents.report_finding(store, finding, RECEIVED_ON)
    with store.begin_read() as db:
        (incident,) = alerts.list_incidents(db, hospital=hospital)
    for note in notes:
        apply_incident_action(store, incident.id, IncidentAction.REPLIED, "lead", note)


def list_replies(store, hospital):
    with store.begin_read() as db:
        (incident,) = alerts.list_incidents(db, hospital=hospital)
        return [event.note for event in alerts.list_incident_events(db, incident.id)[1:]]


@pytest.mark.parametrize(
    ("identifier", "erased_notes", "kept_notes"),
    [
        (
            "FORGET-ME",
            ["forget-me had a stroke.", "Mr Quixote died.", "See 999 000 1234.", "The Don left."],
            ["Mr Okafor died.", "FORGET-MEL is another case."],
        ),
        ("7", ["Case 7 bled.", "Cases 3, 7 and 8.", "Will bled."], ["We will review 7 deaths."]),
    ],
)
def test_only_notes_that_mention_the_patient_are_erased(
    backend_registry, identifier, erased_notes, kept_notes
):
    store = backend_registry.store
    ingest_file(backend_registry, "march.csv", format_csv(ROWS).encode())
    add_replies(store, "A", erased_notes + kept_notes)
    add_replies(store, "B", erased_notes)
    erasure.erase_case(store, "A", identifier, RECEIVED_ON, "dpo", "R1", mentions=["Don"])
    assert list_replies(store, "A") == [ERASED_TEXT] * len(erased_notes) + kept_notes
    assert list_replies(store, "B") == erased_notes


@pytest.mark.parametrize(
    ("identifiers", "mentions", "other_texts"),
    [
        (
            ["12"],
            ["Case 12 bled.", "case no 12", "No. 012", "ID: 12", "#12", "fix_case_12.csv"],
            ["No 12-lead ECG", "Cases: 12 deaths", "Each case. 12 died", "cases-2019-12.csv"],
        ),
        (
            ["12"],
            ["Cases 12 and 14", "patients 3, 5, and 12", "case 3 & 12"],
            ["an operation 12 days later", "case 12.5", "case 112", "cases 3 and 120"],
        ),
        (["2019"], ["case 2019"], ["cases_2019.csv", "Operations 2019-03.csv"]),
        (["0"], ["case 0"], ["case: none"]),
        (["1-12", "12345"], ["See 1-12.", "See 12345."], ["112 cases", "12,345 cases"]),
        (
            ["May", "LONG"],
            ["Mrs Long bled.", "M. Long", "May Long", "LONG, MAY", "patient_Long.csv"],
            ["Long stays are common.", "Deaths in May", "May 2019.csv", "a patient may die"],
        ),
    ],
)
def test_short_or_common_identifier_needs_context(identifiers, mentions, other_texts):
    pattern = compile_mention_pattern(identifiers)
    assert list(filter(pattern.search, mentions + other_texts)) == mentions


def test_common_word_given_as_a_mention_needs_no_context():
    assert compile_mention_pattern(["Long"], mentions=["Long"]).search("Long bled.")


def test_short_comment_is_not_an_identifier(registry):
    rows = [row | {"comments": text} for row, text in zip(ROWS, ["Redo", "", ""], strict=True)]
    ingest_file(registry, "march.csv", format_csv(rows).encode())
    add_replies(registry.store, "A", ["Redo operations have doubled."])
    erase_case(registry.store)
    assert list_replies(registry.store, "A") == ["Redo operations have doubled."]


def test_access_log_keeps_a_user_with_the_patients_name(registry):
    ingest_file(registry, "march.csv", format_csv(ROWS).encode())
    with registry.store.begin_write() as db:
        access.log_access(db, "operator", "added user", "A.Quixote")
    erase_case(registry.store)
    assert b"A.Quixote" in registry.read_workspace_bytes()


def test_file_name_that_mentions_the_patient_is_erased(registry):
    ingest_file(registry, "Quixote_correction.csv", format_csv(ROWS).encode())
    erase_case(registry.store)
    paths = "".join(map(str, registry.workspace.root.rglob("*"))).encode()
    assert b"quixote" not in (paths + registry.read_workspace_bytes()).lower()
    assert b"Okafor" in registry.read_workspace_bytes()


@pytest.mark.parametrize("surviving_record", ["beside the backup", "in the workspace", "named"])
def test_restored_backup_lacks_a_case_erased_since(registry, tmp_path, surviving_record):
    workspace, backup_directory = registry.workspace, tmp_path / "backups"
    ingest_file(registry, "march.csv", format_csv(ROWS).encode())
    add_replies(registry.store, "A", ["Mr Quixote died.", "Mr Okafor died."])
    backup_directory.mkdir()
    run_cli("backup", backup_directory / "old.zip", "-w", workspace.root)
    erase_case(registry.store)
    record_path, options = erasure_record.get_record_path(workspace, backup_directory), []
    if surviving_record != "beside the backup":
        record_path = record_path.rename(tmp_path / "copy.txt")
    if surviving_record != "in the workspace":
        shutil.rmtree(workspace.root)
    if surviving_record == "named":
        options = ["--erasures", record_path]

    result = run_cli("restore", backup_directory / "old.zip", *options, "-w", tmp_path / "restored")
    assert "erased 1 case again" in result.stdout
    registry.workspace = Workspace.open(tmp_path / "restored")
    registry.store = Store(registry.workspace)
    assert list_replies(registry.store, "A") == [ERASED_TEXT, "Mr Okafor died."]
    (resent,) = ingest_file(registry, "april.csv", format_csv(ROWS[::-1]).encode())
    assert resent.counts["erased"] == 1
    assert len(read_export(registry.workspace.root, "cases")) == 2
    for marker in (b"forget-me", b"quixote"):
        assert marker not in (registry.read_workspace_bytes() + record_path.read_bytes()).lower()


def test_restore_refuses_a_file_that_is_not_the_record(registry, tmp_path):
    run_cli("backup", tmp_path / "old.zip", "-w", registry.workspace.root)
    options = ["--erasures", registry.write_file(ROWS), "-w", tmp_path / "restored"]
    with pytest.raises(InputError, match="not this audit's record"):
        run_cli("restore", tmp_path / "old.zip", *options)
    assert not list((tmp_path / "restored").iterdir())
