"""Adds a complication, `bled`, to the synthetic cohort."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from monitoring.domain.cohort import HOSPITAL
from monitoring.domain.dictionary import Field, Outcome
from tests.cohorts import DICTIONARY, make_cohort

COMPLICATION_DICTIONARY = DICTIONARY.model_copy(
    update={
        "fields": DICTIONARY.fields | {"bled": Field(type="boolean", phase="post")},
        "outcomes": {
            "death": Outcome(field="died", label="Death", events="deaths", complications=["bled"]),
            "bleeding": Outcome(field="bled", label="Bleeding", events="bleeds"),
        },
    }
)


def compute_complication_risk(cases, log_odds_shift=0):
    return expit(0.5 * logit(cases["risk"].to_numpy()) + 0.1 + log_odds_shift)


def add_complications(cases, odds_ratios=1, seed=0):
    """Return `cases` with about 14% complications, whose odds differ steadily by hospital."""
    rng, hospitals = np.random.default_rng([seed, 1]), cases[HOSPITAL].cat
    effects = rng.normal(0, 0.3, len(hospitals.categories))[hospitals.codes]
    risk = compute_complication_risk(cases, effects + np.log(odds_ratios))
    return cases.assign(bled=(rng.random(len(cases)) < risk) * 1.0)


def make_complication_cohort(cases, **date_options):
    return replace(make_cohort(cases, **date_options), dictionary=COMPLICATION_DICTIONARY)
