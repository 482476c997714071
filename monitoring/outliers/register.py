"""The register: each review's outliers, with their stages and history."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date

import pandas as pd

from monitoring.documents.formatters import format_date
from monitoring.domain.errors import InputError
from monitoring.domain.settings.outliers import ReviewStage
from monitoring.store import configurations, outliers
from monitoring.store.outliers import Analysis, Review, ReviewEvent
from monitoring.store.schema.outliers import ReviewResult
from monitoring.store.tables import Db

REGISTER_COLUMNS = (
    *("review", "state", "outcome", "from", "to", "hospital", "first_result", "result"),
    *("stage", "owner", "due", "overdue"),
)


@dataclass(frozen=True)
class RegisterEntry:
    """One hospital in one review."""

    review: Review
    hospital: str
    result: ReviewResult  # in the latest analysis
    history: list[tuple[ReviewEvent, ReviewResult]]  # oldest first, with the result at the time

    @property
    def last_event(self) -> ReviewEvent:
        return self.history[-1][0]

    @property
    def stage(self) -> ReviewStage:
        return self.last_event.stage

    @property
    def first_result(self) -> ReviewResult:
        return self.history[0][1]

    @property
    def is_pending(self) -> bool:
        return not (self.stage.is_final or self.review.closure)

    @property
    def is_notified(self) -> bool:
        """Whether the hospital has been notified, and so may see this entry."""
        return any(event.stage == ReviewStage.DATA_CHECK for event, _ in self.history)

    @property
    def owner(self) -> str:
        return self.review.policy.stages[self.stage].owner if self.is_pending else ""

    @property
    def due(self) -> date | None:
        return self.last_event.due if self.is_pending else None

    @property
    def is_overdue(self) -> bool:
        return bool(self.due and self.due < date.today())


@dataclass(frozen=True)
class ReviewRecord:
    """A review, with its latest analysis and its entries by hospital code."""

    review: Review
    analysis: Analysis
    entries: dict[str, RegisterEntry]
    current_codes: dict[str, str]  # by former hospital code, as of `analysis`

    @property
    def period_label(self) -> str:
        return f"{format_date(self.review.first_day)} to {format_date(self.review.last_day)}"

    @property
    def pending_hospitals(self) -> list[str]:
        return [code for code, entry in self.entries.items() if entry.is_pending]

    def get_hospital_name(self, code: str) -> str:
        return self.analysis.results.loc[code, "name"]

    def find_entry(self, hospital: str) -> RegisterEntry | None:
        """Return the entry of `hospital`, which may be a former code."""
        return self.entries.get(self.current_codes.get(hospital, hospital))

    def require_entry(self, hospital: str) -> RegisterEntry:
        if (entry := self.find_entry(hospital)) is None:
            raise InputError(
                f"review {self.review.id} has no outlier {hospital!r}: "
                "see `riskwatch outliers list`"
            )
        return entry


def load_record(db: Db, review: Review) -> ReviewRecord:
    analysis, histories = outliers.load_analysis(db, review.id), defaultdict(list)
    current_codes = configurations.get_current_codes(db, analysis.context.last_batch)
    for event, result in outliers.list_events(db, review.id):
        histories[current_codes.get(event.hospital, event.hospital)].append((event, result))
    entries = {
        code: RegisterEntry(review, code, analysis.get_result(code), history)
        for code, history in sorted(histories.items())
    }
    return ReviewRecord(review, analysis, entries, current_codes)


def list_records(db: Db) -> list[ReviewRecord]:
    return [load_record(db, review) for review in outliers.list_reviews(db)]


def require_record(db: Db, review_id: int) -> ReviewRecord:
    for review in outliers.list_reviews(db):
        if review.id == review_id:
            return load_record(db, review)
    raise InputError(f"there is no review {review_id}: see `riskwatch outliers list`")


def build_register_table(records: list[ReviewRecord]) -> pd.DataFrame:
    """Return REGISTER_COLUMNS. A review with no outlier has one row, with no hospital."""
    rows = []
    for record in records:
        review = record.review
        entry_rows = [
            [
                *(code, entry.first_result.value, entry.result.value, entry.stage.value),
                *(entry.owner, str(entry.due or ""), entry.is_overdue),
            ]
            for code, entry in record.entries.items()
        ]
        dates = str(review.first_day), str(review.last_day)
        rows += [
            [review.id, review.state, review.outcome, *dates, *entry_row]
            for entry_row in entry_rows or [[*[""] * 6, False]]
        ]
    return pd.DataFrame(rows, columns=REGISTER_COLUMNS)
