"""A monitor with its own kind of finding, written as it would be in `surveillance/monitors`."""

import numpy as np
from pydantic import Field
from scipy.stats import binom

from monitoring.domain.findings import Audience, Cause, Finding, FindingKindSpec, Scope, Severity
from monitoring.domain.findings.evidence import Evidence
from monitoring.domain.findings.spec import CLOSE_AT_NEXT_RUN, Guidance
from monitoring.domain.months import get_month
from monitoring.surveillance.budget import BudgetShare
from monitoring.surveillance.monitor import Stage

WEEKEND_SHARE = 2 / 7


class WeekendEvidence(Evidence):
    weekend_count: int = Field(title="Weekend cases")
    allowance: float


WEEKEND_WORK = FindingKindSpec(
    "weekend-work",
    Cause.DATA,
    WeekendEvidence,
    (Audience.OPERATOR, Audience.LEAD),
    Guidance("Too many weekend dates", "The export shifts dates.", "Check the theatre log."),
    closing_rule=CLOSE_AT_NEXT_RUN,
    headline_topic=None,
)


class WeekendMonitor:
    stage = Stage.DATA
    budget_share = BudgetShare(0.25)

    def detect_findings(self, context, alarms_per_year):
        cohort = context.cohort
        in_month = cohort.month == get_month(cohort.as_of)
        for index, code in enumerate(cohort.hospitals):
            days = cohort.day[in_month & (cohort.hospital_index == index)]
            weekend_count = np.count_nonzero(~np.is_busday(days.astype("datetime64[D]")))
            p_value = binom.sf(weekend_count - 1, len(days), WEEKEND_SHARE)
            if p_value < alarms_per_year / 12 / len(cohort.hospitals):
                yield Finding(
                    WEEKEND_WORK.name,
                    Severity.ALARM,
                    f"{weekend_count} of {len(days)} cases are dated at a weekend.",
                    Scope.for_hospital(code),
                    subject="weekend work",
                    evidence=WeekendEvidence(
                        weekend_count=weekend_count, allowance=alarms_per_year
                    ),
                )


MONITOR = WeekendMonitor
FINDING_KINDS = (WEEKEND_WORK,)
