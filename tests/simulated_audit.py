"""A small simulated audit: history, twelve monthly submissions, and result comparisons."""

import os
from datetime import date
from functools import cache
from unittest import mock

import pandas as pd

from monitoring.domain.months import get_last_day, get_month
from monitoring.domain.workspace import SETTINGS_FILE, Workspace
from monitoring.simulator import simulate
from monitoring.simulator.faults import HospitalOdds, NationalOdds, UnitChange
from tests.commands import RESULT_TABLES, read_export

START_DATE = date(2017, 1, 1)
MONTH_ENDS = [get_last_day(get_month(START_DATE) + number) for number in range(12)]
END_DATE = MONTH_ENDS[-1]

# Sentinel values in patient fields. Only the database and archived files may contain them.
SENTINEL_TEXT, SENTINEL_NUMBER = "zqxjvkwy", "171.98765432"

SETTINGS_TOML = """
title = "Small audit"
simulated = true
monitor_from = 2017-01-01
intake.settle_seconds = 0
alerts.min_free_gigabytes = 0  # one test runs on a small disk
models.euroscore2 = {outcome = "death", kind = "score", score = "euroscore2", benchmark = true}
models.xgboost = {outcome = "death", kind = "xgboost"}
"""


def create_workspace(directory):
    Workspace.from_profile(directory, "nacsa")
    (directory / SETTINGS_FILE).write_text(SETTINGS_TOML)
    # So that case keys can be compared.
    (directory / "private" / "secret.key").write_text("5a" * 32)
    return directory


@cache
def simulate_registry():
    """Return the registry's rows with sentinel values, and each row's submission month end."""
    faults = [
        HospitalOdds(hospital="H02", start=START_DATE, ratio=5),
        UnitChange(hospital="H03", start=date(2017, 2, 1)),
        NationalOdds(start=START_DATE, ratio=0.3),
    ]
    simulation = simulate(
        operations=4500,
        hospitals=4,
        start=date(2015, 1, 1),
        end=END_DATE,
        faults=faults,
        event_rate=0.15,
    )
    rows = simulation.export.astype(str)
    rows["LOCAL_PATIENT_IDENTIFIER"] = SENTINEL_TEXT + rows["LOCAL_PATIENT_IDENTIFIER"]
    rows["SURNAME"] = rows["SURGEON_NOTES"] = SENTINEL_TEXT + rows.index.astype(str)
    for offset, column in enumerate(
        ["WEIGHT", "SEX", "ETHNICITY", "ADMISSION_DATE", "PATIENT_STATUS_AT_DISCHARGE"]
    ):
        selected_index = rows.index[offset::97]
        rows.loc[selected_index, column] = SENTINEL_TEXT + selected_index.astype(str)
    rows.loc[rows.index[50::400], "HEIGHT"] = SENTINEL_NUMBER
    due_dates = simulation.truth["date"].dt.normalize() + pd.offsets.MonthEnd(0)
    return rows, due_dates.dt.date


def submit_cases(workspace_directory, until, after=date.min):
    """Write one file to the inbox, with the rows due in the interval (`after`, `until`]."""
    rows, due_dates = simulate_registry()
    partial_path = workspace_directory / "inbox" / f"{until}.part"
    rows[(due_dates > after) & (due_dates <= until)].to_csv(partial_path, index=False)
    partial_path.rename(partial_path.with_suffix(".csv"))


def submit_invalid_files(workspace_directory):
    """Write two invalid files to the inbox: one with no header row, one with no valid date."""
    rows = simulate_registry()[0].head(20)
    rows.to_csv(workspace_directory / "inbox" / "0-headless.csv", index=False, header=False)
    undated_rows = rows.assign(DATE_AND_TIME_OF_OPERATION=SENTINEL_TEXT)
    undated_rows.to_csv(workspace_directory / "inbox" / "0-undated.csv", index=False)


def submit_all_files(workspace_directory):
    submit_invalid_files(workspace_directory)
    submit_cases(workspace_directory, END_DATE)


def make_route_environment(mailbox):
    return {
        f"RISKWATCH_ALERTS_{audience}": mailbox.get_route_url(audience)
        for audience in ("OPERATOR", "ON_CALL")
    }


def read_result_tables(workspace_directory, database_url=None):
    with mock.patch.dict(
        os.environ, {"RISKWATCH_DATABASE_URL": database_url} if database_url else {}
    ):
        return {name: read_export(workspace_directory, name) for name in RESULT_TABLES}


def assert_tables_equal(actual, expected):
    """Assert that each table in `expected` is non-empty and exactly equals that in `actual`."""
    for name, table in expected.items():
        assert len(table), f"there are no {name} to compare"
        pd.testing.assert_frame_equal(actual[name], table, obj=name, check_exact=True)
