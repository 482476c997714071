"""The stage transitions of a review. Each function runs in its caller's write transaction."""

from dataclasses import dataclass, replace
from datetime import date
from itertools import pairwise

from monitoring.alerts.user_actions import MAX_NOTE_LENGTH
from monitoring.domain.clock import get_utc_now
from monitoring.domain.errors import InputError, Refusal
from monitoring.domain.settings.outliers import ReviewStage
from monitoring.domain.workspace import Workspace
from monitoring.outliers import letters, register
from monitoring.outliers.register import RegisterEntry, ReviewRecord
from monitoring.store import access, outliers
from monitoring.store.outliers import Analysis, Closure, Review, ReviewEvent
from monitoring.store.schema.outliers import ReviewResult
from monitoring.store.tables import Db

NEXT_STAGES = dict(pairwise(stage for stage in ReviewStage if not stage.is_final))
REQUIRED_NOTES = {
    ReviewStage.DATA_CHECK: "say what was checked, and what was corrected",
    ReviewStage.RESPONSE: "give the hospital's response, or say that there was none",
    ReviewStage.DECISION: "give the reason",
}
STAGES_BEFORE_RESPONSE = (ReviewStage.NOTIFICATION, ReviewStage.DATA_CHECK, ReviewStage.REANALYSIS)


@dataclass(frozen=True)
class StageCompletion:
    """A user's request to complete a hospital's current stage."""

    actor: str
    note: str = ""
    decision: ReviewStage | None = None  # CONFIRMED or DISMISSED
    checked_against: str = ""  # the independent source that verified a positive outlier
    # What the user saw. If the entry has since changed, the request is refused.
    seen_stage: ReviewStage | None = None
    seen_result: ReviewResult | None = None


def require_open_record(db: Db, review_id: int) -> ReviewRecord:
    record = register.require_record(db, review_id)
    if record.review.closure:
        raise Refusal(f"review {review_id} is {record.review.state}, so it cannot be changed")
    return record


def record_analysis(
    db: Db, workspace: Workspace, review: Review, analysis: Analysis
) -> ReviewRecord:
    """Store `analysis`, and move every hospital whose new result needs it.

    One hospital's corrections move the others' limits. No hospital may end as an outlier without
    having been asked to respond to that result.
    """
    has_entries = bool(outliers.list_events(db, review.id))
    previous_entries = register.load_record(db, review).entries if has_entries else {}
    outliers.add_analysis(db, review.id, analysis)
    record = _merge_entries(db, workspace, register.load_record(db, review), previous_entries)
    for code in record.analysis.results.index:
        result, entry = record.analysis.get_result(code), record.entries.get(code)
        note = "The result changed in a later analysis."
        if entry is None or not entry.is_notified:
            is_awaiting_notification = entry is not None and entry.is_pending
            if result.is_outlier and not is_awaiting_notification:
                _add_event(db, workspace, record, code, ReviewStage.NOTIFICATION)
            elif is_awaiting_notification and not result.is_outlier:
                event = _build_event(workspace, record, code, ReviewStage.DISMISSED, "", note)
                outliers.add_event(db, replace(event, letter=""))
        elif entry.stage not in STAGES_BEFORE_RESPONSE and result != entry.history[-1][1]:
            if result.is_outlier:
                _add_event(db, workspace, record, code, ReviewStage.RESPONSE, note=note)
            elif entry.stage == ReviewStage.CONFIRMED:
                _add_event(db, workspace, record, code, ReviewStage.DECISION, note=note)
    return register.load_record(db, review)


def complete_stage(
    db: Db, workspace: Workspace, record: ReviewRecord, hospital: str, completion: StageCompletion
) -> None:
    entry = record.require_entry(hospital)
    next_stage, note = _validate_completion(entry, completion)
    _add_event(db, workspace, record, entry.hospital, next_stage, completion.actor, note)
    action = f"completed the {entry.stage} stage"
    access.log_access(db, completion.actor, action, f"review {record.review.id}, {hospital}")


