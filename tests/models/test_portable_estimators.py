"""Estimators stored as plain numbers must match scikit-learn, and damaged trees must be refused."""

import json

import numpy as np
import pytest
import skops.io
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBClassifier

from monitoring.domain.errors import InputError, Refusal
from monitoring.models import serialisation
from monitoring.models.importer import ModelImporter
from monitoring.models.learners import fit_model
from monitoring.models.portable import PortableEstimator, convert_estimator
from monitoring.models.tree_ensemble import TreeEnsemble
from tests.cohorts import DICTIONARY, make_cases

CASES = make_cases(400)
FRAME = CASES[["age", "creatinine", "female"]]
OUTCOME = (np.random.default_rng(0).random(400) < 10 * CASES["risk"]).astype(int)


def import_estimator(estimator, directory):
    skops.io.dump(estimator, path := directory / "model.skops")
    return ModelImporter(DICTIONARY, CASES, "binary").read_model_file(path).model


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.RandomForestClassifier(5, random_state=0),
        ensemble.ExtraTreesClassifier(5, random_state=0),
        ensemble.GradientBoostingClassifier(n_estimators=5),
        ensemble.HistGradientBoostingClassifier(max_iter=5),
        ensemble.HistGradientBoostingRegressor(max_iter=5, loss="poisson"),
        ensemble.GradientBoostingRegressor(n_estimators=5),
        DecisionTreeRegressor(max_depth=4),
        MLPClassifier((4, 3), max_iter=10, random_state=0),
        LogisticRegression(),
        CalibratedClassifierCV(SVC(), cv=2, ensemble=False),
        CalibratedClassifierCV(SVC(kernel="poly"), cv=2, ensemble=False),
        XGBClassifier(n_estimators=3, n_jobs=1),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_portable_estimator_matches_scikit_learn(estimator):
    matrix = StandardScaler().fit_transform(FRAME)
    if estimator.__sklearn_tags__().input_tags.allow_nan:
        matrix[::7, 0] = np.nan
    estimator.fit(matrix[:300], OUTCOME[:300])
    portable = PortableEstimator.model_validate_json(convert_estimator(estimator).model_dump_json())
    is_classifier = hasattr(estimator, "predict_proba")
    expected = estimator.predict_proba(matrix)[:, 1] if is_classifier else estimator.predict(matrix)
    assert portable.predict(matrix) == pytest.approx(expected)


def test_trained_and_imported_forests_are_stored_without_skops(tmp_path):
    forest = ensemble.RandomForestClassifier(3).fit(FRAME, OUTCOME)
    imported = import_estimator(forest, tmp_path)
    trained = fit_model("forest", CASES, "died", ["age"], DICTIONARY, params={"n_estimators": 3})
    assert imported.estimator is None
    assert imported.predict(CASES) == pytest.approx(forest.predict_proba(FRAME)[:, 1])
    assert isinstance(trained.estimator.function, TreeEnsemble)


def test_pipeline_that_no_longer_reproduces_its_predictions_is_refused(tmp_path, monkeypatch):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(FRAME, OUTCOME)
    content = serialisation.serialise_model(import_estimator(pipeline, tmp_path))
    assert json.loads(content)["model"]["final_step"]["class_name"] == "LogisticRegression"
    monkeypatch.setattr(StandardScaler, "transform", lambda self, frame: frame / self.scale_)
    with pytest.raises(Refusal, match="does not reproduce its predictions"):
        serialisation.deserialise_model(content)


def test_nearest_neighbours_load_although_ties_are_broken_differently(tmp_path, monkeypatch):
    pipeline = make_pipeline(StandardScaler(), KNeighborsClassifier(40, algorithm="brute"))
    pipeline.fit(FRAME, OUTCOME)
    content = serialisation.serialise_model(import_estimator(pipeline, tmp_path))
    predict_proba = KNeighborsClassifier.predict_proba
    one_vote = np.array([-1, 1]) / 40
    monkeypatch.setattr(
        KNeighborsClassifier, "predict_proba", lambda *args: predict_proba(*args) + one_vote
    )
    risk = serialisation.deserialise_model(content).predict(CASES)
    assert risk == pytest.approx(pipeline.predict_proba(FRAME)[:, 1])


@pytest.mark.parametrize(
    ("field", "index"), [("left_child", 10**6), ("right_child", 0), ("feature", 3), ("feature", -1)]
)
def test_forest_with_index_out_of_range_is_refused(field, index, tmp_path):
    forest = ensemble.RandomForestClassifier(2).fit(FRAME, OUTCOME)
    forest.estimators_[1].tree_.__getstate__()["nodes"][field][0] = index
    with pytest.raises(InputError, match="damaged tree"):
        import_estimator(forest, tmp_path)


def test_histogram_tree_with_index_out_of_range_is_refused(tmp_path):
    estimator = ensemble.HistGradientBoostingClassifier(max_iter=2).fit(FRAME, OUTCOME)
    estimator._predictors[1][0].nodes["left"][0] = 10**6
    with pytest.raises(InputError, match="damaged tree"):
        import_estimator(estimator, tmp_path)


def test_stored_tree_with_cycle_is_refused():
    forest = convert_estimator(ensemble.RandomForestClassifier(1).fit(FRAME, OUTCOME)).function
    nodes = forest.nodes.copy()
    nodes["left"][0] = 0
    with pytest.raises(InputError, match="damaged tree"):
        TreeEnsemble.from_trees([nodes], 3, 0, "float32")


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
def test_recipe_penalty_c_is_inverse_of_alpha():
    models = [
        fit_model("logistic", CASES, "died", ["age"], DICTIONARY, params=params)
        for params in ({"C": 0.1}, {"alpha": 10})
    ]
    assert models[0].coefficients == models[1].coefficients
