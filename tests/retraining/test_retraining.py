from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from monitoring.domain.cohort import DATE, HOSPITAL
from monitoring.domain.dictionary import Field
from monitoring.domain.errors import Refusal
from monitoring.domain.findings import FindingKind, Scope, Severity
from monitoring.domain.findings.evidence import ModelEvidence, SubmissionEvidence
from monitoring.models.published import RiskColumn
from monitoring.registry import deployment, model_versions, promotion
from monitoring.registry.model_versions import ModelLineage
from monitoring.retraining import sample_selection, scheduling
from monitoring.retraining.calibration_drift import CalibrationHistory
from monitoring.retraining.candidate_evaluation import CandidateEvaluator
from monitoring.retraining.executor import retrain_model
from monitoring.store import models
from tests.cohorts import DICTIONARY, make_cohort
from tests.registry.factories import DRIFT_START, create_store, make_alarm, make_drifted_cases

END_DATE = date(2018, 12, 31)
LIVE_MODEL = RiskColumn(column="risk")


@pytest.fixture
def deploy_model(tmp_path):
    def create_deployed_store(cases, **retraining_settings):
        store = create_store(tmp_path, retraining=retraining_settings)
        deployment.deploy_declared_models(store, make_cohort(cases, date(2016, 12, 31)))
        return store

    return create_deployed_store


def load_newest_version(store):
    with store.begin_read() as db:
        version = ModelLineage.from_database(db, "risk").versions[-1]
        return version, model_versions.load_model(db, version, store.workspace.dictionary)


def select_post_drift_cases(cases):
    return cases[cases[DATE] >= pd.Timestamp(DRIFT_START)]


@pytest.mark.parametrize(
    ("odds", "finding", "strategy"),
    [
        (lambda cases: 0.6, make_alarm(), "new intercept"),
        (lambda cases: (cases["risk"] / 0.05) ** -0.5, make_alarm(), "recalibration"),
        (
            lambda cases: np.where(cases["female"], 2.2, 0.5),
            make_alarm(FindingKind.SUBGROUP, subject="female = yes"),
            "continued boosting",
        ),
    ],
)
def test_simplest_update_that_corrects_drift_is_selected(deploy_model, odds, finding, strategy):
    cases = make_drifted_cases(odds)
    store = deploy_model(cases)
    decision = retrain_model(store, make_cohort(cases), "risk", [finding])
    version, model = load_newest_version(store)
    assert (decision.candidate, version.kind, version.state) == (2, strategy, "candidate")
    assert version.trained_from == DRIFT_START
    post_drift_cases = select_post_drift_cases(cases)
    live_error, update_error = (
        abs(p - post_drift_cases["truth"]).mean()
        for p in (post_drift_cases["risk"], model.predict(post_drift_cases))
    )
    assert update_error < live_error / 3


def test_model_without_discrimination_is_fully_refitted(deploy_model):
    cases = make_drifted_cases(lambda cases: 1)
    cases["risk"] = np.random.default_rng(0).permutation(cases["risk"].to_numpy())
    store = deploy_model(cases)
    retrain_model(store, make_cohort(cases), "risk", [], is_manual=True)
    version, model = load_newest_version(store)
    assert version.kind == "full refit"
    assert np.corrcoef(model.predict_margin(cases), logit(cases["truth"]))[0, 1] > 0.97


def test_published_score_is_only_recalibrated_unless_retrained_manually(tmp_path):
    cases = make_drifted_cases(lambda cases: 1, 30_000)
    score = {"outcome": "death", "kind": "score", "score": "chads2"}
    store = create_store(tmp_path, models={"risk": score})
    deployment.deploy_declared_models(store, make_cohort(cases, date(2017, 12, 31)))
    assert retrain_model(store, make_cohort(cases), "risk", [make_alarm()]).candidate is None
    assert (
        retrain_model(store, make_cohort(cases), "risk", [make_alarm()], is_manual=True).candidate
        == 2
    )


def test_retraining_without_improvement_is_reported_and_idempotent(deploy_model):
    cases = make_drifted_cases(lambda cases: 1, 30_000)
    store = deploy_model(cases, automatic_promotion=True)
    first_decision, second_decision = (
        retrain_model(store, make_cohort(cases), "risk", [make_alarm()]) for _ in range(2)
    )
    assert first_decision.summary.startswith("Nothing is clearly better than version 1")
    with store.begin_read() as db:
        assert (models.list_decisions(db), len(models.list_versions(db))) == ([second_decision], 1)


