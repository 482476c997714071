"""A test workspace with helpers to submit files and query the stored cases."""

import csv
import io
import tomllib
from collections import Counter
from datetime import date
from itertools import count

import pandas as pd
import sqlalchemy as sa

from monitoring.domain.batch_results import VOID_REASON
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.settings import Settings
from monitoring.domain.workspace import Workspace
from monitoring.intake.submissions import submit_file
from monitoring.store import batches, case_export, cases, runs
from monitoring.store.database import Store
from monitoring.store.schema.cases import revision_rows

RECEIVED_ON = date(2020, 6, 1)
HEADER = ["op", "site", "day", "age", "height", "urgency", "risk", "died"]
DICTIONARY_TOML = """
name = "Test registry"
hospital = "site"
date = "day"
operation_id = "op"
outcomes.death.field = "died"
exclusions."Under 18" = "age < 18"

[fields]
died = { type = "boolean", phase = "post" }
risk = { type = "risk" }
age = { type = "number", min = 0, max = 110, unit = "years" }
surname = { type = "identifier" }

[fields.height]
type = "number"
unit = "cm"
min = 100
max = 250
conversions = [{ unit = "m", low = 1, high = 2.5, factor = 100 }]

[fields.urgency]
type = "category"
levels = { Elective = ["1"], Urgent = ["2"], "Émergence" = ["3"] }
"""


def make_dictionary(fields=None, **overrides):
    content = tomllib.loads(DICTIONARY_TOML) | overrides
    content["fields"] |= fields or {}
    return Dictionary.from_dict(content, "the dictionary")


def make_case(op, **overrides):
    default_values = [op, "A", "2019-03-15", 70, 172.5, "Elective", 0.027, 0]
    return dict(zip(HEADER, default_values, strict=True)) | overrides


def format_csv(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **({"lineterminator": "\n"} | dialect))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


class IntakeHarness:
    def __init__(self, directory, data_dictionary=None, **intake_settings):
        settings = Settings.from_dict(
            {"intake": {"settle_seconds": 0, **intake_settings}}, "the settings"
        )
        self.directory = directory
        self.workspace = Workspace.create(
            directory / "workspace", settings, data_dictionary or make_dictionary()
        )
        self.store = Store(self.workspace)
        self._file_counter = count(1)

    def replace_dictionary(self, data_dictionary):
        data_dictionary.write_file(self.workspace.root / "dictionary.toml", "")
        self._reopen_workspace()

    def replace_settings(self, **overrides):
        content = self.workspace.settings.model_dump(exclude_defaults=True) | overrides
        settings = Settings.from_dict(content, "the settings")
        settings.write_file(self.workspace.root / "riskwatch.toml", "")
        self._reopen_workspace()

    def _reopen_workspace(self):
        self.store.engine.dispose()
        self.workspace = Workspace.open(self.workspace.root)
        self.store = Store(self.workspace)

    def write_file(self, content):
        path = self.directory / f"file-{next(self._file_counter)}.csv"
        content = format_csv(content) if isinstance(content, list) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def submit_content(self, content, received_on=RECEIVED_ON, **options):
        return submit_file(self.store, self.write_file(content), received_on, **options)

    def export_cases(self, as_of=None) -> pd.DataFrame:
        with self.store.begin_read() as db:
            return case_export.export_cases(db, self.workspace.dictionary, as_of)

    def export_sorted_cases(self):
        return self.export_cases().sort_values("op", ignore_index=True)

    def get_values(self, column, as_of=None):
        """Return `column` keyed by operation id, with None for a missing value."""
        values = self.export_cases(as_of).set_index("op")[column].astype(object)
        return values.where(values.notna(), None).to_dict()

    def get_issues(self, receipt):
        with self.store.begin_read() as db:
            return batches.list_validation_issues(db, receipt.batch)

    def get_issue_locations(self, receipt, action):
        return [(r.column, list(r.rows)) for r in self.get_issues(receipt) if r.action == action]

    def count_states(self):
        """Return the number of current cases by state or, if excluded, by reason."""
        query = sa.select(revision_rows.c["state", "reason"]).where(*cases.build_current_filters())
        with self.store.begin_read() as db:
            rows = db.execute(query).all()
        return Counter(reason or state for state, reason in rows if reason != VOID_REASON)

    def record_run(self, as_of):
        with self.store.begin_write() as db:
            run_id, cut_off = len(runs.list_runs(db)) + 1, batches.get_last_batch_id(db)
            runs.add_run(
                db, runs.Run(run_id, as_of, date(2019, 1, 1), cut_off, 0, True, {}, "test")
            )

    def read_workspace_bytes(self):
        return b"".join(p.read_bytes() for p in self.workspace.root.rglob("*") if p.is_file())
