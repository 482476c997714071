"""The closed sets by which findings and hospitals are classified."""

from enum import StrEnum


class Cause(StrEnum):
    MODEL = "model"
    HOSPITAL = "hospital"
    DATA = "data"
    CASE_MIX = "case_mix"
    SYSTEM = "system"


class Severity(StrEnum):
    WATCH = "watch"  # shown in reports
    ALARM = "alarm"  # sends a notification


class Verdict(StrEnum):
    AS_EXPECTED = "as expected"
    BETTER = "better"
    WATCH = "watch"
    ALARM = "alarm"
    TOO_FEW = "too few cases to tell"
    INCOMPLETE = "data incomplete"


class Audience(StrEnum):
    OPERATOR = "operator"
    ON_CALL = "on-call"
    LEAD = "lead"  # of the hospital that the incident is about
    ESCALATION = "escalation"
