"""Detects a hospital's deterioration early, from its events and complications together."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from pydantic import Field

from monitoring.domain.cohort import BoolArray, Cohort
from monitoring.domain.findings import (
    Audience,
    Cause,
    Finding,
    FindingKind,
    FindingKindSpec,
    Impact,
    Scope,
    Severity,
)
from monitoring.domain.findings.evidence import OutcomeEvidence
from monitoring.domain.findings.fault_cases import get_fault_mask
from monitoring.domain.findings.spec import CLOSE_AFTER_REVIEW, CaseListType, Guidance, Topic
from monitoring.domain.months import format_month, get_first_day
from monitoring.surveillance.attribution import affects_model
from monitoring.surveillance.budget import (
    BudgetShare,
    count_active_hospitals,
    get_compared_outcomes,
    split_budget,
)
from monitoring.surveillance.complications.chart import (
    CombinedChart,
    SignalTotals,
    build_combined_chart,
)
from monitoring.surveillance.monitor import MonitorContext, Stage

# A rate estimated from fewer complications is too uncertain to quote in support of another finding.
MIN_QUOTED_EARLIER_COMPLICATIONS = 10

# A change in coding alone keeps raising the chart, and the events get another chance to agree each
# month. So the further the chart is past its limit, the higher their log-likelihood ratio must be.
EVENT_SUPPORT_SLOPE, MAX_EVENT_SUPPORT = 0.3, 1.5


class ComplicationEvidence(OutcomeEvidence):
    """`variables` holds the complication fields. The titles must not suggest excess events."""

    observed: int | None = Field(default=None, title="events, which raise no alarm")
    expected: float | None = Field(default=None, title="events expected")
    cusum: float | None = Field(default=None, title="chart with complications")
    complication_count: int = Field(title="patients with a complication")
    expected_complications: float = Field(title="at the hospital's earlier rate")


MORE_COMPLICATIONS = FindingKindSpec(
    "more-complications",
    Cause.HOSPITAL,
    ComplicationEvidence,
    (Audience.OPERATOR, Audience.LEAD),
    Guidance(
        "More complications recorded",
        "Fuller recording of complications, a new definition, or a real change in care. "
        "A signal is a reason to look. It shows neither poor care nor an excess of the outcome.",
        "Check whether complications are recorded as before, then review the case list.",
    ),
    closing_rule=CLOSE_AFTER_REVIEW,
    key_topic=Topic.OUTCOME,  # the same incident as an excess of the outcome itself
    headline_topic=None,  # naming the outcome would suggest an excess of it
    case_list=CaseListType.SINCE_START,
)


def _list_charted_outcomes(cohort: Cohort) -> list[str]:
    outcomes = cohort.dictionary.outcomes
    return [name for name in get_compared_outcomes(cohort) if outcomes[name].complications]


class ComplicationMonitor:
    stage = Stage.COMPLICATIONS
    budget_share = BudgetShare(0.25, is_active=lambda cohort: bool(_list_charted_outcomes(cohort)))

    def detect_findings(self, context: MonitorContext, alarms_per_year: float) -> Iterator[Finding]:
        """Yield each hospital's signal, or add it to the outcome's own finding."""
        cohort = context.cohort
        allowances = split_budget(
            alarms_per_year / count_active_hospitals(cohort), _list_charted_outcomes(cohort)
        )
        for standings in context.standings:
            comparison = standings.comparison
            if comparison.outcome not in allowances or standings.has_no_peers:
                continue
            chart = build_combined_chart(
                comparison,
                _get_faulty_case_mask(context, comparison.outcome),
                allowances[comparison.outcome],
            )
            context.combined_charts[comparison.outcome] = chart
            for hospital_index in range(len(cohort.hospitals)):
                if finding := _build_finding(context, comparison.outcome, chart, hospital_index):
                    yield finding


def _get_faulty_case_mask(context: MonitorContext, outcome: str) -> BoolArray:
    """Return the cases under a data alarm on the outcome, its complications or its benchmark."""
    cohort, dictionary = context.cohort, context.cohort.dictionary
    model = cohort.get_benchmark(outcome)
    complication_fields = dictionary.get_source_fields(dictionary.outcomes[outcome].complications)
    is_faulty = np.zeros(len(cohort.day), bool)
    for fault in context.get_findings(before=Stage.COMPLICATIONS):
        if (
            fault.severity == Severity.ALARM
            and fault.spec.impact in (Impact.INPUTS, Impact.OUTCOMES)
            and (
                complication_fields.intersection(fault.variables)
                or (model and affects_model(fault, dictionary, model))
            )
        ):
            # Each month's level absorbs the part of a national fault that is shared.
            is_affected = np.isin(cohort.hospitals, fault.affected_hospitals)
            is_faulty |= get_fault_mask(cohort, fault) & is_affected[cohort.hospital_index]
    return is_faulty


def _build_finding(
    context: MonitorContext, outcome_name: str, chart: CombinedChart, hospital_index: int
) -> Finding | None:
    if (severity := chart.cusum.get_severity(hospital_index)) is None:
        return None
    cohort, totals = context.cohort, chart.get_signal_totals(hospital_index)
    if totals.complication_count <= totals.expected_complications:
        return None  # the events alone raised the chart, and they have their own
    outcome, model = cohort.dictionary.outcomes[outcome_name], cohort.get_benchmark(outcome_name)
    assert model is not None
    complication_text = (
        f"Since {format_month(totals.first_month)}: {totals.complication_count:,} patients had a "
        f"complication recorded (not counting {outcome.events}), where the hospital's own earlier "
        f"rate ({totals.earlier_complication_count:,} in {totals.earlier_case_count:,}) would give "
        f"{totals.expected_complications:,.1f}."
    )
    overshoot = chart.cusum.peak[hospital_index] - chart.cusum.limit[hospital_index]
    is_supported = totals.event_log_ratio > min(EVENT_SUPPORT_SLOPE * overshoot, MAX_EVENT_SUPPORT)
    finding = Finding(
        MORE_COMPLICATIONS.name,
        severity if is_supported else Severity.WATCH,
        f"{complication_text} {_describe_events(totals, outcome.events, severity, is_supported)}",
        scope=Scope.for_hospital(cohort.hospitals[hospital_index]),
        outcome=outcome_name,
        model=model.name,
        subject="complications",
        since=get_first_day(totals.first_month),
        evidence=ComplicationEvidence(
            variables=outcome.complications,
            case_count=totals.case_count,
            observed=totals.observed,
            expected=round(totals.expected, 1),
            cusum=round(float(chart.cusum.peak[hospital_index]), 6),
            limit=round(float(chart.cusum.limit[hospital_index]), 2),
            complication_count=totals.complication_count,
            expected_complications=round(totals.expected_complications, 1),
        ),
    )
    # The outcome's own finding takes precedence, unless only the complications alarm.
    for earlier in context.get_findings(before=Stage.COMPLICATIONS):
        if earlier.incident_key == finding.incident_key and (
            earlier.severity == Severity.ALARM or finding.severity == Severity.WATCH
        ):
            if totals.earlier_complication_count < MIN_QUOTED_EARLIER_COMPLICATIONS:
                return None
            return replace(earlier, summary=f"{earlier.summary} {complication_text}")
    has_open_outcome_alarm = any(
        (open_finding.incident_key, open_finding.kind, open_finding.severity)
        == (finding.incident_key, FindingKind.WORSE_OUTCOMES, Severity.ALARM)
        for open_finding in context.open_findings
    )
    return None if has_open_outcome_alarm else finding


def _describe_events(
    totals: SignalTotals, event_label: str, severity: Severity, is_supported: bool
) -> str:
    counts_text = f"{totals.observed:,} against {totals.expected:,.1f} expected"
    if severity == Severity.WATCH:
        return f"This may yet be chance. The count of {event_label} is {counts_text}."
    if not is_supported:
        return (
            f"The count of {event_label} ({counts_text}) gives little or no support to a rise, "
            "so this may be a change in recording."
        )
    return (
        f"The complications raised this signal, and may reflect a change in recording. The count "
        f"of {event_label} ({counts_text}) adds to the evidence, but raises no alarm by itself."
    )


MONITOR = ComplicationMonitor
FINDING_KINDS = (MORE_COMPLICATIONS,)
