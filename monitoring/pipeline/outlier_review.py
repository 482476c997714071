"""The operations of the yearly outlier review, shared by the command line and the portal."""

from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

from monitoring.domain.cohort import get_cutoff_month
from monitoring.domain.errors import InputError, Refusal
from monitoring.domain.months import get_first_day, get_month
from monitoring.domain.settings.outliers import ReviewStage
from monitoring.intake.held_rows import list_held_rows
from monitoring.outliers import annual_report, letters, register, workflow
from monitoring.outliers.analysis import analyse_period
from monitoring.outliers.register import RegisterEntry, ReviewRecord
from monitoring.outliers.reminders import send_reminders
from monitoring.outliers.workflow import StageCompletion
from monitoring.pipeline.analysis import load_period_cases, require_latest_run
from monitoring.reports import editions
from monitoring.store import access, batches, cases, configurations, outliers, results
from monitoring.store.database import Store
from monitoring.store.outliers import Analysis, Review
from monitoring.store.runs import Run
from monitoring.store.tables import Db


def open_review(
    store: Store, start: date | None, end: date, outcome: str | None, actor: str
) -> ReviewRecord:
    """Analyse the period and register its outliers, unless it already has a review.

    `start` defaults to the policy's period, and `outcome` to the first that has verdicts.
    """
    workspace, policy = store.workspace, store.workspace.settings.outliers
    with store.begin_read() as db:
        run = require_latest_run(db)
        compared_outcomes = set(results.load_standings(db, run.id)["outcome"])
    names = [name for name in workspace.dictionary.outcomes if name in compared_outcomes]
    if not names or outcome not in (None, *names):
        remedy = f"choose from {', '.join(names)}" if names else "declare a benchmark"
        raise InputError(f"hospitals have no verdicts for {outcome or 'any outcome'}: {remedy}")
    outcome = outcome or names[0]
    definition = workspace.dictionary.outcomes[outcome]
    if end < workspace.dictionary.earliest:
        raise InputError(f"{end} is before the earliest operation date: choose a later day")
    if get_month(end) > get_cutoff_month(run.as_of, definition) or (
        end > run.as_of - timedelta(days=definition.follow_up_days)
    ):
        raise InputError(
            f"follow-up to {end} was not complete at the latest run, on {run.as_of}: "
            "choose an earlier period, or wait"
        )
    start = start or get_first_day(get_month(end) - policy.months + 1)
    review = Review(0, outcome, start, end, policy)
    analysis = _analyse_review(store, review)
    letters.install_templates(workspace)
    with store.begin_write() as db:
        if existing_review := _find_same_review(db, review):
            return register.load_record(db, existing_review)
        review = replace(review, id=outliers.add_review(db, review))
        record = workflow.record_analysis(db, workspace, review, analysis)
        access.log_access(db, actor, "opened", f"review {review.id}")
    send_reminders(store)
    return record


def advance_outlier(
    store: Store, review_id: int, hospital: str, completion: StageCompletion
) -> RegisterEntry:
    """Complete `hospital`'s current stage. The re-analysis stage analyses the period again."""
    with store.begin_read() as db:
        record = workflow.require_open_record(db, review_id)
    stage = record.require_entry(hospital).stage
    analysis = None
    if stage == ReviewStage.REANALYSIS:
        _require_no_held_rows(store, record.review, hospital)
        analysis = _analyse_review(store, record.review)
    completion = replace(completion, seen_stage=completion.seen_stage or stage)
    with store.begin_write() as db:
        record = workflow.require_open_record(db, review_id)
        if analysis:
            record = workflow.record_analysis(db, store.workspace, record.review, analysis)
        workflow.complete_stage(db, store.workspace, record, hospital, completion)
        entry = register.load_record(db, record.review).require_entry(hospital)
    send_reminders(store)
    return entry


def sign_off_review(store: Store, review_id: int, actor: str) -> Path:
    """Freeze the review on today's data, and return the directory of its reports.

    If the final analysis changes a result, it is stored and the sign-off is refused.
    """
    with store.begin_read() as db:
        record = register.require_record(db, review_id)
    if not record.review.is_signed_off:
        _require_decisions(record)
        analysis = _analyse_review(store, record.review)
        with store.begin_write() as db:
            review = workflow.require_open_record(db, review_id).review
            record = workflow.record_analysis(db, store.workspace, review, analysis)
            if not record.pending_hospitals:
                workflow.close_review(db, review_id, actor, is_signed_off=True)
                record = register.require_record(db, review_id)
        send_reminders(store)
        _require_decisions(record, "the latest data changed the results, so ")
    if editions.get_edition(store.workspace, record.analysis.run):
        editions.keep_edition(store.workspace, record.analysis.run)
    return annual_report.publish_reports(store.workspace, record)


def cancel_review(store: Store, review_id: int, actor: str) -> None:
    """Close the review with no report. It stays in the register."""
    with store.begin_write() as db:
        workflow.require_open_record(db, review_id)
        workflow.close_review(db, review_id, actor, is_signed_off=False)


def _require_decisions(record: ReviewRecord, cause: str = "") -> None:
    if codes := record.pending_hospitals:
        raise Refusal(f"{cause}these hospitals need a decision before sign-off: {', '.join(codes)}")


def _require_no_held_rows(store: Store, review: Review, hospital: str) -> None:
    """Refuse a re-analysis that would omit corrections that await an operator's decision."""
    with store.begin_read() as db:
        batch_ids = list(cases.get_held_line_numbers(db))
        hospital = configurations.get_current_codes(db).get(hospital, hospital)
    for batch_id in batch_ids:
        for row in list_held_rows(store, batch_id):
            if (
                row.hospital == hospital
                and review.first_day <= row.operation_date <= review.last_day
            ):
                raise Refusal(
                    f"batch {batch_id} has held rows of {hospital} in this period: "
                    "confirm or discard them first"
                )


def _find_same_review(db: Db, review: Review) -> Review | None:
    for other in outliers.list_reviews(db):
        is_same = replace(other, id=review.id, policy=review.policy, closure=None) == review
        if is_same and (other.is_signed_off or not other.closure):
            return other
    return None


def _analyse_review(store: Store, review: Review) -> Analysis:
    run = _require_current_run(store)
    period_cases = load_period_cases(
        store, review.first_day, review.last_day, outcome=review.outcome
    )
    if _require_current_run(store) != run:
        raise Refusal("new data arrived during the analysis: try again")
    return analyse_period(store, review, period_cases, run)


def _require_current_run(store: Store) -> Run:
    """Return the latest run. It must cover every batch, or a data fault could be overlooked."""
    with store.begin_read() as db:
        run = require_latest_run(db)
        if run.last_batch < batches.get_last_batch_id(db):
            raise Refusal(
                "the newest files are not monitored yet: wait for the scheduler, "
                "or use `riskwatch run`"
            )
    return run
