"""The suite and the validation results that an auditor exports."""

import json
from datetime import datetime

import pandas as pd
import pytest

from monitoring.intake.validation.expectations import load_great_expectations
from tests.commands import run_cli
from tests.intake.harness import IntakeHarness, make_case, make_dictionary

FIELDS = {
    "procedures": {"type": "category", "multiple": True, "levels": {"CABG": [], "Valve (a)": []}},
    "discharged": {"type": "date", "phase": "post"},
    "stay": {"type": "number", "min": 0, "derive": "days(discharged, day)", "phase": "post"},
    "weight": {"type": "number", "implausible": "weight > height"},
}
VALID_VALUES = {"procedures": "CABG;Valve (a)", "discharged": "2019-03-20", "weight": 80}
FAULTS = [
    {},
    {"age": 987654},
    {"age": "Featherstone"},
    {"urgency": "Soonish", "died": "perhaps"},
    {"procedures": "CABG;Transplant"},
    {"discharged": "2019-03-01", "weight": 300},
    {"discharged": "whenever", "age": ""},
    {"day": "1901-01-01"},
]


@pytest.fixture
def registry(tmp_path):
    harness = IntakeHarness(tmp_path, make_dictionary(FIELDS))
    harness.submit_content(
        [make_case(str(index), **VALID_VALUES | fault) for index, fault in enumerate(FAULTS)]
    )
    return harness


@pytest.fixture
def export_json(registry):
    return lambda *arguments: json.loads(
        run_cli("batches", *arguments, "-w", registry.workspace.root).stdout
    )


def test_validation_result_counts_rows_by_field_without_cell_values(export_json):
    document = export_json("validation", 1)
    gx, _ = load_great_expectations()
    schema = gx.core.expectation_validation_result.expectationSuiteValidationResultSchema
    validation = schema.load(document)
    failures = {
        (
            item.expectation_config.kwargs["column"],
            item.expectation_config.type.removeprefix("expect_column_values_to_"),
        ): item.result["partial_unexpected_index_list"]
        for item in validation.results
        if not item.success
    }
    assert failures == {
        ("age", "be_between"): [3],
        ("age", "be_of_type"): [4],
        ("urgency", "be_in_set"): [5],
        ("died", "be_in_set"): [5],
        ("procedures", "match_regex"): [6],
        ("stay", "be_between"): [7],
        ("weight is implausible", "be_in_set"): [7],
        ("discharged", "be_of_type"): [8],
        ("day", "be_between"): [9],
    }
    assert not validation.success
    assert {item.result["element_count"] for item in validation.results} == {len(FAULTS)}
    for cell in ("987654", "Featherstone", "Soonish", "perhaps", "Transplant", "1901"):
        assert cell not in json.dumps(document)


def test_exported_suite_runs_in_great_expectations(export_json):
    gx, batch_definition = load_great_expectations()
    suite = gx.ExpectationSuite(**export_json("suite"))
    frame = pd.DataFrame({"age": [70.0, 111.0], "day": pd.to_datetime(["2019-03-15"] * 2)})
    parameters = {name: datetime.fromisoformat(v) for name, v in suite.suite_parameters.items()}
    validation = batch_definition.get_batch({"dataframe": frame}).validate(
        suite, expectation_parameters=parameters
    )
    assert {
        item.expectation_config.meta["id"]: item.success
        for item in validation.results
        if item.expectation_config.kwargs["column"] in frame
    } == {"day: type": True, "day: range": True, "age: type": True, "age: range": False}


def test_batch_keeps_its_suite_after_a_dictionary_edit(registry, export_json):
    original_suite = export_json("suite")
    registry.replace_dictionary(make_dictionary(FIELDS | {"age": {"type": "number", "max": 99}}))
    assert export_json("suite", 1)["expectations"] == original_suite["expectations"]
    assert export_json("suite")["expectations"] != original_suite["expectations"]
