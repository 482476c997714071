"""The chart of a hospital's events and complications together."""

import numpy as np

from monitoring.documents.blocks import Figure
from monitoring.documents.charts import outcomes as charts
from monitoring.domain.cohort import IntArray
from monitoring.reports import components
from monitoring.reports.outcome_results import OutcomeResults


def build_complication_figure(
    outcome: OutcomeResults, code: str, period_ends: IntArray
) -> Figure | None:
    """Return the chart by period, or None if the hospital has no evidence from complications."""
    series = outcome.series
    if not series.combined_cusum.size or not len(period_ends):
        return None
    index = outcome.hospital_indices[code]
    peak, watch_limit, limit = series.combined_levels[index]
    if np.isnan(limit):
        return None
    stops = period_ends - series.first_month + 1
    first_offset = np.flatnonzero(series.charted[index])[0]
    maxima = np.maximum.reduceat(
        series.combined_cusum[index, : stops[-1]], np.append(first_offset, stops[:-1])
    )
    plot = charts.plot_cusum(period_ends, maxima, watch_limit, limit)
    caption = (
        f"This line counts complications as well as {outcome.event_label}, so it reacts sooner. "
        "Complications are compared with your own earlier rate, so fuller recording raises it too. "
        f"Its recent peak is {peak:.1f}, and the alarm line is at {limit:.1f}. An alarm also needs "
        f"the {outcome.event_label} to point the same way."
    )
    return components.build_figure("With complications (early evidence)", plot, caption)
