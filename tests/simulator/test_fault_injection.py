from datetime import date

import numpy as np
import pandas as pd
import pytest

from monitoring import simulator as sim
from monitoring.domain.errors import Refusal
from monitoring.simulator.fault_parser import FAULT_TYPES, parse_fault

START = date(2017, 1, 1)
CREATININE = "ACTUAL_CREATININE_AT_SURGERY"


@pytest.fixture(scope="module")
def baseline_registry():
    return sim.simulate(operations=40_000, hospitals=5)


@pytest.fixture(scope="module")
def after_start_mask(baseline_registry):
    return baseline_registry.truth.date >= "2017-01-01"


@pytest.fixture(scope="module")
def affected_mask(baseline_registry, after_start_mask):
    return after_start_mask & (baseline_registry.truth.hospital == "H02")


def compute_odds_ratio(truth):
    return truth.risk / (1 - truth.risk) * (1 - truth.baseline_risk) / truth.baseline_risk


def find_changed_cells(before, after):
    changed_masks = {
        name: before.export[name].astype(str) != after.export[name].astype(str)
        for name in before.export
    }
    return {name: rows for name, rows in changed_masks.items() if rows.any()}


def test_hospital_and_national_odds_multiply_where_both_apply(
    baseline_registry, after_start_mask, affected_mask
):
    faults = [
        sim.HospitalOdds(hospital="H02", start=START),
        sim.NationalOdds(start=START, ratio=1.3),
    ]
    faulty_registry = baseline_registry.redraw(0, faults)
    np.testing.assert_allclose(
        compute_odds_ratio(faulty_registry.truth), 2.0**affected_mask * 1.3**after_start_mask
    )
    assert list(find_changed_cells(baseline_registry, faulty_registry)) == [
        "PATIENT_STATUS_AT_DISCHARGE"
    ]
    assert faulty_registry.truth.death[~after_start_mask].equals(
        baseline_registry.truth.death[~after_start_mask]
    )


def test_gradual_drift_compounds_by_the_year(baseline_registry):
    truth = baseline_registry.redraw(0, [sim.GradualDrift(start=START, ratio=1.05)]).truth
    daily_odds_ratio = compute_odds_ratio(truth).groupby(truth.date).mean()
    assert daily_odds_ratio[["2016-12-01", "2018-01-02", "2019-01-02"]].tolist() == pytest.approx(
        [1, 1.05, 1.1025], abs=0.001
    )


def test_subgroup_odds_change_preserves_expected_total(baseline_registry, after_start_mask):
    truth = baseline_registry.redraw(0, [sim.SubgroupOdds(start=START)]).truth
    is_asian = baseline_registry.export.ETHNICITY == "3. Asian"
    assert is_asian.mean() == pytest.approx(0.08, abs=0.01)
    np.testing.assert_allclose(compute_odds_ratio(truth)[after_start_mask & is_asian], 1.8)
    assert (
        compute_odds_ratio(truth)[
            after_start_mask & (baseline_registry.export.ETHNICITY == "1. White")
        ]
        < 1
    ).all()
    assert truth.risk[after_start_mask].sum() == pytest.approx(
        truth.baseline_risk[after_start_mask].sum()
    )


def test_national_odds_fault_scales_mean_stay(baseline_registry, after_start_mask):
    truth = baseline_registry.redraw(
        0, [sim.NationalOdds(start=START, ratio=1.2, outcome="length_of_stay")]
    ).truth
    np.testing.assert_allclose(
        truth.length_of_stay_expected / truth.length_of_stay_baseline, 1.2**after_start_mask
    )


def test_case_mix_fault_preserves_patient_risks_and_hospitals(baseline_registry, after_start_mask):
    faulty_registry = baseline_registry.redraw(0, [sim.SickerPatients(start=START, ratio=1.3)])
    truth = faulty_registry.truth
    assert truth.risk[after_start_mask].mean() / 0.0276 == pytest.approx(1.3, abs=0.08)
    np.testing.assert_array_equal(truth.risk, baseline_registry.truth.risk[truth.patient])
    assert list(truth.hospital) == list(baseline_registry.truth.hospital[truth.patient])
    assert list(faulty_registry.export.AGE_AT_OP) == list(
        baseline_registry.export.AGE_AT_OP[truth.patient]
    )
    assert (truth.patient[~after_start_mask] == truth.index[~after_start_mask]).all()


def test_a_unit_change_rescales_one_column_at_one_hospital(baseline_registry, affected_mask):
    faulty_registry = baseline_registry.redraw(0, [sim.UnitChange(hospital="H02", start=START)])
    before, after = (
        pd.to_numeric(registry.export[CREATININE].astype(str))
        for registry in (baseline_registry, faulty_registry)
    )
    np.testing.assert_allclose(after, before / 88.4**affected_mask, atol=0.0051)
    assert list(find_changed_cells(baseline_registry, faulty_registry)) == [CREATININE]
    assert faulty_registry.truth.equals(baseline_registry.truth)


