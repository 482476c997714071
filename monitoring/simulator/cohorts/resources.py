"""Stays and complications at five hospitals, over two eras."""

from datetime import date

import numpy as np
import pandas as pd

from monitoring.scores.euroscore import UMOL_L_PER_MG_DL
from monitoring.simulator import risk
from monitoring.simulator.patients import ELECTIVE, Patients, sample_patients
from monitoring.simulator.risk import OutcomeDistribution
from monitoring.simulator.sampling import VariableSampler, create_rng, get_zero_offset

FIRST_DAY, LATER_ERA, LAST_DAY = date(2015, 1, 1), date(2020, 3, 1), date(2021, 6, 30)
# `share` is from the published consortium. The other columns are invented.
_HOSPITALS = pd.DataFrame(
    {
        "share": [0.327, 0.24, 0.191, 0.14, 0.102],
        "hospital_volume": [820.0, 610, 470, 350, 260],
        "surgeons": [8.0, 5, 6, 4, 3],
        "ward_beds": [52.0, 64, 30, 44, 24],
        "icu_beds": [24.0, 16, 20, 12, 10],
        "slowness": [-0.1, 0.14, -0.08, 0.16, 0.02],  # added to the log length of stay
    }
)
_RATES = {"death": 0.009, "kidney_injury": 0.015, "transfusion": 0.277, "reoperation": 0.086}


def resource_use(
    seed: int = 0, rows: int | None = None, hospital_effect: float = 1.0, era_effect: float = 1.0
) -> pd.DataFrame:
    """Return 6,316 patients (5,028 before March 2020), plus those the study excludes.

    Excluded patients had a support device, stayed over 30 days, or spent over 259 hours in
    intensive care. Stays differ by hospital unless `hospital_effect=0`, and are shorter in the
    later era unless `era_effect=0`.
    """
    rows = rows or 6_316
    sampler = VariableSampler(create_rng(seed, 23), 2 * rows + 200)
    patients = sample_patients(sampler, get_zero_offset, (0.505, 0.11, 0.385, 0, 0))
    hospital_index = sampler.rng.choice(len(_HOSPITALS), sampler.row_count, p=_HOSPITALS["share"])
    is_later_era = sampler.sample_bernoulli(0.25)
    frame = pd.concat(
        [
            pd.DataFrame(
                {
                    "hospital": pd.Categorical.from_codes(
                        hospital_index, [f"Centre {n}" for n in "12345"]
                    )
                }
            ),
            _HOSPITALS.iloc[hospital_index, 1:-1].reset_index(drop=True),
            _build_variables(patients, sampler),
        ],
        axis=1,
    )
    day_offsets = np.where(
        is_later_era,
        sampler.rng.integers(0, (LAST_DAY - LATER_ERA).days + 1, sampler.row_count),
        sampler.rng.integers((FIRST_DAY - LATER_ERA).days, 0, sampler.row_count),
    )
    frame.insert(
        1,
        "date",
        (np.datetime64(LATER_ERA) + day_offsets.astype("timedelta64[D]")).astype("datetime64[s]"),
    )

    severity = risk.compute_severity(patients) + 0.5 * (
        3.9 - frame["albumin"].fillna(3.9).to_numpy()
    )
    site_and_era_effect = (
        hospital_effect * _HOSPITALS["slowness"].to_numpy()[hospital_index]
        - 0.08 * era_effect * is_later_era
    )
    log_stay = (
        0.6 * risk.compute_log_stay(patients, severity)
        + site_and_era_effect
        + 0.2 * frame["heart_failure"].to_numpy() * (patients["age"] > 70)
    )
    # Length of stay counts from admission, so it includes the preoperative wait of non-elective
    # patients.
    total_stay = OutcomeDistribution(
        log_stay + 0.46 * (patients["urgency"] != ELECTIVE), "duration", 0.58
    )
    frame["length_of_stay"] = total_stay.calibrate_to_rate(10.2).sample_outcomes(sampler.rng)
    icu_hours = (
        OutcomeDistribution(log_stay + site_and_era_effect, "duration", 0.75)
        .calibrate_to_rate(92)
        .sample_outcomes(sampler.rng)
    )
    frame["icu_hours"] = np.minimum(icu_hours, 24 * frame["length_of_stay"])
    frame["support_device"] = sampler.sample_binary(0.03, 0.5 * severity).astype(float)
    is_eligible = frame.eval(
        "support_device == 0 and length_of_stay <= 30 and icu_hours <= 259"
    ).to_numpy()

    complications = risk.compute_complication_log_odds(patients, severity)
    log_odds = {
        "death": severity,
        "kidney_injury": complications["renal_failure"].clip(-3),
        "transfusion": 0.3 * severity
        - 0.15 * patients["haematocrit"]
        + 2 * site_and_era_effect
        - 0.25 * era_effect * is_later_era,
        "reoperation": complications["reoperation"] + 4 * site_and_era_effect,
    }
    for name, rate in _RATES.items():
        frame[name] = (
            OutcomeDistribution(log_odds[name])
            .calibrate_to_rate(rate, is_eligible)
            .sample_outcomes(sampler.rng)
        )
    # The external STS score includes patient risk factors but no hospital effects.
    log_odds["reoperation"] = complications["reoperation"]
    for name in ("death", "kidney_injury", "reoperation"):
        score = OutcomeDistribution(sampler.sample_normal(log_odds[name], 0.2)).calibrate_to_rate(
            _RATES[name], is_eligible
        )
        frame[f"sts_{name}"] = score.compute_mean(score.linear_predictor)

    earlier_era_count = round(rows * 5_028 / 6_316)
    selected_rows = np.where(
        is_later_era,
        (is_eligible & is_later_era).cumsum() <= rows - earlier_era_count,
        (is_eligible & ~is_later_era).cumsum() <= earlier_era_count,
    )
    return frame[selected_rows].sort_values("date", kind="stable", ignore_index=True)


