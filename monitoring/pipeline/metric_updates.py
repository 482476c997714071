"""Storing a model's metrics for the runs that lack them, and restating months that changed."""

from collections.abc import Sequence
from datetime import date
from itertools import chain

import numpy as np
import pandas as pd

from monitoring.domain.cohort import HOSPITAL, DeployedModel
from monitoring.domain.months import Month, get_first_day, get_month
from monitoring.domain.progress import ProgressCallback
from monitoring.pipeline.history import CaseHistory
from monitoring.pipeline.window_metrics import (
    AGGREGATE_COLUMNS,
    ColumnArrays,
    WindowMetrics,
    concatenate_columns,
)
from monitoring.store import metrics
from monitoring.store.database import Store
from monitoring.store.runs import Run

ROWS_PER_TRANSACTION = 200_000


def store_run_metrics(
    store: Store,
    history: CaseHistory,
    model: str,
    runs: Sequence[Run],
    since: date,
    progress: ProgressCallback,
) -> None:
    """Compute and store the metrics of `model` for those of `runs` that have none.

    `history` must contain every revision from `since` to the last of `runs`.
    """
    first_month, last_month = get_month(max(history.monitor_from, since)), get_month(runs[-1].as_of)
    with store.begin_read() as db:
        last_measured_run_id = metrics.get_last_measured_run_id(db, model)
        stored_aggregates = metrics.load_monthly_counts(db, model, get_first_day(first_month))
    aggregate_tracker = _AggregateTracker(
        first_month, last_month, history.revisions[HOSPITAL].cat.categories, stored_aggregates
    )
    write_buffer = _MetricWriteBuffer(
        store, history.models[model], previous_run_id=last_measured_run_id
    )
    for run in progress(
        [run for run in runs if run.id > last_measured_run_id], f"Measuring {model}"
    ):
        cohort = history.build_cohort(run.as_of, None)
        run_metrics = WindowMetrics(cohort, cohort.models[model], run.settings["seed"])
        is_changed, aggregates = aggregate_tracker.update_counts(
            run_metrics.compute_aggregates(first_month)
        )
        changed_month_indices = np.flatnonzero(is_changed[:-1].any(axis=1)).tolist()
        restated_metrics = (
            run_metrics.compute_restated_month(first_month + index, is_changed[index])
            for index in changed_month_indices
        )
        write_buffer.add_run(
            run, list(chain(run_metrics.compute_current_windows(), *restated_metrics)), aggregates
        )
        if write_buffer.row_count > ROWS_PER_TRANSACTION:
            write_buffer.commit()
            write_buffer = _MetricWriteBuffer(store, history.models[model], previous_run_id=run.id)
    write_buffer.commit()


class _AggregateTracker:
    """The aggregates last stored for each hospital-month, used to detect changes."""

    def __init__(
        self,
        first_month: Month,
        last_month: Month,
        hospitals: pd.Index,
        stored_aggregates: pd.DataFrame,
    ) -> None:
        # A former code has no cases, but its stored counts must be restated as zero.
        former_codes = sorted(set(stored_aggregates["hospital"]).difference(hospitals))
        self.first_month, self.case_hospital_count = first_month, len(hospitals)
        self.hospitals = np.array([*hospitals, *former_codes], object)
        self.counts = np.zeros(
            (max(last_month - first_month + 1, 0), len(self.hospitals), len(AGGREGATE_COLUMNS))
        )
        month_index = (
            stored_aggregates["month"].to_numpy().astype("datetime64[M]").astype(int) - first_month
        )
        hospital_index = pd.Index(self.hospitals).get_indexer(stored_aggregates["hospital"])
        is_in_range = month_index < len(self.counts)
        self.counts[month_index[is_in_range], hospital_index[is_in_range]] = stored_aggregates[
            AGGREGATE_COLUMNS
        ].to_numpy(float)[is_in_range]

    def update_counts(self, counts: np.ndarray) -> tuple[np.ndarray, ColumnArrays]:
        """Record `counts`; return a mask of the changed hospital-months and their aggregates."""
        padding = len(self.hospitals) - self.case_hospital_count
        counts = np.pad(counts, [(0, 0), (0, padding), (0, 0)])
        is_changed = (np.abs(counts - self.counts[: len(counts)]) > 1e-9).any(axis=-1)
        self.counts[: len(counts)] = counts
        month_index, hospital_index = np.nonzero(is_changed)
        rows = {"month": self.first_month + month_index, "hospital": self.hospitals[hospital_index]}
        rows |= dict(zip(AGGREGATE_COLUMNS, counts[is_changed].T, strict=True))
        return is_changed[:, : self.case_hospital_count], rows


class _MetricWriteBuffer:
    """Buffers the metrics of several runs, to write them in one transaction."""

    def __init__(self, store: Store, model: DeployedModel, previous_run_id: int) -> None:
        self.store, self.model, self.previous_run_id = store, model, previous_run_id
        self.run_ids: list[int] = []
        self.metric_values: list[ColumnArrays] = []
        self.aggregates: list[ColumnArrays] = []
        self.row_count = 0

    def add_run(
        self, run: Run, metric_values: list[ColumnArrays], aggregates: ColumnArrays
    ) -> None:
        def add_run_id(part: ColumnArrays) -> ColumnArrays:
            return part | {"run": np.full(len(part["month"]), run.id)}

        self.run_ids.append(run.id)
        self.metric_values += map(add_run_id, metric_values)
        self.aggregates.append(add_run_id(aggregates))
        self.row_count += sum(len(part["month"]) for part in metric_values)

    def commit(self) -> None:
        if not self.run_ids:
            return
        name = self.model.name
        measured_runs = pd.DataFrame({"run": self.run_ids}).assign(
            model=name, version=self.model.version, outcome=self.model.outcome
        )
        metric_values = (
            concatenate_columns(self.metric_values).assign(model=name).astype({"events": "Int64"})
        )
        aggregates = concatenate_columns(self.aggregates).assign(model=name)
        aggregates = aggregates.astype(dict.fromkeys(["n", "missing", "pending"], "int64"))
        with self.store.begin_write() as db:
            # Else another process stored them.
            if metrics.get_last_measured_run_id(db, name) == self.previous_run_id:
                metrics.add_metrics(db, measured_runs, metric_values, aggregates)
