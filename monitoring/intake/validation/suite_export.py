"""Exports a suite, or a batch's validation result, in the JSON format of Great Expectations."""

from collections.abc import Mapping, Sequence
from typing import Any

from monitoring.domain.batch_results import BatchResult
from monitoring.domain.expectations import Expectation, ExpectationResult, SuiteResult
from monitoring.intake.validation.expectations import build_configuration, load_great_expectations

SUITE_NAME = "dictionary"


def export_suite(
    expectations: Sequence[Expectation], parameters: Mapping[str, str]
) -> dict[str, Any]:
    gx, _ = load_great_expectations()
    suite = gx.ExpectationSuite(
        SUITE_NAME,
        expectations=list(map(build_configuration, expectations)),
        suite_parameters=dict(parameters),
    )
    return dict(suite.to_json_dict())


def export_suite_result(batch_result: BatchResult, suite_result: SuiteResult) -> dict[str, Any]:
    """Return an `ExpectationSuiteValidationResult` document, with row numbers for indices."""
    gx, _ = load_great_expectations()
    expectations = {expectation.id: expectation for expectation in suite_result.expectations}
    results = [
        gx.core.ExpectationValidationResult(
            success=not result.unexpected_count,
            expectation_config=build_configuration(expectations[result.expectation_id]),
            result=_format_counts(result),
        )
        for result in suite_result.results
    ]
    success_count = sum(result.success for result in results)
    validation = gx.core.ExpectationSuiteValidationResult(
        success=success_count == len(results),
        results=results,
        suite_name=SUITE_NAME,
        suite_parameters=dict(suite_result.parameters),
        statistics={
            "evaluated_expectations": len(results),
            "successful_expectations": success_count,
            "unsuccessful_expectations": len(results) - success_count,
            "success_percent": _compute_percent(success_count, len(results)),
        },
        meta={
            "batch": batch_result.batch,
            "file": batch_result.name,
            "received": batch_result.received.isoformat(),
            "state": str(batch_result.state),
        },
    )
    return dict(validation.to_json_dict())


def _format_counts(result: ExpectationResult) -> dict[str, Any]:
    return {
        "element_count": result.element_count,
        "missing_count": result.missing_count,
        "unexpected_count": result.unexpected_count,
        "unexpected_percent_total": _compute_percent(result.unexpected_count, result.element_count),
        "partial_unexpected_index_list": list(result.first_unexpected_rows),
    }


def _compute_percent(count: int, total_count: int) -> float | None:
    return 100 * count / total_count if total_count else None
