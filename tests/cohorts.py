"""A small synthetic cohort, for tests that need neither files nor a database."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
from scipy.special import expit

from monitoring.domain.cohort import (
    CASE,
    DATE,
    HOSPITAL,
    QUARANTINED,
    REVISION,
    Cohort,
    DeployedModel,
)
from monitoring.domain.dictionary import Dictionary, Field, Outcome

DICTIONARY = Dictionary(
    name="test",
    hospital="hospital",
    date="date",
    operation_id="id",
    fields={
        "age": Field(type="number", predictor=True),
        "creatinine": Field(type="number", unit="µmol/L", predictor=True),
        "female": Field(type="boolean", predictor=True, subgroup=True, protected=True),
        "urgency": Field(
            type="category",
            levels={"elective": (), "urgent": (), "emergency": ()},
            baseline="elective",
            predictor=True,
            subgroup=True,
        ),
        "risk": Field(type="risk"),
        "died": Field(type="boolean", phase="post"),
    },
    outcomes={"death": Outcome(field="died", label="Death", events="deaths")},
)


@dataclass
class RiskColumnPredictor:
    variables = ("risk",)

    def predict(self, cases):
        return cases["risk"].to_numpy()

    def compute_contributions(self, cases):
        return None


def make_cases(n=60_000, hospital_count=20, start="2016-01-01", end="2018-12-31", seed=0):
    """Return `n` synthetic cases whose `risk` column is their true risk."""
    rng = np.random.default_rng(seed)
    days = pd.date_range(start, end).to_numpy()
    age, creatinine = rng.normal(66, 11, n).round(), rng.lognormal(4.45, 0.3, n).round()
    female, urgency = rng.random(n) < 0.27, rng.choice(3, n, p=[0.62, 0.3, 0.08])
    risk = expit(
        -4.6
        + 0.06 * (age - 66)
        + 1.5 * np.log(creatinine / 86)
        + 0.3 * female
        + np.array([0, 0.7, 2.2])[urgency]
    )
    codes = [f"H{index + 1:02}" for index in range(hospital_count)]
    return pd.DataFrame(
        {
            REVISION: np.arange(1, n + 1),
            CASE: np.arange(1, n + 1).astype(str),
            HOSPITAL: pd.Categorical.from_codes(rng.integers(hospital_count, size=n), codes),
            DATE: np.sort(rng.choice(days, n)),
            QUARANTINED: False,
            "age": age,
            "creatinine": creatinine,
            "female": female.astype(float),
            "urgency": pd.Categorical.from_codes(urgency, ["elective", "urgent", "emergency"]),
            "risk": risk,
            "died": (rng.random(n) < risk).astype(float),
        }
    )


def make_cohort(cases, as_of=date(2018, 12, 31), monitor_from=date(2017, 1, 1)):
    available_cases = cases.iloc[: cases[DATE].searchsorted(pd.Timestamp(as_of), side="right")]
    risk = available_cases["risk"].to_numpy()
    model = DeployedModel(
        "risk",
        "death",
        1,
        RiskColumnPredictor(),
        risk,
        np.ones(len(risk), int),
        True,
        threshold=0.14,
    )
    return Cohort(as_of, monitor_from, DICTIONARY, available_cases, {"risk": model})
