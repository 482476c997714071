from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from monitoring.cli.common import open_store
from monitoring.domain.cohort import DATE, HOSPITAL
from monitoring.domain.dictionary import Dictionary, Field, Outcome
from monitoring.domain.errors import Refusal
from monitoring.domain.settings.models import DeclaredModel
from monitoring.domain.workspace import PROFILES_DIRECTORY
from monitoring.models.adjusted import GroupEffectsModel, RecalibratedModel
from monitoring.models.published import RiskColumn
from monitoring.models.serialisation import ModelFile
from monitoring.pipeline import preconditions
from monitoring.registry import (
    deployment,
    external_models,
    initial_training,
    model_versions,
    phases,
    promotion,
    scoring,
)
from monitoring.registry.benchmark_inputs import list_ineligible_inputs
from monitoring.registry.model_versions import ModelLineage
from monitoring.retraining.executor import retrain_model
from monitoring.store import models
from tests.cohorts import DICTIONARY, make_cases, make_cohort
from tests.registry.factories import (
    COLUMN_MODEL_SETTINGS,
    create_store,
    make_alarm,
    make_drifted_cases,
)

XGBOOST_MODEL_SETTINGS = {"outcome": "death", "kind": "xgboost"}


def make_cohort_with_fields(cases, **fields):
    dictionary = DICTIONARY.model_copy(update={"fields": DICTIONARY.fields | fields})
    return replace(make_cohort(cases), dictionary=dictionary)


def test_checksum_mismatch_blocks_loading_and_approval(database_url, tmp_path):
    store, cases = create_store(tmp_path), make_drifted_cases(lambda cases: 0.3, 18_000)
    deployment.deploy_declared_models(store, make_cohort(cases, date(2016, 12, 31)))
    retrain_model(store, make_cohort(cases), "risk", [make_alarm()])
    with store.begin_write() as db:
        candidate, table = ModelLineage.from_database(db, "risk").candidate, models.model_versions
        altered_artefact = models.read_artefact(db, candidate).replace(
            b'"intercept":-', b'"intercept":'
        )
        db.execute(
            table.update().where(table.c.id == candidate.id).values(artefact=altered_artefact)
        )
    with store.begin_read() as db, pytest.raises(Refusal, match="has been altered"):
        model_versions.load_model(db, candidate, DICTIONARY)
    with pytest.raises(Refusal, match="has been altered"):
        promotion.approve_candidate(store, "risk", 2, "Audit lead")


def test_deployment_requires_minimum_events_and_is_idempotent(tmp_path):
    store = create_store(tmp_path, models={"trained": XGBOOST_MODEL_SETTINGS})
    pending_reasons = deployment.deploy_declared_models(store, make_cohort(make_cases(500)))
    assert pending_reasons["trained"].startswith("it needs 50 events")
    for _ in range(2):
        assert deployment.deploy_declared_models(store, make_cohort(make_cases(4000))) == {}
    with store.begin_read() as db:
        (version,) = models.list_versions(db)
    assert (version.state, version.trained_to) == ("live", date(2018, 12, 1))
    assert "cross-validation" in version.card["held_out"]["source"]
    assert {"numpy", "python", "riskwatch"} <= set(version.card["libraries"])


def test_points_score_is_calibrated_to_observed_total():
    cohort = make_cohort(make_cases(8000))
    declared_model = DeclaredModel(outcome="death", kind="score", score="cha2ds2_vasc")
    risk = initial_training.build_initial_draft(declared_model, cohort, 0).model.predict(
        cohort.cases
    )
    observed_outcome = cohort.get_observed_outcome("death")
    assert risk[observed_outcome.is_observed].sum() == pytest.approx(
        np.nansum(observed_outcome.value), rel=1e-4
    )


def test_intraoperative_model_scores_only_cases_with_intraoperative_data():
    cases = make_cases(6000)
    cases["bypass"] = np.where(cases.index % 3, 90 + 60 * cases["died"] + cases.index % 80, np.nan)
    cohort = make_cohort_with_fields(
        cases, bypass=Field(type="number", phase="intra", predictor=True)
    )
    preoperative_draft, intraoperative_draft = (
        initial_training.build_initial_draft(
            DeclaredModel(**XGBOOST_MODEL_SETTINGS, phase=phase), cohort, 0
        )
        for phase in ("pre", "intra")
    )
    assert "bypass" not in preoperative_draft.model.variables
    risk = scoring.predict_cases(intraoperative_draft.model, cases, cohort.dictionary)
    assert (np.isnan(risk) == cases["bypass"].isna()).all()
    assert [
        draft.build_card(cohort).can_be_benchmark
        for draft in (preoperative_draft, intraoperative_draft)
    ] == [True, False]


