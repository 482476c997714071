"""Runs a dictionary's suite in Great Expectations.

An expectation costs about 8 ms however few values it sees, so each runs once over the distinct
values of many files.
"""

import gc
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from monitoring.domain.cohort import BoolArray, IntArray
from monitoring.domain.deferred_imports import defer_imports
from monitoring.domain.expectations import Expectation, ExpectationResult

RESULT_FORMAT = {
    "result_format": "COMPLETE",
    "exclude_unexpected_values": True,  # they are patients' values
    "partial_unexpected_count": 0,
    "return_unexpected_index_query": False,
}
MAX_SHARED_FRAME_ROWS = 5000
MAX_LISTED_ROWS = 20
# Great Expectations imports these for distribution tests, JSON columns and its own HTML reports.
UNUSED_DEPENDENCIES = ("altair", "jsonschema", "mistune", "scipy.stats", "tzlocal")

type ValuesByExpectation = dict[Expectation, NDArray[Any]]


@dataclass
class ValueCheck:
    """Values to validate against `expectation`. `run_checks` sets `failed` for each."""

    expectation: Expectation
    values: NDArray[Any]
    failed: BoolArray = field(init=False)

    def build_result(self, lines: IntArray, codes: IntArray | None = None) -> ExpectationResult:
        """Count the results by row. `codes` is each row's index into `values`."""
        is_missing, failed = pd.isna(self.values), self.failed
        row_indices = slice(None) if codes is None else codes
        unexpected_lines = lines[failed[row_indices]] if failed.any() else lines[:0]
        return ExpectationResult(
            self.expectation.id,
            len(lines),
            int(np.count_nonzero(is_missing[row_indices])) if is_missing.any() else 0,
            len(unexpected_lines),
            unexpected_lines[:MAX_LISTED_ROWS].tolist(),
        )


def run_checks(checks: Sequence[ValueCheck], parameters: Mapping[str, str]) -> None:
    """Set `failed` on each of `checks`, which belong to one suite with `parameters`."""
    groups: dict[Expectation, list[ValueCheck]] = defaultdict(list)
    for check in checks:
        if _is_typed_column(check):
            check.failed = np.zeros(len(check.values), bool)
        else:
            groups[check.expectation].append(check)
    codes, distinct_values = {}, {}
    for expectation, group in groups.items():
        values = np.concatenate([check.values for check in group])
        value_codes, values = pd.factorize(values, use_na_sentinel=not _rejects_nulls(expectation))
        codes[expectation] = value_codes.astype(np.min_scalar_type(-len(values) - 1))
        distinct_values[expectation] = values
    unexpected_indices = _run_suite(
        {
            expectation: values
            for expectation, values in distinct_values.items()
            if _needs_validation(expectation, values)
        },
        parameters,
    )
    for expectation, group in groups.items():
        values = distinct_values[expectation]
        is_unexpected = np.zeros(len(values) + 1, bool)  # the last item is for the code -1
        is_unexpected[unexpected_indices.get(expectation, [])] = True
        if (passed_values := _get_passed_values(expectation)) is not None:
            passed_values.update(values[~is_unexpected[:-1]].tolist())
        failed = is_unexpected[codes[expectation]]
        end_offsets = np.cumsum([len(check.values) for check in group])
        for check, check_failed in zip(group, np.split(failed, end_offsets[:-1]), strict=True):
            check.failed = check_failed


def _rejects_nulls(expectation: Expectation) -> bool:
    return expectation.type == "expect_column_values_to_not_be_null"


def _is_typed_column(check: ValueCheck) -> bool:
    """Return whether `check` is a type expectation that the dtype of its values already meets."""
    is_type_check = check.expectation.type == "expect_column_values_to_be_of_type"
    return is_type_check and check.values.dtype != object


