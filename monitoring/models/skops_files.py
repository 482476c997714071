"""Loads a scikit-learn estimator from a skops file, which an earlier release may have saved."""

import base64
import inspect
import io
import json
import warnings
import zipfile
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import Field, RootModel, model_validator

from monitoring.domain.errors import InputError, Refusal
from monitoring.models.tree_ensemble import check_tree_indices, require_valid_tree

# Types allowed in addition to skops's defaults. Each holds only numbers. `Tree` is absent because
# only `_rebuild_tree` may construct one.
TRUSTED_TYPES = frozenset(
    {
        "numpy.dtype",
        "scipy.interpolate._bsplines.BSpline",
        "sklearn._loss._loss.CyHalfBinomialLoss",
        "sklearn._loss._loss.CyHalfPoissonLoss",
        "sklearn._loss._loss.CyHalfSquaredError",
        "sklearn._loss.link.IdentityLink",
        "sklearn._loss.link.Interval",
        "sklearn._loss.link.LogLink",
        "sklearn._loss.link.LogitLink",
        "sklearn._loss.loss.HalfBinomialLoss",
        "sklearn._loss.loss.HalfPoissonLoss",
        "sklearn._loss.loss.HalfSquaredError",
        "sklearn.calibration._CalibratedClassifier",
        "sklearn.calibration._SigmoidCalibration",
        "sklearn.ensemble._hist_gradient_boosting.binning._BinMapper",
        "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
        "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
        "xgboost.core.Booster",
        "xgboost.sklearn.XGBClassifier",
        "xgboost.sklearn.XGBRegressor",
    }
)


class SavedEstimator(RootModel[str]):
    """A skops file in base 64. It is never saved again, so it keeps its scikit-learn version."""

    root: str = Field(repr=False)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(base64.b64encode(_copy_archive(content, zipfile.ZIP_DEFLATED)).decode())

    @classmethod
    def from_estimator(cls, estimator: Any) -> Self:
        import skops.io

        return cls.from_bytes(skops.io.dumps(estimator))

    @cached_property
    def fitted(self) -> Any:
        return _load_skops(base64.b64decode(self.root))

    @model_validator(mode="after")
    def _load_eagerly(self) -> Self:
        _ = self.fitted
        return self


def _load_skops(content: bytes) -> Any:
    """Return the estimator in `content`, upgraded to the installed scikit-learn."""
    import skops.io
    from sklearn.exceptions import InconsistentVersionWarning
    from sklearn.utils.fixes import parse_version

    from monitoring.models.legacy_calibration import restore_calibration_input

    try:
        content = _copy_archive(content, zipfile.ZIP_STORED, _unwrap_tree_node)
        types = skops.io.get_untrusted_types(data=content)
        if untrusted_types := sorted(set(types) - TRUSTED_TYPES):
            raise InputError(
                "the model holds code that Riskwatch does not run "
                f"({', '.join(untrusted_types[:3])}): "
                "build it from scikit-learn's own steps, or send its risks as a column"
            )
        with warnings.catch_warnings(record=True, action="always") as caught_warnings:
            estimator = skops.io.loads(content, trusted=types)
        predates_1_10 = any(
            isinstance(warning.message, InconsistentVersionWarning)
            and parse_version(warning.message.original_sklearn_version).release < (1, 10)
            for warning in caught_warnings
        )
        for component in list(iter_components(estimator)):
            _upgrade_component(component)
            if predates_1_10 and type(component).__name__ == "_CalibratedClassifier":
                restore_calibration_input(component)
    except Refusal:
        raise
    except Exception:  # skops raises whatever the classes that it rebuilds do
        raise InputError(
            "the skops file cannot be loaded: save it again with this release of scikit-learn"
        ) from None
    return estimator


def iter_components(estimator: Any) -> Iterator[Any]:
    """Yield each scikit-learn object in `estimator` once, parents before their children."""
    pending, visited = [estimator], {}
    while pending:
        if id(component := pending.pop()) in visited:
            continue
        visited[id(component)] = component  # the reference stops its id from being reused
        if isinstance(component, dict):
            pending.extend(component.values())
        elif isinstance(component, list | tuple):
            pending.extend(component)
        elif isinstance(component, np.ndarray) and component.dtype == object:
            pending.extend(component.flat)
        elif type(component).__module__.startswith("sklearn") and hasattr(component, "__dict__"):
            yield component
            pending.extend(vars(component).values())


