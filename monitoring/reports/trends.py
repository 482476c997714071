"""Stored metrics and drift as monthly series, and their charts, for the reports and the portal.

A series table has the columns `hospital`, `month`, `value`, `low`, `high` and `n`.
"""

from collections.abc import Callable, Collection, Sequence
from datetime import date
from functools import partial

import numpy as np
import pandas as pd

from monitoring.documents.array_table import ArrayTable
from monitoring.documents.blocks import Figure
from monitoring.documents.charts.outcomes import plot_time_series
from monitoring.domain.drift import get_prediction_variable
from monitoring.domain.metric_specs import METRIC_SPECS
from monitoring.domain.months import Month, get_first_day
from monitoring.reports import components, labels
from monitoring.store import drift, metrics, runs
from monitoring.store.configurations import expand_codes, get_current_codes
from monitoring.store.tables import Db

MIN_CHART_EVENTS = 3  # a slope from fewer can be large enough to flatten the rest of its chart
SERIES_COLUMNS = ["hospital", "month", "value", "low", "high", "n"]
FIT_CAPTIONS = {
    "cem": f"{labels.CEM_DESCRIPTION} It measures the model, and not your care.",
    "calibration_slope": (
        "1 if the predicted risks are spread as widely as they should be, and 0 if they are "
        "unrelated to the outcomes."
    ),
    "calibration_intercept": (
        "Above 0, there were more events than predicted. Compare it with the country’s line. "
        "Only the verdict allows for looking every month."
    ),
}
OVERALL_DRIFT_LABEL = "Drift of all inputs together"
OVERALL_DRIFT_CAPTION = (
    "How far the latest twelve months’ patients are from those of the reference year, in standard "
    "deviations, after removing sampling error. A change in recording also raises it."
)
ESTIMATE_CAPTION = (
    "These are estimates, which use no outcome: the values that the model would reach on the "
    "cases still in follow-up if its risks are correct. They cannot show that it has gone wrong."
)
PREDICTION_DRIFT_CAPTION = (
    "How far the predicted risks have moved from the reference year, in standard deviations. "
    "While the band includes 0, sampling error could explain it."
)


def load_metric_series(
    db: Db,
    last_run: int,
    metric_names: Sequence[str],
    window: str,
    *,
    first_month: Month = 0,
    model: str | None = None,
    hospitals: Collection[str] | None = None,
) -> pd.DataFrame:
    """Return each month's latest values, with the extra columns that identify and qualify them."""
    since = get_first_day(first_month) if first_month else date.min
    rows = metrics.load_metrics(
        db,
        last_run=last_run,
        since=since,
        model=model,
        hospitals=hospitals,
        metric_names=metric_names,
        windows=[window, "restated"] if window == "month" else [window],
    )
    key_columns = ["model", "metric", "hospital", "month"]
    rows = rows[rows["month"] >= np.datetime64(since)].sort_values([*key_columns, "run"])
    rows = rows.drop_duplicates(key_columns, keep="last")
    return rows[[*key_columns, "value", "low", "high", "n", "events", "note"]].assign(
        month=_convert_to_months(rows["month"])
    )


def load_fit_series(
    db: Db, last_run: int, model: str, first_month: Month, hospitals: Collection[str] | None = None
) -> pd.DataFrame:
    """Return the series that `build_fit_figures` plots."""
    return load_metric_series(
        db,
        last_run,
        list(FIT_CAPTIONS),
        "12m",
        first_month=first_month,
        model=model,
        hospitals=hospitals,
    )


def load_overall_series(
    db: Db, last_run: int, hospitals: Collection[str] | None = None
) -> pd.DataFrame:
    rows = _load_renamed_history(db, drift.load_overall_history, last_run, hospitals)
    columns = {"overall_distance": "value", "overall_low": "low", "overall_high": "high"}
    return _select_month_ends(rows.rename(columns=columns | {"cases": "n"}))


def load_distance_series(
    db: Db, last_run: int, variable: str, hospitals: Collection[str] | None = None
) -> pd.DataFrame:
    load_history = partial(drift.load_drift_history, variable=variable)
    rows = _load_renamed_history(db, load_history, last_run, hospitals)
    return _select_month_ends(rows.rename(columns={"distance": "value"}))


