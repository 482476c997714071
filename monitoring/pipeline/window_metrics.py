"""One model's metrics for the country and each hospital, over each window."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from monitoring.domain.cohort import WINDOW_MONTHS, BoolArray, Cohort, DeployedModel, IntArray
from monitoring.domain.months import Month, get_month
from monitoring.metrics import evaluate, evaluate_groups
from monitoring.store.metrics import COUNTRY

MONTHS_BY_WINDOW = {"month": 1, "12m": 12, "36m": WINDOW_MONTHS}
RESTATED_WINDOW = "restated"  # an earlier month, measured again because its cases changed
AGGREGATE_COLUMNS = ["n", "observed", "expected", "missing", "pending"]

ColumnArrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class WindowMetrics:
    cohort: Cohort
    model: DeployedModel
    seed: int

    @cached_property
    def latest_month(self) -> Month:
        return self.cohort.get_latest_month(self.model.outcome)

    def compute_aggregates(self, first_month: Month) -> np.ndarray:
        """Return totals indexed by month (from `first_month`), hospital and `AGGREGATE_COLUMNS`."""
        rows = self.cohort.get_row_slice(first_month, self.latest_month)
        shape = (max(self.latest_month - first_month + 1, 0), len(self.cohort.hospitals))
        cell_index = (self.cohort.month[rows] - first_month) * shape[
            1
        ] + self.cohort.hospital_index[rows]
        observed_outcome = self.cohort.get_observed_outcome(self.model.outcome)
        is_usable = self._is_usable[rows]
        weights = (
            is_usable,
            np.where(is_usable, observed_outcome.value[rows], 0),
            np.where(is_usable, self.model.risk[rows], 0),
            self._is_missing[rows],
            observed_outcome.is_pending[rows],
        )
        counts = [np.bincount(cell_index, weight, shape[0] * shape[1]) for weight in weights]
        return np.stack(counts, axis=-1).reshape(*shape, len(AGGREGATE_COLUMNS))

    def compute_current_windows(self) -> Iterator[ColumnArrays]:
        """Yield the metrics of each window that ends on `latest_month`."""
        last_month = self.latest_month
        rows = self._sort_rows_by_risk(last_month - WINDOW_MONTHS + 1, last_month)
        for window, months in MONTHS_BY_WINDOW.items():
            row_slice = self.cohort.get_row_slice(last_month - months + 1, last_month)
            has_cases = self._count_by_hospital(row_slice) > 0
            yield from self._compute_window(
                window, last_month, row_slice, rows.compress(rows >= row_slice.start), has_cases
            )

    def compute_restated_month(
        self, month: Month, hospital_mask: BoolArray
    ) -> Iterator[ColumnArrays]:
        row_slice = self.cohort.get_row_slice(month, month)
        yield from self._compute_window(
            RESTATED_WINDOW, month, row_slice, self._sort_rows_by_risk(month, month), hospital_mask
        )

    @cached_property
    def _is_usable(self) -> BoolArray:
        return self.cohort.get_observed_outcome(self.model.outcome).is_observed & ~np.isnan(
            self.model.risk
        )

    @cached_property
    def _is_missing(self) -> BoolArray:
        # Before monitoring began, a case with no prediction is one that the model was trained on.
        is_monitored = self.cohort.month >= get_month(self.cohort.monitor_from)
        is_counted = is_monitored | ~np.isnan(self.model.risk)
        return (
            self.cohort.get_observed_outcome(self.model.outcome).is_due
            & is_counted
            & ~self._is_usable
        )

    def _sort_rows_by_risk(self, first_month: Month, last_month: Month) -> IntArray:
        row_slice = self.cohort.get_row_slice(first_month, last_month)
        rows = row_slice.start + np.flatnonzero(self._is_usable[row_slice])
        return rows[np.argsort(self.model.risk[rows])]

    def _count_by_hospital(self, row_slice: slice, mask: BoolArray | None = None) -> IntArray:
        hospital_index = self.cohort.hospital_index[row_slice]
        if mask is not None:
            hospital_index = hospital_index[mask[row_slice]]
        return np.bincount(hospital_index, minlength=len(self.cohort.hospitals))

    def _compute_window(
        self, window: str, month: Month, row_slice: slice, rows: IntArray, hospital_mask: BoolArray
    ) -> Iterator[ColumnArrays]:
        """Yield the country's metrics, then those of the hospitals in `hospital_mask`.

        `rows` are the usable cases of `row_slice`, sorted by risk.
        """
        cohort, model = self.cohort, self.model
        observed_outcome = cohort.get_observed_outcome(model.outcome)
        family = cohort.dictionary.outcomes[model.outcome].family
        outcome, risk = observed_outcome.value[rows], model.risk[rows]
        evaluate_by = partial(
            evaluate_groups, outcome, risk, threshold=model.threshold, kind=family.kind
        )
        national = evaluate_by(np.zeros(len(rows)), 1)
        if window in ("month", RESTATED_WINDOW) and "cem" in family.metrics:
            cem = evaluate(
                outcome, risk, metrics=["cem"], threshold=model.threshold, seed=self.seed
            )["cem"]
            cem_index = national.metrics.index("cem")
            national.low[0, cem_index], national.high[0, cem_index] = cem.low, cem.high
        by_hospital = evaluate_by(cohort.hospital_index[rows], len(cohort.hospitals))
        unusable_counts = {
            "pending": self._count_by_hospital(row_slice, observed_outcome.is_pending),
            "missing": self._count_by_hospital(row_slice, self._is_missing),
        }
        national_counts = {
            label: counts.sum(keepdims=True) for label, counts in unusable_counts.items()
        }
        for estimates, codes, counts, mask in (
            (national, [COUNTRY], national_counts, np.ones(1, bool)),
            (by_hospital, cohort.hospitals, unusable_counts, hospital_mask),
        ):
            metric_count = len(estimates.metrics)
            row_count = metric_count * int(mask.sum())
            events = estimates.events if family.is_event else np.full(len(codes), np.nan)
            yield {
                "month": np.full(row_count, month),
                "window": np.full(row_count, window, object),
                "hospital": np.repeat(np.array(codes, object)[mask], metric_count),
                "metric": np.tile(np.array(estimates.metrics, object), int(mask.sum())),
                "value": estimates.value[mask].ravel(),
                "low": estimates.low[mask].ravel(),
                "high": estimates.high[mask].ravel(),
                "n": np.repeat(estimates.n[mask], metric_count),
                "events": np.repeat(events[mask], metric_count),
                "note": _append_provisional_notes(estimates.note, counts)[mask].ravel(),
            }


def _append_provisional_notes(notes: np.ndarray, counts: Mapping[str, IntArray]) -> np.ndarray:
    """Append each group's `counts` of unusable cases, which are keyed by label, to its notes."""
    notes = notes.copy()
    for group in np.flatnonzero(np.sum(list(counts.values()), axis=0)):
        caveat = "provisional: " + ", ".join(
            f"{values[group]} {label}" for label, values in counts.items() if values[group]
        )
        notes[group] = [f"{note}; {caveat}" if note else caveat for note in notes[group]]
    return notes


def concatenate_columns(parts: list[ColumnArrays]) -> pd.DataFrame:
    """Concatenate `parts` into one frame, converting the month column to dates."""
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    columns["month"] = columns["month"].astype("datetime64[M]").astype("datetime64[s]")
    return pd.DataFrame(columns)