def test_derived_predictor_inherits_phase_of_source_fields():
    dictionary = make_cohort_with_fields(
        make_cases(9),
        bypass=Field(type="number", phase="intra"),
        long_bypass=Field(type="boolean", derive="bypass > 120", predictor=True),
        stay=Field(type="number", phase="post"),
        long_stay=Field(type="boolean", derive="stay > 14", predictor=True),
    ).dictionary
    baseline_predictors = DICTIONARY.get_predictors("pre")
    assert phases.list_trainable_predictors(dictionary, "pre") == baseline_predictors
    assert phases.list_trainable_predictors(dictionary, "intra") == [
        *baseline_predictors,
        "long_bypass",
    ]


def test_intraoperative_risk_column_cannot_be_benchmark(tmp_path):
    cohort = make_cohort_with_fields(make_cases(4000), risk=Field(type="risk", phase="intra"))
    store = create_store(
        tmp_path, cohort.dictionary, models={"m": COLUMN_MODEL_SETTINGS | {"benchmark": True}}
    )
    with pytest.raises(Refusal, match="cannot be the benchmark"):
        deployment.deploy_declared_models(store, cohort)


def test_benchmark_reads_no_hospital_level_input_or_complication():
    cases = make_cases(6000)
    rng, hospital_codes = np.random.default_rng(0), cases[HOSPITAL].cat.codes
    new_columns = {
        "beds": 20.0 + hospital_codes % 4 * 5 + cases[DATE].dt.year % 2,  # updated every year
        "year": cases[DATE].dt.year * 1.0,
        "rare_disease": (rng.random(len(cases)) < 0.01) * 1.0,
        "smoker": (rng.random(len(cases)) < np.where(hospital_codes % 2, 0.8, 0.1)) * 1.0,
    }
    fields = dict.fromkeys(new_columns, Field(type="number", predictor=True))
    fields["later_death"] = Field(type="boolean", derive="died", predictor=True)
    cohort = make_cohort_with_fields(cases.assign(**new_columns), **fields)
    assert list_ineligible_inputs(list(fields), cohort) == ["beds", "later_death"]

    cohort = make_cohort_with_fields(cohort.cases, beds=fields["beds"])
    benchmark, comparator = (
        initial_training.build_initial_draft(
            DeclaredModel(**XGBOOST_MODEL_SETTINGS, benchmark=is_benchmark), cohort, 0
        ).build_card(cohort)
        for is_benchmark in (True, False)
    )
    assert ("beds" in benchmark.variables, benchmark.can_be_benchmark) == (False, True)
    assert "Not trained on beds" in benchmark.notes[0]
    assert ("beds" in comparator.variables, comparator.can_be_benchmark) == (True, False)


def test_run_refuses_benchmark_whose_input_became_postoperative(tmp_path):
    store = create_store(tmp_path)
    deployment.deploy_declared_models(store, make_cohort(make_cases(4000)))
    preconditions.check_settings(store)
    path = tmp_path / "dictionary.toml"
    path.write_text(path.read_text().replace('type = "risk"', 'type = "risk"\nphase = "post"'))
    with pytest.raises(Refusal, match="the benchmark risk reads risk"):
        preconditions.check_settings(open_store(tmp_path))


def test_benchmark_update_excludes_hospital_derived_predictors(tmp_path):
    cases = make_drifted_cases(
        lambda cases: np.where(cases[HOSPITAL].cat.codes % 2, 0.9, 0.2), 30_000
    )
    cases["north"] = (cases[HOSPITAL].cat.codes % 2).astype(float)
    north_field = Field(type="boolean", derive='hospital == "H01"', predictor=True)
    cohort = make_cohort_with_fields(
        cases, hospital=Field(type="category", new_levels=True), north=north_field
    )
    store = create_store(tmp_path, cohort.dictionary)
    deployment.deploy_declared_models(store, replace(cohort, as_of=date(2016, 12, 31)))
    assert retrain_model(store, cohort, "risk", [make_alarm()]).candidate == 2
    with store.begin_read() as db:
        assert ModelLineage.from_database(db, "risk").candidate.card["can_be_benchmark"]


def test_approval_and_rollback_reject_version_ineligible_as_benchmark(tmp_path):
    cases = make_drifted_cases(lambda cases: 0.3, 18_000)
    store = create_store(tmp_path, retraining={"automatic_promotion": True})
    cohort = make_cohort(cases)
    deployment.deploy_declared_models(store, cohort)

    def add_version(intercept, uses_hospital):
        model = RecalibratedModel.from_coefficients(RiskColumn(column="risk"), intercept)
        if uses_hospital:
            model = GroupEffectsModel(base=model, variable=HOSPITAL, effects={})
        external_models.register_external_model(
            store, cohort, "own", "death", ModelFile(model=model), "Analyst", ""
        )

    add_version(1, uses_hospital=True)
    add_version(1, uses_hospital=False)
    promotion.approve_candidate(store, "own", 2, "Audit lead")
    add_version(-0.3, uses_hospital=True)
    deployment.set_benchmark(store, "own", "Audit lead")
    decision = retrain_model(store, cohort, "own", [])
    assert "clearly better" in decision.summary
    assert not decision.promoted
    with pytest.raises(Refusal, match="version 3 knows the hospital"):
        promotion.approve_candidate(store, "own", 3, "Audit lead")
    with pytest.raises(Refusal, match="version 1 knows the hospital"):
        promotion.roll_back_model(store, "own", "Audit lead")
    with store.begin_read() as db:
        assert model_versions.list_current_benchmarks(db) == ["own"]
        assert [v.state for v in models.list_versions(db, "own")] == [
            "retired",
            "live",
            "candidate",
        ]


