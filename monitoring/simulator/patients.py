"""True patient and operation variables, independent of the registry's export format.

The frequencies are approximate values for adult cardiac surgery in the UK. They are not official.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum

import numpy as np

from monitoring.simulator.sampling import VariableSampler

# One array for each variable: flags, numbers, or grades that count up from 0 for the mildest.
Patients = dict[str, np.ndarray]
# Takes a standard deviation, samples one fixed offset per hospital, and returns it per patient.
HospitalOffsetSampler = Callable[[float], np.ndarray]


class Procedure(IntEnum):
    CABG = 0
    CABG_AND_VALVE = 1
    VALVE = 2
    OTHER = 3
    AORTIC = 4


ELECTIVE, URGENT, EMERGENCY, SALVAGE = range(4)


def sample_patients(
    sampler: VariableSampler,
    hospital_offset: HospitalOffsetSampler,
    procedure_shares: Sequence[float],
) -> Patients:
    """Sample patients. `procedure_shares` holds the share of each `Procedure`."""
    frailty = sampler.sample_normal(hospital_offset(0.08))  # latent: correlates comorbidities
    patients = _sample_procedures(sampler, hospital_offset, procedure_shares)
    _add_demographics(patients, sampler, hospital_offset, frailty)
    _add_presentation(patients, sampler, hospital_offset, frailty)
    _add_medical_history(patients, sampler, frailty)
    _add_cardiac_status(patients, sampler, hospital_offset, frailty)
    _add_intraoperative_variables(patients, sampler, hospital_offset)
    return patients


def _sample_procedures(
    sampler: VariableSampler,
    hospital_offset: HospitalOffsetSampler,
    procedure_shares: Sequence[float],
) -> Patients:
    procedure = sampler.sample_ordinal(procedure_shares[1:], hospital_offset(0.1))
    aorta = procedure == Procedure.AORTIC
    is_other_only = procedure == Procedure.OTHER
    valve = (procedure == Procedure.VALVE) | (procedure == Procedure.CABG_AND_VALVE)
    valve |= aorta & sampler.sample_bernoulli(0.55)
    cabg = (procedure <= Procedure.CABG_AND_VALVE) | (aorta & sampler.sample_bernoulli(0.14))
    aortic_valve = valve & (aorta | sampler.sample_bernoulli(0.72))
    mitral_valve = valve & (~aortic_valve | sampler.sample_bernoulli(0.07))
    tricuspid_valve = mitral_valve & sampler.sample_bernoulli(0.17)
    has_other_procedure = is_other_only | (
        valve & sampler.sample_bernoulli(0.04 + 0.16 * mitral_valve)
    )
    valves = aortic_valve.astype(np.int8) + mitral_valve + tricuspid_valve
    return {
        "procedure": procedure,
        "cabg": cabg,
        "aorta": aorta,
        "arch": aorta & sampler.sample_bernoulli(0.2),
        "dissection": aorta & sampler.sample_bernoulli(0.25),
        "aortic_valve": aortic_valve,
        "mitral_valve": mitral_valve,
        "mitral_repair": mitral_valve & sampler.sample_bernoulli(0.62),
        "tricuspid_valve": tricuspid_valve,
        "valves": valves,
        "other": has_other_procedure,
        "septal_rupture": is_other_only & sampler.sample_bernoulli(0.04),
        "procedures": valves + cabg + aorta + has_other_procedure,
    }


def _add_demographics(
    patients: Patients,
    sampler: VariableSampler,
    hospital_offset: HospitalOffsetSampler,
    frailty: np.ndarray,
) -> None:
    mean_age = np.array([65.7, 72.7, 67.5, 57, 61.5], np.float32)[patients["procedure"]]
    age_sd = np.array([9.5, 8, 13, 15, 13.5], np.float32)[patients["procedure"]]
    age_z = sampler.sample_normal(0.3 * frailty, 0.95)
    # The age distribution is left-skewed.
    patients["age"] = (mean_age + age_sd * (age_z - 0.12 * (age_z**2 - 1))).clip(18, 95).round()
    patients["female"] = sampler.sample_binary(0.27, 0.65 * ~patients["cabg"] + 0.12 * age_z)
    patients["ethnicity"] = sampler.sample_ordinal(
        [0.02, 0.02, 0.08], hospital_offset(0.3) + 0.3 * patients["cabg"] - 0.15 * age_z
    )
    patients["asian"] = patients["ethnicity"] == 3
    patients["height"] = sampler.sample_normal(
        174.5 - 13.5 * patients["female"] - 4 * patients["asian"] - age_z, 6.8
    ).round()
    bmi_z = sampler.sample_normal()
    bmi = 27.8 * np.exp(0.165 * bmi_z + 0.03 * patients["cabg"] - 0.05 * patients["asian"] - 0.015)
    patients["weight"] = (bmi * (patients["height"] / 100) ** 2).clip(35, 200).round(1)
    patients["bmi"] = patients["weight"] / (patients["height"] / 100) ** 2
    metabolic_score = 0.35 * bmi_z + 0.55 * patients["cabg"] + 0.25 * frailty
    patients["diabetes"] = sampler.sample_ordinal(
        [0.04, 0.14, 0.06], metabolic_score + 0.7 * patients["asian"]
    )
    patients["hypertension"] = sampler.sample_binary(
        0.67, 0.7 * metabolic_score + 0.3 * age_z + 0.4 * (patients["diabetes"] > 0)
    )
    patients["smoking"] = sampler.sample_ordinal(
        [0.46, 0.11], 0.3 * patients["cabg"] - 0.4 * patients["female"] - 0.12 * age_z
    )


def _add_presentation(
    patients: Patients,
    sampler: VariableSampler,
    hospital_offset: HospitalOffsetSampler,
    frailty: np.ndarray,
) -> None:
    patients["redo"] = sampler.sample_binary(
        0.045, 1.2 * (patients["procedure"] >= Procedure.VALVE) + 0.15 * frailty
    )
    patients["endocarditis"] = sampler.sample_binary(
        0.06, 0.6 * patients["redo"] - 0.03 * patients["age"], patients["valves"] > 0
    )
    patients["infarcts"] = (
        sampler.sample_ordinal([0.26, 0.06], 1.7 * patients["cabg"] + 0.2 * frailty)
        | patients["septal_rupture"]
    )
    patients["recent_mi"] = (
        sampler.sample_binary(0.62, mask=patients["infarcts"] > 0) | patients["septal_rupture"]
    )
    acuity_score = (
        3.6 * (patients["dissection"] | patients["septal_rupture"]) + 1.8 * patients["endocarditis"]
    )
    patients["urgency"] = sampler.sample_ordinal(
        [0.30, 0.035, 0.005], acuity_score + 1.4 * patients["recent_mi"] + hospital_offset(0.12)
    )
    is_emergency = patients["urgency"] >= EMERGENCY
    # 1: over 90 days ago, 2: 31 to 90 days, 3: 1 to 30 days, 4: 6 to 24 hours, 5: under 6 hours.
    recent_mi_grade = sampler.sample_ordinal(
        [0.77, 0.025, 0.015], 1.6 * patients["urgency"], patients["recent_mi"]
    )
    patients["mi_recency"] = (patients["infarcts"] > 0) + patients["recent_mi"] * (
        1 + recent_mi_grade
    )
    instability_score = sampler.sample_normal(
        0.5 * patients["urgency"] + 1.3 * is_emergency + 0.15 * frailty, 0.7
    )
    patients["shock"] = sampler.sample_binary(0.014, 1.8 * instability_score)
    patients["inotropes"] = sampler.sample_binary(
        0.016, 1.6 * instability_score + patients["shock"]
    )
    patients["ventilated"] = sampler.sample_binary(
        0.008, 1.4 * instability_score + patients["shock"]
    )
    patients["balloon_pump"] = sampler.sample_binary(
        0.012, instability_score + 1.2 * patients["recent_mi"] + patients["cabg"]
    )
    patients["nitrates"] = sampler.sample_binary(
        0.04, 0.9 * patients["urgency"] + 1.3 * patients["cabg"]
    )


def _add_medical_history(patients: Patients, sampler: VariableSampler, frailty: np.ndarray) -> None:
    age_decades = (patients["age"] - 66) / 10
    has_smoked = patients["smoking"] > 0
    patients["lung_disease"] = sampler.sample_binary(0.12, 0.3 * frailty + 0.45 * has_smoked)
    patients["arteriopathy"] = sampler.sample_binary(
        0.11, 0.4 * frailty + 0.35 * has_smoked + 0.4 * patients["cabg"]
    )
    # 1: TIA, 2: stroke with full recovery, 3: stroke with a deficit.
    patients["stroke"] = sampler.sample_ordinal(
        [0.045, 0.022, 0.016],
        0.2 * frailty + 0.5 * patients["arteriopathy"] + 0.5 * patients["endocarditis"],
    )
    patients["neuro_dysfunction"] = sampler.sample_binary(
        0.025, 0.2 * frailty + 0.8 * patients["stroke"]
    )
    patients["poor_mobility"] = sampler.sample_binary(
        0.035, 0.5 * frailty + 0.15 * age_decades + patients["neuro_dysfunction"]
    )
    renal_score = (
        0.4 * frailty
        + 0.25 * patients["diabetes"]
        + 0.7 * patients["endocarditis"]
        + patients["shock"]
    )
    # 1: acute failure without dialysis, 2: dialysis for acute failure, 3: for chronic failure.
    patients["renal"] = sampler.sample_ordinal([0.003, 0.003, 0.007], renal_score)
    patients["dialysis"] = patients["renal"] >= 2
    renal_impairment = sampler.sample_binary(0.07, renal_score + 0.2 * age_decades) * np.abs(
        sampler.sample_normal(0.35, 0.3)
    )
    log_creatinine_shift = (
        0.035 * (age_decades + frailty)
        - 0.19 * patients["female"]
        + renal_impairment
        + 0.55 * patients["renal"]
    )
    patients["creatinine"] = (
        (80 * np.exp(sampler.sample_normal(log_creatinine_shift, 0.19))).clip(25, 1500).round()
    )
    haematocrit_deficit = (
        3.2 * patients["female"]
        + 1.2 * frailty
        + 5 * renal_impairment
        + 5 * patients["endocarditis"]
    )
    patients["haematocrit"] = (
        sampler.sample_normal(41 - haematocrit_deficit - 1.8 * patients["renal"], 3.9)
        .clip(18, 58)
        .round()
    )


def _add_cardiac_status(
    patients: Patients,
    sampler: VariableSampler,
    hospital_offset: HospitalOffsetSampler,
    frailty: np.ndarray,
) -> None:
    lv_damage_score = sampler.sample_normal(
        0.25 * frailty
        + 0.5 * patients["infarcts"]
        + 1.2 * patients["shock"]
        - 0.25 * patients["female"]
    )
    patients["lvef"] = (
        (59.5 - 3 * lv_damage_score - 11 * (lv_damage_score - 0.7).clip(0)).clip(10, 78).round()
    )
    patients["lv_grade"] = (
        (patients["lvef"] <= 50).astype(np.int8)
        + (patients["lvef"] <= 30)
        + (patients["lvef"] <= 20)
    )
    cardiac_strain_score = 0.3 * lv_damage_score + 0.25 * frailty + 0.55 * patients["valves"]
    symptom_score = (
        cardiac_strain_score
        + 0.4 * patients["lung_disease"]
        + 1.3 * patients["shock"]
        + 0.6 * patients["endocarditis"]
    )
    patients["nyha"] = sampler.sample_ordinal(
        [0.43, 0.24, 0.04], symptom_score + hospital_offset(0.06)
    )
    patients["angina"] = sampler.sample_ordinal(
        [0.1, 0.29, 0.17, 0.07],
        patients["cabg"] * (1.7 + 0.5 * patients["urgency"]) + patients["nitrates"],
    )
    diseased_vessel_count = 1 + sampler.sample_ordinal(
        [0.22, 0.68], 1.2 * (patients["procedure"] == Procedure.CABG), patients["cabg"]
    )
    patients["vessels"] = np.where(
        patients["cabg"], diseased_vessel_count, sampler.sample_bernoulli(0.07)
    )
    patients["left_main"] = sampler.sample_binary(
        0.27, 0.4 * patients["vessels"] + 0.25 * patients["urgency"], patients["cabg"]
    )
    patients["pci"] = sampler.sample_ordinal(
        [0.115, 0.015, 0.004], 0.6 * patients["infarcts"] + 0.7 * patients["cabg"]
    )
    has_atrial_fibrillation = sampler.sample_binary(
        0.115, 0.03 * patients["age"] + 0.4 * patients["valves"] + 0.7 * patients["mitral_valve"]
    )
    # 1: atrial fibrillation, 2: block or pacing, 3: ventricular tachycardia or fibrillation.
    patients["rhythm"] = np.select(
        [
            sampler.sample_binary(0.002, 2 * patients["shock"]),
            sampler.sample_binary(0.015, 0.5 * patients["redo"]),
            has_atrial_fibrillation,
        ],
        np.array([3, 2, 1], np.int8),
    )
    pa_pressure = 27 * np.exp(
        sampler.sample_normal(0.2 * cardiac_strain_score + 0.17 * patients["mitral_valve"], 0.27)
    )
    is_measured = sampler.sample_binary(0.3, 1.2 * (patients["valves"] > 0) + hospital_offset(0.15))
    patients["pa_systolic"] = np.where(is_measured, pa_pressure.clip(12, 130).round(), np.nan)
    patients["critical"] = (
        patients["shock"]
        | patients["inotropes"]
        | patients["ventilated"]
        | patients["balloon_pump"]
    )
    patients["critical"] |= (patients["renal"] == 1) | (patients["rhythm"] == 3)


def _add_intraoperative_variables(
    patients: Patients, sampler: VariableSampler, hospital_offset: HospitalOffsetSampler
) -> None:
    is_isolated_cabg = patients["procedure"] == Procedure.CABG
    patients["grafts"] = patients["cabg"] * (
        patients["vessels"] + sampler.sample_ordinal([0.55, 0.25]) - 1
    ).clip(1, 6)
    patients["mammary"] = sampler.sample_binary(
        0.87, is_isolated_cabg - 0.4 * patients["urgency"] - patients["redo"], patients["cabg"]
    )
    patients["on_pump"] = ~sampler.sample_binary(
        0.12, hospital_offset(0.4) - 0.25 * patients["grafts"], is_isolated_cabg
    )
    patients["minimal_access"] = sampler.sample_binary(
        0.1, hospital_offset(0.4), patients["procedure"] == Procedure.VALVE
    )
    patients["mechanical_valve"] = sampler.sample_binary(
        0.17, -0.13 * patients["age"], patients["aortic_valve"]
    )
    # Bypass time relative to the planned time, in standard deviations.
    patients["overrun"] = sampler.sample_normal()
    planned_minutes = (
        42 + 14.0 * patients["grafts"] + 48.0 * patients["valves"] + 85.0 * patients["aorta"]
    )
    planned_minutes += 22 * patients["other"] + 30 * patients["redo"]
    bypass_minutes = (
        planned_minutes
        * np.exp(0.27 * patients["overrun"] + hospital_offset(0.06))
        * patients["on_pump"]
    )
    patients["bypass_minutes"] = bypass_minutes.round()
    patients["clamp_minutes"] = (
        bypass_minutes * sampler.sample_normal(0.66, 0.08).clip(0.3, 0.92)
    ).round()
    patients["arrest_minutes"] = (
        patients["arch"] | patients["dissection"]
    ) * sampler.sample_normal(28, 9).clip(6).round()
