"""A small audit, run through the pipeline, in which two hospitals have alarms."""

import re
from dataclasses import dataclass
from datetime import date
from unittest import mock

import numpy as np
import pandas as pd
from argon2 import PasswordHasher
from fastapi import FastAPI
from scipy.special import expit
from starlette.testclient import TestClient

from monitoring.alerts import health
from monitoring.domain.cohort import Cohort
from monitoring.domain.dictionary import Dictionary, Field, Outcome
from monitoring.domain.settings import Settings
from monitoring.domain.workspace import SETTINGS_FILE, Workspace
from monitoring.intake.submissions import submit_file
from monitoring.models import learners
from monitoring.pipeline.history import load_run_cohort
from monitoring.pipeline.runner import run_pipeline
from monitoring.registry import model_versions
from monitoring.registry.model_cards import HeldOutMetrics, ModelDraft
from monitoring.reports import editions
from monitoring.store import alerts
from monitoring.store.case_export import export_cases
from monitoring.store.database import Store
from monitoring.store.users import Role, User
from monitoring.web import accounts
from monitoring.web.app import create_app
from tests import cohorts

# The lead's hospital has a path traversal as its code and HTML markup in its name.
LEAD_HOSPITAL, LEAD_HOSPITAL_NAME = "../A&B", '=1+1 <img src=x onerror="alert(1)"> St Mary\'s'
# Every identifier of the other hospital contains "zebra", so that tests can detect leaks.
OTHER_HOSPITAL, OTHER_HOSPITAL_NAME = "ZEBRA", "Zebra Royal"
PASSWORD = "four unrelated words here"
USERS = {
    "operator": User("olive", Role.OPERATOR),
    "lead": User("lee", Role.LEAD, LEAD_HOSPITAL),
    "on-call": User("oscar", Role.ON_CALL),
}
AS_OF = date(2018, 6, 30)

DICTIONARY = Dictionary(
    name="test",
    hospital="hospital",
    date="date",
    operation_id="id",
    fields={
        "age": Field(type="number", label="Age", unit="years", min=18, max=110, predictor=True),
        "urgent": Field(type="boolean", label="Urgent", predictor=True),
        "weight": Field(type="number", label="Weight", unit="kg"),
        "bypass": Field(type="number", label="Bypass time", min=0, phase="intra", predictor=True),
        "risk": Field(type="risk"),
        "died": Field(type="boolean", label="Died", phase="post"),
        "stay": Field(type="number", label="Stay", phase="post"),
    },
    outcomes={
        "death": Outcome(field="died", label="Death", events="deaths"),
        "stay": Outcome(field="stay", label="Stay", events="days", kind="duration"),
    },
)
SETTINGS = {
    "simulated": True,
    "monitor_from": date(2018, 1, 1),
    "hospitals": {
        LEAD_HOSPITAL: {"name": LEAD_HOSPITAL_NAME},
        OTHER_HOSPITAL: {"name": OTHER_HOSPITAL_NAME},
    },
    "models": {"risk": {"outcome": "death", "kind": "column", "column": "risk", "benchmark": True}},
}


def generate_cases():
    rng = np.random.default_rng(0)
    case_count, days = 12_000, pd.date_range("2017-01-01", AS_OF)
    hospital = rng.choice(
        [LEAD_HOSPITAL, OTHER_HOSPITAL, "C", "D", "E"], case_count, p=[0.1, 0.1, 0.27, 0.27, 0.26]
    )
    day = np.sort(rng.choice(days, case_count))
    age = rng.normal(66, 10, case_count).clip(20, 95).round()
    urgent, bypass = rng.random(case_count) < 0.3, rng.lognormal(4.5, 0.3, case_count).round()
    log_odds = -3.4 + 0.05 * (age - 66) + 0.8 * urgent
    has_fault = np.isin(hospital, [LEAD_HOSPITAL, OTHER_HOSPITAL]) & (
        day >= np.datetime64("2018-01-01")
    )
    died = rng.random(case_count) < expit(log_odds + 0.01 * (bypass - 95) + 1.6 * has_fault)
    return pd.DataFrame(
        {
            "id": np.where(hospital == OTHER_HOSPITAL, "zebra-op-", "=op-")
            + np.arange(case_count).astype(str),
            "hospital": hospital,
            "date": day,
            "age": age,
            "urgent": urgent.astype(int),
            "weight": np.where(
                has_fault & (rng.random(case_count) < 0.8),
                np.nan,
                rng.normal(80, 9, case_count).round(),
            ),
            "bypass": bypass,
            "risk": expit(log_odds).round(4),
            "died": died.astype(int),
            "stay": rng.poisson(6 + 3 * urgent),
        }
    )