def _needs_validation(expectation: Expectation, values: NDArray[Any]) -> bool:
    """Return False if all `values` have passed `expectation` before."""
    passed_values = _get_passed_values(expectation)
    return len(values) > 0 and not (passed_values and passed_values.issuperset(values.tolist()))


def _get_passed_values(expectation: Expectation) -> set[Any] | None:
    """Return the cache of values that passed a set expectation, or None for any other type."""
    value_set = expectation.kwargs.get("value_set")
    return None if value_set is None else _get_value_cache(expectation.id, tuple(value_set))


@lru_cache(maxsize=4096)
def _get_value_cache(_expectation_id: str, _value_set: tuple[Any, ...]) -> set[Any]:
    return set()


def _run_suite(
    columns: ValuesByExpectation, parameters: Mapping[str, str]
) -> dict[Expectation, list[int]]:
    """Return the indices of the unexpected values for each expectation in `columns`."""
    unexpected_indices = {}
    for frame_columns in _partition_into_frames(columns):
        # Most expectations pass, and finding that out takes half the time of listing indices.
        results = _validate_frame(frame_columns, parameters, "BOOLEAN_ONLY")
        failed_columns = {item: columns[item] for item in results if not results[item].success}
        if not failed_columns:
            continue
        for item, result in _validate_frame(failed_columns, parameters, RESULT_FORMAT).items():
            if "MemoryError" in str(result.exception_info):
                raise MemoryError
            # An expectation that could not be run has no index list, and must not count as passed.
            indices = result.result["unexpected_index_list"]
            unexpected_indices[item] = [index for index in indices if index < len(columns[item])]
    return unexpected_indices


def _validate_frame(
    columns: ValuesByExpectation, parameters: Mapping[str, str], result_format: object
) -> dict[Expectation, Any]:
    gx, batch_definition = load_great_expectations()
    frame = pd.DataFrame(
        {
            item.kwargs["column"]: pd.Series(values, dtype=values.dtype)
            for item, values in columns.items()
        }
    )
    suite = gx.ExpectationSuite("dictionary", expectations=list(map(build_configuration, columns)))
    validation = batch_definition.get_batch({"dataframe": frame}).validate(
        suite,
        result_format=result_format,
        expectation_parameters={
            name: datetime.fromisoformat(value) for name, value in parameters.items()
        },
    )
    results = {result.expectation_config.kwargs["column"]: result for result in validation.results}
    return {item: results[item.kwargs["column"]] for item in columns}


def _partition_into_frames(columns: ValuesByExpectation) -> Iterator[ValuesByExpectation]:
    """Split `columns` so that no frame repeats a column name, or pads others to a long column."""
    shared_frames: dict[int, ValuesByExpectation] = defaultdict(dict)
    name_counts: dict[str, int] = defaultdict(int)
    for expectation, values in columns.items():
        if len(values) > MAX_SHARED_FRAME_ROWS:
            yield {expectation: values}
        else:
            name_counts[name := expectation.kwargs["column"]] += 1
            shared_frames[name_counts[name]][expectation] = values
    yield from shared_frames.values()


def build_configuration(expectation: Expectation) -> Any:
    """Return `expectation` as a Great Expectations `ExpectationConfiguration`."""
    load_great_expectations()
    from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

    return ExpectationConfiguration(
        expectation.type,
        dict(expectation.kwargs),
        meta={"id": expectation.id},
        description=expectation.description or None,
    )


@cache
def load_great_expectations() -> tuple[Any, Any]:
    gc_was_enabled = gc.isenabled()
    gc.disable()  # garbage collection takes a third of the import time and frees nothing
    try:
        with defer_imports(*UNUSED_DEPENDENCIES):
            import great_expectations as gx
            from great_expectations.data_context.types.base import ProgressBarsConfig

        gc.freeze()
    finally:
        if gc_was_enabled:
            gc.enable()
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("intake").add_dataframe_asset("values")
    return gx, asset.add_batch_definition_whole_dataframe("distinct")
