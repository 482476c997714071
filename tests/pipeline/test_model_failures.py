"""A stored model that cannot be used raises a `system` alarm, and stops no other model."""

import zipfile

import pytest

from monitoring.models import skops_files
from monitoring.models.external_pipeline import ExternalPipelineModel
from tests.commands import read_export, run_cli
from tests.store.test_stored_models import DIRECTORY, EXPORTS

AS_OF = "2018-01-31"


@pytest.fixture
def workspace(tmp_path):
    with zipfile.ZipFile(DIRECTORY / "workspace.zip") as archive:
        archive.extractall(tmp_path)
    (tmp_path / "inbox" / "december.csv").write_bytes((EXPORTS / "next-month.csv").read_bytes())
    return tmp_path


def run_and_list_failures(workspace, *options, as_of=AS_OF):
    run_cli("run", "-w", workspace, "--as-of", as_of, *options)
    alerts = read_export(workspace, "alerts").query("kind == 'unusable-model' and state == 'open'")
    assert (alerts["cause"] == "system").all()
    return dict(zip(alerts["subject"], alerts["summary"], strict=True))


def list_models_with_december_metrics(workspace):
    metrics = read_export(workspace, "metrics").query("window == 'month' and value.notna()")
    return set(metrics.loc[metrics["month"].str.startswith("2017-12"), "model"])


def raise_library_error(*arguments):
    raise AttributeError("a patient's value")


@pytest.mark.parametrize(
    ("target", "name"), [(skops_files, "_rebuild_tree"), (ExternalPipelineModel, "predict")]
)
def test_failing_model_alarms_until_it_recovers(target, name, workspace, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(target, name, raise_library_error)
        failures = run_and_list_failures(workspace, "--no-reports")
    assert set(failures) == {"forest", "boosting"}
    assert "patient" not in failures["forest"]
    assert list_models_with_december_metrics(workspace) == {"xgboost"}

    assert not run_and_list_failures(workspace, "--no-reports")
    assert list_models_with_december_metrics(workspace) == {"xgboost", "forest", "boosting"}


def test_changed_unit_stops_even_the_benchmark_until_it_is_restored(workspace):
    run_and_list_failures(workspace, "--no-reports", as_of="2017-11-30")
    path = workspace / "dictionary.toml"
    path.write_text((original_text := path.read_text()).replace("µmol/L", "mg/dL"))
    assert "creatinine was in µmol/L" in run_and_list_failures(workspace)["xgboost"]
    assert not list_models_with_december_metrics(workspace)

    path.write_text(original_text)
    assert not run_and_list_failures(workspace, "--no-reports")
    assert "xgboost" in list_models_with_december_metrics(workspace)


def test_retiring_failed_model_clears_its_alarm(workspace, monkeypatch):
    monkeypatch.setattr(skops_files, "_rebuild_tree", raise_library_error)
    run_and_list_failures(workspace, "--no-reports")
    run_cli("models", "retire", "boosting", "-w", workspace)
    assert set(run_and_list_failures(workspace, "--no-reports")) == {"forest"}