def load_estimate_series(
    db: Db, last_run: int, model: str, metric: str, hospitals: Collection[str] | None = None
) -> pd.DataFrame:
    rows = _load_renamed_history(db, drift.load_estimate_history, last_run, hospitals)
    rows = rows[rows["model"] == model].rename(columns={metric: "value"})
    return _select_month_ends(rows.assign(low=np.nan, high=np.nan))


def _load_renamed_history(
    db: Db,
    load_history: Callable[..., pd.DataFrame],
    last_run: int,
    hospitals: Collection[str] | None,
) -> pd.DataFrame:
    """Return the rows of `load_history` under the hospital codes in force at `last_run`.

    Dates on which merged hospitals had separate rows are omitted, since those cannot be summed.
    """
    run = runs.get_run(db, last_run)
    current_codes = get_current_codes(db, run.last_batch) if run else {}
    stored_codes = None if hospitals is None else expand_codes(hospitals, current_codes)
    rows = load_history(db, last_run=last_run, hospitals=stored_codes)
    if not current_codes:
        return rows
    codes = rows["hospital"].replace(current_codes)
    code_counts = rows["hospital"].groupby([rows["as_of"], codes]).transform("nunique")
    return rows.assign(hospital=codes)[code_counts == 1]


def _select_month_ends(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep each month's last row. `rows` are in order of `as_of`."""
    rows = rows.assign(month=_convert_to_months(rows["as_of"]))
    return rows.drop_duplicates(["hospital", "month"], keep="last")[SERIES_COLUMNS]


def _convert_to_months(dates: pd.Series) -> np.ndarray:
    return dates.to_numpy().astype("datetime64[M]").astype(int)


def build_hospital_figures(db: Db, run_id: int, model: str, code: str, name: str) -> list[Figure]:
    """Plot the fit of `model` and the drift at the hospital `code`, against the country."""
    codes = [code, metrics.COUNTRY]
    fit, overall, predictions = (
        (
            ArrayTable.from_table(series[series["hospital"] == code]),
            ArrayTable.from_table(series[series["hospital"] == metrics.COUNTRY]),
        )
        for series in (
            load_fit_series(db, run_id, model, 0, codes),
            load_overall_series(db, run_id, codes),
            load_distance_series(db, run_id, get_prediction_variable(model), codes),
        )
    )
    return [*build_fit_figures(*fit, name), *build_drift_figures(overall, predictions, name)]


def build_fit_figures(series: ArrayTable, national_series: ArrayTable, name: str) -> list[Figure]:
    """Plot one model's rolling metrics at the hospital called `name`, against the country."""
    figures = []
    has_enough_events = series["events"] >= MIN_CHART_EVENTS
    for metric, caption in FIT_CAPTIONS.items():
        spec = METRIC_SPECS[metric]
        figures += _build_trend_figure(
            series.select_rows(has_enough_events & (series["metric"] == metric)),
            national_series.select_rows(national_series["metric"] == metric),
            name,
            spec.label,
            f"{spec.label} over rolling twelve months",
            caption,
            spec.ideal_value,
        )
    return figures


def build_drift_figures(
    overall: tuple[ArrayTable, ArrayTable | None],
    predictions: tuple[ArrayTable, ArrayTable | None],
    name: str,
) -> list[Figure]:
    """Plot both kinds of drift. Each is a (series, national series) pair."""
    return [
        *_build_trend_figure(
            *overall, name, "Distance", OVERALL_DRIFT_LABEL, OVERALL_DRIFT_CAPTION, 0
        ),
        *_build_trend_figure(
            *predictions, name, "Distance", "Drift of the predictions", PREDICTION_DRIFT_CAPTION, 0
        ),
    ]


def _build_trend_figure(
    series: ArrayTable,
    national_series: ArrayTable | None,
    name: str,
    axis_title: str,
    title: str,
    caption: str,
    reference_value: float | None,
) -> list[Figure]:
    """Return one figure, or none if `series` has too few values."""
    series = series.select_rows(pd.notna(series["value"]))
    if len(series) < 2:  # a line needs two points
        return []
    reference_value = np.nan if reference_value is None else reference_value
    plot = plot_time_series(series, axis_title, name, national_series, reference_value)
    plot.add_horizontal_line(reference_value)
    return [components.build_figure(title, plot, caption)]
