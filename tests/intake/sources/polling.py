"""Helpers to poll a test workspace's sources."""

import os

from monitoring.pipeline import ingest
from monitoring.store import alerts
from tests.intake.harness import format_csv


def configure_source(registry, **options):
    registry.replace_settings(sources={"feed": options})


def poll_sources(registry, **options):
    names = registry.workspace.settings.sources
    return ingest.ingest_inbox(registry.store, None, source_names=names, **options)


def list_open_incidents(registry):
    with registry.store.begin_read() as db:
        return alerts.list_incidents(db, open_only=True)


def get_failure_summary(registry):
    """Return the summary of the only open incident, which must be a source's system alarm."""
    (incident,) = list_open_incidents(registry)
    assert (incident.cause, incident.kind) == ("system", "unreachable-source")
    assert incident.alarmed
    return incident.summary


def write_cases(path, cases, mtime):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(format_csv(cases))
    os.utime(path, (mtime, mtime))
