"""The cases, outcomes and predictions as they were known on one date."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from monitoring.domain.clock import SECONDS_PER_DAY
from monitoring.domain.dictionary import Dictionary, Outcome
from monitoring.domain.months import Month, get_first_day, get_month

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]

# The longest lookback window of any metric or monitor.
WINDOW_MONTHS = 36

# Internal columns of a frame of cases, in addition to the dictionary's fields.
REVISION = "_revision"  # int64, unique in the workspace
CASE = "_case"  # the operation id, or its pseudonym
HOSPITAL = "_hospital"  # categorical
DATE = "_date"  # datetime64, in the registry's time zone
QUARANTINED = "_quarantined"  # bool; the case is counted, but its outcomes are treated as missing


def get_cutoff_month(as_of: date, outcome: Outcome) -> Month:
    """Return the newest month that is mostly past `outcome`'s follow-up on `as_of`."""
    return get_month(as_of - timedelta(days=outcome.follow_up_days + 14))


def get_operation_days(cases: pd.DataFrame) -> NDArray[np.datetime64]:
    # Integer division is vectorised, and `astype("datetime64[D]")` is not.
    seconds = cases[DATE].to_numpy("datetime64[s]").view(np.int64)
    return (seconds // SECONDS_PER_DAY).view("datetime64[D]")


class Predictor(Protocol):
    """A fitted model, with its preprocessing."""

    @property
    def variables(self) -> Sequence[str]:
        """The names of the model's input fields."""

    def predict(self, cases: pd.DataFrame) -> FloatArray:
        """Return risks or expected days, with NaN for a case that cannot be scored."""

    def compute_contributions(self, cases: pd.DataFrame) -> pd.DataFrame | None:
        """Return SHAP values by case and variable, or None if the model does not support them."""


@dataclass(frozen=True)
class DeployedModel:
    """A live model and its predictions for each case of a cohort."""

    name: str
    outcome: str
    version: int
    predictor: Predictor
    risk: FloatArray  # from the version live at surgery; NaN if none, or for a training case
    scored_by: IntArray  # that version's number, or 0
    benchmark: bool = False  # hospitals are compared with it; at most one for each outcome
    threshold: float | None = None  # for F1, frozen on reference data
    # Held-out metrics at deployment: metric name -> (value, standard error).
    reference: Mapping[str, tuple[float, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class ObservedOutcome:
    """One outcome's values for a cohort. Ineligible cases are neither due nor pending."""

    value: FloatArray  # NaN unless observed
    is_due: BoolArray  # follow-up has passed
    is_pending: BoolArray  # follow-up has not passed, even if an outcome was reported

    @cached_property
    def is_observed(self) -> BoolArray:
        return ~np.isnan(self.value)

    @cached_property
    def is_missing(self) -> BoolArray:
        return self.is_due & ~self.is_observed

    @cached_property
    def event_count(self) -> int:
        return int(np.count_nonzero(self.value == 1))


@dataclass(frozen=True)
class Cohort:
    """Current revisions of the included cases, in order of operation.

    Numbers, risks and booleans are float64 with NaN for missing; categories are categorical.
    Nothing is imputed: each model does that for itself.
    """

    as_of: date
    monitor_from: date
    dictionary: Dictionary
    cases: pd.DataFrame
    models: Mapping[str, DeployedModel] = field(default_factory=dict)
    # By outcome, the share of each case's events expected to have been reported yet. NaN marks a
    # provisional case, whose share is not measured. An outcome that is absent here is complete.
    completeness: Mapping[str, FloatArray] = field(default_factory=dict)

    @cached_property
    def hospitals(self) -> list[str]:
        """The hospital codes that `hospital_index` refers to. Some may have no cases yet."""
        return self.get_column(HOSPITAL).categories.tolist()

    @cached_property
    def hospital_index(self) -> IntArray:
        return self.get_values(HOSPITAL).astype(np.int64)

    @cached_property
    def day(self) -> NDArray[np.datetime64]:
        return get_operation_days(self.cases)

    @cached_property
    def months(self) -> range:
        """Every month from the first case's to the last case's."""
        if not len(self.day):
            return range(0)
        return range(get_month(self.day[0].item()), get_month(self.day[-1].item()) + 1)

    @cached_property
    def month_offsets(self) -> IntArray:
        """The first row of each of `months`, followed by the number of rows."""
        months = np.arange(self.months.start, self.months.stop + 1).astype("datetime64[M]")
        return self.day.searchsorted(months.astype("datetime64[D]"))

    @cached_property
    def month(self) -> IntArray:
        return np.arange(self.months.start, self.months.stop).repeat(np.diff(self.month_offsets))

    @cached_property
    def active_hospital_count(self) -> int:
        """The number of hospitals with a case in the last WINDOW_MONTHS."""
        recent_rows = self.get_row_slice(self.months.stop - WINDOW_MONTHS, self.months.stop - 1)
        return int(np.count_nonzero(np.bincount(self.hospital_index[recent_rows])))

    @property
    def first_day(self) -> date:
        """The first day of the earliest month with a case."""
        return get_first_day(self.month[0]) if len(self.month) else date.min

    def get_column(self, name: str) -> Any:
        """Return a column of `cases` as a Categorical, or else as a NumPy array.

        It is cached, because pandas takes longer to select a column than most monitors to use it.
        """
        if name not in self._column_cache:
            self._column_cache[name] = self.cases[name].values
        return self._column_cache[name]

    def get_values(self, name: str) -> np.ndarray:
        """Return a column's values, or a category's codes, in which -1 is a missing value."""
        column = self.get_column(name)
        return column.codes if isinstance(column, pd.Categorical) else column

    def select_rows(self, rows: slice | np.ndarray, as_of: date | None = None) -> Cohort:
        """Return the cases at `rows` with their predictions, and with no `completeness`."""
        models = {
            name: replace(model, risk=model.risk[rows], scored_by=model.scored_by[rows])
            for name, model in self.models.items()
        }
        cases = self.cases.iloc[rows]
        cases.index = pd.RangeIndex(len(cases))  # `reset_index` would rebuild every column
        cohort = Cohort(as_of or self.as_of, self.monitor_from, self.dictionary, cases, models)
        if isinstance(rows, slice):  # these are views, which a replay takes at every month end
            names = self.cases.columns.tolist()
            cohort._column_cache.update({name: self.get_column(name)[rows] for name in names})
        return cohort

    def with_completeness(self, completeness: Mapping[str, FloatArray]) -> Cohort:
        """Return a copy with `completeness`. Unlike `replace`, it keeps the cached arrays."""
        cohort = copy(self)
        object.__setattr__(cohort, "completeness", completeness)
        return cohort

    def get_completeness(self, outcome: str) -> FloatArray:
        return self.completeness.get(outcome, np.ones(len(self.cases)))

    def get_row_slice(self, first_month: Month, last_month: Month) -> slice:
        """Return the slice of cases from `first_month` to `last_month`, inclusive."""
        start, stop = self.month.searchsorted([first_month, last_month + 1])
        return slice(int(start), int(stop))

    def get_month_fingerprint(self, month: Month) -> tuple[int, int]:
        """Return a cache key that changes whenever the cases of `month` change."""
        revisions = self.get_values(REVISION)[self.get_row_slice(month, month)]
        return len(revisions), int(revisions.sum())

    def get_observed_outcome(self, outcome: str) -> ObservedOutcome:
        if outcome not in self._outcome_cache:
            self._outcome_cache[outcome] = self._build_observed_outcome(outcome)
        return self._outcome_cache[outcome]

    def get_latest_month(self, outcome: str) -> Month:
        """Return the month that windows end on for `outcome`.

        This is the newest month that has cases and is mostly past follow-up.
        """
        cutoff_month = get_cutoff_month(self.as_of, self.dictionary.outcomes[outcome])
        eligible_months = self.month[: np.searchsorted(self.month, cutoff_month + 1)]
        return int(eligible_months[-1]) if len(eligible_months) else cutoff_month

    def get_benchmark(self, outcome: str) -> DeployedModel | None:
        return next(
            (
                model
                for model in self.models.values()
                if model.benchmark and model.outcome == outcome
            ),
            None,
        )

    @cached_property
    def _column_cache(self) -> dict[str, Any]:
        return {}

    @cached_property
    def _outcome_cache(self) -> dict[str, ObservedOutcome]:
        return {}

    def _build_observed_outcome(self, name: str) -> ObservedOutcome:
        outcome = self.dictionary.outcomes[name]
        last_due_day = np.datetime64(self.as_of - timedelta(days=outcome.follow_up_days))
        is_past_follow_up = np.zeros(len(self.day), bool)
        is_past_follow_up[: self.day.searchsorted(last_due_day, "right")] = True
        is_due, is_pending = is_past_follow_up, ~is_past_follow_up
        if outcome.eligible:
            is_eligible = self.get_values(outcome.eligible) != 0
            is_due, is_pending = is_due & is_eligible, is_pending & is_eligible
        value = self.get_values(outcome.field).astype(np.float64)
        value[~is_due | self.get_values(QUARANTINED)] = np.nan
        return ObservedOutcome(value, is_due, is_pending)
