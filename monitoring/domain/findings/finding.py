"""A finding, and the key that assigns it to an incident."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import NamedTuple

from monitoring.domain.findings.classification import Cause, Severity
from monitoring.domain.findings.evidence import Evidence
from monitoring.domain.findings.kinds import get_kind_spec
from monitoring.domain.findings.scope import NATIONAL_SCOPE, Scope, ScopeLevel
from monitoring.domain.findings.spec import FindingKindSpec, Impact, Topic

_NO_EVIDENCE = Evidence()


class IncidentKey(NamedTuple):
    """The key that groups findings: those with equal keys belong to one incident."""

    cause: Cause
    scope: Scope
    topic: str


def get_complications_topic(outcome: str) -> str:
    """Return the topic of a restart that covers the complications of `outcome`, and not itself."""
    return f"complications of {outcome}"


def get_blanks_topic(outcome: str) -> str:
    """Return the topic of a restart that covers only signals that depend on blank outcomes."""
    return f"blanks in {outcome}"


@dataclass(frozen=True)
class Finding:
    """A monitor's detection on one as-of date. It contains aggregates, never patient data."""

    kind: str  # the name of a `FindingKindSpec`
    severity: Severity
    summary: str  # one or two plain sentences
    scope: Scope = NATIONAL_SCOPE
    outcome: str = ""
    model: str = ""
    subject: str = ""  # the variable, subgroup or metric
    since: date | None = None  # the estimated start
    evidence: Evidence = _NO_EVIDENCE  # an instance of `spec.evidence_type`
    surgeon_hospital: str = ""  # for a surgeon's scope, the hospital whose lead is responsible
    until: date | None = None  # the last day of a data fault that has ended
    primary_outcome: str = ""  # set if `outcome` is a complication of it, and shares its incident

    def __post_init__(self) -> None:
        evidence_type = self.spec.evidence_type
        if self.evidence is _NO_EVIDENCE:
            object.__setattr__(self, "evidence", evidence_type())
        self.get_evidence(evidence_type)

    @property
    def spec(self) -> FindingKindSpec:
        return get_kind_spec(self.kind)

    @property
    def cause(self) -> Cause:
        return self.spec.cause

    @property
    def hospital(self) -> str:
        """The hospital whose lead may see the finding, or "" if there is none."""
        return self.scope.code if self.scope.level == ScopeLevel.HOSPITAL else self.surgeon_hospital

    @property
    def affected_hospitals(self) -> list[str]:
        """The codes of the hospitals that the finding affects more than their peers."""
        if self.scope.level == ScopeLevel.HOSPITAL:
            return [self.scope.code]
        return list(self.evidence.affected_hospitals)

    @property
    def variables(self) -> list[str]:
        """The fields that a data finding is about."""
        return list(self.evidence.variables) or [self.subject]

    @property
    def outcomes(self) -> list[str]:
        """`outcome`, and the related outcomes whose findings this one replaces."""
        return [self.outcome, *self.evidence.other_outcomes]

    @property
    def incident_key(self) -> IncidentKey:
        topic = self.get_topic(self.spec.key_topic) or self.subject
        if self.primary_outcome and self.spec.key_topic == Topic.OUTCOME:
            topic = self.primary_outcome
        return IncidentKey(self.cause, self.scope, topic)

    @property
    def is_primary_outcome_alarm(self) -> bool:
        """Whether it is an alarm for an excess of the outcome itself, not only of complications."""
        return (
            self.severity == Severity.ALARM
            and self.spec.impact == Impact.PERFORMANCE
            and (self.primary_outcome or self.outcome) in self.outcomes
        )

    @property
    def restart_key(self) -> IncidentKey:
        """The key under which this alarm's resolution restarts the monitors.

        A review of complications or blanks must not discard the evidence on the outcome itself.
        """
        key = self.incident_key
        is_outcome_incident = self.primary_outcome or self.spec.key_topic == Topic.OUTCOME
        if self.cause != Cause.HOSPITAL or not is_outcome_incident or self.is_primary_outcome_alarm:
            return key
        if self.spec.impact == Impact.OUTCOMES:
            return key._replace(topic=get_blanks_topic(self.outcome))
        return key._replace(topic=get_complications_topic(key.topic))

    def get_topic(self, topic: Topic) -> str:
        return {Topic.OUTCOME: self.outcome, Topic.MODEL: self.model}.get(topic, self.subject)

    def rename_hospitals(self, current_codes: Mapping[str, str]) -> Finding:
        """Return a copy that names each hospital by its current code."""
        if not current_codes:
            return self
        codes = (current_codes.get(code, code) for code in self.evidence.affected_hospitals)
        return replace(
            self,
            scope=self.scope.rename_hospital(current_codes),
            surgeon_hospital=current_codes.get(self.surgeon_hospital, self.surgeon_hospital),
        ).with_evidence(affected_hospitals=tuple(dict.fromkeys(codes)))

    def with_evidence(self, **values: object) -> Finding:
        """Return a copy in which these fields of `evidence` are replaced."""
        return replace(self, evidence=self.evidence.model_copy(update=values))

    def get_evidence[E: Evidence](self, evidence_type: type[E]) -> E:
        """Return `evidence`. Raise TypeError unless it is an `evidence_type`."""
        if not isinstance(self.evidence, evidence_type):
            raise TypeError(
                f"a {self.kind} finding has {type(self.evidence).__name__}, "
                f"expected {evidence_type.__name__}"
            )
        return self.evidence
