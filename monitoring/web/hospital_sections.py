"""The sections of a hospital's report that its page repeats: durations and indicators."""

from collections.abc import Sequence
from functools import lru_cache

from monitoring.domain.errors import Refusal
from monitoring.reports.report_data import ReportData
from monitoring.reports.sections.base import ReportSection, SectionContent
from monitoring.reports.sections.durations import DurationSection
from monitoring.reports.sections.indicators import IndicatorSection
from monitoring.store import results, runs
from monitoring.store.cases import get_tombstones
from monitoring.store.database import Store
from monitoring.store.editions import EditionPlan
from monitoring.web.run_cohorts import load_cached_cohort


def build_hospital_sections(store: Store, run_id: int, code: str) -> list[SectionContent]:
    """Return the sections that hospital `code`'s report has for `run_id`."""
    with store.begin_read() as db:
        erased_count = len(get_tombstones(db))
    try:
        sections = _create_cached_sections(store, run_id, erased_count)
    except Refusal:  # the dictionary no longer fits the run; the stored verdicts must still show
        return []
    return [*filter(None, (section.build_hospital_content(code) for section in sections))]


@lru_cache(maxsize=1)
def _create_cached_sections(
    store: Store, run_id: int, erased_count: int
) -> Sequence[ReportSection]:
    """Each section compares all hospitals once. `erased_count` invalidates the cache."""
    dictionary = store.workspace.dictionary
    with store.begin_read() as db:
        run = runs.get_run(db, run_id)
        outcomes_with_verdicts = set(results.load_standings(db, run_id)["outcome"])
    if run is None or not (
        dictionary.indicators or dictionary.outcomes.keys() - outcomes_with_verdicts
    ):
        return []
    plan = EditionPlan(run_id, None, store.workspace.settings.reports.smallest_public_count)
    report_data = ReportData(store, run, load_cached_cohort(store, run_id, erased_count), plan)
    return [DurationSection(report_data), IndicatorSection(report_data)]