def test_retraining_does_not_reactivate_retired_model(tmp_path):
    settings = {"models": {"first": COLUMN_MODEL_SETTINGS, "risk": COLUMN_MODEL_SETTINGS}}
    store = create_store(tmp_path, retraining={"automatic_promotion": True}, **settings)
    cases = make_drifted_cases(lambda cases: 0.3, 18_000)
    deployment.deploy_declared_models(store, make_cohort(cases, date(2016, 12, 31)))
    promotion.retire_model(store, "risk", "Audit lead")
    assert retrain_model(store, make_cohort(cases), "risk", [make_alarm()]).candidate is None
    with store.begin_read() as db:
        assert models.list_live_model_names(db) == ["first"]


@pytest.mark.parametrize("profile", ["nacsa", "sts"])
def test_profile_preoperative_predictors_have_no_later_phase_dependencies(profile):
    dictionary = Dictionary.from_file(PROFILES_DIRECTORY / profile / "dictionary.toml")
    predictors = dictionary.get_predictors("pre")
    assert [
        phases.list_fields_in_phase(phase, predictors, dictionary) for phase in ("intra", "post")
    ] == [[], []]


def test_duration_model_is_retrained(tmp_path):
    cases = make_cases(6000)
    mean = np.exp(2 + (cases["age"] - 66) / 50) * np.where(cases[DATE] >= "2018-01-01", 0.8, 1)
    cases["stay"] = np.random.default_rng(0).gamma(3, mean / 3).round()
    cohort = make_cohort_with_fields(cases, stay=Field(type="number", phase="post"))
    outcomes = {"stay": Outcome(field="stay", kind="duration")}
    cohort = replace(cohort, dictionary=cohort.dictionary.model_copy(update={"outcomes": outcomes}))
    store = create_store(
        tmp_path, cohort.dictionary, models={"stay": XGBOOST_MODEL_SETTINGS | {"outcome": "stay"}}
    )
    deployment.deploy_declared_models(store, replace(cohort, as_of=date(2017, 12, 31)))
    assert retrain_model(store, cohort, "stay", [make_alarm(model="stay")]).candidate == 2
    with store.begin_read() as db:
        model = model_versions.load_model(
            db, ModelLineage.from_database(db, "stay").candidate, cohort.dictionary
        )
    post_drift_mask = cases[DATE] >= pd.Timestamp("2018-01-01")
    assert model.predict(cases[post_drift_mask]).sum() == pytest.approx(
        mean[post_drift_mask].sum(), rel=0.04
    )


def test_stroke_trial_model_auc_matches_published_risk(shared_data, tmp_path):
    from sklearn.metrics import roc_auc_score

    from monitoring.intake.dictionary_draft import draft_dictionary
    from monitoring.intake.readers.table import Table
    from monitoring.intake.validation.cleaning import clean_table

    predictors = ["AGE", "SEX", "RCONSC", "RSBP", "RDELAY", "RATRIAL", "RVISINF", "STYPE"]
    predictors += [f"RDEF{number}" for number in range(1, 9)]
    trial = pd.read_csv(shared_data / "IST.csv.gz", encoding="latin-1", usecols=predictors)
    trial = trial.join(pd.read_csv(shared_data / "reference" / "ist_predictions.csv"))
    table = Table.from_frame(trial[["row", "HOSPNUM", "month", "dead14", *predictors]])
    columns = {"id": "row", "hospital": "HOSPNUM", "date": "month", "outcome": "dead14"}
    dictionary = draft_dictionary([table], **columns, predictors=predictors)
    cleaning_result = clean_table(table, dictionary)
    reference_cohort = replace(
        make_cohort(make_cases(9)), dictionary=dictionary, cases=cleaning_result.cases
    )
    declared_model = DeclaredModel(outcome="dead14", kind="xgboost")
    draft = initial_training.build_initial_draft(
        declared_model, replace(reference_cohort, as_of=date(1994, 10, 31)), 0
    )
    rows = trial.iloc[cleaning_result.source_rows].assign(
        ours=draft.model.predict(cleaning_result.cases)
    )
    test_rows = rows[rows["month"] > f"{draft.trained_to:%Y-%m}"].dropna(subset="dead14")
    model_auc, published_auc = (
        roc_auc_score(test_rows["dead14"], test_rows[name]) for name in ("ours", "EXPD14")
    )
    assert len(test_rows) > 10_000
    assert model_auc >= published_auc - 0.01
