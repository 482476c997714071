"""A hospital's stored charts, for its page and its incidents' pages."""

from monitoring.reports.hospital_figures import HospitalFigures, PeerFunnel
from monitoring.reports.outcome_results import OutcomeResults
from monitoring.store import outcome_series, results
from monitoring.store.database import Store


def load_hospital_figures(store: Store, run_id: int, code: str) -> dict[str, HospitalFigures]:
    """Return, by outcome, the charts that hospital `code`'s report has for `run_id`."""
    with store.begin_read() as db:
        standings = results.load_standings(db, run_id)
        series_by_outcome = outcome_series.load_series(db, run_id)
    outcomes = store.workspace.dictionary.outcomes
    min_count = store.workspace.settings.reports.smallest_public_count
    figures_by_outcome = {}
    for name in series_by_outcome.keys() & outcomes.keys():
        outcome = OutcomeResults(name, outcomes[name], standings, series_by_outcome[name])
        if code in outcome.standing_by_hospital:
            figures_by_outcome[name] = HospitalFigures(
                outcome, code, PeerFunnel(outcome, min_count)
            )
    return figures_by_outcome
