"""`models add` checks each imported model against the workspace's own cases."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.sparse import csr_matrix
from scipy.special import expit

from monitoring.domain.errors import InputError
from tests.commands import run_cli


def make_history(case_count, seed):
    rng = np.random.default_rng(seed)
    age, urgent = rng.integers(40, 90, case_count), (rng.random(case_count) < 0.3).astype(int)
    risk = expit(-5 + 0.03 * age + 1.2 * urgent)
    died = (rng.random(case_count) < risk).astype(int)
    return pd.DataFrame({"age": age, "urgent": urgent, "risk": risk, "died": died})


@pytest.fixture(scope="module")
def audited_workspace(tmp_path_factory):
    directory, history = tmp_path_factory.mktemp("audit"), make_history(1_500, 0)
    history["day"] = pd.Timestamp("2018-01-01") + pd.to_timedelta(history.index // 10, "D")
    history.assign(site="North").to_csv(directory / "history.csv", index_label="op")
    run_cli(
        "audit", directory / "history.csv", "--outcome", "died", "--risk", "risk", "--id", "op",
        "--hospital", "site", "--date", "day", "--no-reports", "-w", directory / "workspace",
    )  # fmt: skip
    return directory / "workspace"


@pytest.fixture
def add_and_score(audited_workspace, tmp_path):
    def add_and_score_model(path):
        workspace = shutil.copytree(audited_workspace, tmp_path / "workspace")
        run_cli("models", "add", path, "--external", "--name", "added", "-w", workspace)
        (patients := tmp_path / "patients.csv").write_text("age,urgent\n50,0\n50,1\n")
        text = run_cli("score", patients, "--model", "added", "-w", workspace).stdout
        return pd.read_csv(io.StringIO(text))["added"].to_numpy()

    return add_and_score_model


def test_exponentiated_tidy_table_is_read_as_odds_ratios(add_and_score, tmp_path):
    (path := tmp_path / "model.csv").write_text(
        "term,estimate,std.error,statistic\n(Intercept),0.006738,0.6,-8.3333\n"
        "age,1.030455,0.008,3.75\nurgent,3.320117,0.25,4.8\n"
    )
    assert add_and_score(path) == pytest.approx(expit([-3.5, -2.3]), rel=1e-3)


@pytest.mark.parametrize(
    ("coefficients", "message"),
    [
        ((0.006738, 1.030455, 3.320117), "odds ratios"),
        ((5, -0.03, -1.2), "predicts a mean of 0.9"),  # the probability of survival
        ((-12, 0.03, 1.2), "units and coding"),
        ((-0.5, -0.03, -1.2), "lower risks"),
    ],
)
def test_implausible_model_is_refused(coefficients, message, add_and_score, tmp_path):
    path = tmp_path / "model.csv"
    table = pd.DataFrame({"term": ["intercept", "age", "urgent"], "estimate": coefficients})
    table.to_csv(path, index=False)
    with pytest.raises(InputError, match=message):
        add_and_score(path)


def test_outdated_model_is_accepted(add_and_score, tmp_path):
    (path := tmp_path / "model.csv").write_text(
        "term,estimate\nintercept,-3.4\nage,0.03\nurgent,1.2"
    )
    assert add_and_score(path) == pytest.approx(expit([-1.9, -0.7]), rel=1e-3)


@pytest.mark.parametrize("tree_method", ["hist", "exact"])
@pytest.mark.parametrize("convert_matrix", [np.array, csr_matrix])
def test_xgboost_file_is_scored_as_it_was_trained(
    convert_matrix, tree_method, add_and_score, tmp_path
):
    def build_matrix(rows, outcome=None):
        return xgboost.DMatrix(convert_matrix(rows), outcome, feature_names=["age", "urgent"])

    history = make_history(5_000, 1)
    parameters = {"objective": "binary:logistic", "max_depth": 2, "tree_method": tree_method}
    training_data = build_matrix(history[["age", "urgent"]].to_numpy(float), history["died"])
    booster = xgboost.train(parameters, training_data, 8)
    booster.save_model(path := tmp_path / "model.json")
    expected = booster.predict(build_matrix([[50.0, 0], [50, 1]]))
    assert add_and_score(path) == pytest.approx(expected, rel=1e-3)
