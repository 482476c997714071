"""Decision trees, forests and gradient boosting, stored as a table of nodes."""

import base64
import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from monitoring.domain.cohort import BoolArray, FloatArray, IntArray
from monitoring.domain.config_files import StrictModel
from monitoring.domain.errors import InputError

# The stored layout. Child indices count from the tree's root, and a leaf's are -1.
NODE_DTYPE = np.dtype(
    [
        ("left", "<i4"),
        ("right", "<i4"),
        ("feature", "<i4"),
        ("missing_left", "?"),
        ("threshold", "<f8"),  # a value at or below it goes left
        ("value", "<f8"),
        ("weight", "<f8"),  # of the training cases, for SHAP values
    ]
)


def require_valid_tree(is_valid: bool | np.bool_) -> None:
    if not is_valid:
        raise InputError("the model has a damaged tree, with an index out of range: save it again")


def check_tree_indices(
    left: IntArray, right: IntArray, feature: IntArray, is_leaf: BoolArray, feature_count: int
) -> None:
    """Raise `InputError` unless traversal, which checks no bounds, ends inside the arrays."""
    (parents,) = np.nonzero(~is_leaf)
    children, features = np.array([left[parents], right[parents]]), feature[parents]
    require_valid_tree(
        len(is_leaf) > 0
        and ((parents < children) & (children < len(is_leaf))).all()
        and len(np.unique(children)) == children.size
        and ((features >= 0) & (features < feature_count)).all()
    )


class TreeEnsemble(StrictModel):
    """Trees whose output is `intercept` plus the sum of one leaf value from each."""

    method: Literal["trees"] = "trees"
    feature_count: PositiveInt
    intercept: float
    # CART rounds inputs to float32, which can move one across a threshold.
    input_dtype: Literal["float32", "float64"]
    node_counts: tuple[PositiveInt, ...] = Field(repr=False)
    packed_nodes: str = Field(repr=False)  # an array of NODE_DTYPE, deflated and in base 64

    @classmethod
    def from_trees(
        cls, trees: Sequence[np.ndarray], feature_count: int, intercept: float, input_dtype: str
    ) -> Self:
        return cls(
            feature_count=feature_count,
            intercept=intercept,
            input_dtype=input_dtype,
            node_counts=tuple(map(len, trees)),
            packed_nodes=base64.b64encode(zlib.compress(np.concat(trees).tobytes(), 1)).decode(),
        )

    @cached_property
    def nodes(self) -> np.ndarray:
        return np.frombuffer(zlib.decompress(base64.b64decode(self.packed_nodes)), NODE_DTYPE)

    @property
    def roots(self) -> IntArray:
        return np.cumsum([0, *self.node_counts[:-1]])

    @property
    def trees(self) -> list[np.ndarray]:
        return np.split(self.nodes, self.roots[1:])

    @model_validator(mode="after")
    def _check_indices(self) -> Self:
        try:
            require_valid_tree(sum(self.node_counts) == len(self.nodes))
        except zlib.error:
            raise ValueError("the nodes are damaged") from None
        for tree in self.trees:
            check_tree_indices(
                tree["left"], tree["right"], tree["feature"], tree["left"] < 0, self.feature_count
            )
        return self

    def compute_output(self, matrix: FloatArray) -> FloatArray:
        from monitoring.models.tree_kernel import sum_leaf_values

        return self.intercept + sum_leaf_values(self.nodes, self.roots, self._convert_input(matrix))

    def compute_shap_values(self, matrix: np.ndarray) -> FloatArray:
        import shap

        trees = [
            {
                "children_left": tree["left"],
                "children_right": tree["right"],
                "children_default": np.where(tree["missing_left"], tree["left"], tree["right"]),
                "features": tree["feature"],
                "thresholds": tree["threshold"].copy(),
                "values": tree["value"][:, None],
                "node_sample_weight": tree["weight"].copy(),
            }
            for tree in self.trees
        ]
        explainer = shap.TreeExplainer({"trees": trees, "input_dtype": np.float64})
        return explainer.shap_values(self._convert_input(matrix), check_additivity=False)

    def _convert_input(self, matrix: FloatArray) -> FloatArray:
        require_valid_tree(matrix.shape[1] == self.feature_count)
        return np.array(matrix.astype(self.input_dtype, copy=False), np.float64, order="C")
