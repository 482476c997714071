"""Opens and clears incidents in memory, by the rules that the pipeline applies to stored ones."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from monitoring.domain.findings import Finding, IncidentKey, Severity
from monitoring.domain.findings.matching import match_findings
from monitoring.domain.months import Month


@dataclass
class IncidentTracker:
    assumes_review: bool = False  # an alarm that needs a person's review clears like a watch
    # By key: the latest alarm or else the latest watch, and the month of the latest finding.
    _incidents: dict[IncidentKey, tuple[Finding, Month]] = field(default_factory=dict)

    @property
    def open_findings(self) -> list[Finding]:
        return [finding for finding, _ in self._incidents.values()]

    def record_findings(
        self,
        month: Month,
        findings: Iterable[Finding],
        notes: Mapping[IncidentKey, str] | None = None,
    ) -> list[Finding]:
        """Apply one run's `findings` and `notes`. Return those that raise an incident's alarm."""
        notes = notes or {}
        findings_by_key = match_findings(findings, self.open_findings, notes)
        new_alarms = []
        remaining = {
            key: (finding, last_month)
            for key, (finding, last_month) in self._incidents.items()
            if key not in findings_by_key
            and not finding.spec.closing_rule.should_clear(
                finding.severity == Severity.ALARM and not self.assumes_review,
                month - last_month,
                bool(notes.get(key)),
            )
        }
        for key, finding in findings_by_key.items():
            previous = self._incidents[key][0] if key in self._incidents else None
            if previous is None or previous.severity != Severity.ALARM:
                new_alarms += [finding] * (finding.severity == Severity.ALARM)
            elif finding.severity != Severity.ALARM:
                finding = previous
            remaining[finding.incident_key] = finding, month
        self._incidents = remaining
        return new_alarms
