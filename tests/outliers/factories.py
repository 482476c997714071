"""A registry with one outlier of each kind, and helpers that take them through a review."""

from datetime import date

import numpy as np
import pandas as pd

from monitoring.domain.settings.outliers import ReviewStage
from monitoring.domain.workspace import Workspace
from monitoring.intake import decisions
from monitoring.outliers import register
from monitoring.outliers.workflow import StageCompletion
from monitoring.pipeline import outlier_review
from monitoring.pipeline.runner import run_pipeline
from monitoring.store import cases as stored_cases
from monitoring.store.database import Store
from tests.pipeline.factories import create_workspace
from tests.reports.factories import run_monitoring
from tests.web.factories import LEAD_HOSPITAL, LEAD_HOSPITAL_NAME

MISCODED, HIGH, LOW, ABSENT, SMALL = LEAD_HOSPITAL, "ZEBRA", "LOW", "ABSENT", "SMALL"
START, END, AS_OF = date(2017, 1, 1), date(2017, 12, 31), date(2018, 3, 31)
OUTLIER_CODES = sorted([MISCODED, HIGH, LOW, ABSENT])


def generate_cases():
    """Return 2016 to March 2018, with exact death counts in every 50 cases of a hospital.

    `died` is as first submitted. `true_died` lacks MISCODED's excess in 2017.
    """
    rng = np.random.default_rng(0)
    deaths_per_50 = {MISCODED: 5, HIGH: 10, LOW: 2, ABSENT: 5, SMALL: 5} | dict.fromkeys(
        "ABCDEF", 5
    )
    days = pd.date_range("2016-01-01", AS_OF).strftime("%Y-%m-%d").to_numpy()
    tables = []
    for code, death_count in deaths_per_50.items():
        hospital_days = days[::30] if code == SMALL else days
        rank = np.arange(len(hospital_days)) * 21 % 50
        is_miscoded = (code == MISCODED) & (hospital_days >= "2017") & (hospital_days < "2018")
        table = pd.DataFrame(
            {
                "site": code,
                "day": hospital_days,
                "died": (rank < death_count + 5 * is_miscoded).astype(int),
                "true_died": (rank < death_count).astype(int),
            }
        )
        tables.append(table[~((code == ABSENT) & (table["day"] >= "2017-08"))])
    cases = pd.concat(tables, ignore_index=True)
    return cases.assign(
        op=[f"op{index}" for index in cases.index],
        age=rng.normal(67, 10, len(cases)).round(1),
        risk=rng.uniform(0.09, 0.11, len(cases)).round(4),
    )


def get_corrections():
    cases = generate_cases().query("died != true_died")
    return cases.assign(died=cases.pop("true_died"))


def build_audit(directory):
    settings = {
        "monitor_from": date(2018, 3, 1),
        "simulated": True,
        "hospitals": {MISCODED: {"name": LEAD_HOSPITAL_NAME}},
    }
    store = Store(Workspace.open(create_workspace(directory, **settings)))
    run_monitoring(store, generate_cases().drop(columns="true_died"), AS_OF)
    return store


def open_review(store, start=START, end=END):
    return outlier_review.open_review(store, start, end, None, "olive")


def load_record(store, review_id=1):
    with store.begin_read() as db:
        return register.require_record(db, review_id)


def complete_stage(store, code, review_id=1, note="Done.", **options):
    completion = StageCompletion("olive", note, **options)
    return outlier_review.advance_outlier(store, review_id, code, completion)


def advance_to_decision(store, code, review_id=1):
    while load_record(store, review_id).entries[code].stage != ReviewStage.DECISION:
        complete_stage(store, code, review_id)


def decide_outliers(store, codes, review_id=1, decision=ReviewStage.CONFIRMED):
    for code in codes:
        advance_to_decision(store, code, review_id)
        complete_stage(store, code, review_id, decision=decision, checked_against="Death register")


def confirm_held_rows(store):
    with store.begin_read() as db:
        batch_ids = list(stored_cases.get_held_line_numbers(db))
    for batch_id in batch_ids:
        decisions.confirm_held_rows(store, batch_id, AS_OF, "olive")


def apply_corrections(store, corrections):
    run_monitoring(store, corrections, AS_OF)
    confirm_held_rows(store)
    run_pipeline(store, AS_OF, live=False, reports=False)