def _copy_archive(
    content: bytes, compression: int, convert_node: Callable[[dict[str, Any]], Any] | None = None
) -> bytes:
    """Return the skops file `content`, with `convert_node` applied to each node of its schema."""
    output = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(output, "w") as target:
        for name in source.namelist():
            entry = source.read(name)
            if convert_node and name == "schema.json":
                entry = json.dumps(json.loads(entry, object_hook=convert_node)).encode()
            target.writestr(zipfile.ZipInfo(name), entry, compression)
    return output.getvalue()


def _unwrap_tree_node(node: dict[str, Any]) -> dict[str, Any]:
    """Load a `Tree` as a dict of its arrays: its C layout changes between releases."""
    return node["content"] if node.get("__loader__") == "TreeNode" else node


def _upgrade_component(component: Any) -> None:
    """Add what the installed scikit-learn expects of `component`, and validate its trees."""
    from sklearn.base import BaseEstimator
    from sklearn.ensemble._forest import BaseForest
    from sklearn.ensemble._gb import BaseGradientBoosting
    from sklearn.tree import BaseDecisionTree

    attributes = vars(component)
    if isinstance(component, BaseEstimator):
        # A parameter that was added later defaults to the earlier behaviour.
        for name, parameter in inspect.signature(type(component)).parameters.items():
            if parameter.default is not parameter.empty:
                attributes.setdefault(name, parameter.default)
    if isinstance(component, BaseDecisionTree) and "tree_" in attributes:
        attributes.setdefault("is_categorical_", None)  # new in 1.10
        component.tree_ = _rebuild_tree(component)
    elif isinstance(component, BaseForest | BaseGradientBoosting):
        _check_feature_counts(component)
    elif "_predictors" in attributes:
        _check_histogram_trees(component)


def _rebuild_tree(estimator: Any) -> Any:
    """Return a `Tree` from the arrays in `estimator.tree_`, matching node fields by name."""
    from sklearn.tree._tree import NODE_DTYPE, Tree

    state, feature_count = estimator.tree_, estimator.n_features_in_
    saved_nodes, values = state["nodes"], state["values"]
    nodes = np.zeros(len(saved_nodes), NODE_DTYPE)
    is_leaf = saved_nodes["left_child"] == -1
    nodes["split_kind"] = np.where(is_leaf, -1, 0)  # before 1.10, every split was numeric
    for name in saved_nodes.dtype.names:
        nodes[name] = saved_nodes[name]
    check_tree_indices(
        nodes["left_child"], nodes["right_child"], nodes["feature"], is_leaf, feature_count
    )
    require_valid_tree(state["node_count"] == len(nodes) == len(values) and values.size > 0)
    category_counts = getattr(estimator, "_categorical_counts", None)
    if category_counts is None:
        category_counts = np.full(feature_count, -1, np.intp)
    require_valid_tree(len(category_counts) == feature_count)
    _, output_count, class_count = values.shape
    tree = Tree(
        feature_count, np.full(output_count, class_count, np.intp), output_count, category_counts
    )
    tree.__setstate__(state | {"nodes": nodes})
    return tree


def _check_feature_counts(estimator: Any) -> None:
    """Check that the trees of an ensemble, which validates input for them, share its width."""
    for member in np.array(getattr(estimator, "estimators_", []), object).flat:
        require_valid_tree(member.n_features_in_ == estimator.n_features_in_)


def _check_histogram_trees(estimator: Any) -> None:
    is_categorical = np.asarray(estimator._bin_mapper.is_categorical_, bool)
    for predictor in (predictor for stage in estimator._predictors for predictor in stage):
        nodes = predictor.nodes
        is_leaf = nodes["is_leaf"] != 0
        check_tree_indices(
            nodes["left"], nodes["right"], nodes["feature_idx"], is_leaf, estimator.n_features_in_
        )
        splits = nodes[~is_leaf & (nodes["is_categorical"] != 0)]
        require_valid_tree(
            (splits["bitset_idx"] < len(predictor.raw_left_cat_bitsets)).all()
            and is_categorical[splits["feature_idx"]].all()
        )
