"""Display labels for verdicts, causes and metrics."""

from collections.abc import Iterable

from monitoring.domain.findings import Cause, Verdict
from monitoring.domain.months import Month, format_month

VERDICTS_BY_SEVERITY = (
    *(Verdict.ALARM, Verdict.WATCH, Verdict.INCOMPLETE),
    *(Verdict.AS_EXPECTED, Verdict.BETTER, Verdict.TOO_FEW),
)
HEADLINES = {
    Verdict.ALARM: "Alarm: more {events} than expected",
    Verdict.WATCH: "Watch: there may be more {events} than expected",
    Verdict.INCOMPLETE: "Data incomplete: no verdict can be given yet",
    Verdict.AS_EXPECTED: "As expected",
    Verdict.BETTER: "Better: fewer {events} than expected",
    Verdict.TOO_FEW: "Too few cases to tell",
}
_NO_ACTION_STEP = "Nothing is needed. Keep sending each month’s cases."
NEXT_STEPS = {
    Verdict.ALARM: (
        "Get the case list from the portal, and check its outcomes and risk factors against your "
        "own records. Send any corrections.",
        "If the records are right, review the cases with your team. An alarm is a reason to look, "
        "and does not prove poor care.",
        "Record what you find as a reply to the incident.",
    ),
    Verdict.WATCH: (
        "Check that your recent records are complete and right, and send any corrections.",
        "Look again next month. Many watches are chance, and clear by themselves.",
    ),
    Verdict.INCOMPLETE: (
        "Send any missing or corrected records, and reply to any open data check, so that a "
        "verdict can be given.",
    ),
    Verdict.AS_EXPECTED: (_NO_ACTION_STEP,),
    Verdict.BETTER: (_NO_ACTION_STEP,),
    Verdict.TOO_FEW: (
        "Keep sending each month’s cases, and review poor outcomes locally. "
        "This is not an all-clear: so few cases could hide a real difference.",
    ),
}

# Maps each cause to (label, description).
CAUSE_LABELS = {
    Cause.HOSPITAL: (
        "Hospital",
        "A hospital’s results need a review. It is no finding about care.",
    ),
    Cause.MODEL: (
        "Model",
        "A model no longer fits, nationally or locally. It says nothing about care.",
    ),
    Cause.DATA: ("Data", "Units, coding or completeness changed, or a submission is missing."),
    Cause.CASE_MIX: ("Case mix", "The patients changed, and the models still fit them."),
    Cause.SYSTEM: ("System", "A task failed, a run is overdue, or a message did not arrive."),
}

NO_VERDICTS_NOTE = (
    "Hospitals have no verdicts, which need an adverse event that a benchmark predicts. "
    "Other outcomes are reported as durations or indicators."
)

CEM_DESCRIPTION = (
    "The Clinical Effectiveness Metric (CEM) sums up, from 0 to 1, how useful the predictions are."
)


def format_period(first_month: Month, last_month: Month) -> str:
    return (
        format_month(last_month)
        if first_month >= last_month
        else f"{format_month(first_month)} to {format_month(last_month)}"
    )


def find_month_ranges(months: Iterable[Month]) -> list[tuple[Month, Month]]:
    """Return (first, last) for each range of consecutive `months`."""
    month_set = set(months)
    range_starts, range_ends = (
        sorted(month for month in month_set if month + step not in month_set) for step in (-1, 1)
    )
    return list(zip(range_starts, range_ends, strict=True))


def format_quantity(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def capitalise_first(text: str) -> str:
    return text[:1].upper() + text[1:]