def _build_variables(patients: Patients, sampler: VariableSampler) -> pd.DataFrame:
    has_severe_lung_disease = patients["lung_disease"] & sampler.sample_bernoulli(0.27)
    has_liver_disease = sampler.sample_binary(
        0.064, patients["endocarditis"] + 0.5 * patients["tricuspid_valve"]
    )
    has_cancer = sampler.sample_binary(0.069, 0.02 * patients["age"])
    albumin = sampler.sample_normal(
        4.1 - 0.3 * patients["urgency"] - 0.4 * has_liver_disease - 0.5 * patients["endocarditis"],
        0.45,
    )
    inr = 1 + np.exp(
        sampler.sample_normal(-2.6 + 1.1 * has_liver_disease + 0.9 * (patients["rhythm"] == 1), 0.7)
    )
    frame = pd.DataFrame(
        {
            "age": (patients["age"] - 3).clip(18),
            "female": patients["female"],
            "hispanic": sampler.sample_binary(0.197),
            "elective": patients["urgency"] == ELECTIVE,
            "height_cm": patients["height"],
            "weight_kg": patients["weight"].round(),
            "atrial_fibrillation": patients["rhythm"] == 1,
            "cancer": has_cancer,
            "cerebrovascular_disease": sampler.sample_binary(
                0.17, 3.0 * (patients["stroke"] > 0) + patients["arteriopathy"]
            ),
            "mild_lung_disease": patients["lung_disease"] & ~has_severe_lung_disease,
            "severe_lung_disease": has_severe_lung_disease,
            "heart_failure": sampler.sample_binary(
                0.361, 1.5 * patients["nyha"] + patients["lv_grade"]
            ),
            "diabetes": patients["diabetes"] > 0,
            "home_oxygen": sampler.sample_binary(0.03, 2.0 * has_severe_lung_disease),
            "hypertension": patients["hypertension"],
            "endocarditis": patients["endocarditis"],
            "balloon_pump": patients["balloon_pump"],
            "liver_disease": has_liver_disease,
            "mediastinal_radiation": sampler.sample_binary(0.015, 1.5 * has_cancer),
            "peripheral_vascular_disease": patients["arteriopathy"],
            "prior_mi": patients["infarcts"] > 0,
            "syncope": sampler.sample_binary(0.045, 0.6 * patients["aortic_valve"]),
            "aortic_disease": sampler.sample_binary(0.04, 0.8 * patients["aortic_valve"]),
            "smoker": patients["smoking"] == 2,
            "haematocrit": sampler.add_missing_values(patients["haematocrit"], 0.006),
            "inr": sampler.add_missing_values(inr.astype(float).round(2), 0.044),
            "albumin": sampler.add_missing_values(albumin.astype(float).round(1), 0.149),
            "creatinine": sampler.add_missing_values(
                (patients["creatinine"].astype(float) / UMOL_L_PER_MG_DL).round(2), 0.004
            ),
            "ejection_fraction": sampler.add_missing_values(patients["lvef"], 0.031),
        },
        dtype=float,
    )
    operation_codes = np.where(
        patients["cabg"], patients["valves"] > 0, 2 + (patients["valves"] > 1)
    )
    operation_labels = ["Isolated CABG", "CABG and valve", "Isolated valve", "Multiple valves"]
    frame.insert(6, "operation", pd.Categorical.from_codes(operation_codes, operation_labels))
    return frame
