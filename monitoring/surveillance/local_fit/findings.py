"""The kinds of finding about a model's fit at one hospital, and their wording."""

from dataclasses import replace

from pydantic import Field

from monitoring.domain.cohort import Cohort
from monitoring.domain.findings import (
    Audience,
    Cause,
    Finding,
    FindingKindSpec,
    Impact,
    Scope,
    Severity,
)
from monitoring.domain.findings.evidence import ModelEvidence
from monitoring.domain.findings.spec import CLOSE_AT_NEXT_RUN, CaseListType, Guidance, Topic
from monitoring.domain.months import format_month, get_first_day
from monitoring.metrics.evaluation import evaluate_groups
from monitoring.surveillance.local_fit.chart import FitSignal


class LocalFitEvidence(ModelEvidence):
    auc: float | None = Field(default=None, title="AUC")
    peer_auc: float | None = Field(default=None, title="AUC at other hospitals")
    slope: float | None = Field(default=None, title="calibration slope")
    peer_slope: float | None = Field(default=None, title="slope at other hospitals")
    cusum: float | None = Field(default=None, title="CUSUM")


# It retrains nothing: a national model cannot be corrected for one hospital.
LOCAL_FIT = FindingKindSpec(
    "local-fit",
    Cause.MODEL,
    LocalFitEvidence,
    (Audience.OPERATOR, Audience.LEAD),
    Guidance(
        "Model does not rank this hospital's patients",
        "Risk factors or outcomes are on the wrong records or are recorded differently, or the "
        "hospital treats patients whose risk the model cannot see. It says nothing about care.",
        "Check the case list's outcomes and risk factors against the hospital's own records.",
    ),
    key_topic=Topic.OUTCOME,  # one incident, however many of the outcome's models signal
    headline_topic=Topic.MODEL,
    case_list=CaseListType.SINCE_START,
)
LINKAGE = FindingKindSpec(
    "linkage",
    Cause.DATA,
    LocalFitEvidence,
    (Audience.ON_CALL, Audience.LEAD),
    Guidance(
        "Results may be on the wrong records",
        "An export joined results to risk factors by the wrong key, or sorted only some columns.",
        "The hospital checks a sample of cases against their notes, and sends the months again.",
    ),
    closing_rule=CLOSE_AT_NEXT_RUN,
    headline_topic=None,
    impact=Impact.OUTCOMES,
    case_list=CaseListType.SINCE_START,
)


def build_fit_finding(cohort: Cohort, signal: FitSignal) -> Finding:
    model, rows = signal.model, signal.rows
    outcome = cohort.dictionary.outcomes[model.outcome]
    is_peer = cohort.hospital_index[rows] != signal.hospital_index
    estimates = evaluate_groups(
        cohort.get_observed_outcome(model.outcome).value[rows],
        model.risk[rows],
        is_peer.astype(int),
        2,
        threshold=model.threshold,
        kind=outcome.kind,
        metrics=["auc", "calibration_slope"],
    )
    (auc, slope), (peer_auc, peer_slope) = estimates.value.round(2).tolist()
    month = int(cohort.month[rows[0]])
    strength_text = "" if signal.severity == Severity.ALARM else " This may yet be chance."
    return Finding(
        LOCAL_FIT.name,
        signal.severity,
        f"Since {format_month(month)}, this hospital's {outcome.events} have had little relation "
        f"to the risks that {model.name} predicted: in {estimates.n[0]:,} cases the AUC is "
        f"{auc:.2f}, against {peer_auc:.2f} at other hospitals.{strength_text}",
        scope=Scope.for_hospital(cohort.hospitals[signal.hospital_index]),
        outcome=model.outcome,
        model=model.name,
        subject="ranking",
        since=get_first_day(month),
        evidence=LocalFitEvidence(
            variables=(outcome.field,),
            version=model.version,
            case_count=int(estimates.n[0]),
            observed=int(estimates.events[0]),
            expected=round(float(model.risk[rows[~is_peer]].sum()), 1),
            limit=round(signal.limit, 2),
            auc=auc,
            peer_auc=peer_auc,
            slope=slope,
            peer_slope=peer_slope,
            cusum=round(signal.peak, 2),
        ),
    )


def get_linkage_subject(outcome: str) -> str:
    return f"linkage of {outcome}"


def convert_to_linkage_fault(finding: Finding) -> Finding:
    summary = (
        f"{finding.summary} Its complications are unrelated to those risks too, "
        "so results may be on the wrong patients' records."
    )
    return replace(
        finding, kind=LINKAGE.name, summary=summary, subject=get_linkage_subject(finding.outcome)
    )
