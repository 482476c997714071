"""Cells whose meaning depends on their column, or on the other rows and dates of their case."""

import io

import pandas as pd
import pytest

from monitoring.domain.cohort import DATE, HOSPITAL, QUARANTINED
from monitoring.domain.dictionary import Field
from monitoring.domain.errors import InputError
from monitoring.intake.erasure import erase_case
from monitoring.intake.inbox import ingest_pending_files
from monitoring.intake.readers.table import Table
from monitoring.intake.readers.typed_columns import read_columns
from monitoring.intake.validation.cleaning import clean_table
from tests.intake.harness import RECEIVED_ON, make_case, make_dictionary

REDCAP_EXPORT = """op,redcap_repeat_instrument,redcap_repeat_instance,site,day,risk,died,urgency
1,,,North,2019-03-13,0.3,,
1,medication,1,,,,,Urgent
1,follow_up,1,,,,1,
2,,,South,2019-04-20,0.1,0,Elective
1,,,South,2019-05-21,0.1,0,Elective
"""
BIRTH_FIELDS = {
    "born": {"type": "date"},
    "age": {"type": "number", "derive": "floor(days(day, born) / 365.25)"},
}


def make_table(text):
    return Table.from_frame(pd.read_csv(io.StringIO(text), dtype=str))


def parse_booleans(header, cells, **options):
    table = Table.from_frame(pd.DataFrame({header: cells}))
    return read_columns(table, {header: Field(type="boolean", **options)})[header].tolist()


@pytest.mark.parametrize("keys", [{}, {"operation_id": None, "patient_id": "op"}], ids=str)
def test_extra_rows_complete_their_case(keys):
    cases = clean_table(make_table(REDCAP_EXPORT), make_dictionary(**keys)).cases
    assert cases[HOSPITAL].tolist() == ["North", "South", "South"]
    assert cases[DATE].dt.month.tolist() == [3, 4, 5]
    assert cases["died"].tolist() == [1, 0, 0]
    assert cases["urgency"].tolist() == ["Urgent", "Elective", "Elective"]
    assert not cases[QUARANTINED].any()


def test_extra_rows_that_disagree_quarantine_only_for_a_critical_field():
    text = REDCAP_EXPORT + "2,medication,1,,,,,Urgent\n1,follow_up,1,South,,,1,\n"
    cases = clean_table(make_table(text), make_dictionary()).cases
    assert cases[QUARANTINED].tolist() == [False, False, True]
    assert cases["urgency"].isna().tolist() == [False, True, False]


def test_erasure_removes_extra_rows_from_the_kept_file(registry):
    (registry.workspace.inbox_directory / "export.csv").write_text(REDCAP_EXPORT)
    ingest_pending_files(registry.store, RECEIVED_ON)
    erase_case(registry.store, "North", "1", RECEIVED_ON, "officer", "DPO-1")
    (archived_path,) = (registry.workspace.private_directory / "received").iterdir()
    assert archived_path.read_text().splitlines()[1:] == REDCAP_EXPORT.splitlines()[4:]


@pytest.mark.parametrize(
    ("births", "expected_ages"),
    [
        (["20/05/26", "20/05/27", "20/05/48", "20/05/60"], [85, 84, 63, 51]),
        (["20/05/12", "20/05/26"], [99, 85]),
        (["20/05/2026", "20/05/1948"], [None, 63]),
    ],
)
def test_birth_dates_precede_the_operation(births, expected_ages):
    rows = [make_case(str(op), day="13/03/12", born=born) for op, born in enumerate(births)]
    ages = clean_table(pd.DataFrame(rows), make_dictionary(BIRTH_FIELDS)).cases["age"]
    assert [None if pd.isna(age) else age for age in ages] == expected_ages


def test_follow_up_date_keeps_its_century():
    rows = pd.DataFrame([make_case("1", day="13/03/12", seen="20/05/21")])
    cases = clean_table(rows, make_dictionary({"seen": {"type": "date"}})).cases
    assert cases["seen"].dt.year.tolist() == [2021]


def test_negative_age_is_blanked_and_not_excluded():
    rows = pd.DataFrame([make_case("1", age=-15), make_case("2", age=15)])
    result = clean_table(rows, make_dictionary({"age": {"type": "number"}}))
    assert result.cases["age"].isna().tolist() == [True]
    assert result.exclusion_counts == {"Under 18": 1}


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("female", ["F", "F"]),
        ("smoker", ["N", "F"]),
        ("stroke", ["No", "Yes", "Died"]),
        ("alive", ["Yes", "Dead"]),
        ("survived", ["Alive", "Dead"]),
    ],
)
def test_spelling_with_another_meaning_in_its_column_is_not_guessed(header, cells):
    with pytest.raises(InputError, match="is not yes or no"):
        parse_booleans(header, cells)


def test_usual_and_declared_spellings_are_read():
    assert parse_booleans("female", ["T", "F"]) == [1, 0]
    assert parse_booleans("female", ["F", "M"], yes=("F",)) == [1, 0]
    assert parse_booleans("died", ["1", "Dead", "Alive"]) == [1, 1, 0]
    assert parse_booleans("survived", ["Dead", "Alive"], yes=("Dead",)) == [1, 0]


def test_groups_are_spelled_as_ingestion_spells_hospitals():
    sites = ["North", "north", "North", "7.0", "7", "7"]
    rows = pd.DataFrame([make_case(str(op), site=site) for op, site in enumerate(sites)])
    groups = read_columns(Table.from_frame(rows), {"site": Field(type="category")})["site"]
    assert groups.tolist() == clean_table(rows, make_dictionary()).cases[HOSPITAL].tolist()


def test_point_is_not_read_as_decimal_where_other_columns_use_commas():
    table = Table.from_frame(pd.DataFrame({"stay": ["1.234"], "risk": ["0,5"]}))
    fields = {"stay": Field(type="number"), "risk": Field(type="risk")}
    assert read_columns(table, fields)["stay"].tolist() == [1234]
    with pytest.raises(InputError, match="--decimal"):
        read_columns(table, {"stay": fields["stay"]}, declared_only=True)
