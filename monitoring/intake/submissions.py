"""Ingests files into the store, one transaction each, so a bad file blocks no other."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

from monitoring.domain.batch_results import BatchResult, BatchState, IssueAction, ValidationIssue
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.errors import InputError, Refusal
from monitoring.domain.expectations import SuiteResult
from monitoring.domain.files import hash_file
from monitoring.domain.progress import ProgressCallback, ignore_progress
from monitoring.domain.rows import INVALID_COLUMNS, count_rows
from monitoring.intake import summaries
from monitoring.intake.attempts import MAX_CRASHES, MIN_SUSPECT_CELLS, AttemptLog
from monitoring.intake.matching import revision_planner
from monitoring.intake.matching.hospital_codes import resolve_hospital_codes
from monitoring.intake.readers.file_reader import Table, check_file, make_read_error, read_table
from monitoring.intake.readers.limits import make_memory_error, release_unused_memory
from monitoring.intake.restatement import apply_configuration
from monitoring.intake.validation.cleaning import clean_tables
from monitoring.intake.validation.expectations import load_great_expectations
from monitoring.intake.validation.keys import list_hospitals, parse_codes
from monitoring.intake.validation.parsed_batch import ParsedBatch
from monitoring.intake.validation.suite import Suite
from monitoring.store import batches, cases, suite_results
from monitoring.store.database import Store
from monitoring.store.tables import Db

__all__ = ["BatchResult", "submit_file", "submit_files"]

VALIDATION_GROUP_ROWS = 100_000  # files are validated together until they total this many rows
MIN_QUARANTINED_TO_REJECT = 10  # rows
LARGE_FILE_BYTES = 20_000_000


@dataclass
class _SubmittedFile:
    path: Path
    name: str
    digest: str = ""
    crash_count: int = 0  # of earlier processes that were ingesting it
    table: Table | None = None
    result: ParsedBatch | Refusal | None = None  # None until cleaned, and for a repeat
    is_out_of_memory: bool = False

    def reject_for_memory(self) -> None:
        self.table = None
        self.result = make_memory_error(self.name)
        self.is_out_of_memory = True


def submit_file(
    store: Store,
    path: Path,
    received_on: date,
    *,
    table: Table | None = None,
    hospital: str | None = None,
    actor: str = "operator",
    name: str | None = None,
) -> BatchResult:
    """Ingest one file. If `hospital` is given, reject a file with rows for any other.

    Pass `table` if the file has already been read, and `name` if `path` is a temporary copy.
    """
    with closing(_FileIngester(store, received_on, actor, hospital)) as ingester:
        file = ingester.open_file(path, name)
        ingester.read_file(file, table)
        return next(ingester.ingest_files([file]))


def submit_files(
    store: Store,
    paths: Sequence[Path],
    received_on: date,
    *,
    tables: Sequence[Table] | None = None,
    actor: str = "operator",
    progress: ProgressCallback = ignore_progress,
) -> list[BatchResult]:
    """Ingest `paths` in order, so that a later file corrects an earlier one."""
    batch_results: list[BatchResult] = []
    group: list[_SubmittedFile] = []
    with closing(_FileIngester(store, received_on, actor, None)) as ingester:
        for index, path in enumerate(progress(paths, "Reading files")):
            file = ingester.open_file(path)
            if file.crash_count:  # ingest it alone, so that another crash is its own
                batch_results += ingester.ingest_files(group)
                group = []
            ingester.read_file(file, tables[index] if tables else None)
            group.append(file)
            row_count = sum(len(member.table.lines) for member in group if member.table)
            if file.crash_count or row_count >= VALIDATION_GROUP_ROWS:
                batch_results += ingester.ingest_files(group)
                group = []
        return [*batch_results, *ingester.ingest_files(group)]


def hash_reading_rules(dictionary: Dictionary) -> str:
    """Return a digest of `dictionary` without the settings that only affect analysis.

    Batches store it, and a file sent again under the same digest is a repeat.
    """
    analysis_settings: dict[str, Any] = {
        "surgeon": True,
        "indicators": True,
        "groups": True,
        "outcomes": {"__all__": {"complications", "better"}},
    }
    content = dictionary.model_dump_json(exclude=analysis_settings)
    return hashlib.sha256(content.encode()).hexdigest()


class _FileIngester:
    def __init__(self, store: Store, received_on: date, actor: str, sender: str | None) -> None:
        self.store, self.received_on, self.actor, self.sender = store, received_on, actor, sender
        self.workspace = store.workspace
        self.dictionary = store.workspace.dictionary
        self.settings = store.workspace.settings.intake
        self.dictionary_digest = hash_reading_rules(self.dictionary)
        self.suite = Suite(self.dictionary, received_on)
        self.attempts = AttemptLog(self.workspace)

    def close(self) -> None:
        self.attempts.finish_all_attempts()

    def open_file(self, path: Path, name: str | None = None) -> _SubmittedFile:
        file = _SubmittedFile(path, _replace_unprintable(name or path.name))
        try:
            check_file(path, file.name, self.settings.limits)
            file.digest = hash_file(path)
        except (Refusal, OSError) as error:
            file.result = error if isinstance(error, Refusal) else make_read_error(file.name, error)
        else:
            file.crash_count = self.attempts.count_crashes(file.digest)
        return file

    def read_file(self, file: _SubmittedFile, table: Table | None) -> None:
        """Set `file.table`, or `file.result` if it is unreadable. A repeat is not read."""
        if file.result:
            return
        self.attempts.start_attempt(file.digest)
        self._read_table(file, table)
        if not file.table or file.table.cell_count < MIN_SUSPECT_CELLS:
            self.attempts.finish_attempt(file.digest)

    def _read_table(self, file: _SubmittedFile, table: Table | None) -> None:
        # Outside the try block: a database error must not reject the file.
        with self.store.begin_read() as db:
            if self._find_repeat(db, file):
                return
        if file.crash_count >= MAX_CRASHES:
            file.reject_for_memory()
            return
        if file.path.stat().st_size > LARGE_FILE_BYTES:
            load_great_expectations()  # an import that runs out of memory cannot be repeated
        try:
            file.table = table or read_table(
                file.path,
                limits=self.settings.limits,
                encoding=self.dictionary.encoding,
                name=file.name,
            )
            if not len(file.table.lines):
                raise InputError(f"{file.name} has a header and no cases: export it again")
        except Refusal as refusal:
            # A copy, because the traceback would keep the partly read file in memory.
            file.result = InputError(str(refusal))

    def ingest_files(self, files: Sequence[_SubmittedFile]) -> Iterator[BatchResult]:
        if files:
            apply_configuration(self.store, self.received_on)
        self._clean_files([file for file in files if file.table and not file.result])
        for file in files:
            batch_result = None
            with suppress(MemoryError):
                batch_result = self._commit_file(file)
            if batch_result is None:
                file.reject_for_memory()
                batch_result = self._commit_file(file)
            file.table = file.result = None
            self.attempts.finish_attempt(file.digest)
            yield batch_result

    def _clean_files(self, files: Sequence[_SubmittedFile]) -> None:
        """Set the result of each of `files`. If memory runs out, reject the largest and retry."""
        if not files:
            return
        largest_file = max(files, key=lambda file: file.table.cell_count if file.table else 0)
        with suppress(MemoryError):
            results = clean_tables(
                map(self._detach_table, files),
                self.dictionary,
                self.workspace.secret_key,
                self.received_on,
                self.sender,
            )
            for file, result in zip(files, results, strict=True):
                file.result = result
            return
        largest_file.reject_for_memory()
        for file in files:
            self.read_file(file, None)
        self._clean_files([file for file in files if file.table and not file.result])

    def _detach_table(self, file: _SubmittedFile) -> Table:
        """Return the table of `file`, which keeps only what a rejection needs, to save memory."""
        table = file.table
        assert table is not None
        file.table = self._select_hospital_column(table)
        return table

    def _commit_file(self, file: _SubmittedFile) -> BatchResult:
        with self.store.begin_write() as db:
            return self._find_repeat(db, file) or self._store_file(db, file)

    def _select_hospital_column(self, table: Table) -> Table:
        """Return `table` with only its hospital column, if it has exactly one."""
        field = self.dictionary.fields.get(self.dictionary.hospital)
        with suppress(Refusal):
            header = table.require_header(
                self.dictionary.hospital, *(field.headers if field else ())
            )
            return replace(table, columns={header: table.get_column(header)})
        return replace(table, columns={})

    def _find_repeat(self, db: Db, file: _SubmittedFile) -> BatchResult | None:
        """Return a repeat result if `file` was fully ingested under the same dictionary."""
        for previous in batches.find_batches_by_digest(db, file.digest, self.dictionary_digest):
            is_same_sender = self.sender is None or previous.hospitals == [self.sender]
            if (
                is_same_sender
                and previous.state != BatchState.REJECTED
                and not previous.counts["unmatched"]
            ):
                return self._build_repeat_result(file, previous)
        return None

    def _build_repeat_result(self, file: _SubmittedFile, previous: BatchResult) -> BatchResult:
        summary = f"{file.name}: {summaries.format_repeat_summary(previous)}"
        return replace(
            previous, name=file.name, state=BatchState.REPEAT, summary=summary, counts={}
        )

    def _store_file(self, db: Db, file: _SubmittedFile) -> BatchResult:
        parsed_batch = file.result
        if not isinstance(parsed_batch, ParsedBatch):
            return self._reject_file(db, file, str(parsed_batch))
        assert file.table is not None
        invalid_count = int((parsed_batch.rows[INVALID_COLUMNS] != "").sum())
        if (
            invalid_count >= MIN_QUARANTINED_TO_REJECT
            and invalid_count > self.settings.reject_above * count_rows(parsed_batch.rows)
        ):
            quarantine_issues = [
                r for r in parsed_batch.issues if r.action == IssueAction.QUARANTINED
            ]
            reason = summaries.format_rejection_reason(
                invalid_count, count_rows(parsed_batch.rows), quarantine_issues
            )
            return self._reject_file(db, file, reason, quarantine_issues)
        prior_batches = [
            r
            for r in batches.find_batches_by_digest(db, file.digest)
            if r.state != BatchState.REJECTED
        ]
        plan = revision_planner.plan_revisions(
            db, self.workspace, parsed_batch, self.received_on, [r.batch for r in prior_batches]
        )
        row_count = len(file.table.lines)
        if row_count >= VALIDATION_GROUP_ROWS:
            release_unused_memory()
        blanked_count = sum(
            len(r.rows) for r in parsed_batch.issues if r.action == IssueAction.BLANKED
        )
        counts = {
            "rows": row_count,
            "repeated": row_count - count_rows(parsed_batch.rows),
            "blanked": blanked_count,
        }
        counts |= plan.counts
        if prior_batches and counts["unmatched"] and not count_rows(plan.rows):
            return self._build_repeat_result(file, prior_batches[-1])
        is_clean = not counts["quarantined"] and not counts["unmatched"]
        state = BatchState.ACCEPTED if is_clean else BatchState.QUARANTINED
        summary = summaries.format_accepted_summary(counts, parsed_batch.issues)
        batch_result = self._build_result(
            db, file, state, summary, list_hospitals(parsed_batch.rows), counts
        )
        first_revision = batches.add_batch(
            db,
            batch_result,
            parsed_batch.issues,
            revision_count=count_rows(plan.rows),
            digest=file.digest,
            dictionary_digest=self.dictionary_digest,
        )
        self._store_suite_result(db, batch_result.batch, parsed_batch)
        revision_planner.store_plan(db, self.dictionary, plan, batch_result.batch, first_revision)
        return batch_result

    def _reject_file(
        self, db: Db, file: _SubmittedFile, reason: str, issues: Sequence[ValidationIssue] = ()
    ) -> BatchResult:
        if reason.startswith(f"{file.name} "):
            reason = f"the file{reason.removeprefix(file.name)}"
        counts = {"out_of_memory": 1} if file.is_out_of_memory else {}
        hospitals = [self.sender] if self.sender else self._infer_senders(db, file.table)
        batch_result = self._build_result(
            db, file, BatchState.REJECTED, f"rejected: {reason}", hospitals, counts
        )
        for previous in batches.find_batches_by_digest(db, file.digest, self.dictionary_digest):
            # Senders are inferred from the existing hospitals, which may have grown since.
            senders = hospitals if self.sender else previous.hospitals
            retry_result = replace(batch_result, batch=previous.batch, received=previous.received)
            if replace(retry_result, hospitals=senders) == previous:
                return previous
        rule, _, remedy = reason.rpartition(": ") if not issues else (reason, "", "")
        all_issues = [
            ValidationIssue(IssueAction.REJECTED, "", rule or reason, remedy if rule else ""),
            *issues,
        ]
        batches.add_batch(
            db,
            batch_result,
            all_issues,
            digest=file.digest,
            dictionary_digest=self.dictionary_digest,
        )
        if isinstance(file.result, ParsedBatch):
            self._store_suite_result(db, batch_result.batch, file.result)
        return batch_result

    def _store_suite_result(self, db: Db, batch_id: int, parsed_batch: ParsedBatch) -> None:
        suite_result = SuiteResult(
            self.suite.expectations, self.suite.parameters, parsed_batch.expectation_results
        )
        suite_results.add_suite_result(db, batch_id, suite_result)

    def _infer_senders(self, db: Db, table: Table | None) -> list[str]:
        """Return the existing hospitals in a rejected file. Its other codes are untrusted."""
        if not table or not (table := self._select_hospital_column(table)).columns:
            return []
        (header,) = table.columns
        existing_codes = {*cases.list_hospital_codes(db), *self.workspace.settings.hospitals}
        codes = list(filter(None, parse_codes(table, header).values))
        return sorted(existing_codes.intersection(resolve_hospital_codes(codes, existing_codes)))

    def _build_result(
        self,
        db: Db,
        file: _SubmittedFile,
        state: BatchState,
        description: str,
        hospitals: list[str],
        counts: dict[str, int],
    ) -> BatchResult:
        batch_id, name = batches.get_last_batch_id(db) + 1, file.name
        summary = f"{name}: {description}"
        return BatchResult(
            batch_id, name, state, self.received_on, self.actor, summary, hospitals, counts
        )


def _replace_unprintable(name: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in name)
