"""Compares each surgeon's outcomes with other surgeons', within a budget of their own."""

from collections.abc import Iterator

from monitoring.domain.cohort import Cohort
from monitoring.domain.findings import Finding
from monitoring.domain.settings.surveillance import SurveillanceSettings
from monitoring.surveillance.budget import BudgetShare, count_active_hospitals
from monitoring.surveillance.hospitals.related_outcomes import merge_related_findings
from monitoring.surveillance.monitor import MonitorContext, Stage
from monitoring.surveillance.surgeons.standings import SurgeonStandings, build_surgeon_cohort

SURGEONS_PER_ALARM = 200


def compute_surgeon_budget(cohort: Cohort, settings: SurveillanceSettings) -> float:
    """Return the false alarms per year for all surgeons together."""
    if not cohort.dictionary.surgeon:
        return 0.0
    return settings.surgeon_false_alarms_per_year or min(
        1.0, count_active_hospitals(build_surgeon_cohort(cohort)) / SURGEONS_PER_ALARM
    )


class SurgeonOutcomeMonitor:
    stage = Stage.SURGEONS
    budget_share = BudgetShare(1, compute_budget=compute_surgeon_budget)

    def detect_findings(self, context: MonitorContext, alarms_per_year: float) -> Iterator[Finding]:
        surgeon = context.cohort.dictionary.surgeon
        if not surgeon or context.cohort.cases[surgeon].isna().all():
            return
        surgeon_cohort = build_surgeon_cohort(context.cohort)
        for hospital_standings in context.standings:
            standings = SurgeonStandings(
                hospital_standings,
                surgeon_cohort,
                context.settings,
                context.restarts,
                context.open_findings,
                alarms_per_year,
            )
            context.surgeon_standings.append(standings)
            yield from standings.build_check_findings()
        alarms = [alarm for standings in context.surgeon_standings for alarm in standings.alarms]
        yield from merge_related_findings(context.cohort.dictionary, alarms, context.open_findings)


MONITOR = SurgeonOutcomeMonitor