def build_audit(directory, publish_reports=True):
    store = Store(Workspace.create(directory, Settings.from_dict(SETTINGS, "test"), DICTIONARY))
    cases = generate_cases()
    for name, rows in {
        "own.csv": cases["hospital"] == LEAD_HOSPITAL,
        "zebra.csv": cases["hospital"] == OTHER_HOSPITAL,
        "rest.csv": ~cases["hospital"].isin([LEAD_HOSPITAL, OTHER_HOSPITAL]),
    }.items():
        submit_cases(store, cases[rows], name)
    submit_cases(
        store,
        cases[cases["hospital"].isin([LEAD_HOSPITAL, OTHER_HOSPITAL])].head(20),
        "both-with-zebra.csv",
    )

    reference_cases = cases[cases["date"] < "2018"].astype({"urgent": float})
    register_model(store, reference_cases, "before", "death", ["age", "urgent"])
    register_model(store, reference_cases, "theatre", "death", ["age", "urgent", "bypass"])
    register_model(store, reference_cases, "stay", "stay", ["age", "urgent"])
    run = run_pipeline(store, AS_OF, live=False, reports=False).runs[-1]
    if publish_reports:
        editions.publish_edition(store, run, load_run_cohort(store, run))
    # A candidate.
    register_model(store, reference_cases, "before", "death", ["age"], effective_date=AS_OF)
    health.report_task_failure(store, "riskwatch_monitor.score")
    add_users(store)
    return store


def add_users(store):
    # Minimal cost parameters, for speed.
    with mock.patch.object(accounts, "HASHER", PasswordHasher(1, 8, 1)):
        for user in USERS.values():
            accounts.add_user(store, user, PASSWORD, "test")


def submit_cases(store, rows, name):
    path = store.workspace.root / name
    rows.to_csv(path, index=False)
    return submit_file(store, path, AS_OF)


def make_submission(hospital=LEAD_HOSPITAL, ids=("n1", "n2", "n3"), **overrides):
    key_columns = {"id": ids, "hospital": hospital, "date": "2018-07-13", "age": 70}
    other_columns = {"urgent": 0, "weight": 80, "bypass": 90, "risk": 0.02, "died": 0, "stay": 6}
    return pd.DataFrame(key_columns | other_columns | overrides)


def upload_files(client, *contents, name="july.csv"):
    """Upload `contents`, which are bytes or data frames, and return the resulting page."""
    files = [
        ("files", (name, item if isinstance(item, bytes) else item.to_csv(index=False).encode()))
        for item in contents
    ]
    return client.get(client.submit_form("/files", files).headers["location"]).text


def register_model(store, cases, name, outcome, variables, effective_date=None):
    dictionary = store.workspace.dictionary
    outcome_definition = dictionary.outcomes[outcome]
    learner = "logistic" if outcome_definition.kind == "binary" else "linear"
    target = cases[outcome_definition.field].to_numpy(float)
    model = learners.fit_model(
        learner, cases, target, variables, dictionary, kind=outcome_definition.kind
    )
    draft = ModelDraft(
        model, learner, HeldOutMetrics(), date(2017, 1, 1), date(2017, 12, 31), len(cases)
    )
    # The dictionary alone decides whether these models can be the benchmark.
    cohort = Cohort(AS_OF, AS_OF, dictionary, cohorts.make_cases(10).head(0))
    with store.begin_write() as db:
        model_versions.register_version(
            db, name, outcome, draft, cohort, effective_date, "test", "For the tests."
        )


@dataclass
class PortalHarness:
    store: Store
    app: FastAPI | None = None

    def __post_init__(self):
        self.app = self.app or create_app(self.store)

    def create_session_client(self, role=None):
        client = PortalClient(self.app, follow_redirects=False)
        if role:
            assert client.sign_in(USERS[role].name).status_code == 303
        return client

    def create_token_client(self, role):
        token = accounts.issue_token(self.store, USERS[role].name, 1, "test")
        return PortalClient(
            self.app, headers={"Authorization": f"Bearer {token}"}, follow_redirects=False
        )

    def update_settings(self, **overrides):
        root = self.store.workspace.root
        Settings.from_dict(SETTINGS | overrides, "test").write_file(root / SETTINGS_FILE, "")
        self.store.workspace = Workspace.open(root)

    def export_cases(self):
        with self.store.begin_read() as db:
            return export_cases(db, DICTIONARY).set_index("id")

    def find_incident(self, kind, hospital=""):
        with self.store.begin_read() as db:
            return next(
                incident
                for incident in alerts.list_incidents(db, hospital=hospital)
                if incident.kind == kind
            )


class PortalClient(TestClient):
    def submit_form(self, path, files=None, **fields):
        """Post `fields` to `path` with this session's CSRF token."""
        token = re.search(r'name="csrf_token"[^>]* value="([^"]+)"', self.get("/sign-in").text)[1]
        return self.post(path, data={"csrf_token": token, **fields}, files=files)

    def sign_in(self, name, password=PASSWORD, **fields):
        return self.submit_form("/sign-in", name=name, password=password, **fields)
