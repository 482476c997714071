"""Models that release 0.1.0 stored under scikit-learn 1.9 must load and give the same risks."""

import io
import zipfile

import pandas as pd
import pytest

from monitoring.models import serialisation
from tests.commands import RESULT_TABLES, read_export, run_cli
from tests.store.stored_workspaces import STORED_DIRECTORY

DIRECTORY = STORED_DIRECTORY / "models-0.1.0"
MODELS, EXPORTS = (zipfile.Path(DIRECTORY / name) for name in ("models.zip", "exports.zip"))


def read_csv(path, **options):
    return pd.read_csv(io.BytesIO(path.read_bytes()), **options)


CASES = read_csv(MODELS / "cases.csv", dtype={"urgency": "category", "_hospital": "category"})
PREDICTIONS = read_csv(MODELS / "predictions.csv")
CONTRIBUTIONS = read_csv(MODELS / "contributions.csv", index_col=["model", "row"])
# These cases' fifth and sixth neighbours are equidistant. Which one scikit-learn takes depends on
# the CPU's rounding, in every release, so they have no single expected risk.
TIED_ROWS = {"imported-knn-binary": [6, 15, 22, 36, 45, 56]}


def assert_stored_predictions(name, actual):
    expected = PREDICTIONS[name].drop(TIED_ROWS.get(name, []))
    assert actual[expected.index] == pytest.approx(expected.to_numpy(), rel=1e-6, nan_ok=True)


@pytest.mark.parametrize("name", PREDICTIONS)
@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
def test_stored_model_reproduces_predictions(name):
    model = serialisation.deserialise_model((MODELS / f"{name}.json").read_bytes())
    # Retraining stores the model again, as the base of its update.
    stored_again = serialisation.deserialise_model(serialisation.serialise_model(model))
    assert_stored_predictions(name, model.predict(CASES))
    assert_stored_predictions(name, stored_again.predict(CASES))


@pytest.mark.parametrize("name", CONTRIBUTIONS.index.unique("model"))
def test_stored_trees_reproduce_shap_values(name):
    model = serialisation.deserialise_model((MODELS / f"{name}.json").read_bytes())
    assert model.compute_contributions(CASES).to_numpy() == pytest.approx(
        CONTRIBUTIONS.loc[name].to_numpy(), abs=1e-6
    )


def test_stored_workspace_keeps_risks_after_level_is_renamed(tmp_path):
    with zipfile.ZipFile(DIRECTORY / "workspace.zip") as archive:
        archive.extractall(tmp_path)
    text = (path := tmp_path / "dictionary.toml").read_text()
    assert "emergency = []" in text
    path.write_text(text.replace("emergency = []", 'emergent = ["emergency"]'))
    assert_next_month_risks_unchanged(tmp_path)


def test_stored_workspace_opens_and_monitors_another_month(tmp_path):
    with zipfile.ZipFile(DIRECTORY / "workspace.zip") as archive:
        archive.extractall(tmp_path)
    assert_workspace_continues(tmp_path)


def test_stored_backup_restores_and_monitors_another_month(tmp_path, database_url):
    run_cli("restore", DIRECTORY / "backup.zip", "-w", tmp_path)
    assert_workspace_continues(tmp_path)


def assert_workspace_continues(directory):
    for table in RESULT_TABLES:
        expected = read_csv(EXPORTS / f"{table}.csv", dtype=str)
        text = run_cli("export", table, "-w", directory).stdout
        actual = pd.read_csv(io.StringIO(text), dtype=str)
        pd.testing.assert_frame_equal(actual[expected.columns], expected, obj=table)

    assert_next_month_risks_unchanged(directory)
    run_cli("run", "-w", directory, "--as-of", "2017-12-31", "--no-reports")
    metrics = read_export(directory, "metrics").query("as_of == '2017-12-31' and value.notna()")
    assert set(metrics["model"]) == {"xgboost", "forest", "boosting"}
    assert "system" not in set(read_export(directory, "alerts")["cause"])


def assert_next_month_risks_unchanged(directory):
    """Put December's cases in the inbox, and compare their scores with release 0.1.0's."""
    path = directory / "inbox" / "december.csv"
    path.write_bytes((EXPORTS / "next-month.csv").read_bytes())
    expected_risks = read_csv(EXPORTS / "next-month-risks.csv", index_col="id")
    for name, expected in expected_risks.items():
        text = run_cli("score", path, "--model", name, "-w", directory).stdout
        assert pd.read_csv(io.StringIO(text))[name].to_numpy() == pytest.approx(expected.to_numpy())
