"""Which rows are held, how they are shown, and deciding them one at a time."""

import json
from datetime import timedelta

import pytest

from monitoring.domain.errors import InputError
from monitoring.intake import decisions
from monitoring.intake.held_rows import ValueChange, list_held_rows
from monitoring.intake.withdrawal import withdraw_batch
from monitoring.pipeline import ingest
from monitoring.store import alerts
from monitoring.store.decisions import list_row_decisions
from tests.commands import run_cli
from tests.intake.harness import RECEIVED_ON, IntakeHarness, format_csv, make_case, make_dictionary

DEATHS = [make_case(str(number), age=40 + number, died=1) for number in range(40)]
SURVIVALS = [row | {"died": 0} for row in DEATHS]
EXTRA_VALUES = {f"x{number}": number for number in range(8)}


def make_patient_keyed_registry(directory):
    fields = {name: {"type": "number"} for name in EXTRA_VALUES}
    return IntakeHarness(directory, make_dictionary(fields, operation_id=None, patient_id="op"))


@pytest.mark.parametrize(
    "change", [{"died": 0}, {"age": 17}, {"died": "maybe"}], ids=["alive", "excluded", "unreadable"]
)
def test_deaths_taken_back_in_numbers_are_held_and_raise_data_alarm(registry, change):
    registry.submit_content(DEATHS)
    registry.submit_content([row | change for row in DEATHS[:9]] + DEATHS[9:])
    ingest.ingest_inbox(registry.store, RECEIVED_ON)
    assert registry.export_cases()["died"].sum() == 40
    with registry.store.begin_read() as db:
        (incident,) = alerts.list_incidents(db)
    assert (incident.cause, incident.severity, incident.hospital) == ("data", "alarm", "A")


@pytest.mark.parametrize(
    ("sites", "held_count"), [("A", 0), ("AA", 0), ("AAAB", 3), ("ABCD", 0), ("ABCDEFGHIJ", 10)]
)
def test_retractions_are_held_from_three_at_a_hospital_or_ten_in_a_file(
    registry, sites, held_count
):
    rows = [row | {"site": site} for row, site in zip(DEATHS, sites, strict=False)]
    registry.submit_content(rows)
    assert registry.submit_content([row | {"died": 0} for row in rows]).counts["held"] == held_count
    assert registry.export_cases()["died"].sum() == held_count


def test_deaths_taken_back_in_many_small_files_are_held_for_a_year(backend_registry):
    registry = backend_registry
    other_death = make_case("B1", site="B", died=1)
    registry.submit_content([*DEATHS, other_death])

    def count_held_rows(row, day_count):
        received_on = RECEIVED_ON + timedelta(days=day_count)
        return registry.submit_content([row | {"died": 0}], received_on).counts["held"]

    assert [count_held_rows(DEATHS[index], 90 * index) for index in range(5)] == [0, 0, 1, 1, 1]
    assert count_held_rows(other_death, 360) == 0
    assert [count_held_rows(DEATHS[index], 365) for index in (5, 6)] == [0, 1]
    ingest.ingest_inbox(registry.store, RECEIVED_ON)
    with registry.store.begin_read() as db:
        assert {incident.kind for incident in alerts.list_incidents(db)} == {"held-rows"}


def test_withdrawn_retractions_no_longer_hold_later_ones(registry):
    registry.submit_content(DEATHS)
    wrong_batch = registry.submit_content(SURVIVALS[:2]).batch
    assert registry.submit_content(SURVIVALS[2:3]).counts["held"] == 1
    withdraw_batch(registry.store, wrong_batch, RECEIVED_ON, "operator")
    held_counts = [registry.submit_content([row]).counts["held"] for row in SURVIVALS[3:5]]
    assert held_counts == [0, 1]
    assert [key for key, died in registry.get_values("died").items() if not died] == ["2", "3"]


def test_file_with_every_row_held_is_not_summarised_as_accepted_or_counted(registry):
    registry.submit_content(DEATHS)
    for content in (SURVIVALS, SURVIVALS, format_csv(SURVIVALS, delimiter=";")):
        summary = registry.submit_content(content).summary
        assert "accepted" not in summary
        assert "counted once" not in summary
    assert "none counted until confirmed: 40 already held" in summary


