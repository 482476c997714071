"""Fitted scikit-learn estimators as plain numbers, which no library upgrade can invalidate."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import Field

from monitoring.domain.cohort import FloatArray
from monitoring.domain.config_files import StrictModel
from monitoring.domain.outcome_families import BINARY
from monitoring.models.boosting import export_best_trees, load_booster
from monitoring.models.tree_ensemble import NODE_DTYPE, TreeEnsemble

KERNEL_CHUNK_SIZE = 1_000
ACTIVATIONS: dict[str, Callable[[FloatArray], FloatArray]] = {
    "identity": lambda values: values,
    "logistic": BINARY.apply_inverse_link,
    "exp": np.exp,
    "relu": lambda values: np.maximum(values, 0),
    "tanh": np.tanh,
}
Activation = Literal["identity", "logistic", "exp", "relu", "tanh"]


class NeuralNetwork(StrictModel):
    """A multilayer perceptron. With one layer, it is a regression."""

    method: Literal["neural network"] = "neural network"
    activation: Activation  # of the hidden layers
    weights: list[list[list[float]]] = Field(repr=False)  # [layer, input, output]
    biases: list[list[float]] = Field(repr=False)

    def compute_output(self, matrix: FloatArray) -> FloatArray:
        for index, (weights, biases) in enumerate(zip(self.weights, self.biases, strict=True)):
            inputs = ACTIVATIONS[self.activation](matrix) if index else matrix
            matrix = inputs @ np.array(weights) + biases
        return matrix[:, 0]


class SupportVectorMachine(StrictModel):
    """A kernel expansion. Its support vectors are training rows: patient data."""

    method: Literal["support vectors"] = "support vectors"
    kernel: Literal["rbf", "linear", "poly", "sigmoid"]
    kernel_parameters: dict[Literal["gamma", "degree", "coef0"], float]
    support_vectors: list[list[float]] = Field(repr=False)
    coefficients: list[float] = Field(repr=False)
    intercept: float

    def compute_output(self, matrix: FloatArray) -> FloatArray:
        from sklearn.metrics import pairwise_kernels

        vectors, output = np.array(self.support_vectors), np.empty(len(matrix))
        for start in range(0, len(matrix), KERNEL_CHUNK_SIZE):
            rows = slice(start, start + KERNEL_CHUNK_SIZE)
            kernel_matrix = pairwise_kernels(
                matrix[rows], vectors, self.kernel, filter_params=True, **self.kernel_parameters
            )
            output[rows] = kernel_matrix @ self.coefficients + self.intercept
        return output


class XGBoostTrees(StrictModel):
    """XGBoost's own JSON, which later releases load. Its pickled state has no such guarantee."""

    method: Literal["xgboost"] = "xgboost"
    trees: str = Field(repr=False)

    @cached_property
    def booster(self) -> Any:
        return load_booster(self.trees)

    def compute_output(self, matrix: FloatArray) -> FloatArray:
        return np.asarray(self.booster.inplace_predict(matrix, validate_features=False), np.float64)


class PortableEstimator(StrictModel):
    class_name: str  # in scikit-learn
    function: TreeEnsemble | NeuralNetwork | SupportVectorMachine | XGBoostTrees = Field(
        discriminator="method"
    )
    output_activation: Activation
    allows_missing: bool = False

    def predict(self, matrix: np.ndarray) -> FloatArray:
        """Return risks or days, with NaN for a row that scikit-learn would reject."""
        is_invalid = np.isinf(matrix) if self.allows_missing else ~np.isfinite(matrix)
        valid_mask, predictions = ~is_invalid.any(1), np.full(len(matrix), np.nan)
        output = self.function.compute_output(matrix[valid_mask].astype(np.float64))
        predictions[valid_mask] = ACTIVATIONS[self.output_activation](output)
        return np.maximum(predictions, 0)


def convert_estimator(estimator: Any) -> PortableEstimator | None:
    """Return `estimator` as plain numbers, or None if its class or options are not supported."""
    from sklearn.utils import get_tags

    class_name = type(estimator).__name__
    converter = _CONVERTERS.get(class_name.removesuffix("Classifier").removesuffix("Regressor"))
    if converter is None or (converted := converter(estimator)) is None:
        return None
    function, output_activation = converted
    return PortableEstimator(
        class_name=class_name,
        function=function,
        output_activation=output_activation,
        allows_missing=get_tags(estimator).input_tags.allow_nan,
    )


def _convert_forest(estimator: Any) -> tuple[TreeEnsemble, str] | None:
    members = getattr(estimator, "estimators_", [estimator])
    if any(getattr(model, "is_categorical_", None) is not None for model in (estimator, *members)):
        return None
    trees = [_convert_cart_tree(member.tree_, 1 / len(members)) for member in members]
    return TreeEnsemble.from_trees(trees, estimator.n_features_in_, 0, "float32"), "identity"


