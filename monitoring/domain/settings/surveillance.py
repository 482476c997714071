"""Settings for the monitors."""

from typing import Self

from pydantic import Field, field_validator, model_validator

from monitoring.domain.config_files import StrictModel
from monitoring.domain.metric_specs import METRIC_SPECS
from monitoring.domain.outcome_families import OUTCOME_FAMILIES

MONITORED_METRICS = tuple(
    dict.fromkeys(name for family in OUTCOME_FAMILIES.values() for name in family.metrics)
)
DRIFT_METRIC = "distance"
DRIFT_WINDOW_MONTHS = 12
WILDCARD = "*"


class MetricThreshold(StrictModel):
    """An operator-defined alarm rule for one metric, or for drift.

    It alarms when the metric's entire 95% interval is under `below` or over `above`.
    """

    metric: str
    """A metric's name, or `distance` for twelve months' drift."""
    model: str | None = None
    """The model, by default every one that has the metric."""
    hospital: str | None = Field(default=None, min_length=1)
    """A code, or `*` for each hospital; by default the country."""
    variable: str | None = Field(default=None, min_length=1)
    """For drift: a field, `prediction: MODEL` or `*`; by default all inputs together."""
    below: float | None = Field(default=None, allow_inf_nan=False)
    """The lower limit."""
    above: float | None = Field(default=None, allow_inf_nan=False)
    """The upper limit."""
    months: int = Field(default=12, ge=1, le=36)
    """The window."""

    @property
    def is_drift(self) -> bool:
        return self.metric == DRIFT_METRIC

    def covers_hospital(self, code: str) -> bool:
        """Return whether the rule applies to the hospital `code`, which is "" for the country."""
        return self.hospital in (code, WILDCARD) if code else self.hospital is None

    @field_validator("metric")
    @classmethod
    def _validate_metric(cls, metric: str) -> str:
        if metric not in (*MONITORED_METRICS, DRIFT_METRIC):
            raise ValueError(f"must be one of {', '.join(MONITORED_METRICS)}, {DRIFT_METRIC}")
        return metric

    @model_validator(mode="after")
    def _validate_drift_options(self) -> Self:
        if not self.is_drift:
            if self.variable:
                raise ValueError(f'`variable` needs `metric = "{DRIFT_METRIC}"`')
        elif self.below is not None or self.above is None or self.above < 0:
            raise ValueError(f"a {DRIFT_METRIC} takes `above`, of 0 or more, and no `below`")
        elif self.months != DRIFT_WINDOW_MONTHS:
            raise ValueError(
                f"drift is measured over {DRIFT_WINDOW_MONTHS} months: remove `months`"
            )
        return self

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.below is None and self.above is None:
            raise ValueError("give `below`, `above` or both")
        if self.below is not None and self.above is not None and self.below >= self.above:
            raise ValueError("`below` must be less than `above`, or every value would alarm")
        is_proportion = not self.is_drift and METRIC_SPECS[self.metric].bounds == (0, 1)
        for limit in (self.below, self.above):
            if is_proportion and limit is not None and not 0 < limit < 1:
                raise ValueError(f"{self.metric} lies between 0 and 1, so its limits must too")
        return self


class SurveillanceSettings(StrictModel):
    false_alarms_per_year: float | None = Field(default=None, ge=0.001, le=100)
    """The false-alarm budget: by default hospitals / 40, at most 1."""
    surgeon_false_alarms_per_year: float | None = Field(default=None, ge=0.001, le=100)
    """The surgeons' separate budget: by default surgeons / 200, at most 1."""
    odds_ratio: float = Field(default=2.0, ge=1.2, le=5)
    """The change that CUSUM charts are tuned to detect."""
    least_expected_events: float = Field(default=5.0, gt=0, allow_inf_nan=False)
    """With fewer in three years, the verdict is "too few cases to tell"."""
    thresholds: tuple[MetricThreshold, ...] = ()
