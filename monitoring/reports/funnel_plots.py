"""A funnel plot of any units' observed and expected counts, with its outliers named."""

from functools import partial

import pandas as pd

from monitoring.documents.charts.outcomes import plot_funnel_limits
from monitoring.documents.charts.theme import VERMILION
from monitoring.reports.outcome_results import compute_funnel_limits
from monitoring.surveillance.hospitals import funnel

MAX_NAMED_UNITS = 12


def render_funnel_svg(units: pd.DataFrame, tau2: float, event_label: str = "events") -> str:
    """Plot the `unit`, `expected`, `oe` and `funnel_band` columns of `units`."""
    compute_limits = partial(compute_funnel_limits, tau2=tau2)
    units = units.dropna(subset="oe")
    plot = plot_funnel_limits(
        units["expected"].to_numpy(), units["oe"].to_numpy(), compute_limits, event_label
    )
    is_outlier = units["funnel_band"].isin([funnel.BANDS[0], funnel.BANDS[-1]])
    outliers, others = units[is_outlier], units[~is_outlier]
    plot.add_points(others["expected"], others["oe"], size=7)
    plot.add_diamonds(outliers["expected"], outliers["oe"], "Beyond 99.8%", VERMILION)
    for outlier in outliers.head(MAX_NAMED_UNITS).itertuples():
        plot.add_label(outlier.expected, outlier.oe, str(outlier.unit))
    return plot.render_svg(f"Funnel plot of {len(units):,} units, {len(outliers):,} beyond 99.8%")
