"""A configured threshold that could never alarm, or would always alarm, is rejected."""

import pytest

from monitoring.domain.errors import Refusal
from monitoring.domain.settings import Settings
from monitoring.pipeline.runner import run_pipeline
from tests.registry.factories import create_store


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ({"metric": "auc", "model": "riks"}, "'riks', which is not a model: choose from risk"),
        ({"metric": "auc", "model": ""}, "'', which is not a model"),
        ({"metric": "mae", "model": "risk"}, "mae, which risk does not have: choose from auc"),
        ({"metric": "r2"}, "r2, which no model has"),
    ],
)
def test_threshold_matching_no_model_fails_run(tmp_path, rule, reason):
    store = create_store(tmp_path, surveillance={"thresholds": [rule | {"below": 0.7}]})
    with pytest.raises(Refusal, match=reason):
        run_pipeline(store)


def test_threshold_may_reference_undeployed_model(tmp_path):
    rule = {"metric": "auc", "model": "risk", "below": 0.7}
    assert not run_pipeline(create_store(tmp_path, surveillance={"thresholds": [rule]})).runs


def test_auc_threshold_given_as_percentage_is_rejected():
    settings = {"surveillance": {"thresholds": [{"metric": "auc", "below": 75}]}}
    with pytest.raises(Refusal, match="between 0 and 1"):
        Settings.from_dict(settings, "riskwatch.toml")