@pytest.mark.parametrize(
    "change", [{"age": 71}, {"x3": 9}, {"day": "2019-03-15 11:00"}, {"day": "2019-03-17 09:00"}]
)
def test_corrected_patient_id_with_one_corrected_value_is_held(tmp_path, change):
    registry = make_patient_keyed_registry(tmp_path)
    row = make_case("P1", day="2019-03-15 09:00", died=1, **EXTRA_VALUES)
    registry.submit_content([row])
    other_patient = row | {"op": "P3", "age": 50, "height": 150, "died": 0}
    batch_result = registry.submit_content([other_patient, row | {"op": "P2"} | change])
    assert registry.get_issue_locations(batch_result, "held") == [("", [3])]
    decisions.confirm_held_rows(registry.store, batch_result.batch, RECEIVED_ON, "operator")
    assert sorted(registry.export_cases()["died"]) == [0, 1]


@pytest.mark.parametrize(("died", "held_count"), [(1, 1), (0, 0)])
def test_few_matching_values_suffice_only_if_both_patients_died(registry, died, held_count):
    registry.submit_content([make_case("1", died=died)])
    assert registry.submit_content([make_case("2", age=71, died=died)]).counts["held"] == held_count


def test_held_row_lists_old_and_new_values_and_whether_an_outcome_changes(tmp_path):
    registry = make_patient_keyed_registry(tmp_path)
    rows = [make_case(f"P{n}", day="2019-03-15 09:00", age=60 + n, died=1) for n in range(2)]
    registry.submit_content(rows)
    retimed_rows = [row | {"day": "2019-03-15 10:30", "died": n} for n, row in enumerate(rows)]
    first, second = list_held_rows(registry.store, registry.submit_content(retimed_rows).batch)
    assert first.changes[1:] == [
        ValueChange("day", "day", "2019-03-15 09:00", "2019-03-15 10:30", False),
        ValueChange("died", "died", "yes", "no", True),
    ]
    assert (first.line, first.changes_outcome, second.changes_outcome) == (2, True, False)
    assert "looks like a stored case" in second.reasons[0]


def test_rows_are_decided_one_at_a_time_and_each_decision_names_its_actor(backend_registry):
    registry, store = backend_registry, backend_registry.store
    registry.submit_content(DEATHS[:3])
    batch = registry.submit_content(SURVIVALS[:3]).batch
    decisions.discard_held_rows(store, batch, RECEIVED_ON, "first operator", [2])
    decisions.confirm_held_rows(store, batch, RECEIVED_ON, "second operator", [4])
    with pytest.raises(InputError, match="row 2 of batch 2 is not held"):
        decisions.confirm_held_rows(store, batch, RECEIVED_ON, "second operator", [2])
    assert [row.line for row in list_held_rows(store, batch)] == [3]
    assert registry.get_values("died") == {"0": 1, "1": 1, "2": 0}
    with store.begin_read() as db:
        assert [
            (decision.line, decision.is_confirmed, decision.actor)
            for decision in list_row_decisions(db, batch)
        ] == [(2, False, "first operator"), (4, True, "second operator")]


def test_withdrawing_a_decision_holds_its_rows_again_and_raises_alarm(registry):
    registry.submit_content(DEATHS)
    batch = registry.submit_content(SURVIVALS).batch
    ingest.ingest_inbox(registry.store, RECEIVED_ON)
    confirmation = decisions.confirm_held_rows(registry.store, batch, RECEIVED_ON, "operator")
    ingest.ingest_inbox(registry.store, RECEIVED_ON)
    withdraw_batch(registry.store, confirmation.batch, RECEIVED_ON, "operator")
    ingest.ingest_inbox(registry.store, RECEIVED_ON)
    assert len(list_held_rows(registry.store, batch)) == registry.export_cases()["died"].sum() == 40
    with registry.store.begin_read() as db:
        assert [incident.state for incident in alerts.list_incidents(db)] == ["cleared", "open"]


def test_commands_list_and_decide_single_rows(registry, monkeypatch):
    monkeypatch.setenv("RISKWATCH_WORKSPACE", str(registry.workspace.root))
    registry.submit_content(DEATHS[:3])
    registry.submit_content(SURVIVALS[:3])
    assert "change an outcome: 2-4" in run_cli("batches", "held", "2").stderr
    run_cli("batches", "discard", "2", "--row", "2", "--by", "operator-1")
    run_cli("batches", "confirm", "2", "--row", "3", "--by", "operator-2")
    assert json.loads(run_cli("batches", "held", "2", "--json").stdout) == [
        {"row": 4, "hospital": "A", "case": "2", "field": "died"}
        | {"old": "yes", "new": "no", "outcome": True}
    ]
    report = run_cli("batches", "show", "2").stdout
    assert "Discarded by operator-1" in report
    assert "as batch 4: rows 3" in report
