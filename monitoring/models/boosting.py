"""XGBoost models. The library is imported when one is first used, not when it is loaded."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field

from monitoring.domain.cohort import FloatArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.outcome_families import OutcomeKind, get_family
from monitoring.models.base import AnyModel, Model
from monitoring.models.preprocessing import Preprocessor

if TYPE_CHECKING:
    import xgboost

EARLY_STOPPING_ROUNDS = 20


def load_booster(trees_json: str) -> xgboost.Booster:
    import xgboost

    return xgboost.Booster({"nthread": 1}, model_file=bytearray(trees_json.encode()))


def export_best_trees(booster: xgboost.Booster) -> str:
    """Return `booster` as JSON, truncated at its best iteration if it stopped early."""
    if (best_iteration := booster.attr("best_iteration")) is not None:
        booster = booster[: int(best_iteration) + 1]
    return booster.save_raw("json").decode()


class BoostedModel(Model):
    """XGBoost trees, used alone or added to the margin of `base`."""

    type: Literal["xgboost"] = "xgboost"
    preprocessor: Preprocessor
    trees: str = Field(repr=False)  # XGBoost's own JSON
    base: AnyModel | None = None

    @classmethod
    def from_base_model(
        cls,
        base: Model,
        cases: pd.DataFrame,
        outcome: FloatArray,
        variables: Sequence[str],
        dictionary: Dictionary | None,
        params: Mapping[str, Any],
        *,
        margin: FloatArray | None = None,
        weights: FloatArray | None = None,
        seed: int = 0,
    ) -> Self:
        """Fit trees to the residual error of `base`.

        Besides XGBoost's parameters, `params` holds `rounds`, the maximum number of trees, and
        `validation`, the fraction of cases held out for early stopping.
        """
        import xgboost

        settings = dict(params)
        rounds, validation_fraction = settings.pop("rounds"), settings.pop("validation", 0)
        preprocessor = Preprocessor.fit(cases, variables, dictionary)
        matrix = np.ascontiguousarray(preprocessor.transform(cases))
        base_margin = base.predict_margin(cases) if margin is None else margin
        weight = np.ones(len(outcome)) if weights is None else weights
        validation_mask = np.random.default_rng(seed).random(len(outcome)) < validation_fraction
        training_data, validation_data = (
            xgboost.DMatrix(
                matrix[rows],
                outcome[rows],
                weight=weight[rows],
                base_margin=base_margin[rows],
                nthread=1,
            )
            for rows in (~validation_mask, validation_mask)
        )
        use_early_stopping = bool(validation_mask.any())
        booster = xgboost.train(
            get_common_parameters(base.kind, seed) | settings,
            training_data,
            rounds,
            evals=[(validation_data, "aside")] if use_early_stopping else [],
            early_stopping_rounds=EARLY_STOPPING_ROUNDS if use_early_stopping else None,
            verbose_eval=False,
        )
        if use_early_stopping:
            booster = booster[: booster.best_iteration + 1]
        trees_json = booster.save_raw("json").decode()
        return cls(kind=base.kind, preprocessor=preprocessor, trees=trees_json, base=base)

    @cached_property
    def booster(self) -> xgboost.Booster:
        return load_booster(self.trees)

    @property
    def variables(self) -> list[str]:
        base_variables = self.base.variables if self.base else []
        return list(dict.fromkeys([*base_variables, *self.preprocessor.variables]))

    def get_description(self) -> str:
        return f"XGBoost on top of {self.base.get_description()}" if self.base else "XGBoost"

    def predict(self, cases: pd.DataFrame) -> FloatArray:
        if cases.empty:
            return np.empty(0)
        matrix = np.ascontiguousarray(self.preprocessor.transform(cases))
        if self.base is None:
            return np.asarray(self.booster.inplace_predict(matrix), np.float64)
        # Adding the base margin here keeps float64 precision, and NaN for unscorable cases.
        tree_margin = self.booster.inplace_predict(
            matrix, predict_type="margin", base_margin=np.zeros(len(cases))
        )
        return self.family.apply_inverse_link(self.base.predict_margin(cases) + tree_margin)

    def compute_contributions(self, cases: pd.DataFrame) -> pd.DataFrame | None:
        import xgboost

        matrix = xgboost.DMatrix(self.preprocessor.transform(cases), nthread=1)
        values = np.atleast_2d(self.booster.predict(matrix, pred_contribs=True))[: len(cases)]
        tree_contributions = self.preprocessor.sum_by_variable(values, cases.index)
        if self.base is None:
            return tree_contributions
        base_contributions = self.base.compute_contributions(cases)
        return (
            None
            if base_contributions is None
            else base_contributions.add(tree_contributions, fill_value=0)
        )


def get_common_parameters(kind: OutcomeKind, seed: int) -> dict[str, Any]:
    # With one thread, the trees are the same on every machine.
    return {
        "objective": get_family(kind).xgboost_objective,
        "tree_method": "hist",
        "nthread": 1,
        "seed": seed,
    }
