"""A simulated history file of 60 variables and a risk column, as `riskwatch audit` takes it."""

from datetime import date
from pathlib import Path

from monitoring.simulator import simulate
from monitoring.simulator.registry import write_csv

# 147,000 operations at the national rate. The last 36 months are monitored.
START, MONITOR_FROM, END = date(2014, 8, 1), date(2016, 4, 1), date(2019, 3, 31)
VARIABLE_COUNT = 60
ROLE_COLUMNS = ("id", "hospital", "date", "died", "risk")
AUDIT_OPTIONS = (
    *("--id", "id", "--hospital", "hospital", "--date", "date", "--outcome", "died"),
    *("--risk", "risk", "--monitor-from", MONITOR_FROM),
)


def write_history(path: Path, operations: int, hospitals: int, seed: int) -> None:
    registry = simulate(seed=seed, operations=operations, hospitals=hospitals, start=START, end=END)
    truth, export = registry.truth, registry.export
    variables = export.loc[:, "AGE_AT_OP":"NEW_POST_OP_DIALYSIS"].assign(
        WEEKDAY=truth["date"].dt.day_name(), DAYS_IN_HOSPITAL=truth["length_of_stay"]
    )
    assert len(variables.columns) == VARIABLE_COUNT
    role_columns = {
        "id": truth["patient"],
        "hospital": truth["hospital"],
        "date": truth["date"].dt.date,
        "died": truth["death"].astype(int),
        "risk": truth["risk"].round(6),
    }
    write_csv(variables.assign(**role_columns), path)
