"""Factories for cases with outcome drift, alarms, and a workspace that monitors them."""

from datetime import date

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from monitoring.domain.cohort import CASE, DATE, HOSPITAL
from monitoring.domain.findings import Cause, Finding, FindingKind, Severity, get_kind_spec
from monitoring.domain.settings import Settings
from monitoring.domain.workspace import Workspace
from monitoring.store.database import Store
from tests.cohorts import DICTIONARY, make_cases

DRIFT_START = date(2018, 1, 1)
COLUMN_MODEL_SETTINGS = {"outcome": "death", "kind": "column", "column": "risk"}


def make_drifted_cases(odds_ratio, case_count=60_000, seed=0, **options):
    """Return cases whose true odds are multiplied by `odds_ratio(cases)` from DRIFT_START."""
    cases = make_cases(case_count, seed=seed, **options)
    true_risk = expit(
        logit(cases["risk"])
        + np.log(odds_ratio(cases)) * (cases[DATE] >= pd.Timestamp(DRIFT_START))
    )
    died = np.random.default_rng(seed + 1000).random(case_count) < true_risk
    return cases.assign(died=died.astype(float), truth=true_risk)


def make_alarm(kind=FindingKind.CALIBRATION, **overrides):
    model_fields = {"model": "risk"} if get_kind_spec(kind).cause == Cause.MODEL else {}
    return Finding(kind, Severity.ALARM, "", **{"since": DRIFT_START, **model_fields, **overrides})


def create_store(directory, dictionary=DICTIONARY, **settings):
    settings = {
        "monitor_from": date(2017, 1, 1),
        "models": {"risk": COLUMN_MODEL_SETTINGS},
        **settings,
    }
    return Store(Workspace.create(directory, Settings.model_validate(settings), dictionary))


def write_cases(cases, path):
    key_columns = {CASE: "id", HOSPITAL: "hospital", DATE: "date"}
    cases[[*key_columns, *DICTIONARY.fields]].rename(columns=key_columns).to_csv(path, index=False)
