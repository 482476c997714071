"""Measures drift in the synthetic cohort, with the year 2016 as the reference."""

from datetime import date

import numpy as np
import pandas as pd
from scipy.special import expit

from monitoring.domain.drift import DriftNote
from monitoring.metrics.intervals import Z_95
from monitoring.surveillance.drift.page import render_drift_page
from monitoring.surveillance.drift.tracker import DriftTracker
from tests.cohorts import make_cohort
from tests.surveillance.factories import make_since_mask, replace_model


class StubLogisticModel:
    variables = ("age", "creatinine")

    def compute_contributions(self, cases):
        age, creatinine = 0.06 * (cases["age"] - 66), 0.1 * np.log(cases["creatinine"] / 86)
        return pd.DataFrame({"age": age, "creatinine": creatinine})

    def predict(self, cases):
        return expit(self.compute_contributions(cases).sum(axis=1).to_numpy() - 4)


def make_scored_cohort(cases, **options):
    cohort, predictor = make_cohort(cases, **options), StubLogisticModel()
    return replace_model(cohort, predictor=predictor, risk=predictor.predict(cohort.cases))


def get_reference(cases):
    return cases[~make_since_mask(cases, date(2017, 1, 1))]


def measure_drift(cases, **options):
    return DriftTracker().measure_drift(make_scored_cohort(cases, **options), get_reference(cases))


def tabulate_drift(drift, hospital=""):
    """Return one hospital's results, indexed by variable."""
    index = drift.hospitals.index(hospital)
    low, high = drift.distances.compute_interval(Z_95)
    columns = {
        "distance": drift.distances.value[index],
        "low": low[index],
        "high": high[index],
        "effect": drift.effects[index],
        "note": [DriftNote(note).label for note in drift.notes[index]],
    }
    return pd.DataFrame(columns, index=pd.Index(drift.variables, name="variable"))


def render_page(cases, hospital="", threshold=0.03):
    distances = tabulate_drift(measure_drift(cases), hospital).reset_index()
    cohort = replace_model(make_scored_cohort(cases), threshold=threshold)
    return render_drift_page(cohort, get_reference(cases), distances, hospital)
