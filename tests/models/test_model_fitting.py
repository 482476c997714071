import json
from datetime import date

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from scipy.special import expit, logit

from monitoring.domain.errors import Refusal
from monitoring.models import learners, serialisation
from monitoring.models.adjusted import RecalibratedModel
from monitoring.models.preprocessing import Preprocessor
from monitoring.models.published import RiskColumn
from monitoring.models.regression import fit_intercept_shift, fit_regression
from tests.cohorts import DICTIONARY, make_cases

PREDICTORS = DICTIONARY.get_predictors("pre")
TRAINING_CASES, TEST_CASES = make_cases(12_000), make_cases(3_000, seed=1)


@pytest.fixture(scope="module")
def boosted_model():
    return learners.fit_model("boosted_regression", TRAINING_CASES, "died", PREDICTORS, DICTIONARY)


@pytest.mark.parametrize(
    ("kind", "family"), [("binary", sm.families.Binomial), ("duration", sm.families.Poisson)]
)
def test_regression_agrees_with_statsmodels(kind, family):
    rng = np.random.default_rng(0)
    x, offset = rng.normal(size=(2000, 3)), rng.normal(0, 0.3, 2000)
    margin = x @ [0.5, -0.3, 0] + offset
    y = rng.poisson(np.exp(margin)) if kind == "duration" else rng.random(2000) < expit(margin - 2)
    intercept, slopes = fit_regression(x, y.astype(float), kind, offset=offset)
    expected = sm.GLM(y * 1.0, sm.add_constant(x), family(), offset=offset).fit().params
    assert [intercept, *slopes] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_regression_converges_with_small_high_risk_group(seed):
    rng = np.random.default_rng(seed)
    group = rng.choice(3, 12_000, p=[0.945, 0.05, 0.005])
    y = (rng.random(len(group)) < np.array([0.012, 0.1, 0.5])[group]).astype(float)
    intercept, effects = fit_regression(
        np.eye(3)[group], y, "binary", penalty=1, penalty_groups=[0, 0, 0]
    )
    assert expit(intercept + effects) == pytest.approx(pd.Series(y).groupby(group).mean(), rel=0.1)


@examples(max_examples=30)
@given(st.integers(1, 199), st.floats(-8, 8), st.integers(0, 99))
def test_intercept_shift_matches_expected_total_to_observed(event_count, mean_margin, seed):
    margin = np.random.default_rng(seed).normal(mean_margin, 1.5, 200)
    outcome = (np.arange(200) < event_count).astype(float)
    assert expit(margin + fit_intercept_shift(outcome, margin, "binary")).sum() == pytest.approx(
        event_count, abs=1e-3
    )


def test_nested_recalibrations_are_merged():
    merged_model = RecalibratedModel.from_coefficients(
        RecalibratedModel.from_coefficients(RiskColumn(column="risk"), 0.3, 0.8), -0.5, 1.2
    )
    assert merged_model.base == RiskColumn(column="risk")
    expected = expit(-0.5 + 1.2 * (0.3 + 0.8 * logit(TEST_CASES["risk"])))
    assert merged_model.predict(TEST_CASES) == pytest.approx(expected.to_numpy())


def test_imputation_uses_only_training_rows():
    preprocessor = Preprocessor.fit(TRAINING_CASES, PREDICTORS, DICTIONARY)
    test_cases = TEST_CASES.head(50).assign(age=30.0)
    missing_value_cases, imputed_cases = test_cases.copy(), test_cases.copy()
    missing_value_cases.loc[0, PREDICTORS] = np.nan
    imputed_cases.loc[0, PREDICTORS] = [
        *TRAINING_CASES[["age", "creatinine"]].median(),
        0,
        "elective",
    ]
    assert (
        preprocessor.transform(missing_value_cases) == preprocessor.transform(imputed_cases)
    ).all()


def test_boosted_regression_approximates_true_risks(boosted_model):
    risk = boosted_model.predict(TEST_CASES)
    assert np.corrcoef(logit(risk), logit(TEST_CASES["risk"]))[0, 1] > 0.97
    assert boosted_model.predict(TRAINING_CASES).sum() == pytest.approx(
        TRAINING_CASES["died"].sum()
    )


def test_prediction_is_independent_of_batch(boosted_model):
    assert boosted_model.predict(TEST_CASES.iloc[[7]])[0] == boosted_model.predict(TEST_CASES)[7]


def test_case_with_unseen_level_is_scored(boosted_model):
    salvage_case = TEST_CASES.head(1).assign(urgency=pd.Categorical(["salvage"]))
    assert 0 < boosted_model.predict(salvage_case)[0] < 1


def test_contributions_sum_to_log_odds(boosted_model):
    residual = boosted_model.predict_margin(TEST_CASES) - boosted_model.compute_contributions(
        TEST_CASES
    ).sum(axis=1)
    assert np.ptp(residual) < 1e-4


@pytest.mark.parametrize("learner", ["boosted_regression", "spline_logistic", "xgboost", "forest"])
def test_save_and_load_preserves_predictions(learner, tmp_path):
    params = {"n_estimators": 5} if learner in ("xgboost", "forest") else None
    model = learners.fit_model(
        learner, TRAINING_CASES.head(3000), "died", PREDICTORS, DICTIONARY, params=params
    )
    serialisation.save_model_file(model, tmp_path / "model.json", trained_to=date(2018, 12, 31))
    model_file = serialisation.parse_model_file(
        json.loads((tmp_path / "model.json").read_text()), "model.json"
    )
    assert model_file.trained_to == date(2018, 12, 31)
    assert (model_file.model.predict(TEST_CASES) == model.predict(TEST_CASES)).all()


def test_model_file_with_checksum_mismatch_is_rejected(boosted_model, tmp_path):
    serialisation.save_model_file(boosted_model, tmp_path / "model.json")
    content = json.loads((tmp_path / "model.json").read_text())
    content["model"]["intercept"] += 0.1
    with pytest.raises(Refusal, match="has been altered"):
        serialisation.parse_model_file(content, "model.json")
