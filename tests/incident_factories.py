"""Factories for workspaces with incidents, created without running any monitor."""

from datetime import date

from monitoring.alerts.incidents import get_next_run_id, record_findings
from monitoring.domain.dictionary import Dictionary, Field, Outcome
from monitoring.domain.findings import (
    NATIONAL_SCOPE,
    Cause,
    Finding,
    FindingKind,
    Scope,
    Severity,
    get_kind_spec,
)
from monitoring.domain.months import get_last_day, get_month
from monitoring.domain.settings import Settings
from monitoring.domain.workspace import Workspace
from monitoring.store import alerts, runs
from monitoring.store.database import Store

DICTIONARY = Dictionary(
    name="test",
    hospital="hospital",
    date="date",
    operation_id="id",
    fields={"death": Field(type="boolean", phase="post")},
    outcomes={"death": Outcome(field="death", events="deaths")},
)
DEFAULT_KIND_BY_CAUSE = {
    Cause.HOSPITAL: FindingKind.WORSE_OUTCOMES,
    Cause.MODEL: FindingKind.CALIBRATION,
    Cause.DATA: FindingKind.UNITS,
    Cause.CASE_MIX: FindingKind.CASE_MIX,
    Cause.SYSTEM: FindingKind.TASK_FAILED,
}


def create_store(directory, **settings):
    return Store(Workspace.create(directory, Settings.from_dict(settings, "test"), DICTIONARY))


def make_finding(cause="hospital", severity="alarm", **overrides):
    cause = Cause(cause)
    defaults = {
        "kind": DEFAULT_KIND_BY_CAUSE[cause],
        "summary": "31 deaths were observed where 16.2 were expected.",
        "hospital": "A" if cause in (Cause.HOSPITAL, Cause.DATA) else "",
        "outcome": "death",
        "model": "euroscore2",
        "subject": "creatinine" if cause == Cause.DATA else "",
        "since": date(2016, 6, 1),
    }
    fields = defaults | overrides
    code = fields.pop("hospital")
    fields.setdefault("scope", Scope.for_hospital(code) if code else NATIONAL_SCOPE)
    if cause in (Cause.HOSPITAL, Cause.MODEL):
        evidence_type = get_kind_spec(fields["kind"]).evidence_type
        fields.setdefault("evidence", evidence_type(observed=31, expected=16.2))
    return Finding(severity=Severity(severity), **fields)


def get_month_end(month_number):
    """Return the last day of month `month_number`, where month 1 is January 2017."""
    return get_last_day(get_month(date(2016, 12, 1)) + month_number)


def record_monthly_run(store, month_number, *findings, live=False):
    with store.begin_write() as db:
        run = runs.Run(
            get_next_run_id(db),
            get_month_end(month_number),
            date(2017, 1, 1),
            0,
            0,
            live,
            {},
            "test",
        )
        runs.add_run(db, run)
        record_findings(db, store.workspace, run, findings)
    return run


def list_incidents(store, **options):
    with store.begin_read() as db:
        return alerts.list_incidents(db, **options)
