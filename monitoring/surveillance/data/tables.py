"""Data completeness tables for reports."""

import numpy as np
import pandas as pd

from monitoring.domain.cohort import BoolArray, Cohort
from monitoring.domain.settings import Settings
from monitoring.surveillance.data.aggregates import get_submitted_fields
from monitoring.surveillance.data.grid import MonthHospitalGrid
from monitoring.surveillance.data.limits import ControlLimits
from monitoring.surveillance.data.submissions import SubmissionCalendar

MONTH_COLUMNS = [
    "hospital",
    "month",
    "cases",
    "expected",
    "state",
    "missing_values",
    "missing_outcomes",
]
VARIABLE_COLUMNS = ["hospital", "variable", "label", "cases", "missing", "share", "national_share"]
# Marking a month as "thin" in a table notifies nobody, so it needs less evidence than an alarm.
TABLE_LIMITS = ControlLimits(alarm_p=1e-4)
RECENT_MONTHS = 12


def completeness(cohort: Cohort, settings: Settings) -> pd.DataFrame:
    """Return one row per hospital and month, starting at the hospital's first case.

    `state` is received, thin, absent, none (no cases, as is normal at that volume), not due or
    closed. `missing_values` is the share of missing pre- and intra-operative values, and
    `missing_outcomes` is the number of cases past follow-up that lack the first outcome.
    """
    if not len(cohort.cases):
        return pd.DataFrame(columns=MONTH_COLUMNS)
    grid = MonthHospitalGrid(cohort)
    calendar = SubmissionCalendar(cohort, grid, settings, TABLE_LIMITS)
    case_counts = calendar.case_counts
    missing_masks = _get_missing_masks(cohort)
    missing_share_sums, missing_outcome_counts = np.zeros((2, *case_counts.shape))
    if missing_masks:
        missing_share_sums[: grid.shape[0]] = grid.sum_values(
            np.mean(list(missing_masks.values()), axis=0)
        )
    first_outcome = next(iter(cohort.dictionary.outcomes))
    missing_outcome_counts[: grid.shape[0]] = grid.count_cases(
        cohort.get_observed_outcome(first_outcome).is_missing
    )

    hospital_indices, month_indices = np.nonzero(calendar.has_started.T)
    values = [
        np.array(cohort.hospitals)[hospital_indices],
        calendar.months[month_indices],
        case_counts[month_indices, hospital_indices].astype(int),
        calendar.expected[month_indices, hospital_indices],
        _classify_months(calendar)[month_indices, hospital_indices],
        (missing_share_sums / np.where(case_counts > 0, case_counts, np.nan))[
            month_indices, hospital_indices
        ],
        missing_outcome_counts[month_indices, hospital_indices].astype(int),
    ]
    return pd.DataFrame(dict(zip(MONTH_COLUMNS, values, strict=True)))


def missing_by_variable(cohort: Cohort) -> pd.DataFrame:
    """Return missing counts per hospital and variable for the latest RECENT_MONTHS.

    Each hospital's rows are sorted by descending share. Hospital "" is the country. Outcomes are
    included, among the cases past follow-up.
    """
    if not len(cohort.cases):
        return pd.DataFrame(columns=VARIABLE_COLUMNS)
    grid, dictionary = MonthHospitalGrid(cohort), cohort.dictionary
    counts = [
        (name, dictionary.get_label(name), grid.case_counts, grid.count_cases(is_missing))
        for name, is_missing in _get_missing_masks(cohort).items()
    ]
    for name, outcome in dictionary.outcomes.items():
        observed = cohort.get_observed_outcome(name)
        due = grid.count_cases(observed.is_due)
        missing_counts = grid.count_cases(observed.is_missing)
        counts.append((outcome.field, outcome.label or name, due, missing_counts))

    frames = []
    for name, label, *monthly_counts in counts:
        case_counts, missing_counts = (
            np.append(array[-RECENT_MONTHS:].sum(), array[-RECENT_MONTHS:].sum(axis=0))
            for array in monthly_counts
        )
        share = missing_counts / np.maximum(case_counts, 1)
        values = [
            ["", *cohort.hospitals],
            name,
            label,
            case_counts,
            missing_counts,
            share,
            share[0],
        ]
        frames.append(pd.DataFrame(dict(zip(VARIABLE_COLUMNS, values, strict=True))))
    table = pd.concat(frames).astype({"cases": int, "missing": int})
    return table[table["cases"] > 0].sort_values(
        ["hospital", "share"], ascending=[True, False], ignore_index=True
    )


def _get_missing_masks(cohort: Cohort) -> dict[str, BoolArray]:
    """Return a missing-value mask for each pre- or intra-operative field.

    A field that no hospital submits is omitted.
    """
    missing_masks = {
        name: cohort.cases[name].isna().to_numpy()
        for name, field in get_submitted_fields(cohort.dictionary).items()
        if field.phase != "post" and name in cohort.cases
    }
    return {name: is_missing for name, is_missing in missing_masks.items() if not is_missing.all()}


def _classify_months(calendar: SubmissionCalendar) -> np.ndarray:
    is_empty = calendar.case_counts == 0
    in_shortfall = np.zeros((len(is_empty), is_empty.shape[1] + 1), bool)
    for shortfall in calendar.shortfalls:
        in_shortfall[shortfall.start : shortfall.stop, shortfall.unit_index] = True
    in_shortfall = in_shortfall[:, :-1] | in_shortfall[:, -1:]  # the last unit is the country
    states = {
        "closed": calendar.is_closed & is_empty,
        "not due": np.broadcast_to(~calendar.is_due[:, None], is_empty.shape),
        "absent": in_shortfall & is_empty,
        "thin": in_shortfall,
        "none": is_empty,
    }
    return np.select(list(states.values()), list(states), "received")
