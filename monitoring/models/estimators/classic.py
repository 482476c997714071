"""Naive Bayes, nearest neighbours and multinomial regression on mixed numbers and levels."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import PositiveInt
from scipy.special import softmax

from monitoring.domain.cohort import FloatArray, IntArray
from monitoring.domain.config_files import StrictModel
from monitoring.models.estimators.attributes import Attribute, scale_to_unit_range

NestedFloatList = list[list[float]]
CHUNK_SIZE = 500


class NaiveBayes(StrictModel):
    """Stored as tables, so that predictions do not depend on scikit-learn's version."""

    method: Literal["naive Bayes"] = "naive Bayes"
    prior: list[float]
    # For each attribute and class: each level's probability, or the mean and the variance.
    tables: list[NestedFloatList]

    @classmethod
    def fit(
        cls, attributes: Sequence[Attribute], values: FloatArray, classes: IntArray, n_classes: int
    ) -> Self:
        """Fit each attribute with scikit-learn, whose classes take only numbers or only levels."""
        from sklearn.naive_bayes import CategoricalNB, GaussianNB

        all_classes, tables = np.arange(n_classes), []  # a fold may lack a class
        for attribute, column in zip(attributes, values.T, strict=True):
            if attribute.levels:
                is_seen = column >= 0
                estimator = CategoricalNB(min_categories=len(attribute.levels), fit_prior=False)
                estimator.partial_fit(column[is_seen, None], classes[is_seen], all_classes)
                tables.append(np.exp(estimator.feature_log_prob_[0]).tolist())
            else:
                estimator = GaussianNB(var_smoothing=0)
                estimator.partial_fit(column[:, None], classes, all_classes)
                variances = estimator.var_ + 1e-6 * (column.var() or 1)
                tables.append(np.c_[estimator.theta_, variances].tolist())
        class_sizes = np.bincount(classes, minlength=n_classes)
        return cls(prior=(np.maximum(class_sizes, 1e-9) / len(classes)).tolist(), tables=tables)

    def predict_probabilities(
        self, attributes: Sequence[Attribute], values: FloatArray
    ) -> FloatArray:
        log_posterior = np.tile(np.log(self.prior), (len(values), 1))
        for attribute, column, table in zip(attributes, values.T, self.tables, strict=True):
            parameters = np.transpose(table)
            if attribute.levels:
                log_posterior += np.log(parameters)[column.astype(int)] * (column >= 0)[:, None]
            else:
                mean, variance = parameters
                log_posterior -= ((column[:, None] - mean) ** 2 / variance + np.log(variance)) / 2
        return softmax(log_posterior, axis=1)


class NearestNeighbours(StrictModel):
    """A k-nearest-neighbours classifier. Its file holds the training rows: patient data.

    scikit-learn's takes exactly k rows, and breaks ties by row order. With yes-or-no attributes,
    many rows tie.
    """

    method: Literal["nearest neighbours"] = "nearest neighbours"
    k: PositiveInt
    distance: Literal["gower", "jaccard"]
    values: NestedFloatList
    classes: list[int]
    n_classes: int

    def compute_distances(
        self, attributes: Sequence[Attribute], a: FloatArray, b: FloatArray
    ) -> FloatArray:
        from scipy.spatial.distance import cdist

        if self.distance == "jaccard":
            return cdist(
                scale_to_unit_range(attributes, a) > 0,
                scale_to_unit_range(attributes, b) > 0,
                "jaccard",
            )
        # Different levels differ in two one-hot columns, which must sum to a distance of 1.
        scaled_a, scaled_b = (
            scale_to_unit_range(attributes, values, one_hot_value=0.5) for values in (a, b)
        )
        return cdist(scaled_a, scaled_b, "cityblock") / len(attributes)

    def predict_probabilities(
        self, attributes: Sequence[Attribute], values: FloatArray
    ) -> FloatArray:
        training_values = np.array(self.values)
        class_indicators = np.eye(self.n_classes)[self.classes]
        k = min(self.k, len(training_values))
        votes = np.empty((len(values), self.n_classes))
        for start in range(0, len(values), CHUNK_SIZE):
            distances = self.compute_distances(
                attributes, values[start : start + CHUNK_SIZE], training_values
            )
            # All rows tied with the k-th neighbour vote, so the result is independent of row order.
            radius = np.partition(distances, k - 1, axis=1)[:, [k - 1]] + 1e-12
            votes[start : start + CHUNK_SIZE] = (distances <= radius) @ class_indicators
        return (votes + class_indicators.mean(0)) / (votes.sum(1, keepdims=True) + 1)


class MultinomialRegression(StrictModel):
    method: Literal["multinomial regression"] = "multinomial regression"
    coefficients: NestedFloatList  # [class, column]
    intercepts: list[float]

    @classmethod
    def fit(
        cls,
        attributes: Sequence[Attribute],
        values: FloatArray,
        classes: IntArray,
        n_classes: int,
        strength: float,
    ) -> Self:
        from sklearn.linear_model import LogisticRegression

        matrix = scale_to_unit_range(attributes, values)
        estimator = LogisticRegression(alpha=1 / strength, solver="newton-cg").fit(matrix, classes)
        # With two classes only the second has a row. A class never seen is never predicted.
        coefficients, intercepts = np.zeros((n_classes, matrix.shape[1])), np.full(n_classes, -1e3)
        intercepts[estimator.classes_] = 0
        rows = estimator.classes_[-len(estimator.coef_) :]
        coefficients[rows], intercepts[rows] = estimator.coef_, estimator.intercept_
        return cls(coefficients=coefficients.tolist(), intercepts=intercepts.tolist())

    def predict_probabilities(
        self, attributes: Sequence[Attribute], values: FloatArray
    ) -> FloatArray:
        margins = scale_to_unit_range(attributes, values) @ np.transpose(self.coefficients)
        return softmax(margins + self.intercepts, axis=1)