def draft_notification(workspace: Workspace, record: ReviewRecord, code: str, actor: str) -> str:
    """Return the letter that completing the notification stage would issue today."""
    return _build_event(workspace, record, code, ReviewStage.DATA_CHECK, actor, "").letter


def close_review(db: Db, review_id: int, actor: str, *, is_signed_off: bool) -> None:
    outliers.add_closure(db, review_id, Closure(is_signed_off, get_utc_now(), actor))
    action = "signed off" if is_signed_off else "cancelled"
    access.log_access(db, actor, action, f"review {review_id}")


def _merge_entries(
    db: Db, workspace: Workspace, record: ReviewRecord, previous_entries: dict[str, RegisterEntry]
) -> ReviewRecord:
    """Move each merged hospital to the earliest pending stage among its `previous_entries`."""
    for code, entry in record.entries.items():
        pending_stages = {
            previous.stage
            for previous in previous_entries.values()
            if previous.is_pending and record.find_entry(previous.hospital) is entry
        }
        stage = min(pending_stages, key=list(ReviewStage).index, default=entry.stage)
        if stage != entry.stage:
            _add_event(db, workspace, record, code, stage, note="The hospitals merged.")
    return register.load_record(db, record.review)


def _validate_completion(
    entry: RegisterEntry, completion: StageCompletion
) -> tuple[ReviewStage, str]:
    """Return the next stage, and the note to store."""
    stage, decision = entry.stage, completion.decision
    note = completion.note.replace("\0", "").replace("\r\n", "\n").strip()
    if stage.is_final:
        raise Refusal(f"{entry.hospital} is already {stage}")
    if completion.seen_stage not in (None, stage) or (
        stage == ReviewStage.DECISION and completion.seen_result not in (None, entry.result)
    ):
        raise Refusal(f"this entry is now “{entry.result}”, at the {stage} stage: read it again")
    if len(note) + len(completion.checked_against) > MAX_NOTE_LENGTH:
        raise InputError(f"the note is over {MAX_NOTE_LENGTH:,} characters: shorten it")
    if decision and stage != ReviewStage.DECISION:
        raise InputError(f"{entry.hospital} is at the {stage} stage: complete that before deciding")
    if stage in REQUIRED_NOTES and not note:
        raise InputError(f"the {stage} stage needs a note: {REQUIRED_NOTES[stage]}")
    if stage != ReviewStage.DECISION:
        return NEXT_STAGES[stage], note
    if not decision:
        raise InputError(f"{entry.hospital} is at the decision stage: confirm or dismiss it")
    if decision == ReviewStage.CONFIRMED and not entry.result.is_outlier:
        raise InputError(f"the result is now “{entry.result}”, so it can only be dismissed")
    if decision == ReviewStage.CONFIRMED and entry.result == ReviewResult.POSITIVE:
        if not (source := completion.checked_against.strip()):
            raise InputError(
                "unreported events look like good results: to confirm a positive outlier, name "
                "the independent source that its outcomes were checked against"
            )
        note += f"\nOutcomes checked against: {source}"
    return decision, note


def _build_event(
    workspace: Workspace, record: ReviewRecord, code: str, stage: ReviewStage, actor: str, note: str
) -> ReviewEvent:
    policy, due = record.review.policy, None
    if not stage.is_final:
        due = policy.add_working_days(date.today(), policy.stages[stage].working_days)
    event = ReviewEvent(
        record.review.id, code, record.analysis.id, stage, due, get_utc_now(), actor, note
    )
    return replace(event, letter=letters.render_letter(workspace, record, event))


def _add_event(
    db: Db,
    workspace: Workspace,
    record: ReviewRecord,
    code: str,
    stage: ReviewStage,
    actor: str = "",
    note: str = "",
) -> None:
    outliers.add_event(db, _build_event(workspace, record, code, stage, actor, note))
