"""Withdrawing a batch leaves the cases that would exist had it never been sent."""

import pytest

from monitoring.domain.errors import InputError
from monitoring.intake import decisions, erasure
from monitoring.intake.withdrawal import withdraw_batch
from monitoring.store import cases
from monitoring.store.schema.batches import sent_rows
from tests.intake.harness import RECEIVED_ON, IntakeHarness, format_csv, make_case, make_dictionary

SURVIVORS = [make_case(str(number), age=40 + number) for number in range(20)]
FALSE_DEATHS = [row | {"died": 1} for row in SURVIVORS]
HEIGHT_CORRECTIONS = [{"op": str(number), "site": "A", "height": 190} for number in range(15)]


def withdraw(registry, batch_result):
    return withdraw_batch(registry.store, batch_result.batch, RECEIVED_ON, "operator")


def count_deaths_and_tall_patients(registry):
    table = registry.export_cases()
    return table["died"].sum(), (table["height"] == 190).sum()


@pytest.mark.parametrize("is_recorded", [True, False], ids=["current", "release 0.1.0"])
def test_false_deaths_do_not_survive_in_later_partial_correction(registry, is_recorded):
    registry.submit_content(SURVIVORS)
    wrong_batch = registry.submit_content(FALSE_DEATHS)
    registry.submit_content(HEIGHT_CORRECTIONS)
    if not is_recorded:
        with registry.store.begin_write() as db:
            db.execute(sent_rows.delete())
    assert "0 cases taken out, 20 put back" in withdraw(registry, wrong_batch).summary
    assert count_deaths_and_tall_patients(registry) == (0, 15)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_two_wrong_files_can_be_withdrawn_in_either_order(registry, order):
    registry.submit_content(SURVIVORS)
    expected = registry.export_sorted_cases()
    wrong_batches = [registry.submit_content(rows) for rows in (FALSE_DEATHS, HEIGHT_CORRECTIONS)]
    for index in order:
        withdraw(registry, wrong_batches[index])
    assert registry.export_sorted_cases().equals(expected)


def test_withdrawn_file_counts_when_sent_again(registry):
    withdraw(registry, registry.submit_content(FALSE_DEATHS))
    assert registry.count_states().total() == 0
    assert registry.submit_content(FALSE_DEATHS).counts["new"] == 20
    assert registry.submit_content(FALSE_DEATHS).state == "repeat"
    assert (registry.export_cases()["died"].sum(), registry.count_states().total()) == (20, 20)


def test_case_that_a_later_file_repeats_is_kept(registry):
    first_batch = registry.submit_content(SURVIVORS)
    registry.submit_content(SURVIVORS[:3])
    withdraw(registry, first_batch)
    assert set(registry.get_values("died")) == {"0", "1", "2"}


def test_rows_held_only_because_of_withdrawn_file_apply(registry):
    registry.submit_content(SURVIVORS)
    wrong_batch = registry.submit_content(FALSE_DEATHS)
    assert registry.submit_content([row | {"height": 190} for row in SURVIVORS]).is_wholly_held
    withdraw(registry, wrong_batch)
    assert count_deaths_and_tall_patients(registry) == (0, 20)
    with registry.store.begin_read() as db:
        assert not cases.get_held_line_numbers(db)


def test_withdrawing_file_undoes_its_confirmed_change_of_key(tmp_path):
    registry = IntakeHarness(tmp_path, make_dictionary(operation_id=None, patient_id="op"))
    registry.submit_content([make_case("P1", died=1)])
    redated_batch = registry.submit_content([make_case("P1", day="2019-03-16", died=1)])
    decisions.confirm_held_rows(registry.store, redated_batch.batch, RECEIVED_ON, "operator")
    withdraw(registry, redated_batch)
    assert registry.export_cases()["day"].tolist() == ["2019-03-15"]


def test_row_with_unreadable_id_returns_and_can_still_be_erased(registry):
    registry.submit_content([make_case("", died=1), make_case("2", age=50)])
    withdraw(registry, registry.submit_content([make_case("1", died=1)]))
    assert sorted(registry.export_cases()["quarantined"]) == [0, 1]
    erasure.erase_case(registry.store, "A", "1", RECEIVED_ON, "dpo", "R1")
    assert set(registry.get_values("died")) == {"2"}


def test_withdrawal_after_erasure_does_not_restore_erased_case(registry):
    registry.submit_content(SURVIVORS)
    repeated_batch = registry.submit_content(format_csv(SURVIVORS, delimiter=";"))
    erasure.erase_case(registry.store, "A", "0", RECEIVED_ON, "dpo", "R1")
    withdraw(registry, repeated_batch)
    assert len(registry.export_cases()) == 19


def test_batch_that_cannot_be_withdrawn_is_refused_with_the_reason(registry):
    batch_result = registry.submit_content(SURVIVORS)
    withdraw(registry, batch_result)
    with pytest.raises(InputError, match="already withdrawn: to bring it back, withdraw batch 2"):
        withdraw(registry, batch_result)
    with pytest.raises(InputError, match="was rejected"):
        withdraw(registry, registry.submit_content("nothing,here\n1,2\n"))
    with pytest.raises(InputError, match="no batch 99"):
        withdraw_batch(registry.store, 99, RECEIVED_ON, "operator")
