import io
import pickle

import numpy as np
import pandas as pd
import pytest
import skops.io
import statsmodels.formula.api as smf
import xgboost
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from monitoring.domain.errors import Refusal
from monitoring.models import serialisation
from monitoring.models.importer import ModelImporter
from tests.cohorts import DICTIONARY, make_cases

CASES = make_cases(3_000)
IMPORTER = ModelImporter(DICTIONARY, CASES, "binary")
# The cases as a model's author would read them from a CSV export.
EXPORTED_CASES = pd.read_csv(
    io.StringIO(CASES[DICTIONARY.get_predictors("pre")].to_csv(index=False))
)


def round_trip_model(model):
    return serialisation.deserialise_model(serialisation.serialise_model(model))


def import_model(path):
    return round_trip_model(IMPORTER.read_model_file(path).model)


def test_imported_coefficients_match_statsmodels_predictions():
    formula = "died ~ age + I(age**2) + np.log(creatinine) + C(urgency) + age:female"
    fit_result = smf.logit(formula, EXPORTED_CASES.assign(died=CASES["died"])).fit(disp=False)
    model = round_trip_model(IMPORTER.build_coefficient_model(fit_result.params.to_dict()))
    assert model.predict(CASES) == pytest.approx(fit_result.predict(EXPORTED_CASES).to_numpy())
    assert (
        np.ptp(model.predict_margin(CASES) - model.compute_contributions(CASES).sum(axis=1)) < 1e-9
    )


@pytest.mark.parametrize(
    "term",
    [
        "urgency = urgent",
        "Urgency: Urgent",
        'urgency == "urgent"',
        "urgencyurgent",
        "urgency_urgent",
        "urgency[T.urgent]",
        "factor(urgency)urgent",
    ],
)
def test_level_terms_are_parsed_in_all_supported_notations(term):
    model = IMPORTER.build_coefficient_model({"(Intercept)": -3, term: 1, "femaleTRUE": 0.5})
    expected = expit(-3 + (CASES["urgency"] == "urgent") + 0.5 * CASES["female"])
    assert model.predict(CASES) == pytest.approx(expected.to_numpy())


def test_missing_number_is_imputed_with_median_and_boolean_with_zero():
    model = IMPORTER.build_coefficient_model({"const": -6, "age": 0.05, "female": 1})
    incomplete_case = CASES.head(1).assign(age=np.nan, female=np.nan)
    assert model.predict(incomplete_case)[0] == pytest.approx(
        expit(-6 + 0.05 * CASES["age"].median())
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"age": 0.05, "female": 1}, "one row called `intercept`"),
        ({"intercept": -3, "creatinin": 1}, "did you mean creatinine"),
        ({"intercept": -3, "urgency": 1}, "a term for each level"),
        ({"intercept": -3, 'urgency == "soon"': 1}, "not a level of urgency"),
        ({"intercept": -3, "age": 1, "AGE": 2}, "twice"),
    ],
)
def test_invalid_coefficient_table_is_rejected_with_reason(table, message):
    with pytest.raises(Refusal, match=message):
        IMPORTER.build_coefficient_model(table)


@pytest.mark.parametrize("suffix", ["json", "ubj"])
@pytest.mark.parametrize("coding", ["dummies", "categories"])
def test_imported_xgboost_file_matches_xgboost_predictions(coding, suffix, tmp_path):
    cases = CASES.assign(creatinine=CASES["creatinine"].mask(CASES.index % 7 == 0))
    frame = EXPORTED_CASES.assign(creatinine=cases["creatinine"])
    frame = pd.get_dummies(frame) if coding == "dummies" else frame.astype({"urgency": "category"})
    estimator = xgboost.XGBClassifier(
        n_estimators=30, n_jobs=1, enable_categorical=True, early_stopping_rounds=3
    )
    validation_set = [(frame[2000:], cases["died"][2000:])]
    estimator.fit(frame[:2000], cases["died"][:2000], eval_set=validation_set, verbose=False)
    estimator.save_model(tmp_path / f"model.{suffix}")
    model = import_model(tmp_path / f"model.{suffix}")
    assert model.predict(cases) == pytest.approx(estimator.predict_proba(frame)[:, 1], rel=1e-6)
    assert (
        np.ptp(model.predict_margin(cases) - model.compute_contributions(cases).sum(axis=1)) < 1e-4
    )


