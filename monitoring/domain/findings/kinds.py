"""The specs of the shared kinds of finding, and the lookup of any spec by name."""

from enum import StrEnum
from functools import partial

from monitoring.domain.errors import DatabaseError
from monitoring.domain.findings.classification import Audience, Cause, Severity
from monitoring.domain.findings.discovery import import_monitor_modules
from monitoring.domain.findings.evidence import (
    BatchEvidence,
    CaseMixEvidence,
    Evidence,
    MissingOutcomeEvidence,
    ModelEvidence,
    OutcomeEvidence,
    SubmissionEvidence,
    VariableEvidence,
)
from monitoring.domain.findings.spec import (
    CLOSE_AFTER_REVIEW,
    CLOSE_AT_NEXT_RUN,
    CaseListType,
    FindingKindSpec,
    Guidance,
    Impact,
    Topic,
)


class FindingKind(StrEnum):
    """The names of the shared kinds. The runbook has an entry for each."""

    WORSE_OUTCOMES = "worse-outcomes"
    UNCONFIRMED_EXCESS = "unconfirmed-excess"
    SURGEON_OUTCOMES = "surgeon-outcomes"
    CALIBRATION = "calibration"
    DISCRIMINATION = "discrimination"
    SUBGROUP = "subgroup"
    THRESHOLD = "threshold"
    UNITS = "units"
    CODING = "coding"
    MISSING_VALUES = "missing-values"
    MISSING_OUTCOMES = "missing-outcomes"
    DATA_CHECK = "data-check"
    SUBMISSION = "submission"
    REJECTED_FILE = "rejected-file"
    HELD_ROWS = "held-rows"
    CASE_MIX = "case-mix"
    TASK_FAILED = "task-failed"
    UNUSABLE_MODEL = "unusable-model"
    UNREACHABLE_SOURCE = "unreachable-source"
    RUN_OVERDUE = "run-overdue"
    UNDELIVERED = "undelivered"
    LOW_DISK_SPACE = "low-disk-space"


_OPERATOR_AND_LEAD = (Audience.OPERATOR, Audience.LEAD)
# Both receive the same message, so each first step names its actor.
_ON_CALL_AND_LEAD = (Audience.ON_CALL, Audience.LEAD)

_make_model_spec = partial(
    FindingKindSpec,
    cause=Cause.MODEL,
    evidence_type=ModelEvidence,
    audiences=(Audience.OPERATOR,),
    key_topic=Topic.MODEL,  # one incident, whichever of the model's tests signals this month
    headline_topic=Topic.MODEL,
    retrains_at=Severity.ALARM,
)
_make_variable_spec = partial(
    FindingKindSpec,
    cause=Cause.DATA,
    evidence_type=VariableEvidence,
    audiences=_ON_CALL_AND_LEAD,
    closing_rule=CLOSE_AT_NEXT_RUN,
    impact=Impact.INPUTS,
    case_list=CaseListType.SINCE_START,
)
_make_system_spec = partial(
    FindingKindSpec, cause=Cause.SYSTEM, evidence_type=Evidence, audiences=(Audience.ON_CALL,)
)

