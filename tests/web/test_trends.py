"""The metric explorer, the maps, a hospital's charts and Evidently's page on demand."""

import numpy as np
import pandas as pd
import pytest

from monitoring.reports import explorer
from tests.commands import read_export
from tests.web.factories import LEAD_HOSPITAL, OTHER_HOSPITAL


def test_explorer_shows_the_stored_values(portal):
    operator, root = portal.create_session_client("operator"), portal.store.workspace.root
    row = read_export(root, "metrics").query("metric == 'auc' and window == '36m'")
    row = row[row["hospital"] == OTHER_HOSPITAL].dropna(subset="low").iloc[-1]
    query = {"metric": "auc", "window": "36m", "model": row.model, "hospital": OTHER_HOSPITAL}
    assert f"{row.value:.3f} <small>" in operator.get("/trends", params=query).text

    row = read_export(root, "drift").dropna(subset="distance").iloc[-1]
    query = {"metric": "distance", "variable": row.variable, "hospital": row.hospital}
    assert f"{row.distance:.3f} <small>" in operator.get("/trends", params=query).text


def test_every_measure_and_window_has_a_page(portal):
    operator = portal.create_session_client("operator")
    hospitals = [LEAD_HOSPITAL, OTHER_HOSPITAL]
    for metric in explorer.MEASURE_SPECS:
        response = operator.get("/trends", params={"metric": metric, "hospital": hospitals})
        assert "<svg" in response.text or "no stored values" in response.text, metric
    for window in explorer.WINDOW_LABELS:
        assert operator.get("/trends/map", params={"window": window}).text.count("<svg") == 2


@pytest.mark.parametrize("name", ["metric", "model", "window", "variable"])
def test_unknown_choice_is_a_bad_request(portal, name):
    response = portal.create_session_client("operator").get("/trends", params={name: "<b>"})
    assert response.status_code == 400
    assert "<b>" not in response.text


def test_map_compares_each_interval_with_the_national_value():
    rows = pd.DataFrame({"hospital": ["", *"ABCDE"], "value": [1, 0.1, 0.55, 0.9, 2, 0.2]})
    half_width = np.array([0.05, 0.4, 0.4, 0.4, 0.4, np.nan])
    rows = rows.assign(month=1, low=rows["value"] - half_width, high=rows["value"] + half_width)
    assert explorer.classify_fit(rows)[1:].tolist() == [
        "Far below",
        "Below",
        "Within chance",
        "Far above",
        "Too few cases",
    ]


def test_hospital_page_plots_fit_and_drift_against_the_country(portal):
    html = portal.create_session_client("lead").get("/hospital").text
    for title in (
        "CEM over",
        "Calibration slope over",
        "Calibration intercept over",
        "Drift of all",
    ):
        assert title in html
    assert html.count(">The country<") == 5


def test_drift_page_is_written_on_demand(portal):
    operator = portal.create_session_client("operator")
    response = operator.get("/reports/drift", params={"code": OTHER_HOSPITAL})
    assert "CEM of " in response.text
    assert response.headers["Content-Security-Policy"].startswith("sandbox")
    assert "has no drift" in operator.get("/reports/drift?code=../unknown").text
