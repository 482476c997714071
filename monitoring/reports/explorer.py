"""The operators' views of stored results: any measure over time, and hospital-by-month maps."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from monitoring.documents.blocks import Block, Cell, Figure, Figures, Table, Text
from monitoring.documents.charts import heat_map
from monitoring.documents.charts.outcomes import plot_series_comparison
from monitoring.documents.formatters import format_count
from monitoring.domain.cohort import WINDOW_MONTHS
from monitoring.domain.metric_specs import METRIC_SPECS, MetricSpec
from monitoring.domain.months import Month, format_month
from monitoring.domain.settings.surveillance import DRIFT_METRIC, MONITORED_METRICS
from monitoring.metrics.intervals import widen_interval
from monitoring.reports import trends
from monitoring.store.metrics import COUNTRY
from monitoring.store.tables import Db

COUNTRY_LABEL = "The country"
WINDOW_LABELS = {"month": "One month", "12m": "Twelve months", "36m": "Three years"}
ESTIMATE_SPECS = {
    "estimated_auc": MetricSpec("Estimated AUC of pending cases"),
    "estimated_cem": MetricSpec("Estimated CEM of pending cases", precision=4),
}
MEASURE_SPECS = {
    **{name: METRIC_SPECS[name] for name in MONITORED_METRICS},
    **ESTIMATE_SPECS,
    DRIFT_METRIC: MetricSpec("Drift distance", (0, np.inf), ideal_value=0),
}
OUTER_LEVEL = 0.998
LARGE_OVERALL_DRIFT, LARGE_VARIABLE_DRIFT = 0.5, 0.2
_STYLES = heat_map.CELL_STYLES
FIT_CELL_STYLES = {
    **{name: _STYLES[name] for name in ("Far above", "Above", "Within chance", "Below")},
    "Far below": heat_map.FAR_BELOW_STYLE,
    "Too few cases": _STYLES["Pending"],
}
DRIFT_CELL_STYLES = {
    "Large drift": _STYLES["Far above"],
    "Some drift": _STYLES["Above"],
    "Within chance": _STYLES["Within chance"],
    "Too few cases": _STYLES["Pending"],
}

type HospitalNamer = Callable[[str], str]


@dataclass(frozen=True)
class Selection:
    metric: str  # a key of MEASURE_SPECS
    model: str  # ignored for drift
    window: str  # ignored for drift and for estimates
    variable: str = ""  # for drift; "" is all inputs together
    variable_label: str = ""

    @property
    def title(self) -> str:
        label = MEASURE_SPECS[self.metric].label
        if self.metric == DRIFT_METRIC:
            return (
                f"Drift of {self.variable_label}" if self.variable else trends.OVERALL_DRIFT_LABEL
            )
        if self.metric in ESTIMATE_SPECS:
            return f"{label}: {self.model}"
        return f"{label} over {WINDOW_LABELS[self.window].lower()}: {self.model}"

    def load_series(self, db: Db, run_id: int, hospitals: Sequence[str] | None) -> pd.DataFrame:
        if self.metric in ESTIMATE_SPECS:
            return trends.load_estimate_series(db, run_id, self.model, self.metric, hospitals)
        if self.metric != DRIFT_METRIC:
            return trends.load_metric_series(
                db, run_id, [self.metric], self.window, model=self.model, hospitals=hospitals
            )
        if self.variable:
            return trends.load_distance_series(db, run_id, self.variable, hospitals)
        return trends.load_overall_series(db, run_id, hospitals)


def build_trend_blocks(
    db: Db, run_id: int, selection: Selection, hospitals: Sequence[str], get_name: HospitalNamer
) -> list[Block]:
    """Plot and tabulate `selection` for `hospitals` and the country."""
    names = {code: get_name(code) for code in hospitals} | {COUNTRY: COUNTRY_LABEL}
    series, spec = selection.load_series(db, run_id, list(names)), MEASURE_SPECS[selection.metric]
    series = series[series["value"].notna()]
    if series.empty:
        return [Text(f"There are no stored values of “{selection.title}”.", "notice")]
    plot = plot_series_comparison(
        [(name, series[series["hospital"] == code]) for code, name in names.items()],
        spec.label,
        np.nan if spec.ideal_value is None else spec.ideal_value,
    )
    caption = (
        trends.ESTIMATE_CAPTION
        if selection.metric in ESTIMATE_SPECS
        else "A band is a 95% interval, where there are enough cases and events for one. With "
        "several hospitals, the intervals are in the table."
    )
    cells: dict[Month, dict[str, Cell]] = defaultdict(dict)
    for row in series.itertuples():
        cell = Cell.from_interval((row.value, row.low, row.high), spec.precision)
        count_text = f" n\xa0=\xa0{format_count(row.n)}" if pd.notna(row.n) else ""
        cells[row.month][row.hospital] = Cell(cell.text, detail=f"{cell.detail}{count_text}")
    rows = [
        [format_month(month), *(cells[month].get(code, "") for code in names)]
        for month in sorted(cells, reverse=True)
    ]
    return [
        Figures([Figure(selection.title, plot.render_svg(selection.title), caption)]),
        Table.from_rows("Values, with 95% intervals", ["Month", *names.values()], rows),
    ]


def build_map_blocks(
    db: Db, run_id: int, selection: Selection, get_name: HospitalNamer
) -> list[Block]:
    """Map `selection` by hospital and month, over the latest three years."""
    series = selection.load_series(db, run_id, None)
    series = series[series["month"] > series["month"].max() - WINDOW_MONTHS]
    if selection.metric == DRIFT_METRIC:
        large_distance = LARGE_VARIABLE_DRIFT if selection.variable else LARGE_OVERALL_DRIFT
        styles, categories = DRIFT_CELL_STYLES, classify_drift(series, large_distance)
        caption = (
            "Each cell compares twelve months with the reference year. The 95% interval is above "
            f"0 for some drift, and above {large_distance:g} for large drift."
        )
    else:
        styles, categories = FIT_CELL_STYLES, classify_fit(series)
        caption = (
            "Each cell compares a hospital with the country’s value. Its 95% interval excludes "
            "that value if it is above or below, and its 99.8% interval if it is far. One cell in "
            "twenty is coloured by chance, and overlapping windows repeat it. Only an incident "
            "allows for looking at every hospital every month."
        )
    cells: dict[str, dict[Month, str]] = defaultdict(dict)
    for code, month, category in zip(series["hospital"], series["month"], categories, strict=True):
        if code != COUNTRY:
            cells[code][month] = category
    if not cells:
        return [Text(f"There are no stored values of “{selection.title}”.", "notice")]
    svg = heat_map.render_heat_map(
        [(get_name(code), cells[code]) for code in sorted(cells)],
        series["month"].min(),
        series["month"].max(),
        f"{selection.title}, by hospital and month",
        styles,
    )
    return [Figures([Figure(selection.title, svg, caption)], wide=True)]


def classify_fit(series: pd.DataFrame) -> np.ndarray:
    """Return the FIT_CELL_STYLES key of each row, from its interval and the country's value."""
    national_values = series[series["hospital"] == COUNTRY].set_index("month")["value"]
    target = series["month"].map(national_values).to_numpy(float)
    value, low, high = series[["value", "low", "high"]].to_numpy(float).T
    outer_low, outer_high = widen_interval(value, low, high, OUTER_LEVEL)
    masks = {
        "Too few cases": np.isnan(low + target),
        "Far above": outer_low > target,
        "Above": low > target,
        "Far below": outer_high < target,
        "Below": high < target,
    }
    return np.select(list(masks.values()), list(masks), "Within chance")


def classify_drift(series: pd.DataFrame, large_distance: float) -> np.ndarray:
    """Return the DRIFT_CELL_STYLES key of each row, from its lower limit."""
    low = series["low"].to_numpy(float)
    masks = {
        "Too few cases": np.isnan(low),
        "Large drift": low > large_distance,
        "Some drift": low > 0,
    }
    return np.select(list(masks.values()), list(masks), "Within chance")
