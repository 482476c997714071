"""A user's scikit-learn pipeline, which reads fields directly."""

from collections.abc import Collection
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from monitoring.domain.cohort import BoolArray, FloatArray
from monitoring.domain.config_files import StrictModel
from monitoring.models.base import Model
from monitoring.models.portable import PortableEstimator, convert_estimator
from monitoring.models.preprocessing import require_columns
from monitoring.models.sklearn_adapter import predict_with_estimator
from monitoring.models.skops_files import SavedEstimator, iter_components

MAX_PROBE_ATTEMPTS = 50  # to find one case that a pipeline accepts
CONVERSION_SAMPLE_SIZE = 1_000
REFERENCE_QUANTILES = (0.25, 0.5, 0.75)
RELATIVE_TOLERANCE = 1e-5  # some estimators compute in float32


class ReferenceCases(StrictModel):
    """Synthetic cases, with the predictions that a pipeline gave them when it was imported."""

    columns: dict[str, list[float | str | None]]
    predictions: list[float]


class ExternalPipelineModel(Model):
    """A user's scikit-learn estimator.

    It receives the columns as `pandas.read_csv` reads them from `riskwatch export cases`.
    """

    type: Literal["pipeline"] = "pipeline"
    # With `final_step`, only the steps before it. They are arbitrary, so only skops can store them.
    estimator: SavedEstimator | None = None
    final_step: PortableEstimator | None = None
    reference: ReferenceCases | None = None
    fields: dict[str, str]  # training column name: field name
    numbered: tuple[str, ...] = ()  # categorical fields that were numeric in training

    @model_validator(mode="after")
    def _check_reference_predictions(self) -> Self:
        if self.reference and not _are_predictions_equal(
            self._try_predict(pd.DataFrame(self.reference.columns)), self.reference.predictions
        ):
            raise ValueError("the installed scikit-learn does not reproduce its predictions")
        return self

    def prepare_for_storage(self, cases: pd.DataFrame) -> Self:
        """Return a copy with a portable last step if there is one, and with reference cases."""
        sample = cases.iloc[:: max(len(cases) // CONVERSION_SAMPLE_SIZE, 1)]
        *earlier_steps, (_, last_step) = getattr(self.pipeline, "steps", [("", self.pipeline)])
        model, risks = self, self.predict(sample)
        if np.isnan(risks).all():  # no case to verify a conversion with
            return self
        if final_step := convert_estimator(last_step):
            transformer = (
                SavedEstimator.from_estimator(self.pipeline[:-1]) if earlier_steps else None
            )
            converted = self.model_copy(update={"estimator": transformer, "final_step": final_step})
            if _are_predictions_equal(converted.predict(sample), risks):
                model = converted
        if _uses_nearest_neighbours(self.pipeline):
            # Rounding decides between equidistant neighbours, so on another CPU a reference
            # prediction could differ, and the model would be refused.
            return model
        frame = self._build_frame(sample[~np.isnan(risks)])
        columns = {str(name): _list_typical_values(column) for name, column in frame.items()}
        predictions = model._try_predict(pd.DataFrame(columns))
        if predictions is None or np.isnan(predictions).any():
            return model
        reference = ReferenceCases(columns=columns, predictions=predictions.tolist())
        return model.model_copy(update={"reference": reference})

    @property
    def pipeline(self) -> Any:
        return self.estimator.fitted if self.estimator else None

    @property
    def variables(self) -> list[str]:
        return list(self.fields.values())

    @cached_property
    def encoded_levels(self) -> dict[str, set[str]]:
        """By text field, the levels that the pipeline's encoders were fitted on."""
        text_fields = {
            column: name for column, name in self.fields.items() if name not in self.numbered
        }
        levels_by_field: dict[str, set[str]] = {}
        for encoder in iter_components(self.pipeline):
            columns = vars(encoder).get("feature_names_in_", ())
            for index, categories in enumerate(vars(encoder).get("categories_", ())):
                levels = {level for level in categories if isinstance(level, str)}
                # An earlier step may have dropped or changed the column's name.
                name = text_fields.get(columns[index]) if len(columns) else None
                for candidate in [name] if name else text_fields.values():
                    levels_by_field.setdefault(candidate, set()).update(levels)
        return levels_by_field

    def get_description(self) -> str:
        final_estimator = getattr(self.pipeline, "_final_estimator", self.pipeline)
        name = self.final_step.class_name if self.final_step else type(final_estimator).__name__
        return f"a scikit-learn file ({name})"

    def predict(self, cases: pd.DataFrame) -> FloatArray:
        frame = self._build_frame(cases)
        # An encoder that ignores an unseen level gives it an arbitrary risk, even the highest.
        is_unseen = np.zeros(len(cases), bool)
        for name, levels in self.encoded_levels.items():
            if cases[name].dtype == "category":
                is_unseen |= (cases[name].notna() & ~cases[name].isin(levels)).to_numpy()
        return np.where(is_unseen, np.nan, self._predict_scorable_rows(cases, frame))

    def _predict_scorable_rows(self, cases: pd.DataFrame, frame: pd.DataFrame) -> FloatArray:
        if (risk := self._try_predict(frame)) is not None:
            return risk
        # The pipeline may lack an imputer or reject an unseen level. Neither may fail a run.
        categorical_columns = [
            column for column, name in self.fields.items() if cases[name].dtype == "category"
        ]
        scorable_mask = self._find_scorable_rows(frame, categorical_columns)
        risk, scorable_risk = np.full(len(frame), np.nan), self._try_predict(frame[scorable_mask])
        risk[scorable_mask] = np.nan if scorable_risk is None else scorable_risk
        return risk

    def _build_frame(self, cases: pd.DataFrame) -> pd.DataFrame:
        require_columns(cases, self.variables)
        return pd.DataFrame(
            {column: self._convert_column(cases[name]) for column, name in self.fields.items()}
        )

    def _try_predict(self, frame: pd.DataFrame) -> FloatArray | None:
        from scipy.sparse import issparse

        try:
            if self.final_step is None:
                return predict_with_estimator(self.pipeline, frame, self.kind)
            matrix = frame if self.pipeline is None else self.pipeline.transform(frame)
            return self.final_step.predict(
                np.asarray(matrix.toarray() if issparse(matrix) else matrix, np.float64)
            )
        except ValueError, TypeError:
            return None

    def _find_scorable_rows(
        self, frame: pd.DataFrame, categorical_columns: Collection[str]
    ) -> BoolArray:
        """Return a mask of the rows that the pipeline accepts.

        Each level, and each column's missing value, is tested by substituting it into a valid case.
        """
        shuffled_frame = frame.sample(frac=1, random_state=0)
        most_complete_rows = (
            shuffled_frame.isna().sum(axis=1).to_numpy().argsort(kind="stable")[:MAX_PROBE_ATTEMPTS]
        )
        trial_cases = (shuffled_frame.iloc[[row]] for row in most_complete_rows)
        valid_case = next(
            (case for case in trial_cases if self._try_predict(case) is not None), None
        )
        if valid_case is None:
            return np.zeros(len(frame), bool)
        scorable_mask = np.ones(len(frame), bool)
        for column, values in frame.items():
            probe_values = values if column in categorical_columns else values[values.isna()]
            for value in probe_values.unique():
                probe = valid_case.copy()
                probe.loc[:, column] = value
                if self._try_predict(probe) is None:
                    scorable_mask &= ~values.isin([value]).to_numpy()
        return scorable_mask

    def _convert_column(self, values: pd.Series) -> pd.Series:
        if not isinstance(values.dtype, pd.CategoricalDtype):
            return values
        values = values.astype(object)
        return pd.to_numeric(values, errors="coerce") if values.name in self.numbered else values


def _uses_nearest_neighbours(pipeline: Any) -> bool:
    return any(hasattr(component, "n_neighbors") for component in iter_components(pipeline))


def _list_typical_values(column: pd.Series) -> list[Any]:
    """Return the quartiles or the most frequent levels of `column`, which identify no patient."""
    if column.isna().all():
        return [None] * len(REFERENCE_QUANTILES)
    if pd.api.types.is_numeric_dtype(column):
        return column.quantile(REFERENCE_QUANTILES, "nearest").tolist()
    levels = column.value_counts().index.astype(str).to_numpy()
    return np.resize(levels, len(REFERENCE_QUANTILES)).tolist()


def _are_predictions_equal(actual: FloatArray | None, expected: FloatArray | list[float]) -> bool:
    return actual is not None and np.allclose(actual, expected, RELATIVE_TOLERANCE, equal_nan=True)
