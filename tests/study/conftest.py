import tomllib

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from monitoring.domain.progress import ignore_progress
from monitoring.domain.workers import open_worker_pool
from monitoring.study.checkpoints import CheckpointStore
from monitoring.study.cohort import build_study
from monitoring.study.fitting import ModelFitter
from monitoring.study.recipe import Recipe
from monitoring.study.results import StudyResults
from monitoring.study.runner import fit_all_models

BASE_RECIPE = """
title = "A small study"
resamples = 100
cohort = { hospital = "unit", date = "day" }
outcomes.death = { field = "died" }
variables.all = ["age", "shock", "urgency", "noise"]
splits = { later_from = 2020-01-01 }
models.Logistic = { learner = "logistic", variables = "all" }
"""


class StudyHarness:
    """A synthetic case file, and a base recipe whose top-level keys a test can override."""

    def __init__(self, directory):
        self.directory = directory
        self.cases_path = directory / "cases.csv"
        self.cases = self.generate_cases()

    @staticmethod
    def generate_cases(row_count=900, hospital_effect_scale=0.0, seed=0):
        rng = np.random.default_rng(seed)
        unit, age = rng.integers(0, 15, row_count), rng.normal(65, 10, row_count).round()
        shock, urgency = rng.random(row_count) < 0.15, rng.choice(["elective", "urgent"], row_count)
        margin = -2.2 + 0.07 * (age - 65) + 1.5 * shock + 0.6 * (urgency == "urgent")
        return pd.DataFrame(
            {
                "unit": [f"{n:03}" for n in unit],
                "day": np.datetime64("2018-01-01") + rng.integers(0, 1095, row_count),
                "age": age,
                "shock": shock.astype(int),
                "urgency": urgency,
                "noise": rng.normal(size=row_count).round(2),
                "died": rng.binomial(
                    1, expit(margin + hospital_effect_scale * np.linspace(-1.6, 1.6, 15)[unit])
                ),
                "stay": rng.poisson(np.exp(2 + 0.3 * (margin + 2))),
                "guess": expit(margin).round(4),
            }
        )

    @staticmethod
    def build_recipe_content(overrides=""):
        return tomllib.loads(BASE_RECIPE) | tomllib.loads(overrides)

    def create_study(self, overrides="", is_quick=False):
        self.cases.to_csv(self.cases_path, index=False)
        recipe = Recipe.from_dict(self.build_recipe_content(overrides), "recipe.toml")
        return build_study(recipe, self.directory, self.cases_path, is_quick)

    def fit_models(self, overrides=""):
        (self.directory / "kept").mkdir(exist_ok=True)
        fitter = ModelFitter(self.create_study(overrides), CheckpointStore(self.directory / "kept"))
        with open_worker_pool(fitter, 1, ignore_progress) as worker_pool:
            return StudyResults(fitter, fit_all_models(worker_pool))


@pytest.fixture
def study_harness(tmp_path):
    return StudyHarness(tmp_path)
