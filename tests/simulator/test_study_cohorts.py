import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency

from monitoring.scores import SCORES, euroscore_risk_group
from monitoring.simulator import cohorts


def is_associated(first_column, second_column):
    return chi2_contingency(pd.crosstab(first_column, second_column)).pvalue < 1e-4


@pytest.mark.parametrize("spread", [0, 0.5])
def test_mortality_depends_on_hospital_only_with_nonzero_sd(spread):
    export = cohorts.hospital_effects(rows=40_000, hospital_sd=spread)
    assert len(export) == 40_972
    assert is_associated(export.HOSPITAL_IDENTIFIER, export.PATIENT_STATUS_AT_DISCHARGE) == bool(
        spread
    )


@pytest.mark.parametrize("signal", [0, 1])
def test_intraoperative_variables_predict_outcome_only_with_nonzero_signal(signal):
    export = cohorts.intraoperative(rows=20_000, signal=signal)
    assert (export.OpCAB == "Yes").all()
    assert (export.OpValve == "No").all()
    assert is_associated(export.PPEF, export.CPVntLng) == bool(signal)


def test_the_fibrillation_cohort_has_its_size_and_rate_after_exclusions():
    frame = cohorts.atrial_fibrillation()
    included_rows = frame[~frame.diagnoses.str.contains(r"427\.31|I48")]
    assert len(frame) > len(included_rows) == 4_961
    assert included_rows.postoperative_af.mean() == pytest.approx(0.394, abs=0.02)


@pytest.mark.parametrize("unfairness", [0, 1])
def test_race_and_sex_differences_require_nonzero_unfairness(unfairness):
    frame = cohorts.atrial_fibrillation(unfairness=unfairness)
    has_many_codes = frame.diagnoses.str.count(";") > 4
    assert is_associated(frame.race, frame.postoperative_af) == bool(unfairness)
    assert (
        is_associated(frame.race, has_many_codes)
        == is_associated(frame.sex, has_many_codes)
        == bool(unfairness)
    )


def test_the_resource_cohort_has_its_eras_and_rates_after_exclusions():
    frame = cohorts.resource_use()
    included_rows = frame.query("support_device == 0 and length_of_stay <= 30 and icu_hours <= 259")
    assert len(frame) > len(included_rows) == 6_316
    assert (included_rows.date < "2020-03-01").sum() == 5_028
    rates = pd.Series(
        {"death": 0.009, "kidney_injury": 0.015, "transfusion": 0.277, "reoperation": 0.086}
    )
    assert ((included_rows[rates.index].mean() - rates).abs() < 3 * np.sqrt(rates / 6_316)).all()
    assert included_rows.length_of_stay.median() in (8, 9)


@pytest.mark.parametrize("effect", [0, 1])
def test_stay_depends_on_hospital_and_era_only_with_nonzero_effects(effect):
    frame = cohorts.resource_use(rows=20_000, hospital_effect=effect, era_effect=effect)
    assert is_associated(frame.hospital, frame.length_of_stay > 8) == bool(effect)
    assert is_associated(frame.date < "2020-03-01", frame.length_of_stay > 8) == bool(effect)


def test_every_risk_group_has_over_200_patients():
    frame = cohorts.risk_groups()
    assert frame.shape == (1_482, 17)
    assert frame.isna().any().any()
    groups = pd.Series(euroscore_risk_group(SCORES["euroscore_additive"].compute(frame)))
    assert (groups.value_counts()[["low", "medium", "high"]] > 200).all()


def test_the_network_has_its_edges_and_a_mediator_blocks_a_path():
    frame, edges = cohorts.network()
    assert all(is_associated(frame[parent], frame[child]) for parent, child in edges)
    rows_without_shock = frame[frame.shock == 0]
    assert is_associated(frame.emergency, frame.death)
    assert not is_associated(rows_without_shock.emergency, rows_without_shock.death)
    frame, null_edges = cohorts.network(strength=0)
    assert null_edges == []
    assert not any(is_associated(frame[parent], frame[child]) for parent, child in edges)