def test_xgboost_file_requires_feature_names_and_binary_objective(tmp_path):
    path, ages = tmp_path / "model.json", EXPORTED_CASES[["age"]]
    xgboost.XGBClassifier(n_estimators=1).fit(ages.to_numpy(), CASES["died"]).save_model(path)
    with pytest.raises(Refusal, match="does not name its features"):
        IMPORTER.read_model_file(path)
    xgboost.XGBRegressor(n_estimators=1).fit(ages, CASES["died"]).save_model(path)
    with pytest.raises(Refusal, match="not for a binary outcome"):
        IMPORTER.read_model_file(path)


def fit_and_save_pipeline(frame, directory, handle_unknown="error", scaler=None):
    encoder_step = (OneHotEncoder(handle_unknown=handle_unknown), ["urgency"])
    steps = make_column_transformer(encoder_step, remainder=scaler or StandardScaler())
    pipeline = make_pipeline(steps, LogisticRegression()).fit(frame, CASES["died"].astype(int))
    skops.io.dump(pipeline, directory / "model.skops")
    return pipeline, directory / "model.skops"


def test_imported_pipeline_matches_sklearn_and_skips_unscorable_cases(tmp_path):
    pipeline, path = fit_and_save_pipeline(EXPORTED_CASES, tmp_path)
    cases = CASES.assign(urgency=CASES["urgency"].cat.add_categories("salvage"))
    cases.loc[0, "urgency"], cases.loc[1, "age"] = "salvage", np.nan
    risk = import_model(path).predict(cases)
    assert np.isnan(risk[:2]).all()
    assert risk[2:] == pytest.approx(pipeline.predict_proba(EXPORTED_CASES)[2:, 1])


def test_unscorable_case_does_not_affect_other_pipeline_predictions(tmp_path):
    # The pipeline imputes creatinine, but not age.
    transformers = (SimpleImputer(), ["creatinine"]), (OneHotEncoder(), ["urgency"])
    steps = make_column_transformer(*transformers, remainder=StandardScaler())
    pipeline = make_pipeline(steps, LogisticRegression(solver="newton-cholesky"))
    skops.io.dump(pipeline.fit(EXPORTED_CASES, CASES["died"].astype(int)), tmp_path / "model.skops")
    incomplete_columns = {"creatinine": CASES["creatinine"].mask(CASES.index % 2 == 0)}
    cases = CASES.assign(**incomplete_columns, age=CASES["age"].mask(CASES.index % 3 == 0))
    expected = pipeline.predict_proba(EXPORTED_CASES.assign(**incomplete_columns))[:, 1]
    expected[::3] = np.nan
    risk = import_model(tmp_path / "model.skops").predict(cases)
    assert risk == pytest.approx(expected, nan_ok=True)


def test_pipeline_with_mismatched_levels_is_rejected(tmp_path):
    _, path = fit_and_save_pipeline(
        EXPORTED_CASES.assign(urgency="1. " + EXPORTED_CASES["urgency"]), tmp_path, "ignore"
    )
    with pytest.raises(Refusal, match="riskwatch export cases"):
        IMPORTER.read_model_file(path)


def scale_values(values):
    return values / 200


def test_pipeline_with_custom_code_is_rejected(tmp_path):
    _, path = fit_and_save_pipeline(
        EXPORTED_CASES, tmp_path, scaler=FunctionTransformer(scale_values)
    )
    with pytest.raises(Refusal, match="code that Riskwatch does not run"):
        IMPORTER.read_model_file(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.pkl", pickle.dumps({}, 0), r"is a pickle.*skops\.io\.dump"),
        ("model.json", pickle.dumps({}), "is a pickle"),
        ("model.json", b'{"learner": {"attri', "damaged"),
        ("model.json", b'{"learner": {}}', "damaged"),
        ("model.json", b'{"trees": []}', "save_model"),
        ("model.skops", b"PK\x03\x04", "damaged"),
        ("model.rds", b"\x1f\x8b", "broom::tidy"),
    ],
)
def test_unsupported_model_file_is_rejected_with_advice(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(Refusal, match=message):
        IMPORTER.read_model_file(tmp_path / name)
