"""The policy of the yearly outlier review."""

from datetime import date, timedelta
from enum import StrEnum
from typing import Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from monitoring.domain.config_files import StrictModel

Weekday = Literal["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]


class ReviewStage(StrEnum):
    """The stages of one hospital's review, in order. The last two are final."""

    NOTIFICATION = "notification"
    DATA_CHECK = "data-check"
    REANALYSIS = "re-analysis"
    RESPONSE = "response"
    DECISION = "decision"
    CONFIRMED = "confirmed"
    DISMISSED = "dismissed"

    @property
    def is_final(self) -> bool:
        return self in (ReviewStage.CONFIRMED, ReviewStage.DISMISSED)


class StagePolicy(StrictModel):
    owner: Literal["operator", "lead"]
    """Who completes the stage."""
    working_days: int = Field(ge=1, le=260)
    """The time allowed."""


DEFAULT_STAGES = {
    ReviewStage.NOTIFICATION: StagePolicy(owner="operator", working_days=5),
    ReviewStage.DATA_CHECK: StagePolicy(owner="lead", working_days=25),
    ReviewStage.REANALYSIS: StagePolicy(owner="operator", working_days=20),
    ReviewStage.RESPONSE: StagePolicy(owner="lead", working_days=10),
    ReviewStage.DECISION: StagePolicy(owner="operator", working_days=10),
}


class OutlierPolicy(StrictModel):
    months: int = Field(default=36, ge=1, le=120)
    """The default length of a period."""
    alert_limit: float = Field(default=0.95, ge=0.5, lt=1)
    """The coverage of the inner funnel limits."""
    alarm_limit: float = Field(default=0.998, ge=0.5, le=0.99999)
    """The coverage of the outer limits."""
    overdispersion: bool = True
    """Widens the limits, using only hospitals with sound data."""
    repeat_reviews: int = Field(default=2, ge=0, le=10)
    """How many earlier reviews count towards a repeat."""
    min_completeness: float = Field(default=0.8, ge=0, le=1)
    """The share of its usual cases for which a hospital needs an outcome and a risk."""
    positive_outliers: bool = True
    """Also reviews very low results."""
    stages: dict[ReviewStage, StagePolicy] = DEFAULT_STAGES
    reminder_days: int = Field(default=3, ge=0, le=260)
    """Working days between a reminder and its deadline."""
    weekend: tuple[Weekday, ...] = Field(default=("Sat", "Sun"), max_length=6)
    """The non-working weekdays."""
    holidays: tuple[date, ...] = ()
    """Other non-working dates."""

    @property
    def tail_probabilities(self) -> tuple[float, float, float, float]:
        """The cumulative probabilities of the four funnel limits, lowest first."""
        alarm_tail, alert_tail = (1 - self.alarm_limit) / 2, (1 - self.alert_limit) / 2
        return alarm_tail, alert_tail, 1 - alert_tail, 1 - alarm_tail

    def add_working_days(self, day: date, day_count: int) -> date:
        """Return the working day `day_count` after `day`, or before it if negative."""
        step = timedelta(days=1 if day_count > 0 else -1)
        for _ in range(abs(day_count)):
            day += step
            while get_args(Weekday)[day.weekday()] in self.weekend or day in self.holidays:
                day += step
        return day

    @field_validator("stages", mode="before")
    @classmethod
    def _merge_stage_defaults(cls, stages: Any) -> Any:
        if not isinstance(stages, dict):
            return stages
        if unknown_names := stages.keys() - DEFAULT_STAGES.keys():
            raise ValueError(
                f"there is no stage {min(unknown_names)!r}: choose from {', '.join(DEFAULT_STAGES)}"
            )
        return DEFAULT_STAGES | {
            name: DEFAULT_STAGES[name].model_dump() | values if isinstance(values, dict) else values
            for name, values in stages.items()
        }

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.alert_limit >= self.alarm_limit:
            raise ValueError("`alert_limit` must be less than `alarm_limit`")
        for stage in (ReviewStage.NOTIFICATION, ReviewStage.DECISION):
            if self.stages[stage].owner == "lead":
                raise ValueError(f'a hospital cannot own its {stage}: set owner = "operator"')
        return self