def test_outlier_hospital_is_excluded_from_retraining_before_its_alarm(deploy_model):
    cases = make_drifted_cases(
        lambda cases: np.where(cases[HOSPITAL] == "H03", 5, 1), hospital_count=8
    )
    decision = retrain_model(deploy_model(cases), make_cohort(cases), "risk", [make_alarm()])
    assert decision.candidate is None
    assert "at H03" in " ".join(decision.comparison["ladder"]["notes"])


@pytest.mark.parametrize(
    ("finding", "excluded_from", "max_excluded_count"),
    [
        (
            {"kind": FindingKind.WORSE_OUTCOMES, "outcome": "death"},
            DRIFT_START,
            None,
        ),
        ({"kind": FindingKind.UNITS, "subject": "creatinine"}, date(2018, 5, 1), None),
        ({"kind": FindingKind.MISSING_OUTCOMES, "outcome": "death"}, date(2018, 5, 1), None),
        (
            {"kind": FindingKind.SUBMISSION, "evidence": SubmissionEvidence(received_count=4)},
            date(2018, 6, 1),
            4,
        ),
        (
            {"kind": FindingKind.SUBMISSION, "evidence": SubmissionEvidence(received_count=0)},
            DRIFT_START,
            0,
        ),
        (
            {"kind": FindingKind.MISSING_OUTCOMES, "outcome": "same_field", "subject": "died"},
            date(2018, 5, 1),
            None,
        ),
        ({"kind": FindingKind.MISSING_OUTCOMES, "outcome": "stroke"}, DRIFT_START, 0),
        ({"kind": FindingKind.CODING, "subject": "discharged_home"}, DRIFT_START, 0),
    ],
)
def test_sample_excludes_only_cases_affected_by_alarm(finding, excluded_from, max_excluded_count):
    cohort = make_cohort(make_drifted_cases(lambda cases: 1, 9_000))
    fields = DICTIONARY.fields | {"discharged_home": Field(type="boolean", phase="post")}
    cohort = replace(cohort, dictionary=DICTIONARY.model_copy(update={"fields": fields}))
    hospital_alarm = make_alarm(**finding, scope=Scope.for_hospital("H02"), since=date(2018, 6, 1))
    full_sample, filtered_sample = (
        sample_selection.select_sample(cohort, "death", LIVE_MODEL, DRIFT_START, findings)
        for findings in ([], [hospital_alarm])
    )
    hospital_cases = full_sample.cases[(full_sample.cases[HOSPITAL] == "H02")]
    expected = hospital_cases[hospital_cases[DATE] >= pd.Timestamp(excluded_from)][
        :max_excluded_count
    ]
    assert sorted(set(full_sample.rows) - set(filtered_sample.rows)) == expected.index.tolist()


def get_guard_failures(cases, margin_shift):
    sample = sample_selection.select_sample(
        make_cohort(cases), "death", LIVE_MODEL, DRIFT_START, []
    )
    risk = expit(logit(sample.live_predictions) + margin_shift(sample.cases)).to_numpy()
    comparison = CandidateEvaluator(sample, {"update": risk}, 0.14).compare_updates(0.9)
    assert comparison.get_result("update").gain.low > 0
    assert (comparison.chosen is None) == bool(comparison.get_result("update").objections)
    return "; ".join(comparison.get_result("update").objections)


def test_update_with_lower_mean_loss_can_fail_auc_or_fairness_guard():
    cases = make_drifted_cases(lambda cases: 0.25)
    rng = np.random.default_rng(0)
    noisy_update_failures = get_guard_failures(
        cases, lambda c: np.log(0.2) + 0 * c["age"] + rng.normal(0, 0.8, len(c))
    )
    assert "its AUC is" in noisy_update_failures
    cases = make_drifted_cases(lambda cases: np.where(cases["female"], 1, 0.15))
    unfair_update_failures = get_guard_failures(cases, lambda c: np.log(0.15) + 0.9 * c["female"])
    assert "its predictions are worse for female: yes" in unfair_update_failures


def test_parity_ratio_excludes_small_groups():
    cases = make_drifted_cases(lambda cases: 0.5)
    cases["female"] = 0.0
    cases.loc[
        cases[cases[DATE].dt.year == DRIFT_START.year]["risk"].nsmallest(5).index, "female"
    ] = 1.0
    sample = sample_selection.select_sample(
        make_cohort(cases), "death", LIVE_MODEL, DRIFT_START, []
    )
    assert sample.cases["female"].any()
    (parity,) = (
        CandidateEvaluator(sample, {"update": sample.live_predictions / 2}, 0.14)
        .compare_updates(0.9)
        .parity
    )
    assert parity.demographic_parity == (None, None)