_SHARED_SPECS = (
    FindingKindSpec(
        FindingKind.WORSE_OUTCOMES,
        Cause.HOSPITAL,
        OutcomeEvidence,
        _OPERATOR_AND_LEAD,
        Guidance(
            "Outcomes worse than expected",
            "Wrong records, patients sicker than the model can see, or a real change in care. "
            "A signal is a reason to look, and does not say which.",
            "Check the outcomes and risk factors in the case list against the hospital's own "
            "records.",
        ),
        # Later good results do not explain an excess.
        closing_rule=CLOSE_AFTER_REVIEW,
        key_topic=Topic.OUTCOME,  # whichever model is the benchmark
        headline_topic=Topic.OUTCOME,
        impact=Impact.PERFORMANCE,
        case_list=CaseListType.COUNTED,
    ),
    FindingKindSpec(
        FindingKind.UNCONFIRMED_EXCESS,
        Cause.HOSPITAL,
        OutcomeEvidence,
        _OPERATOR_AND_LEAD,
        Guidance(
            "Blank outcomes are needed to rule out an excess",
            "Good outcomes left blank, or a real excess. The submitted data cannot show which.",
            "The hospital completes the blank outcomes in the case list at once, and sends those "
            "cases again. The next run then tests the signal again.",
        ),
        closing_rule=CLOSE_AT_NEXT_RUN,
        key_topic=Topic.OUTCOME,  # the same incident as the excess, if that is confirmed
        headline_topic=Topic.OUTCOME,
        impact=Impact.OUTCOMES,
        case_list=CaseListType.MISSING_OUTCOMES_FIRST,
    ),
    FindingKindSpec(
        FindingKind.SURGEON_OUTCOMES,
        Cause.HOSPITAL,
        OutcomeEvidence,
        _OPERATOR_AND_LEAD,
        Guidance(
            "A surgeon’s outcomes are worse than expected",
            "Cases credited to the wrong surgeon, referrals sicker than the model can see, or a "
            "real difference in care. A signal is a reason to look, and does not say which.",
            "With the surgeon, check that the listed cases are theirs and are recorded correctly.",
        ),
        closing_rule=CLOSE_AFTER_REVIEW,
        headline_topic=Topic.OUTCOME,
        impact=Impact.PERFORMANCE,
        case_list=CaseListType.COUNTED,
    ),
    _make_model_spec(
        FindingKind.CALIBRATION,
        guidance=Guidance(
            "Predictions too high or too low",
            "Results or practice have changed across the country since the model was fitted.",
            "Rule out a national data incident, then review the candidate model.",
        ),
        retrains_at=Severity.WATCH,  # a watch signals slow drift
    ),
    _make_model_spec(
        FindingKind.DISCRIMINATION,
        guidance=Guidance(
            "Model separates patients less well",
            "An important input has changed its meaning, or is no longer filled in.",
            "Look at input drift in the national report, then review the candidate model.",
        ),
    ),
    _make_model_spec(
        FindingKind.SUBGROUP,
        guidance=Guidance(
            "Model no longer fits a subgroup",
            "Treatment or coding has changed for this group of patients.",
            "Check that the group is coded as before, then review the candidate model.",
        ),
    ),
    _make_model_spec(
        FindingKind.THRESHOLD,
        guidance=Guidance(
            "Metric past its threshold",
            "The model has drifted, or the threshold is tighter than the model ever met.",
            "Compare the metric's trend with its value at deployment.",
        ),
    ),
    _make_variable_spec(
        FindingKind.UNITS,
        guidance=Guidance(
            "Values changed scale",
            "A new laboratory system or export writes this field in another unit.",
            "The hospital checks which unit it now uses, and sends the affected months again.",
        ),
    ),
    _make_variable_spec(
        FindingKind.CODING,
        guidance=Guidance(
            "Coding changed",
            "A new form, default value or definition, or a real change in referrals.",
            "The hospital checks a sample of recent cases against their notes.",
        ),
        merged_subject="several variables recoded",
    ),
    _make_variable_spec(
        FindingKind.MISSING_VALUES,
        guidance=Guidance(
            "A field is being left empty",
            "A column was renamed or dropped from the export, or is no longer collected.",
            "The hospital reads its latest file's result in the portal, and sends the field again.",
        ),
        merged_subject="several variables missing",
        case_list=CaseListType.MISSING_VALUES_FIRST,
    ),
    FindingKindSpec(
        FindingKind.MISSING_OUTCOMES,
        Cause.DATA,
        MissingOutcomeEvidence,
        _ON_CALL_AND_LEAD,
        Guidance(
            "Outcomes are missing",
            "Follow-up is not reaching the export. Deaths tend to be the last to be reported.",
            "The hospital completes the outcomes, and sends those cases again.",
        ),
        headline_topic=Topic.OUTCOME,
        closing_rule=CLOSE_AT_NEXT_RUN,
        impact=Impact.OUTCOMES,
        case_list=CaseListType.MISSING_OUTCOMES_FIRST,
    ),
    FindingKindSpec(
        FindingKind.DATA_CHECK,
        Cause.DATA,
        Evidence,
        _OPERATOR_AND_LEAD,
        Guidance(
            "Good results need a data check",
            "Better care, or events that were not recorded. The submitted data cannot show which.",
            "An operator checks the outcomes against an independent source, such as a death "
            "register. Resolving this incident, with a note, records that the data are right.",
        ),
        closing_rule=CLOSE_AT_NEXT_RUN,
        headline_topic=Topic.OUTCOME,
        is_attestation=True,
    ),
    FindingKindSpec(
        FindingKind.SUBMISSION,
        Cause.DATA,
        SubmissionEvidence,
        _ON_CALL_AND_LEAD,
        Guidance(
            "Submission missing or thin",
            "A file was not sent or was cut short, or the hospital has paused surgery.",
            "The hospital checks that no file was rejected, and sends the months named.",
        ),
        headline_topic=None,
        closing_rule=CLOSE_AT_NEXT_RUN,
        impact=Impact.SUBMISSION,
    ),
    FindingKindSpec(
        FindingKind.REJECTED_FILE,
        Cause.DATA,
        BatchEvidence,
        _ON_CALL_AND_LEAD,
        Guidance(
            "File rejected",
            "The file does not match the data dictionary. None of its cases were counted.",
            "The lead or an operator reads the remedy in the portal, and the file is sent again.",
            batch_link_text="See why it was rejected",
        ),
        headline_topic=None,
    ),
    FindingKindSpec(
        FindingKind.HELD_ROWS,
        Cause.DATA,
        BatchEvidence,
        _OPERATOR_AND_LEAD,  # on-call may not view or confirm held rows
        Guidance(
            "Rows wait for a decision",
            "A case's id, date or hospital was corrected, or an old export was sent again.",
            "The hospital says whether the rows are right, "
            "and an operator confirms or discards them.",
            batch_link_text="See the rows",
        ),
        headline_topic=None,
    ),
    FindingKindSpec(
        FindingKind.CASE_MIX,
        Cause.CASE_MIX,
        CaseMixEvidence,
        (),
        Guidance(
            "Case mix changed",
            "The patients being operated on have changed, and the model still fits them.",
            "No action is needed. Bear it in mind when comparing crude rates.",
        ),
        headline_topic=None,
    ),
    _make_system_spec(
        FindingKind.TASK_FAILED,
        guidance=Guidance(
            "Task failed",
            "The database was unreachable, the disk is full, a worker ran out of memory, "
            "or the task hung and timed out.",
            "Read the task's log in Airflow, fix the cause and clear the task. "
            "It is safe to repeat.",
        ),
    ),
    _make_system_spec(
        FindingKind.UNUSABLE_MODEL,
        guidance=Guidance(
            "A model cannot be used",
            "A library was upgraded, or one of the model's inputs was edited in the dictionary.",
            "Undo the change that the summary names, then run `riskwatch run`.",
        ),
    ),
    _make_system_spec(
        FindingKind.UNREACHABLE_SOURCE,
        guidance=Guidance(
            "A source cannot be read",
            "Its server is down, or its credentials, host key, directory or query have changed.",
            "Fix the cause that the summary names. The next poll fetches what was missed.",
        ),
    ),
    _make_system_spec(
        FindingKind.RUN_OVERDUE,
        guidance=Guidance(
            "Monitoring has stopped",
            "The scheduler is down, or a DAG is paused or stuck.",
            "Run `riskwatch status`, and restart what is down.",
        ),
    ),
    _make_system_spec(
        FindingKind.LOW_DISK_SPACE,
        guidance=Guidance(
            "Disk space is low",
            "Backups or other programs share the workspace's disk, or the audit has outgrown it.",
            "Free some space or enlarge the disk. Monitoring stops when it is full.",
        ),
    ),
    _make_system_spec(
        FindingKind.UNDELIVERED,
        guidance=Guidance(
            "Alerts are not getting through",
            "A mail server or webhook is down, or its address or credentials are wrong.",
            "Notify the recipients yourself, then try the route with `riskwatch alerts test`.",
        ),
    ),
)
_SHARED_SPECS_BY_NAME = {spec.name: spec for spec in _SHARED_SPECS}


def list_kind_specs() -> list[FindingKindSpec]:
    """Return the shared specs, then those that the monitors' modules define."""
    return [
        *_SHARED_SPECS,
        *(
            spec
            for module in import_monitor_modules()
            for spec in getattr(module, "FINDING_KINDS", ())
        ),
    ]


def get_kind_spec(name: str) -> FindingKindSpec:
    """Return the spec called `name`. A shared kind needs no import of the monitors."""
    spec = _SHARED_SPECS_BY_NAME.get(name) or next(
        (spec for spec in list_kind_specs() if spec.name == name), None
    )
    if spec is None:
        raise DatabaseError(
            f"no monitor defines the finding kind {name!r}: use the release that stored it"
        )
    return spec
