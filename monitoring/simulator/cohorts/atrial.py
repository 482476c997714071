"""Preoperative health records, with postoperative atrial fibrillation as the outcome."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from monitoring.simulator.risk import OutcomeDistribution
from monitoring.simulator.sampling import VariableSampler, create_rng


class Condition(NamedTuple):
    icd9: str
    icd10: str
    prevalence: float
    age_coefficient: float  # latent shift per standard deviation of age
    log_odds_effect: float  # added to the log-odds of atrial fibrillation


CONDITIONS = {
    "hypertension": Condition("401.9", "I10", 0.78, 0.3, 0.1),
    "hyperlipidaemia": Condition("272.4", "E78.5", 0.62, 0.2, 0),
    "coronary disease": Condition("414.01", "I25.10", 0.7, 0.3, 0),
    "infarction": Condition("412", "I25.2", 0.24, 0.1, 0),
    "heart failure": Condition("428.0", "I50.9", 0.27, 0.1, 0.4),
    "systolic heart failure": Condition("428.22", "I50.22", 0.13, 0, 0.15),
    "aortic valve disease": Condition("424.1", "I35.0", 0.33, 0.4, 0.3),
    "mitral valve disease": Condition("424.0", "I34.0", 0.25, 0, 0.6),
    "diabetes": Condition("250.00", "E11.9", 0.37, 0.05, 0),
    "obesity": Condition("278.00", "E66.9", 0.22, -0.15, 0.2),
    "lung disease": Condition("496", "J44.9", 0.21, 0.2, 0.3),
    "kidney disease": Condition("585.9", "N18.9", 0.23, 0.2, 0.3),
    "stroke": Condition("434.91", "I63.9", 0.07, 0.2, 0.15),
    "transient ischaemic attack": Condition("435.9", "G45.9", 0.04, 0.2, 0),
    "peripheral vascular disease": Condition("443.9", "I73.9", 0.14, 0.25, 0.1),
    "hyperthyroidism": Condition("242.90", "E05.90", 0.015, 0, 0.5),
    "anaemia": Condition("285.9", "D64.9", 0.28, 0.1, 0.1),
    "electrolyte disorder": Condition("276.8", "E87.6", 0.26, 0, 0.55),
    "reflux": Condition("530.81", "K21.9", 0.27, 0.05, 0),
    "chest pain": Condition("786.50", "R07.9", 0.42, -0.1, -0.15),
    "sleep apnoea": Condition("327.23", "G47.33", 0.12, 0, 0.3),
}
PRIOR_AF = ("427.31", "I48.91")
# Drug name -> (share of patients who take it, the condition that indicates it).
DRUGS = {
    "aspirin": (0.8, "coronary disease"),
    "clopidogrel": (0.22, "infarction"),
    "atorvastatin": (0.6, "hyperlipidaemia"),
    "metoprolol": (0.62, "coronary disease"),
    "lisinopril": (0.36, "hypertension"),
    "amlodipine": (0.26, "hypertension"),
    "losartan": (0.14, "hypertension"),
    "furosemide": (0.33, "heart failure"),
    "nitroglycerin": (0.3, "chest pain"),
    "metformin": (0.17, "diabetes"),
    "insulin": (0.21, "diabetes"),
    "albuterol": (0.18, "lung disease"),
    "pantoprazole": (0.3, "reflux"),
    "potassium chloride": (0.24, "electrolyte disorder"),
    "methimazole": (0.007, "hyperthyroidism"),
}


def atrial_fibrillation(
    seed: int = 0, rows: int | None = None, unfairness: float = 1.0
) -> pd.DataFrame:
    """Return 4,961 patients (39.4% with the outcome), plus 10% with prior fibrillation.

    The injected bias: Black patients are younger and at lower risk, as in the Emory cohort. Their
    conditions, and those of women, are more often unrecorded, so models miss more of their events.
    With `unfairness=0` there is no difference by sex or race.
    """
    rows = rows or 4_961
    sampler = VariableSampler(create_rng(seed, 22), rows + rows // 10)
    has_prior_af = sampler.rng.permutation(sampler.row_count) >= rows
    is_female, race = sampler.sample_binary(0.33), sampler.sample_ordinal([0.07, 0.22])
    female_bias, black_bias = unfairness * is_female, unfairness * (race == 2)
    age_z = sampler.sample_normal(-0.4 * black_bias)
    height = sampler.sample_normal(176 - 13 * female_bias, 7.5)
    bmi_z = sampler.sample_normal()
    blood_pressure_z = sampler.sample_normal()
    frailty = sampler.sample_normal()

    latent_shifts = {
        "obesity": 1.5 * bmi_z,
        "diabetes": 0.4 * bmi_z,
        "hypertension": 0.5 * blood_pressure_z,
    }
    has_condition = {
        name: sampler.sample_binary(
            condition.prevalence,
            condition.age_coefficient * age_z + 0.4 * frailty + latent_shifts.get(name, 0),
        )
        for name, condition in CONDITIONS.items()
    }
    log_odds = (
        sum(
            condition.log_odds_effect * has_condition[name]
            for name, condition in CONDITIONS.items()
        )
        + 0.55 * age_z
    )
    log_odds += (
        0.3 * (has_condition["mitral valve disease"] & (age_z > 0))
        - 0.22 * black_bias
        - 0.1 * female_bias
    )

    unrecorded_probability = 0.35 * black_bias + 0.15 * female_bias
    uses_icd10 = sampler.sample_bernoulli(0.45)  # ICD-10 replaced ICD-9 in October 2015
    diagnoses = [
        np.where(
            has_condition[name] & ~sampler.sample_bernoulli(unrecorded_probability),
            np.where(uses_icd10, condition.icd10, condition.icd9),
            "",
        )
        for name, condition in CONDITIONS.items()
    ]
    diagnoses.append(np.where(has_prior_af, np.where(uses_icd10, PRIOR_AF[1], PRIOR_AF[0]), ""))
    drugs = [
        np.where(
            sampler.sample_binary(prevalence, 1.5 * has_condition[indication])
            & ~sampler.sample_bernoulli(unrecorded_probability),
            drug,
            "",
        )
        for drug, (prevalence, indication) in DRUGS.items()
    ]
    weight = 28.5 * np.exp(0.18 * bmi_z) * (height / 100) ** 2
    return pd.DataFrame(
        {
            "age": sampler.add_missing_values((64 + 12 * age_z).clip(18, 95).round(), 0.002),
            "sex": pd.Categorical.from_codes(is_female.astype(int), ["Male", "Female"]),
            "race": pd.Categorical.from_codes(race, ["White", "Other", "Black"]),
            "height_cm": sampler.add_missing_values(height.round(), 0.04),
            "weight_kg": sampler.add_missing_values(weight.round(), 0.03),
            "sbp": sampler.add_missing_values(
                (131 + 18 * blood_pressure_z + 3 * age_z).round(), 0.03
            ),
            "dbp": sampler.add_missing_values(
                sampler.sample_normal(73 + 6 * blood_pressure_z - 2 * age_z, 8).round(), 0.03
            ),
            "smoker": sampler.sample_binary(
                0.17, has_condition["lung disease"] - 0.3 * age_z
            ).astype(float),
            "diagnoses": _join_codes(diagnoses),
            "drugs": _join_codes(drugs),
            "postoperative_af": OutcomeDistribution(log_odds)
            .calibrate_to_rate(0.394, ~has_prior_af)
            .sample_outcomes(sampler.rng),
        }
    )


def _join_codes(columns: list[np.ndarray]) -> pd.Series:
    first_column, *other_columns = map(pd.Series, columns)
    return (
        first_column.str.cat(other_columns, sep=";")
        .str.replace(";+", ";", regex=True)
        .str.strip(";")
    )