def test_calibration_guard_ignores_preexisting_subgroup_error():
    cases = make_drifted_cases(lambda cases: 0.4, 120_000)
    guard_failures = get_guard_failures(
        cases, lambda c: np.log(0.4) - 1.2 * (c["urgency"] == "urgent")
    )
    assert "its calibration is worse for urgency: urgent" in guard_failures
    # The fall in the national odds masks a constant underprediction for urgent cases.
    cases = make_drifted_cases(
        lambda cases: np.where(cases["urgency"] == "urgent", 0.8, 0.4), 120_000
    )
    assert get_guard_failures(cases, lambda c: np.log(0.5) + 0 * c["age"]) == ""


def test_candidate_is_refreshed_when_sample_grows(deploy_model):
    cases = make_drifted_cases(lambda cases: 0.5, 90_000)
    store = deploy_model(cases)
    days = [date(2018, 7, 31), date(2018, 8, 31), END_DATE]
    decisions = [
        retrain_model(store, make_cohort(cases, day), "risk", [make_alarm()]) for day in days
    ]
    assert [decision.candidate for decision in decisions] == [2, 2, 3]
    assert decisions[1].comparison["shadow"]["first_day"] > "2018-07-01"
    with store.begin_read() as db:
        assert [version.state for version in models.list_versions(db)] == [
            "live",
            "rejected",
            "candidate",
        ]
    with pytest.raises(Refusal, match="version 3 is: read its comparison first"):
        promotion.approve_candidate(store, "risk", 2, "Audit lead")


@pytest.mark.parametrize("rejected", [False, True])
def test_previous_candidate_does_not_delay_update_for_new_drift(deploy_model, rejected):
    cases = make_drifted_cases(lambda cases: np.where(cases[DATE] < "2018-10-01", 0.5, 2), 90_000)
    store = deploy_model(cases)
    assert (
        retrain_model(
            store, make_cohort(cases, date(2018, 10, 30)), "risk", [make_alarm()]
        ).candidate
        == 2
    )
    if rejected:
        promotion.reject_candidate(store, "risk", 2, "Audit lead")
    second_alarm = make_alarm(since=date(2018, 10, 1))
    assert (
        retrain_model(
            store, make_cohort(cases, date(2019, 1, 31)), "risk", [second_alarm]
        ).candidate
        == 3
    )


def test_automatic_promotion_does_not_undo_a_rollback(deploy_model):
    cases = make_drifted_cases(lambda cases: 0.4, 90_000)
    store = deploy_model(cases, automatic_promotion=True)
    assert retrain_model(
        store, make_cohort(cases, date(2018, 7, 31)), "risk", [make_alarm()]
    ).promoted
    promotion.roll_back_model(store, "risk", "Audit lead")
    decision = retrain_model(store, make_cohort(cases), "risk", [make_alarm()])
    assert (decision.candidate, decision.promoted) == (3, False)


def test_update_is_rechecked_quarterly_and_intercept_corrected(deploy_model):
    cases = make_drifted_cases(lambda cases: np.where(cases[DATE] < "2018-05-01", 0.3, 0.6), 90_000)
    store = deploy_model(cases, automatic_promotion=True)
    stale_alarms = [make_alarm(evidence=ModelEvidence(version=1))]
    assert retrain_model(
        store, make_cohort(cases, date(2018, 5, 31)), "risk", stale_alarms
    ).promoted
    with store.begin_read() as db:
        due_models = [
            scheduling.list_due_models(db, day, stale_alarms)
            for day in (date(2018, 7, 31), END_DATE, date(2022, 1, 1))
        ]
    assert due_models == [[], ["risk"], []]
    last_quarter_cases = cases[cases[DATE] >= "2018-10-01"]
    initial_predicted_ratio = (
        load_newest_version(store)[1].predict(last_quarter_cases).sum()
        / last_quarter_cases["truth"].sum()
    )
    assert retrain_model(store, make_cohort(cases), "risk", stale_alarms).promoted
    assert (
        initial_predicted_ratio
        < 0.7
        < 0.8
        < load_newest_version(store)[1].predict(last_quarter_cases).sum()
        / last_quarter_cases["truth"].sum()
        < 1.1
    )


