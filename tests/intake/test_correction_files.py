"""Stored cases, written as a file and sent back."""

from datetime import date

import pandas as pd
import pytest

from monitoring.documents.spreadsheets import encode_csv, encode_xlsx
from monitoring.domain.cohort import CASE
from monitoring.domain.dictionary import Dictionary, Field, Outcome
from monitoring.domain.settings import Settings
from monitoring.domain.workspace import Workspace
from monitoring.intake.correction_files import build_correction_table
from monitoring.intake.submissions import submit_file
from monitoring.simulator import simulate
from monitoring.store import case_history, cases
from monitoring.store.database import Store

RECEIVED_ON = date(2019, 1, 1)
ENCODERS = {"csv": encode_csv, "xlsx": lambda table: encode_xlsx({"Cases": table})}


def submit_table(store, table, extension="csv"):
    path = store.workspace.root / f"cases.{extension}"
    path.write_bytes(ENCODERS[extension](table))
    return submit_file(store, path, RECEIVED_ON)


def load_correction_table(store, hospital):
    dictionary = store.workspace.dictionary
    with store.begin_read() as db:
        keys = cases.load_revisions(db, dictionary, hospital=hospital)[CASE].tolist()
        rows = case_history.load_revisions_by_key(db, dictionary, keys)
    return build_correction_table(rows, hospital, dictionary)


@pytest.fixture
def store(tmp_path):
    """A workspace whose case keys are pseudonyms of patient ids."""
    store = Store(Workspace.from_profile(tmp_path, "nacsa"))
    simulation = simulate(
        operations=200, hospitals=2, start=date(2018, 1, 1), end=date(2018, 6, 30)
    )
    submit_table(store, simulation.export)
    return store


@pytest.mark.parametrize("extension", ENCODERS)
def test_file_with_references_changes_only_the_edited_case(store, extension):
    table = load_correction_table(store, "H01")
    table.loc[0, "HEIGHT"] = 199
    counts = submit_table(store, table, extension).counts
    assert {name: count for name, count in counts.items() if count} == {
        "rows": len(table),
        "corrected": 1,
        "unchanged": len(table) - 1,
    }


def test_reference_with_a_changed_date_is_rejected(store):
    table = load_correction_table(store, "H01")
    table.loc[1, store.workspace.dictionary.date] = "2017-01-01 09:00"
    assert "row 3 changes the date of a downloaded case" in submit_table(store, table).summary


@pytest.mark.parametrize("extension", ENCODERS)
def test_file_follows_the_dictionary_conventions(tmp_path, extension):
    dictionary = Dictionary(
        name="test",
        hospital="hospital",
        date="date",
        operation_id="id",
        decimal=",",
        date_order="dmy",
        timezone="Europe/Berlin",
        file_timezone="UTC",
        fields={
            "risk": Field(type="risk", percent=True),
            "weight": Field(type="number"),
            "rhesus": Field(type="category"),
            "died": Field(type="boolean", phase="post", yes=("2",), no=("1",)),
        },
        outcomes={"death": Outcome(field="died")},
    )
    store = Store(Workspace.create(tmp_path, Settings(), dictionary))
    rows = [
        ("007", "A", "02/03/2018 23:30", "0,7", "80,125", "positive", "1"),
        ("-8x", "A", "04/07/2018", "12,5", "", "negative", "2"),
    ]
    table = pd.DataFrame(rows, columns=["id", "hospital", "date", *dictionary.fields])
    assert submit_table(store, table).counts["new"] == 2
    assert (
        submit_table(store, load_correction_table(store, "A"), extension).counts["unchanged"] == 2
    )
