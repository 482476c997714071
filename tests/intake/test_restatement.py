"""Edits of the dictionary reach the stored cases as recorded restatements."""

from datetime import timedelta

import pytest

from monitoring.domain.errors import ConfigurationError
from monitoring.intake import decisions
from monitoring.intake.restatement import apply_configuration
from monitoring.intake.withdrawal import withdraw_batch
from tests.intake.harness import RECEIVED_ON, format_csv, make_case, make_dictionary

LATER_DATE = RECEIVED_ON + timedelta(days=30)
ROWS = [make_case("1", age=85, height=200, risk=0.6), make_case("2")]
NARROW_HEIGHT = {"height": {"type": "number", "max": 190}}


def restate(registry, fields=None, **overrides):
    registry.replace_dictionary(make_dictionary(fields, **overrides))
    return apply_configuration(registry.store, LATER_DATE)


def test_new_exclusion_is_recorded_once_and_leaves_earlier_dates_unchanged(backend_registry):
    registry = backend_registry
    registry.submit_content(ROWS)
    registry.record_run(RECEIVED_ON)
    result = restate(registry, exclusions={"Over 80": "age > 80"})
    assert (result.state, result.counts) == ("restatement", {"rows": 1})
    assert registry.count_states()["Over 80"] == 1
    assert set(registry.get_values("age", RECEIVED_ON)) == {"1", "2"}
    assert apply_configuration(registry.store, LATER_DATE) is None


@pytest.mark.parametrize(
    ("fields", "column", "restated_value"),
    [
        (NARROW_HEIGHT, "height", None),
        ({"height": {"type": "number", "implausible": "age > 80"}}, "height", None),
        ({"risk": {"type": "risk", "max": 0.5}}, "quarantined", 1),
    ],
)
def test_new_rule_applies_and_removing_it_restores_the_cases(
    registry, fields, column, restated_value
):
    registry.submit_content(ROWS)
    expected = registry.export_sorted_cases()
    restate(registry, fields)
    assert registry.get_values(column)["1"] == restated_value
    restate(registry)
    assert registry.export_sorted_cases().equals(expected)


def test_changed_derivation_is_recomputed(registry):
    restate(registry, {"older": {"type": "boolean", "derive": "age > 65"}})
    registry.submit_content(ROWS)
    restate(registry, {"older": {"type": "boolean", "derive": "age > 80"}})
    assert registry.get_values("older") == {"1": 1, "2": 0}


def test_edit_that_changes_no_case_adds_no_batch(registry):
    registry.submit_content(ROWS)
    assert restate(registry, exclusions={"Over 100": "age > 100"}) is None


def test_held_row_survives_restatement_and_is_confirmed_under_the_new_rules(registry):
    registry.submit_content(ROWS)
    registry.submit_content([ROWS[0] | {"died": 1}])
    held_batch = registry.submit_content(format_csv(ROWS, delimiter=";"))
    restate(registry, NARROW_HEIGHT)
    decisions.confirm_held_rows(registry.store, held_batch.batch, LATER_DATE, "operator")
    assert (registry.get_values("died")["1"], registry.get_values("height")["1"]) == (0, None)


def test_withdrawal_restores_cases_under_the_new_rules(registry):
    registry.submit_content(ROWS)
    wrong_batch = registry.submit_content([ROWS[0] | {"age": 60}])
    restate(registry, exclusions={"Over 80": "age > 80"})
    withdraw_batch(registry.store, wrong_batch.batch, LATER_DATE, "operator")
    assert set(registry.get_values("age")) == {"2"}


@pytest.mark.parametrize(
    ("overrides", "setting"),
    [({"operation_id": None, "patient_id": "op"}, "operation_id"), ({"date": "when"}, "date")],
)
def test_changed_key_column_is_refused_by_name(registry, overrides, setting):
    registry.submit_content(ROWS)
    registry.replace_dictionary(make_dictionary(**overrides))
    with pytest.raises(ConfigurationError, match=f"`{setting}` was"):
        registry.submit_content([make_case("3")])
