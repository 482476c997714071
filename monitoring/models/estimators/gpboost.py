"""GPBoost (Sigrist 2022): boosted trees and random intercepts, fitted together."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from monitoring.domain.cohort import FloatArray
from monitoring.domain.errors import ConfigurationError, InputError
from monitoring.models.adjusted import GroupEffectsModel
from monitoring.models.base import Model
from monitoring.models.preprocessing import Preprocessor


class GPBoostModel(Model):
    """GPBoost's trees only. The library's own file would include every training outcome."""

    type: Literal["gpboost"] = "gpboost"
    preprocessor: Preprocessor
    trees: str = Field(repr=False)

    @cached_property
    def booster(self) -> Any:
        import gpboost

        return gpboost.Booster(model_str=self.trees, silent=True)

    @property
    def variables(self) -> list[str]:
        return self.preprocessor.variables

    def get_description(self) -> str:
        return "GPBoost"

    def predict(self, cases: pd.DataFrame) -> FloatArray:
        if cases.empty:
            return np.empty(0)
        matrix = self.preprocessor.transform(cases)
        return self.family.apply_inverse_link(
            self.booster.predict(matrix, pred_latent=True, num_threads=1)
        )

    def compute_contributions(self, cases: pd.DataFrame) -> pd.DataFrame:
        matrix = self.preprocessor.transform(cases)
        values = self.booster.predict(matrix, pred_contrib=True, num_threads=1)
        return self.preprocessor.sum_by_variable(values, cases.index)


def fit_gpboost(
    preprocessor: Preprocessor,
    cases: pd.DataFrame,
    outcome: FloatArray,
    group_variable: str,
    params: Mapping[str, Any],
    seed: int,
) -> GroupEffectsModel:
    import gpboost

    settings = {"verbose": -1, "num_threads": 1, "seed": seed, **params}
    rounds = settings.pop("n_estimators")
    # GPBoost steps along the gradient, which is tiny for a rare outcome. Dividing by the
    # curvature gives the learning rate the meaning that it has in XGBoost, up to a stable step.
    settings["learning_rate"] = min(settings["learning_rate"] / outcome.var(), 4)
    codes, levels = pd.factorize(cases[group_variable])
    matrix = preprocessor.transform(cases)
    random_effects_model = gpboost.GPModel(
        group_data=codes, likelihood="bernoulli_logit", num_parallel_threads=1
    )
    try:
        data = gpboost.Dataset(matrix, outcome)
        booster = gpboost.train(settings, data, rounds, gp_model=random_effects_model)
    except gpboost.basic.GPBoostError as error:
        raise InputError(str(error)) from None
    level_codes = np.arange(len(levels))
    modes = booster.predict(matrix[level_codes], group_data_pred=level_codes, pred_latent=True)
    trees = json.loads(booster.model_to_string())["booster_str"]
    # GPBoost silently ignores unknown parameters, but its output lists the recognised ones.
    if unknown_params := [
        name for name in params if name != "n_estimators" and f"\n[{name}: " not in trees
    ]:
        raise ConfigurationError(
            f"GPBoost has no parameter {unknown_params[0]!r}, or that is not its main name"
        )
    return GroupEffectsModel(
        base=GPBoostModel(preprocessor=preprocessor, trees=trees),
        variable=group_variable,
        effects=dict(zip(map(str, levels), modes["random_effect_mean"].tolist(), strict=True)),
    )
