"""The read-only Python API. Open it with `monitoring.open_workspace(path)`."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Literal

import pandas as pd
from markupsafe import Markup

from monitoring.documents.blocks import Figure, Figures
from monitoring.domain.errors import InputError
from monitoring.domain.findings import ScopeLevel
from monitoring.domain.workspace import Workspace
from monitoring.pipeline import analysis, exports
from monitoring.reports.explanations import summarise_explanation
from monitoring.reports.funnel_plots import render_funnel_svg
from monitoring.reports.hospital_figures import HospitalFigures, PeerFunnel
from monitoring.reports.outcome_results import OutcomeResults
from monitoring.reports.surgeon import build_surgeon_report
from monitoring.store import outcome_series, results
from monitoring.store.database import Store
from monitoring.surveillance.analysis.comparison import compare_units

type DateLike = date | str

_FIGURE_HTML = Markup(
    '<figure style="display:inline-block;vertical-align:top;width:460px;margin:8px;padding:8px;'
    'background:#fff;color:#17262f"><b>{}</b>{}<figcaption>{}</figcaption></figure>'
)


@dataclass(frozen=True, repr=False)
class Charts:
    """Figures that display themselves in a notebook. Each has a `title`, `svg` and `caption`."""

    figures: list[Figure]

    def _repr_html_(self) -> str:
        return "".join(
            _FIGURE_HTML.format(figure.title, Markup(figure.svg), figure.caption)
            for figure in self.figures
        )


class WorkspaceReader:
    """A workspace's results. No method changes them. Dates may be ISO strings."""

    def __init__(self, path: Path | str) -> None:
        self._store = Store(Workspace.open(Path(path)))

    def export(self, table: str, as_of: DateLike | None = None) -> pd.DataFrame:
        """Return the table that `riskwatch export TABLE` writes."""
        return exports.load_export(self._store, table, _parse_date(as_of) if as_of else None)

    def compare(
        self,
        start: DateLike,
        end: DateLike,
        *,
        outcome: str | None = None,
        model: str | None = None,
        where: str | None = None,
        by: str | None = None,
        level: Literal["hospital", "surgeon"] = "hospital",
        overdispersion: bool = True,
    ) -> pd.DataFrame:
        """Return the table of `riskwatch compare`. `attrs["notice"]` reports uncounted cases."""
        if level not in (ScopeLevel.HOSPITAL, ScopeLevel.SURGEON):
            raise InputError(f"level must be 'hospital' or 'surgeon', not {level!r}")
        cases = analysis.load_period_cases(
            self._store, _parse_date(start), _parse_date(end), outcome=outcome, model=model
        )
        table = compare_units(
            cases, level=ScopeLevel(level), where=where, by=by, overdispersion=overdispersion
        )
        table.attrs["notice"] = cases.describe_omitted_cases()
        return table

    def explain(
        self,
        hospital: str,
        *,
        surgeon: str | None = None,
        start: DateLike | None = None,
        end: DateLike | None = None,
        outcome: str | None = None,
        rescue: bool = False,
    ) -> pd.DataFrame:
        """Return the table of `riskwatch explain`. `attrs["summary"]` is its conclusion."""
        start_date, end_date = (_parse_date(day) if day else None for day in (start, end))
        explanation = analysis.load_explanation(
            self._store, hospital, surgeon, start_date, end_date, outcome
        )
        table = explanation.require_rescue() if rescue else explanation.parts
        table.attrs["summary"] = summarise_explanation(explanation)
        return table

    def plot_funnel(self, outcome: str | None = None) -> Charts:
        """Return the latest run's funnel plot of all hospitals."""
        stored = self._load_outcome_results(outcome)
        units = stored.standings.rename(columns={"hospital": "unit"})
        svg = render_funnel_svg(units, stored.series.tau2, stored.event_label)
        return Charts([Figure(stored.label, svg, stored.period_label)])

    def plot_hospital(self, hospital: str, outcome: str | None = None) -> Charts:
        """Return the charts of the hospital's latest report."""
        stored = self._load_outcome_results(outcome)
        if hospital not in stored.standing_by_hospital:
            raise InputError(f"the latest run has no results for the hospital {hospital!r}")
        min_count = self._store.workspace.settings.reports.smallest_public_count
        figures = HospitalFigures(stored, hospital, PeerFunnel(stored, min_count))
        return Charts([*figures.build_primary_figures(), *figures.build_secondary_figures()])

    def plot_surgeon(self, surgeon: str) -> Charts:
        """Return the charts of the surgeon's private report."""
        sections = build_surgeon_report(self._store, surgeon).sections
        blocks = (block for section in sections for block in section.blocks)
        return Charts(
            [figure for block in blocks if isinstance(block, Figures) for figure in block.figures]
        )

    def _load_outcome_results(self, outcome: str | None) -> OutcomeResults:
        with self._store.begin_read() as db:
            run = analysis.require_latest_run(db)
            standings = results.load_standings(db, run.id)
            series_by_outcome = outcome_series.load_series(db, run.id)
        for name, definition in self._store.workspace.dictionary.outcomes.items():
            if name in series_by_outcome and outcome in (None, name):
                return OutcomeResults(name, definition, standings, series_by_outcome[name])
        raise InputError(
            f"the latest run has no charts for {outcome or 'any outcome'}: "
            "name an outcome with a benchmark, or run `riskwatch run`"
        )


def _parse_date(value: DateLike) -> date:
    try:
        return date.fromisoformat(str(value)[:10])
    except ValueError:
        raise InputError(f"write the date as YYYY-MM-DD, not {value!r}") from None