def _convert_gradient_boosting(estimator: Any) -> tuple[TreeEnsemble, str] | None:
    if estimator.init is not None or estimator.loss == "exponential":
        return None
    feature_count = estimator.n_features_in_
    intercept = estimator._raw_predict_init(np.zeros((1, feature_count), np.float32)).item()
    trees = [
        _convert_cart_tree(member.tree_, estimator.learning_rate)
        for member in estimator.estimators_.flat
    ]
    ensemble = TreeEnsemble.from_trees(trees, feature_count, intercept, "float32")
    return ensemble, _get_loss_activation(estimator.loss)


def _convert_cart_tree(tree: Any, scale: float) -> np.ndarray:
    columns = [
        tree.children_left,
        tree.children_right,
        tree.feature,
        tree.missing_go_to_left,
        tree.threshold,
        tree.value[:, 0, -1] * scale,  # the last class is the event
        tree.weighted_n_node_samples,
    ]
    return np.rec.fromarrays(columns, dtype=NODE_DTYPE)


def _convert_histogram_boosting(estimator: Any) -> tuple[TreeEnsemble, str] | None:
    if estimator.is_categorical_ is not None:
        return None
    trees = []
    for nodes in (predictor.nodes for (predictor,) in estimator._predictors):
        children = [
            np.where(nodes["is_leaf"], -1, nodes[side].astype(int)) for side in ("left", "right")
        ]
        fields = ("feature_idx", "missing_go_to_left", "num_threshold", "value", "count")
        columns = [*children, *(nodes[field] for field in fields)]
        trees.append(np.rec.fromarrays(columns, dtype=NODE_DTYPE))
    intercept = estimator._baseline_prediction.item()
    ensemble = TreeEnsemble.from_trees(trees, estimator.n_features_in_, intercept, "float64")
    return ensemble, _get_loss_activation(estimator.loss)


def _get_loss_activation(loss: str) -> str:
    return {"log_loss": "logistic", "poisson": "exp", "gamma": "exp"}.get(loss, "identity")


def _convert_perceptron(estimator: Any) -> tuple[NeuralNetwork, str]:
    network = NeuralNetwork(
        activation=estimator.activation,
        weights=[layer.tolist() for layer in estimator.coefs_],
        biases=[layer.tolist() for layer in estimator.intercepts_],
    )
    return network, estimator.out_activation_


def _convert_logistic_regression(estimator: Any) -> tuple[NeuralNetwork, str] | None:
    if not isinstance(estimator.coef_, np.ndarray):  # sparsified
        return None
    weights, biases = [estimator.coef_.T.tolist()], [np.ravel(estimator.intercept_).tolist()]
    return NeuralNetwork(activation="identity", weights=weights, biases=biases), "logistic"


def _convert_calibrated_svm(estimator: Any) -> tuple[SupportVectorMachine, str] | None:
    calibrated, *other_folds = estimator.calibrated_classifiers_
    svm, (calibrator,) = calibrated.estimator, calibrated.calibrators
    if other_folds or estimator.method != "sigmoid" or type(svm).__name__ != "SVC":
        return None
    if hasattr(svm, "predict_proba") or not isinstance(svm.support_vectors_, np.ndarray):
        return None
    # Platt's log-odds are -(a * margin + b).
    machine = SupportVectorMachine(
        kernel=svm.kernel,
        kernel_parameters={"gamma": svm._gamma, "degree": svm.degree, "coef0": svm.coef0},
        support_vectors=svm.support_vectors_.tolist(),
        coefficients=(-calibrator.a_ * svm.dual_coef_[0]).tolist(),
        intercept=-calibrator.a_ * svm.intercept_[0] - calibrator.b_,
    )
    return machine, "logistic"


def _convert_xgboost(estimator: Any) -> tuple[XGBoostTrees, str]:
    return XGBoostTrees(trees=export_best_trees(estimator.get_booster())), "identity"


# By class name, without "Classifier" or "Regressor".
_CONVERTERS = {
    "DecisionTree": _convert_forest,
    "RandomForest": _convert_forest,
    "ExtraTrees": _convert_forest,
    "GradientBoosting": _convert_gradient_boosting,
    "HistGradientBoosting": _convert_histogram_boosting,
    "XGB": _convert_xgboost,
    "MLP": _convert_perceptron,
    "LogisticRegression": _convert_logistic_regression,
    "LogisticRegressionCV": _convert_logistic_regression,
    "CalibratedClassifierCV": _convert_calibrated_svm,
}
