"""Validation results (accepted, quarantined, rejected) and the issues reported."""

import random
from datetime import date

import pytest

from monitoring.domain.cohort import Cohort
from monitoring.intake.submissions import submit_files
from monitoring.intake.validation import expectations
from monitoring.store import cases
from tests.intake.harness import RECEIVED_ON, IntakeHarness, format_csv, make_case, make_dictionary
from tests.intake.readers.test_file_formats import FILE_VARIANTS


def test_an_implausible_value_is_blanked_and_the_patient_kept(registry):
    receipt = registry.submit_content(
        [make_case("1", age=999, died=1), make_case("2", urgency="Soonish"), make_case("3")]
    )
    assert (receipt.state, receipt.counts["blanked"]) == ("accepted", 2)
    assert registry.get_values("age") == {"1": None, "2": 70, "3": 70}
    assert registry.get_values("died") == {"1": 1, "2": 0, "3": 0}
    age, urgency = registry.get_issues(receipt)
    assert (age.rows, age.column, age.rule) == ([2], "age", "below 0 or above 110 years")
    assert (urgency.rows, urgency.column) == ([3], "urgency")
    assert "levels" in urgency.remedy
    assert b"Soonish" not in registry.read_workspace_bytes()


@pytest.mark.parametrize(
    "fault",
    [{"died": "perhaps"}, {"risk": -0.2}, {"day": "31/02/2019"}, {"day": "2190-01-01"}, {"op": ""}],
    ids=str,
)
def test_a_quarantined_case_counts_with_its_outcome_missing(registry, fault):
    receipt = registry.submit_content(
        [make_case("1"), make_case("2", died=1) | fault, make_case("3")]
    )
    assert receipt.state == "quarantined"
    assert registry.get_issue_locations(receipt, "quarantined") == [(next(iter(fault)), [3])]
    with registry.store.begin_read() as db:
        revisions = cases.load_revisions(db, make_dictionary())
    death = Cohort(
        RECEIVED_ON, date(2019, 1, 1), make_dictionary(), revisions
    ).get_observed_outcome("death")
    assert (death.is_observed.sum(), death.is_missing.sum()) == (2, 1)


@pytest.mark.parametrize("fault", [{"died": "?!"}, {"day": "soon"}, {"op": "1.2E+11"}], ids=str)
def test_corrected_row_replaces_quarantined_row(backend_registry, fault):
    backend_registry.submit_content(
        [make_case("1"), make_case("2", age=55, died=1) | fault, make_case("3")]
    )
    backend_registry.submit_content([make_case("2", age=55, died=1)])
    assert backend_registry.get_values("died") == {"1": 0, "2": 1, "3": 0}
    assert backend_registry.count_states()["quarantined"] == 0


def test_misaligned_row_is_quarantined_and_its_values_are_not_stored(registry):
    text = format_csv([make_case("1"), make_case("2", age=44, died=1), make_case("3")]).replace(
        ",44,", ",44,5,"
    )
    receipt = registry.submit_content(text)
    assert ("", [3]) in registry.get_issue_locations(receipt, "quarantined")
    assert registry.get_values("age") == {"1": 70, "2": None, "3": 70}
    assert registry.get_values("quarantined") == {"1": 0, "2": 1, "3": 0}


def test_conflicting_rows_for_one_case_are_quarantined(registry):
    receipt = registry.submit_content(
        [make_case("1", died=1), make_case("2"), make_case("1", died=0)]
    )
    assert registry.get_issue_locations(receipt, "quarantined") == [("", [2, 4])]
    assert registry.get_values("died") == {"1": None, "2": 0}


def test_empty_value_does_not_resolve_conflict(registry):
    registry.submit_content([make_case("1", died=1), make_case("1", died=0)])
    registry.submit_content([make_case("1", died="")])
    assert registry.get_values("died") == {"1": None}


def test_missing_middle_cell_is_distinguished_from_omitted_trailing_cell(registry):
    text = format_csv([make_case("1"), make_case("2", age=44, died=1), make_case("3", died="END")])
    receipt = registry.submit_content(text.replace(",44,", ",").replace(",END", ""))
    assert registry.get_issue_locations(receipt, "quarantined") == [("", [3])]
    assert registry.get_values("risk") == {"1": 0.027, "2": None, "3": 0.027}


def test_concatenated_files_with_different_column_order_are_rejected(registry):
    reordered_csv = (
        format_csv([make_case("2")]).replace("risk,died", "died,risk").replace("0.027,0", "1,0")
    )
    receipt = registry.submit_content(format_csv([make_case("1")]) + reordered_csv)
    assert "a second header, with other columns, in row 3" in receipt.summary


