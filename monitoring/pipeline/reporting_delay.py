"""Estimates how complete each case's outcome is in a run, from the stored revisions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from monitoring.domain.cohort import DATE, QUARANTINED, Cohort, DeployedModel
from monitoring.domain.dictionary import Dictionary, Outcome
from monitoring.domain.reporting_delay import (
    OutcomeRevisions,
    Snapshot,
    compute_ages,
    measure_completeness,
)
from monitoring.domain.rows import AVAILABLE_ON, SUPERSEDED_ON
from monitoring.store import receipts
from monitoring.store.runs import Run
from monitoring.store.tables import Db


class OutcomeHistory:
    """The inputs that the runs of a replay share. `models` has predictions for `revisions`."""

    def __init__(
        self, dictionary: Dictionary, revisions: pd.DataFrame, models: Mapping[str, DeployedModel]
    ) -> None:
        available_on = revisions[AVAILABLE_ON].to_numpy().astype("datetime64[D]")
        self.receipt_dates = np.unique(np.append(available_on, np.datetime64(date.min)))
        # The benchmark sorts last, so that its predictions are used.
        sorted_models = sorted(models.values(), key=lambda model: model.benchmark)
        self.revisions_by_outcome = {
            name: _select_outcome_revisions(revisions, dictionary.outcomes[name], model)
            for name, model in {model.outcome: model for model in sorted_models}.items()
        }


@dataclass(frozen=True)
class ReceiptHistory:
    """When a run's data arrived."""

    snapshot_dates: Sequence[date]
    newest_operation_date: date  # after the as-of date if the run catches up on stored history

    @classmethod
    def from_database(cls, db: Db, run: Run) -> ReceiptHistory:
        return cls(
            receipts.list_snapshot_dates(db, run),
            receipts.get_newest_operation_date(db, run.last_batch),
        )

    def add_completeness(self, cohort: Cohort, history: OutcomeHistory) -> Cohort:
        """Return `cohort` with its `completeness`."""
        receipt_dates = history.receipt_dates

        def build_snapshot(as_of: date) -> Snapshot:
            index = receipt_dates.searchsorted(np.datetime64(as_of), "right") - 1
            return Snapshot(as_of, receipt_dates[index].item())

        snapshots = [build_snapshot(as_of) for as_of in self.snapshot_dates]
        current = build_snapshot(cohort.as_of)
        received_on = np.full(
            len(cohort.day), max(current.received_on, self.newest_operation_date), "datetime64[D]"
        )
        if snapshots and cohort.as_of < self.newest_operation_date:
            # A run that catches up sees monitored cases without the corrections received since.
            received_on[cohort.day <= np.datetime64(snapshots[-1].as_of)] = snapshots[
                -1
            ].received_on
        completeness = {}
        for name, outcome_revisions in history.revisions_by_outcome.items():
            outcome = cohort.dictionary.outcomes[name]
            by_age = measure_completeness(
                outcome_revisions,
                snapshots,
                current,
                outcome.follow_up_days,
            )
            completeness[name] = by_age[
                compute_ages(cohort.day, received_on, outcome.follow_up_days)
            ]
        return cohort.with_completeness(completeness)


def _select_outcome_revisions(
    revisions: pd.DataFrame, outcome: Outcome, model: DeployedModel
) -> OutcomeRevisions:
    value = revisions[outcome.field].to_numpy(np.float64)
    is_usable = ~np.isnan(value + model.risk) & ~revisions[QUARANTINED].to_numpy()
    if outcome.eligible:
        is_usable &= revisions[outcome.eligible].to_numpy() != 0
    day, available_on, superseded_on = (
        revisions[name].to_numpy()[is_usable] for name in (DATE, AVAILABLE_ON, SUPERSEDED_ON)
    )
    return OutcomeRevisions(
        day.astype("datetime64[D]"),
        available_on,
        superseded_on,
        value[is_usable],
        model.risk[is_usable],
    )
