"""A hospital's charts for one outcome, shared by its report and its portal page."""

import numpy as np

from monitoring.documents.array_table import ArrayTable
from monitoring.documents.blocks import Figure
from monitoring.documents.charts import outcomes as charts
from monitoring.documents.charts.theme import GREY
from monitoring.reports import components, disclosure, labels
from monitoring.reports.complication_figure import build_complication_figure
from monitoring.reports.outcome_results import OutcomeResults
from monitoring.surveillance.hospitals import funnel

MIN_CHART_MONTHS = 2  # a line needs two points


class PeerFunnel:
    """A lead's funnel plot. Other hospitals appear exactly as in the public edition, unnamed.

    Exact points would disclose the counts that the public edition withholds or rounds, and so would
    axes scaled to them.
    """

    def __init__(self, outcome: OutcomeResults, min_count: int) -> None:
        self._outcome = outcome
        table = disclosure.apply_disclosure_control(outcome.standings, min_count)
        points = table.dropna(subset="oe")[["hospital", "expected", "oe"]]
        self._points = ArrayTable.from_table(points.astype({"expected": float}))
        signs = disclosure.get_exact_outlier_signs(outcome.standings)
        self._exact_signs = dict(zip(outcome.standings["hospital"], signs, strict=True))
        self._limits_plot = components.build_funnel_plot(outcome, self._points)

    def build_figure(self, code: str) -> Figure:
        outcome, standing = self._outcome, self._outcome.standing_by_hospital[code]
        plot = self._limits_plot.copy()
        peer_points = self._points.select_rows(self._points["hospital"] != code)
        points = ArrayTable(
            {
                "expected": np.append(peer_points["expected"], standing.expected),
                "oe": np.append(peer_points["oe"], standing.oe),
            }
        )
        if standing.expected > plot.x_axis.high or standing.oe > plot.y_axis.high:
            plot = components.build_funnel_plot(outcome, points)
        if len(peer_points):
            point_size = 7 if len(peer_points) < 100 else 4
            plot.add_points(peer_points["expected"], peer_points["oe"], "Others", GREY, point_size)
        plot.add_diamonds([standing.expected], [standing.oe], "You")
        position = _describe_position(standing.funnel_band, self._exact_signs[code])
        caption = (
            f"Over {outcome.period_label}, you are {position}. By chance, "
            "about 1 hospital in 20 falls outside the shading, and 1 in 500 outside the dashes. "
            "Other hospitals are drawn only if they can be published, from rounded counts."
            f"{components.get_funnel_notes(outcome, points)}"
        )
        return components.build_figure("Among other hospitals (funnel plot)", plot, caption)


def _describe_position(band: str, exact_sign: int) -> str:
    text = "within the 95% limits" if band == "within" else band.replace(" ", " the ") + " limit"
    if exact_sign and band not in (funnel.BANDS[0], funnel.BANDS[-1]):
        side = "above" if exact_sign > 0 else "below"
        return f"{side} the 99.8% limit for chance alone, and {text} once widened"
    return text


class HospitalFigures:
    """`peer_funnel` can be shared between hospitals."""

    def __init__(self, outcome: OutcomeResults, code: str, peer_funnel: PeerFunnel) -> None:
        self.outcome = outcome
        self.code = code
        self.peer_funnel = peer_funnel
        self.standing = outcome.standing_by_hospital[code]
        self.chart_months, self.cusum, self.vlad = outcome.compute_chart_series(code)

    def build_primary_figures(self) -> list[Figure]:
        """Build the funnel plot and the CUSUM chart, on which the verdict is based."""
        return [
            figure for figure in (self._build_funnel_figure(), self._build_cusum_figure()) if figure
        ]

    def build_complication_figures(self) -> list[Figure]:
        """Build the chart with complications, if the hospital has one."""
        figure = build_complication_figure(self.outcome, self.code, self.chart_months)
        return [figure] if figure else []

    def build_secondary_figures(self) -> list[Figure]:
        """Build the chart with complications, the VLAD and the calibration chart."""
        figures = (
            *self.build_complication_figures(),
            self._build_vlad_figure(),
            self._build_risk_group_figure(),
        )
        return [*filter(None, figures)]

    def _build_funnel_figure(self) -> Figure | None:
        return self.peer_funnel.build_figure(self.code) if self.standing.n else None

    def _build_cusum_figure(self) -> Figure | None:
        if not len(self.chart_months):
            return None
        index = self.outcome.hospital_indices[self.code]
        watch_limit = self.outcome.series.cusum_watch_limit[index]
        plot = charts.plot_cusum(
            self.chart_months, self.cusum, watch_limit, self.standing.cusum_limit
        )
        caption = (
            f"The line rises with {self.outcome.event_label}, most in low-risk patients, "
            "and falls with "
            "good outcomes. Each point is a period’s highest. "
            f"It is now at {self.standing.cusum:.1f}. Its recent peak is "
            f"{self.outcome.series.cusum_peak[index]:.1f}, "
            f"and the alarm line is at {self.standing.cusum_limit:.1f}."
        )
        return components.build_figure("Evidence over time (CUSUM)", plot, caption)

    def _build_vlad_figure(self) -> Figure | None:
        if len(self.chart_months) < MIN_CHART_MONTHS:
            return None
        event_label, final_vlad = self.outcome.event_label, self.vlad[-1]
        caption = (
            f"Over this chart there have been {abs(final_vlad):.1f} "
            f"{'fewer' if final_vlad > 0 else 'more'} {event_label} than expected. "
            "The line falls when "
            "results are worse. It wanders by chance, so look for a lasting slope."
        )
        if self.standing.missing:
            missing_text = labels.format_quantity(self.standing.missing, "missing outcome")
            caption += f" It leaves out {missing_text}, and so may look better than it should."
        plot = charts.plot_vlad(self.chart_months, self.vlad, event_label)
        return components.build_figure("The running balance (VLAD)", plot, caption)

    def _build_risk_group_figure(self) -> Figure | None:
        if (groups := self.outcome.compute_risk_groups(self.code)) is None:
            return None
        caption = (
            "Shows whether a difference lies with low-risk or high-risk patients. Where an "
            "interval crosses the expected rate, chance can explain the gap."
        )
        plot = charts.plot_risk_groups(groups, self.outcome.event_label)
        return components.build_figure("By level of risk (calibration)", plot, caption)
