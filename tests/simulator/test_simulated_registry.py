import csv
import gzip
from datetime import date

import numpy as np
import pandas as pd
import pytest

from monitoring.domain.errors import Refusal
from monitoring.scores import SCORES
from monitoring.simulator import simulate
from monitoring.simulator.risk import build_euroscore2_inputs


def compute_expected_auc(score, risk):
    """Return the expected AUC of `score` when outcomes are sampled from `risk`."""
    risk = np.asarray(risk)[np.argsort(score)]
    return (risk * (np.cumsum(1 - risk) - (1 - risk) / 2)).sum() / risk.sum() / (1 - risk).sum()


@pytest.fixture(scope="module")
def national_registry():
    return simulate()


def test_the_default_registry_has_the_national_size_and_mortality(national_registry):
    truth = national_registry.truth
    assert len(national_registry.export) == len(truth) == 227_087
    assert (str(truth.date.min().date()), str(truth.date.max().date())) == (
        "2012-01-01",
        "2019-03-31",
    )
    assert truth.risk.mean() == pytest.approx(0.0276, abs=1e-7)
    died = national_registry.export.PATIENT_STATUS_AT_DISCHARGE == "1. Dead"
    assert died.mean() == pytest.approx(0.0276, abs=0.001)
    assert (died == truth.death).all()
    assert national_registry.export.LOCAL_PATIENT_IDENTIFIER.is_unique


def test_volume_varies_by_hospital_and_is_lowest_in_december(national_registry):
    annual_volumes = national_registry.truth.hospital.value_counts() / 7.25
    assert len(annual_volumes) == 42
    assert annual_volumes.max() > 5 * annual_volumes.min()
    assert annual_volumes[national_registry.hospital_with(750)] == pytest.approx(750, rel=0.05)
    monthly_counts = national_registry.truth.query("date < '2019'").date.dt.month.value_counts()
    assert monthly_counts.idxmin() == 12


def test_the_true_risk_discriminates_a_little_better_than_euroscore(national_registry):
    risk = national_registry.truth.risk.to_numpy()
    euroscore = SCORES["euroscore2"].compute(
        build_euroscore2_inputs(national_registry.population.patients)
    )
    assert compute_expected_auc(risk, risk) == pytest.approx(0.83, abs=0.007)
    assert 0.80 < compute_expected_auc(euroscore, risk) < 0.82
    assert risk.mean() / euroscore.mean() == pytest.approx(1, abs=0.06)


def test_mean_outcomes_match_expected_values_in_every_decile(national_registry):
    for name in ("death", "length_of_stay"):
        expected = national_registry.truth[f"{name}_expected"]
        groups = (national_registry.truth[name] - expected).groupby(pd.qcut(expected, 10))
        assert (groups.mean().abs() < 4 * groups.sem()).all()


def test_generated_variables_are_mutually_consistent(national_registry):
    export = national_registry.export
    assert ((export.CABG == "1. Yes") == (export.NUMBER_OF_GRAFTS != "0")).all()
    assert ((export.VALVE == "1. Yes") == (export.VALVES_REPLACED_REPAIRED != "0")).all()
    patients = national_registry.population.patients
    assert (patients["clamp_minutes"] <= patients["bypass_minutes"]).all()
    assert (patients["procedures"] >= 1).all()
    assert patients["urgency"][patients["shock"]].mean() > 1.5


def test_registry_is_determined_by_seed():
    registry, same_seed_registry, other_seed_registry = (
        simulate(seed=seed, operations=500) for seed in (1, 1, 2)
    )
    pd.testing.assert_frame_equal(registry.export, same_seed_registry.export)
    assert not np.array_equal(registry.truth.risk, other_seed_registry.truth.risk)
    assert set(registry.export.LOCAL_PATIENT_IDENTIFIER).isdisjoint(
        other_seed_registry.export.LOCAL_PATIENT_IDENTIFIER
    )


@pytest.mark.parametrize(("hospitals", "rate"), [(5, 0.003), (1000, 0.4)])
def test_the_hospital_count_and_event_rate_can_be_extreme(hospitals, rate):
    truth = simulate(operations=30_000, hospitals=hospitals, event_rate=rate).truth
    assert truth.hospital.nunique() == hospitals
    assert truth.risk.mean() == pytest.approx(rate)