def test_sas_or_stata_day_number_is_not_parsed_as_spreadsheet_serial(registry):
    receipt = registry.submit_content([make_case("1", day=43539), make_case("2", day=21623)])
    assert registry.get_issue_locations(receipt, "quarantined") == [("day", [3])]


def test_file_with_mostly_invalid_rows_is_rejected(registry):
    receipt = registry.submit_content(
        [make_case(str(n), died="x" if n < 12 else 0) for n in range(20)]
    )
    assert (receipt.state, len(registry.export_cases())) == ("rejected", 0)
    assert "12 of 20 rows" in receipt.summary
    assert registry.get_issue_locations(receipt, "quarantined") == [("died", list(range(2, 14)))]


def test_a_sender_may_send_only_its_own_cases(registry):
    assert (
        registry.submit_content([make_case("1"), make_case("2", site="B")], hospital="A").state
        == "rejected"
    )
    assert registry.export_cases().empty
    assert registry.submit_content([make_case("1", site="a")], hospital="A").hospitals == ["A"]


def test_conversions_back_fills_and_exclusions_are_recorded(tmp_path):
    fields = {
        "band": {"type": "category", "backfill": '"old" if age >= 70 else "young"'},
        "tall": {"type": "boolean", "derive": "height > 180"},
    }
    registry = IntakeHarness(tmp_path, make_dictionary(fields))
    rows = [
        make_case("1", height=1.85, band=""),
        make_case("2", band="young"),
        make_case("3", age=17, band="x"),
    ]
    receipt = registry.submit_content(rows)
    assert registry.get_values("height") == {"1": 185, "2": 172.5}
    assert registry.get_values("tall") == {"1": 1, "2": 0}
    assert registry.get_values("band") == {"1": "old", "2": "young"}
    issues = [(r.action, r.column, r.rows) for r in registry.get_issues(receipt)]
    assert issues == [("excluded", "", [4]), ("converted", "height", [2]), ("filled", "band", [2])]
    assert registry.count_states() == {"accepted": 2, "Under 18": 1}


def test_identifiers_and_unknown_columns_never_enter_the_workspace(registry):
    receipt = registry.submit_content([make_case("1", surname="Featherstone", postcode="ZZ9 9ZZ")])
    assert registry.get_issue_locations(receipt, "not stored") == [("postcode", [])]
    assert b"Featherstone" not in registry.read_workspace_bytes()
    assert b"ZZ9" not in registry.read_workspace_bytes()


def test_files_share_one_validation_pass_and_fail_independently(registry, monkeypatch):
    suite_calls, run_suite = [], expectations._run_suite
    monkeypatch.setattr(
        expectations,
        "_run_suite",
        lambda columns, parameters: suite_calls.append(columns) or run_suite(columns, parameters),
    )
    paths = [registry.write_file([make_case("1", site=f"H{n}", age=90 + n)]) for n in range(41)]
    paths.insert(20, registry.write_file(b"PK\x03\x04 not a workbook"))
    receipts = submit_files(registry.store, paths, RECEIVED_ON)
    assert [r.state for r in receipts] == ["accepted"] * 20 + ["rejected"] + ["accepted"] * 21
    assert registry.export_cases()["age"].notna().tolist() == [True] * 21 + [False] * 20
    assert sum(map(bool, suite_calls)) == 1


def make_corrupt_content(seed):
    rng = random.Random(seed)
    content = FILE_VARIANTS[rng.choice([*FILE_VARIANTS, *["workbook", "parquet", "utf-16"] * 5])]
    content = bytearray(content.encode() if isinstance(content, str) else content)
    for _ in range(rng.randint(1, 6)):
        start = rng.randrange(len(content))
        replacement = rng.choice([b"", b'"', b"\n", b",", b"\0", b"9" * 30, b"-", rng.randbytes(2)])
        content[start : start + rng.choice([0, len(replacement), 9])] = replacement
    return bytes(content)


def test_corrupt_files_do_not_block_later_files(backend_registry):
    paths = [backend_registry.write_file(make_corrupt_content(seed)) for seed in range(30)]
    paths.append(backend_registry.write_file([make_case("last")]))
    *receipts, last_result = submit_files(backend_registry.store, paths, RECEIVED_ON)
    assert {"accepted", "quarantined", "rejected"} <= {receipt.state for receipt in receipts}
    assert (last_result.state, backend_registry.get_values("died")["last"]) == ("accepted", 0)
