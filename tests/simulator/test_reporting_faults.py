from datetime import date

import pandas as pd
import pytest

from monitoring import simulator

START, END = date(2018, 1, 1), date(2018, 6, 30)


@pytest.fixture(scope="module")
def registry():
    return simulator.simulate(operations=12_000, hospitals=3, start=START, end=END, event_rate=0.4)


def test_late_deaths_removes_a_rising_share_of_the_last_three_months(registry):
    late_registry = registry.redraw(0, [simulator.LateDeaths(start=START)])
    column = "PATIENT_STATUS_AT_DISCHARGE"
    is_changed = late_registry.export[column].astype(str) != registry.export[column].astype(str)
    deaths = registry.truth[registry.truth["death"] == 1]
    shares = is_changed[deaths.index].groupby(deaths["date"].dt.month).mean()
    assert shares.tolist() == pytest.approx([0, 0, 0, 0.15, 0.3, 0.5], abs=0.06)


def test_case_selection_drops_the_riskiest_patients_of_one_hospital(registry):
    truth = registry.truth
    selected = registry.redraw(0, [simulator.CaseSelection(start=START, hospital="H02")]).truth
    dropped = truth[~truth["patient"].isin(selected["patient"])]
    assert pd.unique(dropped["hospital"]).tolist() == ["H02"]
    assert len(dropped) / (truth["hospital"] == "H02").sum() == pytest.approx(0.15, abs=0.002)
    assert dropped["risk"].min() >= selected["risk"][selected["hospital"] == "H02"].max()
