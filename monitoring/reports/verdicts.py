"""Display of a hospital's verdict, shared by the reports and the portal."""

from collections.abc import Iterable

from monitoring.documents.blocks import Banner
from monitoring.documents.formatters import format_date
from monitoring.domain.findings import Cause, Impact, Verdict
from monitoring.reports import labels
from monitoring.store.alerts import Incident

FAVOURABLE_VERDICTS = (Verdict.AS_EXPECTED, Verdict.BETTER)


def get_data_alarm_hospitals(incidents: Iterable[Incident]) -> set[str]:
    """Return the codes of the hospitals that have a data alarm among `incidents`."""
    return {
        incident.hospital
        for incident in incidents
        if incident.cause == Cause.DATA and incident.alarmed
    }


def get_verdict_display(verdict: Verdict, has_data_alarm: bool) -> tuple[str, Verdict]:
    """Return the (label, tone) of `verdict` for a list of hospitals.

    With `has_data_alarm`, a favourable verdict is displayed as incomplete, because over-coded risk
    factors could have produced it.
    """
    if has_data_alarm and verdict in FAVOURABLE_VERDICTS:
        return f"{verdict}; check data", Verdict.INCOMPLETE
    return verdict, Verdict(verdict)


def build_verdict_banner(
    verdict: Verdict, reason: str, event_label: str, alarms: list[Incident]
) -> Banner:
    """Build the banner for `verdict`. Open `alarms` take precedence over the verdict."""
    headline = labels.HEADLINES[verdict].format(events=event_label)
    tone, steps = verdict, [*labels.NEXT_STEPS[verdict]]
    outcome_alarms = [alarm for alarm in alarms if alarm.cause == Cause.HOSPITAL]
    data_alarms = [
        alarm for alarm in alarms if alarm.cause == Cause.DATA and alarm.summary not in reason
    ]
    if outcome_alarms and verdict != Verdict.ALARM:
        tone, alarm = Verdict.ALARM, outcome_alarms[0]
        if alarm.finding.spec.impact == Impact.PERFORMANCE:
            steps = [*labels.NEXT_STEPS[Verdict.ALARM]]
            headline = f"Alarm of {format_date(alarm.alarmed or alarm.opened)} is still open"
            reason = f"{alarm.summary} The latest results alone would be “{verdict}”."
        else:  # the alarm is not for an excess of the outcome itself
            guidance = alarm.finding.spec.guidance
            headline, steps = f"Alarm: {guidance.title.lower()}", [guidance.first_step]
            reason = f"{alarm.summary} The verdict on {event_label} is “{verdict}”."
    if data_alarms:
        remainder_note = f" ({len(data_alarms) - 1} more below.)" if len(data_alarms) > 1 else ""
        # With a favourable tone, readers would overlook the data alarm.
        if tone in FAVOURABLE_VERDICTS:
            tone, steps = Verdict.INCOMPLETE, []
            headline += ", but your data need checking"
        steps.append(
            f"Check your data, and send corrections. {data_alarms[0].summary}{remainder_note}"
        )
    return Banner(tone, headline, reason, steps)