def test_intercept_change_between_blocks_does_not_fail_auc_guard():
    sample = sample_selection.select_sample(
        make_cohort(make_drifted_cases(lambda cases: 1)), "death", LIVE_MODEL, DRIFT_START, []
    )
    midpoint = len(sample) // 2
    update = {
        "update": expit(logit(sample.live_predictions) + 1.5 * (np.arange(len(sample)) >= midpoint))
    }
    pooled_comparison, blockwise_comparison = (
        CandidateEvaluator(sample, update, 0.14, refit_indices).compare_updates(0.9)
        for refit_indices in ([], [midpoint])
    )
    assert "AUC" in " ".join(pooled_comparison.get_result("update").objections)
    assert "AUC" not in " ".join(blockwise_comparison.get_result("update").objections)


def test_calibration_estimate_extrapolates_trend():
    history = sample_selection.select_sample(
        make_cohort(make_drifted_cases(lambda cases: 1)), "death", LIVE_MODEL, date.min, []
    )
    years = (history.days - np.datetime64("2017-01-01")).astype(float).clip(0) / 365
    calibration = CalibrationHistory(
        replace(history, outcome=history.live_predictions * 0.8**years), 0.02
    ).estimate_calibration()
    # The latest year's average would be 0.72.
    assert calibration.calibration_ratio == pytest.approx(0.8 ** (2 + 2.5 / 12), abs=0.04)


@pytest.mark.parametrize(("odds", "promoted"), [(0.7, True), (1, False)])
def test_watch_triggers_intercept_update_only_if_calibration_drifted(deploy_model, odds, promoted):
    cases = make_drifted_cases(lambda cases: odds)
    store = deploy_model(cases, automatic_promotion=True)
    watch = replace(make_alarm(), severity=Severity.WATCH)
    assert scheduling.is_relevant_to_retraining(watch)
    assert not scheduling.is_relevant_to_retraining(
        replace(make_alarm(FindingKind.WORSE_OUTCOMES), severity=Severity.WATCH)
    )
    decision = retrain_model(store, make_cohort(cases), "risk", [watch])
    assert decision.promoted == promoted
    assert load_newest_version(store)[0].kind == ("new intercept" if promoted else "column")


def test_calibration_estimate_is_robust_to_one_outlying_month():
    cases = make_drifted_cases(lambda cases: np.where(cases[DATE] >= "2018-11-01", 0.75, 1))
    history = sample_selection.select_sample(make_cohort(cases), "death", LIVE_MODEL, date.min, [])
    assert CalibrationHistory(history, 0.02).estimate_calibration().calibration_ratio > 0.85


def test_calibration_estimate_handles_two_step_changes_and_empty_months():
    cases = make_drifted_cases(lambda cases: np.where(cases[DATE] < "2018-06-01", 0.2, 2), 90_000)
    history = sample_selection.select_sample(make_cohort(cases), "death", LIVE_MODEL, date.min, [])
    history = history[~history.cases[DATE].between("2018-02-01", "2018-04-01").to_numpy()]
    recent_cases = cases[cases[DATE] >= "2018-06-01"]
    calibration = CalibrationHistory(history, 0.02).estimate_calibration()
    assert calibration.has_drifted
    assert calibration.calibration_ratio == pytest.approx(
        recent_cases["truth"].sum() / recent_cases["risk"].sum(), rel=0.15
    )
    assert not CalibrationHistory(history[:0], 0.02).estimate_calibration().has_drifted


@pytest.mark.parametrize("risk", [0, 1])
def test_constant_risk_column_of_zero_or_one_can_be_retrained(deploy_model, risk):
    cases = make_drifted_cases(lambda cases: 1, 9_000).assign(risk=float(risk))
    store = deploy_model(cases)
    assert retrain_model(store, make_cohort(cases), "risk", [make_alarm()]).candidate == 2
    assert load_newest_version(store)[1].predict(cases).mean() == pytest.approx(
        cases["died"].mean(), rel=0.5
    )


def test_outlying_subgroup_month_is_not_confirmed_in_shadow(deploy_model):
    def get_odds_ratio(cases):
        outlying_month_mask = cases[DATE].between("2018-05-01", "2018-06-01")
        return np.where(outlying_month_mask, np.where(cases["female"], 3, 0.2), 1)

    cases = make_drifted_cases(get_odds_ratio, 90_000)
    store = deploy_model(cases, automatic_promotion=True)
    alarms = [make_alarm(FindingKind.SUBGROUP, subject="female = yes", since=date(2018, 5, 1))]
    days = [date(2018, 6, 30), date(2018, 7, 31), date(2018, 8, 31)]
    decisions = [retrain_model(store, make_cohort(cases, day), "risk", alarms) for day in days]
    assert decisions[0].candidate == 2
    assert not any(decision.promoted for decision in decisions)
