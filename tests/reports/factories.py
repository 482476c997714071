"""A small audit with hostile hospital names and known faults, run through the pipeline."""

import html
import re
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from monitoring.domain.progress import ignore_progress
from monitoring.domain.workspace import Workspace
from monitoring.pipeline.history import load_run_cohort
from monitoring.pipeline.runner import run_pipeline
from monitoring.reports import editions
from monitoring.reports.paths import get_hospital_stem
from monitoring.store import runs
from monitoring.store.database import Store
from tests.pipeline.factories import create_workspace, make_history

HIGH_MORTALITY_CODE = '<img src=x onerror="alert(1)">'
FORMULA_CODE = "=SUM(A1:A9)"
PATH_TRAVERSAL_CODE = "../../up"
TYPST_MARKUP_CODE, LOW_VOLUME_CODE = '#panic("x") *bold* $x$', "Tiny Infirmary"
HOSPITAL_CODES = (
    HIGH_MORTALITY_CODE,
    FORMULA_CODE,
    PATH_TRAVERSAL_CODE,
    TYPST_MARKUP_CODE,
    LOW_VOLUME_CODE,
)
DECEMBER_END, FEBRUARY_END = date(2017, 12, 31), date(2018, 2, 28)


@dataclass
class PublishedAudit:
    store: Store
    cases: pd.DataFrame  # as first submitted
    first_edition: Path
    second_edition: Path

    def get_page_path(self, code, edition=None):
        return (edition or self.first_edition) / get_hospital_stem(code).with_suffix(".html")

    def read_table(self, code, name, edition=None):
        page_path = self.get_page_path(code, edition)
        return pd.read_csv(page_path.with_name(f"{page_path.stem}-{name}.csv"))


def generate_cases():
    """Generate cases with three known anomalies.

    HIGH_MORTALITY_CODE has excess deaths from 2017, PATH_TRAVERSAL_CODE has no cases in February
    2017, and FORMULA_CODE has no deaths in March 2017.
    """
    cases = make_history(end="2018-02-28", case_count=6500)
    cases["site"] = cases["site"].map(dict(zip("ABCD", HOSPITAL_CODES, strict=False)))
    cases.loc[2900:6000:140, "site"] = LOW_VOLUME_CODE
    site, month = cases["site"], cases["day"].str[:7]
    is_excess_death = np.random.default_rng(1).random(len(cases)) < 0.15
    cases.loc[(site == HIGH_MORTALITY_CODE) & (month >= "2017") & is_excess_death, "died"] = 1
    cases.loc[(site == FORMULA_CODE) & (month == "2017-03"), "died"] = 0
    return cases[(site != PATH_TRAVERSAL_CODE) | (month != "2017-02")]


def create_store(directory, **settings):
    return Store(Workspace.open(create_workspace(directory, **settings)))


def run_monitoring(store, cases, as_of):
    cases.to_csv(store.workspace.inbox_directory / f"{as_of}.csv", index=False)
    run_pipeline(store, as_of, live=False, reports=False)


def load_latest_run(store, as_of=None):
    with store.begin_read() as db:
        run = runs.get_latest_run(db, as_of)
    return store, run, load_run_cohort(store, run)


def monitor_and_publish(store, cases, as_of):
    run_monitoring(store, cases, as_of)
    return editions.publish_edition(*load_latest_run(store), ignore_progress)


def extract_page_text(page_path):
    """Return the visible text of the HTML file at `page_path`."""
    body = re.sub(r"<(style|script)>.*?</\1>", "", page_path.read_text(), flags=re.S)
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", body)).split())


def read_directory_files(directory):
    return {
        path.relative_to(directory): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }
