"""Extracts the new and changed rows of a SQL query into a Parquet file.

A cursor alone would miss a row that commits after a newer one. Each poll therefore reads an
overlapping window, and drops the rows whose digests earlier polls recorded. A periodic complete
read finds the rows that changed without a recent timestamp, or were deleted.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from itertools import chain
from typing import Any

import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from monitoring.domain.errors import ConfigurationError
from monitoring.intake.readers.limits import check_size
from monitoring.intake.sources.base import FetchedItem, FetchRequest
from monitoring.store.source_checkpoints import Checkpoint
from monitoring.store.source_queries import stream_query

MAX_TIME_ZONE_OFFSET = timedelta(days=1)
UNDATED = "undated"  # sorts after every date, so it is in every window

type TextRow = list[str | None]


def fetch_rows(request: FetchRequest) -> Iterator[FetchedItem]:
    """Yield one extract, unless nothing has changed. An edited query starts from the first row."""
    source, limits = request.source, request.workspace.settings.intake.limits
    key = request.compute_digest((source.query, source.updated_column))
    previous_checkpoint = request.checkpoints.get(key, {})
    tracker = _RowTracker(request, previous_checkpoint)
    extract_number = previous_checkpoint.get("extract_count", 0) + 1
    path = request.output_directory / f"{request.name}-{extract_number:06}.parquet"
    rows_path = request.output_directory / "all-rows.parquet"
    row_count = 0
    cursor = None if tracker.is_complete else tracker.cursor
    with stream_query(source, request.credentials, request.workspace.root, cursor) as result:
        _validate_columns(result.columns, source.updated_column)
        # The metadata keeps a row that reverts to earlier values from being a repeated file.
        schema = pa.schema(
            [(column, pa.string()) for column in result.columns],
            metadata={"extract": f"{request.name} {key} {extract_number}"},
        )
        with ParquetWriter(path, schema) as writer, ParquetWriter(rows_path, schema) as rows_writer:
            for chunk in result.chunks:
                rows = [list(map(_format_value, row)) for row in chunk]
                table = pa.table(list(zip(*rows, strict=True)), schema=schema)
                rows_writer.write_table(table)
                if unseen_indices := tracker.find_unseen_rows(result.columns, rows):
                    row_count += len(unseen_indices)
                    check_size("the query's result", limits, row_count, len(result.columns))
                    writer.write_table(table.take(unseen_indices))
    checkpoint = tracker.build_checkpoint(extract_number if row_count else extract_number - 1)
    if checkpoint != previous_checkpoint:
        yield FetchedItem(
            key,
            path if row_count else None,
            checkpoint,
            rows_path=rows_path if source.hold_deleted else None,
            is_complete=tracker.is_complete,
        )


class _RowTracker:
    """Tracks the cursor, which is the latest day of an update, and the digests of the rows."""

    def __init__(self, request: FetchRequest, checkpoint: Checkpoint) -> None:
        self.request = request
        self.cursor = _parse_day(checkpoint.get("cursor"))
        self.complete_read_on = _parse_day(checkpoint.get("complete_read_on")) or date.min
        is_due = abs(date.today() - self.complete_read_on).days >= request.source.full_read_days
        self.is_complete = is_due or self.cursor is None
        self.previous_digests_by_day: dict[str, list[str]] = checkpoint.get("digests_by_day", {})
        self.previous_digests = set(chain.from_iterable(self.previous_digests_by_day.values()))
        self.digests_by_day: defaultdict[str, set[str]] = defaultdict(set)

    def find_unseen_rows(self, columns: list[str], rows: Sequence[TextRow]) -> list[int]:
        """Record `rows`, and return the indices of those that no earlier poll read."""
        updated_column = self.request.source.updated_column
        updated_index = columns.index(updated_column) if updated_column else None
        unseen_indices = []
        for index, row in enumerate(rows):
            digest = self.request.compute_digest(row)
            day = None if updated_index is None else _parse_day(row[updated_index])
            self.digests_by_day[day.isoformat() if day else UNDATED].add(digest)
            if digest not in self.previous_digests:
                unseen_indices.append(index)
        return unseen_indices

    def build_checkpoint(self, extract_count: int) -> Checkpoint:
        digests_by_day = dict(self.digests_by_day)
        if self.cursor and not self.is_complete:
            overlap = timedelta(days=self.request.source.overlap_days)
            first_day_read = (self.cursor - overlap + MAX_TIME_ZONE_OFFSET).isoformat()
            for day, digests in self.previous_digests_by_day.items():
                if day < first_day_read:
                    digests_by_day[day] = digests_by_day.get(day, set()).union(digests)
        # A mistyped future date as the cursor would hide every later update.
        max_day = (date.today() + MAX_TIME_ZONE_OFFSET).isoformat()
        return {
            "extract_count": extract_count,
            "cursor": max((day for day in digests_by_day if day <= max_day), default=None),
            "complete_read_on": str(date.today() if self.is_complete else self.complete_read_on),
            "digests_by_day": {day: sorted(digests) for day, digests in digests_by_day.items()},
        }


def _validate_columns(columns: list[str], updated_column: str | None) -> None:
    if len(set(columns)) < len(columns):
        raise ConfigurationError("the query returns two columns with one name: rename one")
    if updated_column and updated_column not in columns:
        raise ConfigurationError(
            f"the query returns no column {updated_column}: correct `updated_column`"
        )


def _format_value(value: Any) -> str | None:
    if value is None:
        return None
    return value.hex() if isinstance(value, bytes | memoryview) else str(value)


def _parse_day(text: str | None) -> date | None:
    if text is None:
        return None
    try:
        # Not fromisoformat, which would accept an integer such as 20190315.
        return date(*map(int, text[:10].split("-")))
    except TypeError, ValueError:
        raise ConfigurationError(
            "`updated_column` has a value that is not a date or timestamp: name another column"
        ) from None