@pytest.mark.parametrize("profile", ["nacsa", "sts"])
@pytest.mark.parametrize("operations", [1, 2, 7])
def test_single_day_registry_with_few_operations_is_generated(profile, operations):
    day = date(2020, 2, 29)
    registry = simulate(profile, operations=operations, hospitals=1, start=day, end=day)
    assert len(registry.export) == operations
    assert registry.truth.risk.between(0, 1).all()


def test_hospital_effects_have_requested_sd_and_preserve_national_rate():
    registry = simulate(operations=20_000, hospital_sd=0.15)
    truth = registry.truth
    assert registry.hospital_effects.std() == pytest.approx(0.15)
    assert truth.risk.mean() == pytest.approx(0.0276)
    ratio = truth.risk / (1 - truth.risk) * (1 - truth.baseline_risk) / truth.baseline_risk
    np.testing.assert_allclose(np.log(ratio), registry.hospital_effects[truth.hospital], atol=1e-9)


def test_redrawing_keeps_the_patients_and_shuffling_keeps_them_in_their_hospital():
    registry = simulate(operations=5_000)
    resampled_registry, shuffled_registry = registry.redraw(1), registry.redraw(1, shuffle=True)
    assert resampled_registry.export.AGE_AT_OP.equals(registry.export.AGE_AT_OP)
    assert not resampled_registry.truth.death.equals(registry.truth.death)
    rows = shuffled_registry.truth.patient
    assert sorted(rows) == list(range(5_000)) != list(rows)
    for column in ("HOSPITAL_IDENTIFIER", "AGE_AT_OP", "OPERATIVE_URGENCY"):
        assert list(shuffled_registry.export[column]) == list(registry.export[column][rows])
    np.testing.assert_array_equal(shuffled_registry.truth.risk, registry.truth.risk[rows])


def test_export_file_uses_quotes_crlf_and_day_first_dates(tmp_path):
    registry = simulate(operations=50, start=date(2018, 1, 13), end=date(2018, 1, 13))
    registry.write_export(tmp_path / "a.csv")
    registry.write_export(tmp_path / "a.csv.gz")
    content = (tmp_path / "a.csv").read_bytes()
    assert gzip.decompress((tmp_path / "a.csv.gz").read_bytes()) == content
    assert content.count(b"\r\n") == content.count(b"\n") == 51
    rows = list(csv.reader(content.decode().splitlines(), quoting=csv.QUOTE_NONNUMERIC))
    assert rows == [list(registry.export), *registry.export.to_numpy().tolist()]
    assert content.count(b'"') == 2 * 51 * len(rows[0])
    assert rows[1][rows[0].index("DATE_AND_TIME_OF_OPERATION")].startswith("13/01/2018 ")


def test_sts_has_the_published_rates_and_calibrated_predictions():
    registry = simulate("sts", operations=100_000)
    published_rates = {
        "death": (0.0188, "PredMort"),
        "stroke": (0.0131, "PredStro"),
        "renal_failure": (0.0211, "PredRenF"),
        "prolonged_ventilation": (0.0805, "PredVent"),
        "reoperation": (0.0347, "PredReop"),
        "sternal_infection": (0.003, "PredDeep"),
        "composite": (0.1208, "PredMM"),
    }
    for name, (rate, column) in published_rates.items():
        risk = registry.truth[f"{name}_expected"]
        assert risk.mean() == pytest.approx(rate, rel=0.01)
        assert registry.truth[name].mean() == pytest.approx(rate, abs=4 * (rate / 1e5) ** 0.5)
        predicted = pd.to_numeric(registry.export[column].astype(str)).dropna()
        quintiles = pd.qcut(predicted, 5)
        np.testing.assert_allclose(
            predicted.groupby(quintiles).mean(), risk.groupby(quintiles).mean(), rtol=0.05
        )
        assert compute_expected_auc(risk, risk) > compute_expected_auc(
            predicted, risk[predicted.index]
        )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"profile": "euro"}, "nacsa, sts"),
        ({"operations": 10**9}, "number of operations"),
        ({"hospitals": 0}, "number of hospitals"),
        ({"event_rate": 2.76}, "event rate"),
        ({"event_rate": float("nan")}, "event rate"),
        ({"start": date(2020, 1, 1)}, "before the start"),
        ({"seed": -1}, "seed"),
    ],
)
def test_invalid_settings_are_rejected(settings, cause):
    with pytest.raises(Refusal, match=cause):
        simulate(**settings)
