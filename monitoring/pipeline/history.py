"""Cases and predictions, loaded once and then viewed as of any date."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property

import numpy as np
import pandas as pd

from monitoring.domain.cohort import DATE, WINDOW_MONTHS, Cohort, DeployedModel, get_operation_days
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.rows import AVAILABLE_ON, SUPERSEDED_ON
from monitoring.pipeline.reporting_delay import OutcomeHistory, ReceiptHistory
from monitoring.pipeline.run_dates import get_window_start
from monitoring.registry import scoring
from monitoring.store import cases, changes
from monitoring.store.database import Store
from monitoring.store.runs import Run


@dataclass(frozen=True)
class CaseHistory:
    """Every revision in a span of operation dates, and the models' predictions for them."""

    dictionary: Dictionary
    monitor_from: date
    revisions: pd.DataFrame
    models: Mapping[str, DeployedModel] = field(default_factory=dict)

    def build_cohort(
        self,
        as_of: date,
        months: int | None = WINDOW_MONTHS,
        receipts: ReceiptHistory | None = None,
    ) -> Cohort:
        """Return the cohort as of `as_of`, with a window of `months` (all if None).

        Without `receipts`, every outcome is taken to be completely reported.
        """
        rows = self._get_current_rows(as_of)
        if months and len(rows):
            start_date = get_window_start(self.dictionary, self._days[rows[-1]].item(), months)
            rows = rows[rows.searchsorted(self._days.searchsorted(np.datetime64(start_date))) :]
        # With no corrections the rows are consecutive, and a slice copies nothing.
        is_contiguous = len(rows) and rows[-1] - rows[0] == len(rows) - 1
        row_selector = slice(rows[0], rows[-1] + 1) if is_contiguous else rows
        cohort = self._all_revisions.select_rows(row_selector, as_of)
        return receipts.add_completeness(cohort, self._outcome_history) if receipts else cohort

    @cached_property
    def _all_revisions(self) -> Cohort:
        return Cohort(date.max, self.monitor_from, self.dictionary, self.revisions, self.models)

    @cached_property
    def _outcome_history(self) -> OutcomeHistory:
        return OutcomeHistory(self.dictionary, self.revisions, self.models)

    @cached_property
    def _days(self) -> np.ndarray:
        return get_operation_days(self.revisions)

    @cached_property
    def _validity_periods(self) -> list[np.ndarray]:
        return [self.revisions[name].to_numpy() for name in (AVAILABLE_ON, SUPERSEDED_ON)]

    def _get_current_rows(self, as_of: date) -> np.ndarray:
        next_day = np.datetime64(as_of + timedelta(days=1))
        operated_rows = slice(self._days.searchsorted(next_day))
        is_available, is_superseded = (
            dates[operated_rows] < next_day.astype(dates.dtype) for dates in self._validity_periods
        )
        return np.flatnonzero(is_available & ~is_superseded)


def load_revisions(store: Store, since: date | None, until: date, last_batch: int) -> pd.DataFrame:
    dictionary = store.workspace.dictionary
    with store.begin_read() as db:
        return cases.load_revisions(db, dictionary, since=since, until=until, last_batch=last_batch)


def slice_revisions(revisions: pd.DataFrame, since: date | None, until: date) -> pd.DataFrame:
    start = _find_first_row(revisions, since) if since else 0
    stop = _find_first_row(revisions, until + timedelta(days=1))
    return revisions.iloc[start:stop].reset_index(drop=True)


def load_run_cohort(store: Store, run: Run, months: int | None = WINDOW_MONTHS) -> Cohort:
    """Load the cohort that `run` assessed. If `months` is None, include all earlier cases."""
    dictionary, since = store.workspace.dictionary, None
    with store.begin_read() as db:
        receipts = ReceiptHistory.from_database(db, run)
        if months:
            newest_case_date = changes.get_latest_operation_date(db, run.as_of, run.last_batch)
            since = get_window_start(dictionary, newest_case_date, months)
    revisions = load_revisions(store, since, run.as_of, run.last_batch)
    models = scoring.load_deployed_models(store, revisions, run.as_of, run.last_model_event)
    return CaseHistory(dictionary, run.monitor_from, revisions, models).build_cohort(
        run.as_of, months, receipts
    )


def _find_first_row(revisions: pd.DataFrame, day: date) -> int:
    return int(revisions[DATE].to_numpy().searchsorted(np.datetime64(day)))
