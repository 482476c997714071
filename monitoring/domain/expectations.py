"""Expectations and their results as plain data, so that they are stored without cell values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Expectation:
    """The configuration of one Great Expectations expectation. `id` is unique in its suite."""

    id: str
    type: str = field(compare=False)
    kwargs: Mapping[str, Any] = field(compare=False)
    description: str = field(default="", compare=False)


@dataclass(frozen=True)
class ExpectationResult:
    """How the rows of one file fared against one expectation."""

    expectation_id: str
    element_count: int
    missing_count: int
    unexpected_count: int
    first_unexpected_rows: Sequence[int]  # numbered as a spreadsheet shows them


@dataclass(frozen=True)
class SuiteResult:
    """One file's validation: the suite, its parameters, and each expectation that applied."""

    expectations: Sequence[Expectation]
    parameters: Mapping[str, str]
    results: list[ExpectationResult] = field(default_factory=list)
