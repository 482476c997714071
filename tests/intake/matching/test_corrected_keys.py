"""A correction that changes a case's key must not count its death twice."""

from datetime import date, timedelta

import pytest

from monitoring.domain.errors import Refusal
from monitoring.intake import decisions, erasure, withdrawal
from monitoring.store import cases
from tests.intake.harness import RECEIVED_ON, IntakeHarness, format_csv, make_case, make_dictionary

LATER_DATE = RECEIVED_ON + timedelta(days=30)
ORIGINAL_ROW = make_case("PATIENT77", day="2019-03-05 09:00", died=1)
REDATED_ROW = ORIGINAL_ROW | {"day": "2019-04-02 09:00"}


def make_patient_keyed_registry(directory):
    registry = IntakeHarness(directory, make_dictionary(operation_id=None, patient_id="op"))
    registry.submit_content([ORIGINAL_ROW])
    return registry


def get_death_dates(registry, as_of=None):
    return registry.export_cases(as_of).query("died == 1")["day"].str[:10].tolist()


@pytest.mark.parametrize(
    "day", ["2019-03-05 10:30", "2019-03-06 09:00", "2019-05-03 09:00", "2020-03-05 09:00"]
)
def test_same_patient_and_values_with_different_timestamp_are_held(tmp_path, day):
    registry = make_patient_keyed_registry(tmp_path)
    receipt = registry.submit_content(
        [ORIGINAL_ROW | {"day": day}, ORIGINAL_ROW | {"op": "OTHER", "died": 0}]
    )
    assert registry.get_issue_locations(receipt, "held") == [("", [2])]
    assert (len(registry.export_cases()), get_death_dates(registry)) == (2, ["2019-03-05"])
    assert b"patient77" not in registry.read_workspace_bytes().lower()


def test_confirmed_date_correction_is_not_reverted_by_old_file(tmp_path, database_url):
    registry = make_patient_keyed_registry(tmp_path)
    registry.record_run(RECEIVED_ON)
    receipt = registry.submit_content([REDATED_ROW | {"died": ""}], LATER_DATE)
    confirmation = decisions.confirm_held_rows(
        registry.store, receipt.batch, LATER_DATE, "operator"
    )
    assert (get_death_dates(registry, RECEIVED_ON), get_death_dates(registry)) == (
        ["2019-03-05"],
        ["2019-04-02"],
    )
    assert (
        registry.submit_content(format_csv([ORIGINAL_ROW], delimiter=";"), LATER_DATE).counts[
            "held"
        ]
        == 1
    )
    assert registry.submit_content([REDATED_ROW], LATER_DATE).counts["unchanged"] == 1
    withdrawal.withdraw_batch(registry.store, confirmation.batch, LATER_DATE, "operator")
    assert get_death_dates(registry) == ["2019-03-05"]
    erasure.erase_case(registry.store, "A", "PATIENT77", LATER_DATE, "dpo", "R1")
    assert registry.count_states().total() == 0
    registry.store.engine.dispose()


def test_two_operations_in_one_file_create_two_cases_and_clear_held_row(tmp_path):
    registry = make_patient_keyed_registry(tmp_path)
    held_result = registry.submit_content([REDATED_ROW])
    with pytest.raises(Refusal, match="only held"):
        decisions.withdraw_case(
            registry.store, "A", "PATIENT77", LATER_DATE, "me", date(2019, 4, 2)
        )
    assert registry.submit_content([ORIGINAL_ROW, REDATED_ROW]).counts["new"] == 1
    with registry.store.begin_read() as db:
        assert held_result.batch not in cases.get_held_line_numbers(db)


def test_dissimilar_operation_on_same_patient_is_counted_and_flagged(tmp_path):
    registry = make_patient_keyed_registry(tmp_path)
    receipt = registry.submit_content([REDATED_ROW | {"urgency": "Urgent", "risk": 0.2}])
    assert (len(registry.export_cases()), registry.get_issue_locations(receipt, "noted")) == (
        2,
        [("day", [2])],
    )
    assert "1 row to check" in receipt.summary


@pytest.mark.parametrize(
    ("operation_id", "key"), [("op", {"op": "2"}), ("op", {"site": "B"}), (None, {})], ids=str
)
def test_the_same_values_under_another_id_or_hospital_are_held(tmp_path, operation_id, key):
    extra_values = {f"x{n}": n for n in range(6)}
    fields = {name: {"type": "number"} for name in extra_values}
    registry = IntakeHarness(tmp_path, make_dictionary(fields, operation_id=operation_id))
    registry.submit_content([make_case("1", **extra_values)])
    receipt = registry.submit_content(
        [make_case("1", died=1, **extra_values) | key, make_case("3", age=71, **extra_values)]
    )
    assert registry.get_issue_locations(receipt, "held") == [("", [2])]
    decisions.confirm_held_rows(registry.store, receipt.batch, LATER_DATE, "operator")
    assert sorted(registry.export_cases()["died"]) == [0, 1]


@pytest.mark.parametrize(("site", "op"), [("A", "1"), ("A", "2"), ("B", "2")])
def test_erasure_follows_confirmed_corrections_of_the_key(tmp_path, database_url, site, op):
    extra_values = {f"x{n}": n for n in range(6)}
    registry = IntakeHarness(
        tmp_path, make_dictionary({name: {"type": "number"} for name in extra_values})
    )
    versions = [
        make_case("1", **extra_values),
        make_case("2", **extra_values),
        make_case("2", site="B", **extra_values),
    ]
    registry.submit_content([versions[0], make_case("1", site="B", age=50, **extra_values)])
    for version in versions[1:]:
        decisions.confirm_held_rows(
            registry.store, registry.submit_content([version]).batch, LATER_DATE, "operator"
        )

    erasure.erase_case(registry.store, site, op, LATER_DATE, "dpo", "R1")
    assert registry.count_states().total() == 1
    assert registry.submit_content(versions, LATER_DATE).counts["erased"] == len(versions)
    registry.store.engine.dispose()


def test_erasure_keeps_suspected_duplicate_after_confirmation_is_reverted(tmp_path):
    registry = make_patient_keyed_registry(tmp_path)
    confirmation = decisions.confirm_held_rows(
        registry.store, registry.submit_content([REDATED_ROW]).batch, LATER_DATE, "operator"
    )
    withdrawal.withdraw_batch(registry.store, confirmation.batch, LATER_DATE, "operator")
    erasure.erase_case(registry.store, "A", "PATIENT77", LATER_DATE, "dpo", "R1", date(2019, 4, 2))
    assert get_death_dates(registry) == ["2019-03-05"]
