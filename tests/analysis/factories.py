"""Synthetic cases with surgeons, procedures and a complication."""

import io
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd

from monitoring.domain.cohort import CASE, DATE, HOSPITAL, QUARANTINED, REVISION
from monitoring.domain.dictionary import Dictionary, Field
from monitoring.surveillance.analysis.periods import select_period_cases
from tests import cohorts
from tests.commands import run_cli

START, END = date(2016, 1, 1), date(2018, 11, 30)
SURGEONS_PER_HOSPITAL = 5
PROCEDURE_SHARES = {"aortic": 0.07, "cabg": 0.5, "cabg and valve": 0.13, "valve": 0.3}

_content = cohorts.DICTIONARY.model_dump(exclude_unset=True)
_content["fields"] |= {
    "procedure": Field(type="category", subgroup=True),
    "bleed": Field(type="boolean", phase="post"),
}
_content["outcomes"]["death"]["complications"] = ["bleed"]
DICTIONARY = Dictionary(
    **_content,
    surgeon="surgeon",
    groups={"CABG": 'procedure == "cabg"', "Non-emergency": 'urgency != "emergency"'},
)


def make_cases(n=30_000, hospital_count=12, seed=0, **date_options):
    """Return cases whose surgeons are named like H01-1. Each hospital has five."""
    cases = cohorts.make_cases(n, hospital_count, seed=seed, **date_options)
    rng = np.random.default_rng([seed, 1])
    team_numbers = rng.integers(1, SURGEONS_PER_HOSPITAL + 1, n).astype(str)
    procedures = rng.choice(list(PROCEDURE_SHARES), n, p=list(PROCEDURE_SHARES.values()))
    return cases.assign(
        surgeon=pd.Categorical(cases[HOSPITAL].astype(str) + "-" + team_numbers),
        procedure=pd.Categorical(procedures),
        bleed=(rng.random(n) < np.where(cases["died"] == 1, 0.5, 0.08)).astype(float),
    )


def make_cohort(cases, **date_options):
    return replace(cohorts.make_cohort(cases, **date_options), dictionary=DICTIONARY)


def make_period_cases(cases, start=START, end=END):
    return select_period_cases(make_cohort(cases), "death", start, end)


def format_submission(cases):
    renamed_cases = cases.rename(columns={CASE: "id", HOSPITAL: "hospital", DATE: "date"})
    return renamed_cases.drop(columns=[REVISION, QUARANTINED])


def read_command_csv(*arguments):
    text = run_cli(*arguments, "--csv").stdout
    string_columns = ["hospital", "surgeon", "group", "level", "funnel_band"]
    table = pd.read_csv(io.StringIO(text), dtype=dict.fromkeys(string_columns, str))
    return table.fillna({name: "" for name in string_columns if name in table})