@pytest.mark.parametrize(("kind", "label"), [(sim.OverCoding, "1. Yes"), (sim.MissingValues, "")])
def test_coding_faults_rewrite_their_share_of_cells(baseline_registry, affected_mask, kind, label):
    fault = kind(hospital="H02", start=START, share=0.4)
    faulty_registry = baseline_registry.redraw(0, [fault])
    ((column, rows),) = find_changed_cells(baseline_registry, faulty_registry).items()
    assert column == fault.subject
    assert not rows[~affected_mask].any()
    assert set(faulty_registry.export[column][rows]) == {label}
    assert rows[
        affected_mask & (baseline_registry.export[column] != label)
    ].mean() == pytest.approx(0.4, abs=0.05)


@pytest.mark.parametrize(("as_alive", "written"), [(False, ""), (True, "0. Alive")])
def test_unreported_deaths_remain_in_truth_table(
    baseline_registry, affected_mask, as_alive, written
):
    faulty_registry = baseline_registry.redraw(
        0, [sim.UnreportedDeaths(hospital="H02", start=START, as_alive=as_alive)]
    )
    is_unreported = find_changed_cells(baseline_registry, faulty_registry)[
        "PATIENT_STATUS_AT_DISCHARGE"
    ]
    assert (is_unreported == (affected_mask & (faulty_registry.truth.death == 1))).all()
    assert set(faulty_registry.export.PATIENT_STATUS_AT_DISCHARGE[is_unreported]) == {written}


def test_submission_faults_drop_only_targeted_rows(baseline_registry):
    faults = [
        sim.AbsentMonth(hospital="H02", start=START),
        sim.ThinMonth(hospital="H03", start=START),
    ]
    faulty_registry = baseline_registry.redraw(0, faults)
    before, after = (
        {name: len(rows) for name, rows in registry.iter_submissions()}
        for registry in (baseline_registry, faulty_registry)
    )
    del before["2017-01_H02.csv"]
    assert after.pop("2017-01_H03.csv") / before.pop("2017-01_H03.csv") == pytest.approx(
        0.3, abs=0.15
    )
    assert after == before
    assert list(faulty_registry.export.HOSPITAL_IDENTIFIER) == list(faulty_registry.truth.hospital)


def test_demo_faults_cover_every_non_system_cause(baseline_registry):
    faults = baseline_registry.redraw(0, sim.build_demo_faults(baseline_registry)).faults
    assert {fault.cause for fault in faults} == {"hospital", "model", "data", "case_mix"}
    assert (
        sorted(fault.hospital for fault in faults if fault.hospital) == baseline_registry.hospitals
    )
    assert all(START <= fault.start < date(2019, 1, 1) for fault in faults)
    assert (
        sim.build_demo_faults(baseline_registry.hospitals)
        == sim.build_demo_faults(5)
        == list(faults)
    )


def test_every_fault_type_can_be_parsed():
    for name, kind in FAULT_TYPES.items():
        required = {"surgeon": "S01"} if kind is sim.SurgeonOdds else {}
        settings = " ".join(f"{key}={value}" for key, value in required.items())
        parsed_fault = parse_fault(f"{name} hospital=H02 start=2017-01-01 {settings}")
        assert parsed_fault == kind(hospital="H02", start=START, **required)
        assert "at H02" in parsed_fault.format_description()
    parsed_fault = parse_fault(
        "subgroup-odds start=2017-01-01 subject=age_band level='80 and over' cancelled=no"
    )
    assert (parsed_fault.level, parsed_fault.cancelled) == ("80 and over", False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no fault"),
        ("national-odds", "start=YYYY-MM-DD"),
        ("national-odds start=01/02/2017", "start=YYYY-MM-DD"),
        ("national-odds start=2017-01-01 odds=2", "no national-odds setting 'odds'"),
        ("national-odds start=2017-01-01 ratio=double", "ratio"),
        ("national-odds start=2017-01-01 ratio=nan", "ratio"),
        ("national-odds start=2030-01-01", "no operation"),
        ("national-odds start=2017-01-01 outcome=gout", "no outcome"),
        ("hospital-odds start=2017-01-01", "needs a hospital"),
        ("hospital-odds start=2017-01-01 hospital=H99", "no hospital 'H99'"),
        ("missing-values start=2017-01-01 share=30", "0.3 for 30%"),
        ("missing-values start=2017-01-01 subject=HIEGHT", "HEIGHT"),
        ("unit-change start=2017-01-01 subject=SEX", "no numbers"),
        ("over-coding start=2017-01-01 label=Yes", "1. Yes"),
        ("over-coding start=2017-01-01 label='1. Yes", "quote"),
        ("subgroup-odds start=2017-01-01 level=White ratio=5", "cannot cancel"),
        ("sicker-patients start=2017-01-01 ratio=100", "case mix can change"),
    ],
)
def test_invalid_fault_specification_is_rejected(baseline_registry, text, cause):
    with pytest.raises(Refusal, match=cause):
        baseline_registry.redraw(0, [parse_fault(text)])
