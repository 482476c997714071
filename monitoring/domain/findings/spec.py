"""`FindingKindSpec`: everything that differs between one kind of finding and another."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from monitoring.domain.findings.classification import Audience, Cause, Severity
from monitoring.domain.findings.evidence import Evidence

MONTHS_TO_CLEAR = 3


class Guidance(NamedTuple):
    title: str
    likely_cause: str
    first_step: str
    batch_link_text: str = ""  # for a kind with `BatchEvidence`


@dataclass(frozen=True)
class ClosingRule:
    """When an incident is cleared by a run that has no finding for it.

    To keep an incident open while its cause holds, its monitor reports it again: see
    `MonitorContext.open_findings`.
    """

    quiet_months: int  # since the last finding; 0 clears at the first run without one
    alarm_needs_review: bool = False  # only a person can close it once it has alarmed

    def should_clear(
        self, is_alarmed: bool, months_since_finding: int, is_evidence_revised: bool = False
    ) -> bool:
        if is_alarmed and self.alarm_needs_review:
            return False
        return is_evidence_revised or months_since_finding >= self.quiet_months


CLOSE_AT_NEXT_RUN = ClosingRule(0)
CLOSE_WHEN_QUIET = ClosingRule(MONTHS_TO_CLEAR)
CLOSE_AFTER_REVIEW = ClosingRule(MONTHS_TO_CLEAR, alarm_needs_review=True)


class Topic(Enum):
    """An attribute of a finding that says what its incident is about."""

    SUBJECT = auto()
    OUTCOME = auto()
    MODEL = auto()


class Impact(Enum):
    """What an alarm makes unrepresentative within its scope.

    Attribution, verdicts, model monitoring and the retraining sample all follow from it.
    """

    NONE = auto()
    PERFORMANCE = auto()  # the results for `outcome` really differ from the peers'
    OUTCOMES = auto()  # the recorded values of `outcome`, from `since`
    INPUTS = auto()  # the values of `variables`, from `since`
    SUBMISSION = auto()  # the cases received for an incomplete period; needs `SubmissionEvidence`


class CaseListType(Enum):
    """The cases that the portal lists for a hospital's incident."""

    COUNTED = auto()  # those in the hospital comparison; needs `OutcomeEvidence`
    SINCE_START = auto()
    MISSING_VALUES_FIRST = auto()
    MISSING_OUTCOMES_FIRST = auto()


@dataclass(frozen=True)
class FindingKindSpec:
    name: str  # stored, exported, and the anchor of its runbook entry
    cause: Cause
    evidence_type: type[Evidence]
    audiences: tuple[Audience, ...]  # notified of an alarm, with its owner first
    guidance: Guidance
    closing_rule: ClosingRule = CLOSE_WHEN_QUIET
    key_topic: Topic = Topic.SUBJECT  # with the cause and scope, it identifies the incident
    headline_topic: Topic | None = Topic.SUBJECT  # None if the title says enough
    impact: Impact = Impact.NONE
    # The lowest severity that retrains the finding's model. It needs `ModelEvidence`.
    retrains_at: Severity | None = None
    case_list: CaseListType | None = None
    # Resolving it vouches for something: that needs a note, and is recorded even for a watch.
    is_attestation: bool = False
    merged_subject: str = ""  # set if findings about several variables merge into one
