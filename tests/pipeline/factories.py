"""A minimal registry with a risk column, for end-to-end pipeline tests."""

from datetime import date

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from monitoring.domain.dictionary import Dictionary, Field, Outcome
from monitoring.domain.settings import Settings
from monitoring.domain.workspace import Workspace
from tests.commands import run_cli

COLUMN_OPTIONS = ("--id", "op", "--hospital", "site", "--date", "day", "--outcome", "died")
DICTIONARY = Dictionary(
    name="plain",
    hospital="site",
    date="day",
    operation_id="op",
    fields={
        "age": Field(type="number", predictor=True),
        "risk": Field(type="risk"),
        "died": Field(type="boolean", phase="post"),
    },
    outcomes={"death": Outcome(field="died")},
)
RISK_COLUMN_MODELS = {
    "given": {"outcome": "death", "kind": "column", "column": "risk", "benchmark": True}
}


def make_history(
    start="2016-01-01",
    end="2017-12-31",
    case_count=6000,
    seed=0,
    odds_ratio=1.0,
    since="2017-01-01",
):
    """Return cases for four hospitals. From `since`, odds of death are scaled by `odds_ratio`."""
    rng = np.random.default_rng(seed)
    days = np.sort(rng.choice(pd.date_range(start, end).to_numpy(), case_count))
    age = rng.normal(67, 10, case_count).round(1)
    risk = expit(-2.6 + (age - 67) / 10).round(6)
    true_risk = expit(logit(risk) + np.log(odds_ratio) * (days >= np.datetime64(since)))
    return pd.DataFrame(
        {
            "op": [f"op{number}" for number in range(case_count)],
            "site": rng.choice(list("ABCD"), case_count),
            "day": days.astype("datetime64[D]").astype(str),
            "age": age,
            "risk": risk,
            "died": pd.array(rng.random(case_count) < true_risk, "Int64"),
        }
    )


def create_workspace(directory, **settings):
    default_settings = {
        "monitor_from": date(2017, 1, 1),
        "models": RISK_COLUMN_MODELS,
        "intake": {"settle_seconds": 0},
    }
    return Workspace.create(
        directory, Settings.model_validate(default_settings | settings), DICTIONARY
    ).root


def run_monitoring(workspace_directory, as_of, submitted_cases=None):
    if submitted_cases is not None:
        submitted_cases.to_csv(workspace_directory / "inbox" / f"{as_of}.csv", index=False)
    return run_cli("run", "-w", workspace_directory, "--as-of", as_of, "--no-reports")
