import shutil

import numpy as np
import pytest

from monitoring import metrics
from monitoring.domain.workspace import Workspace
from monitoring.reports import editions
from monitoring.store import outcome_series
from monitoring.store.database import Store
from monitoring.store.schema import outcome_series as schema
from monitoring.surveillance.hospitals.comparison import HospitalComparison
from tests.reports.factories import DECEMBER_END, load_latest_run, read_directory_files
from tests.surveillance.hospital_paths import compute_case_paths


def test_edition_is_built_without_comparing_hospitals(audit, tmp_path, monkeypatch):
    monkeypatch.delattr(HospitalComparison, "__init__")
    directory = editions.rebuild_edition(*load_latest_run(audit.store), tmp_path / "edition")
    assert read_directory_files(directory) == read_directory_files(audit.second_edition)


def test_run_without_stored_series_gets_the_same_edition(audit, tmp_path):
    store = Store(Workspace.open(shutil.copytree(audit.store.workspace.root, tmp_path / "copy")))
    with store.begin_write() as db:
        assert db.execute(schema.outcome_series.delete()).rowcount
    directory = editions.rebuild_edition(*load_latest_run(store), tmp_path / "edition")
    assert read_directory_files(directory) == read_directory_files(audit.second_edition)


def test_stored_series_agree_with_case_level_results(audit):
    store, run, cohort = load_latest_run(audit.store, DECEMBER_END)
    with store.begin_read() as db:
        ((outcome, series),) = outcome_series.load_series(db, run.id).items()
    comparison = HospitalComparison(cohort, outcome, store.workspace.settings)
    cases = comparison.cases
    for index, code in enumerate(series.hospitals):
        paths = compute_case_paths(comparison, code)
        months = paths.groupby(paths["date"].dt.to_period("M"))
        is_charted = series.charted[index] > 0
        assert series.cusum_maximum[index, is_charted] == pytest.approx(months["cusum"].max().array)
        vlad = series.vlad_change[index, is_charted].cumsum()
        assert vlad == pytest.approx(months["vlad"].last().array)
        if group_count := np.count_nonzero(series.group_n[index]):
            mask = cases.is_observed & (cases.hospital == cohort.hospitals.index(code))
            groups = metrics.calibration_curve(cases.outcome[mask], cases.risk[mask], group_count)
            stored_totals = series.group_n, series.group_observed, series.group_expected
            np.testing.assert_allclose(
                np.array(stored_totals)[:, index, :group_count],
                [groups["n"], groups["events"], groups["n"] * groups["predicted"]],
            )
    assert series.group_n.any()
