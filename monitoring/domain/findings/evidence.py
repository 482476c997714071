"""The typed values that support a finding. They are aggregates, never patient data.

Field names are stored, so renaming one needs a migration. Titles are for display only.
"""

import math
from dataclasses import dataclass
from datetime import date
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

type LabelledValues = dict[str, float | str]


@dataclass(frozen=True)
class CaseTest:
    """A condition on one field's magnitude. A category is 1 at `level`, and otherwise 0."""

    variable: str
    operator: Literal["blank", "above", "at most"]
    cutoff: float = 0.0
    level: str = ""
    outcome: str = ""  # set if `variable` is this outcome's field

    def get_key(self) -> tuple[str, str, str]:
        """Return a key that is equal for tests that differ only in their cutoff."""
        return self.variable, self.operator, self.level


@dataclass(frozen=True)
class FaultSignature:
    """A test that a data fault's cases meet more often. Counts are (cases that meet it, all)."""

    test: CaseTest
    baseline_counts: tuple[int, int]
    fault_counts: tuple[int, int]
    last_month: int  # the latest month known to be faulty


@dataclass(frozen=True)
class PeriodCounts:
    """The outcomes in an alarm's scope, from its start to `last_day`."""

    last_day: date
    case_count: int
    observed: int


class Evidence(BaseModel):
    """The base class. A field is displayed if it has a `title` and is not None."""

    # PostgreSQL's JSON has no NaN.
    model_config = ConfigDict(extra="forbid", frozen=True, ser_json_inf_nan="strings")

    variables: tuple[str, ...] = ()  # set if the finding is about several fields
    affected_hospitals: tuple[str, ...] = ()  # whose findings a national finding replaces
    other_outcomes: tuple[str, ...] = ()  # related outcomes whose findings this one replaces
    # Later runs compare these with the current data, to see whether the alarm still holds.
    signatures: tuple[FaultSignature, ...] = ()
    period_counts: PeriodCounts | None = None
    recurred_on: date | None = None  # the start of a further fault in the same incident

    @property
    def is_empty(self) -> bool:
        return not self.model_dump(exclude_defaults=True)

    def get_labelled_values(self) -> LabelledValues:
        """Return the values by display label, in display order."""
        values = {
            field.title: getattr(self, name)
            for name, field in type(self).model_fields.items()
            if field.title
        }
        values |= self._get_extra_values()
        values["Variables"] = "; ".join(self.variables) or None
        values["Hospitals most affected"] = "; ".join(self.affected_hospitals) or None
        return {
            label: "undefined" if isinstance(value, float) and not math.isfinite(value) else value
            for label, value in values.items()
            if value is not None
        }

    def _get_extra_values(self) -> dict[str, float | None]:
        """Return the values whose labels depend on other fields."""
        return {}


class OutcomeEvidence(Evidence):
    """Observed against expected events. A funnel-plot watch has only `oe`."""

    case_count: int | None = Field(default=None, title="cases")
    observed: int | None = Field(default=None, title="observed")
    expected: float | None = Field(default=None, title="expected")
    cusum: float | None = Field(default=None, title="CUSUM")
    limit: float | None = Field(default=None, title="limit")
    oe: float | None = Field(default=None, title="three-year O/E")


class ModelEvidence(Evidence):
    version: int | None = Field(default=None, title="version")
    case_count: int | None = Field(default=None, title="cases")
    observed: int | None = Field(default=None, title="observed")
    expected: float | None = Field(default=None, title="expected")
    z: float | None = Field(default=None, title="standard errors")
    limit: float | None = Field(default=None, title="limit")
    metric: str | None = None
    metric_value: float | None = None
    metric_at_deployment: float | None = None
    subgroup_variable: str | None = None
    subgroup_level: str | None = None
    excluded_hospital_count: int | None = Field(default=None, title="hospitals left out")

    def _get_extra_values(self) -> dict[str, float | None]:
        return {
            f"{self.metric}": self.metric_value,
            f"{self.metric} at deployment": self.metric_at_deployment,
        }


class VariableEvidence(Evidence):
    """A variable's distribution since a change point, and before it."""

    cases_since: int | None = Field(default=None, title="Cases since")
    cases_before: int | None = Field(default=None, title="Cases before")
    share_since: float | None = Field(default=None, title="Share since")
    share_before: float | None = Field(default=None, title="Share before")
    median_before: float | None = Field(default=None, title="Median before")
    median_since: float | None = Field(default=None, title="Median since")


class MissingOutcomeEvidence(Evidence):
    """Counts of blank outcomes, or of recorded against expected events."""

    missing_count: int | None = Field(default=None, title="Blank outcomes")
    cases_since: int | None = Field(default=None, title="Cases since")
    share_before: float | None = Field(default=None, title="Share before")
    recorded_events: int | None = Field(default=None, title="Recorded")
    expected_events: float | None = Field(default=None, title="Usual")


class SubmissionEvidence(Evidence):
    received_count: int = Field(default=0, title="Cases received")
    expected_count: int | None = Field(default=None, title="Usual")


class BatchEvidence(Evidence):
    batch: int = Field(title="batch")


class CaseMixEvidence(Evidence):
    """Effect sizes for display, keyed by each variable's label in the dictionary."""

    standardised_differences: dict[str, float] = {}
    importance_changes: dict[str, float] = {}

    def _get_extra_values(self) -> dict[str, float | None]:
        return {
            f"{prefix} {label}": value
            for prefix, values in (
                ("Standardised difference in", self.standardised_differences),
                ("Change in the importance of", self.importance_changes),
            )
            for label, value in values.items()
        }
