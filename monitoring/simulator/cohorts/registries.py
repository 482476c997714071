"""Study cohorts that are sampled from the registry patient generator."""

from datetime import date

import numpy as np
import pandas as pd

from monitoring.simulator import nacsa
from monitoring.simulator.patients import EMERGENCY, Procedure, sample_patients
from monitoring.simulator.sampling import VariableSampler, create_rng, get_zero_offset
from monitoring.simulator.simulation import NATIONAL_OPERATIONS, simulate
from monitoring.simulator.text_columns import encode_labels

# Fields of Dong 2023 that monitoring does not use. Each subdivides the patients with one label of
# another column, and adds no risk: column -> (that column, that label, share, the column's label).
_STUDY_ONLY_COLUMNS = {
    "VAD_PRE_OP": ("CARDIOGENIC_SHOCK_PRE_OP", "1. Yes", 0.1, "1. Yes"),
    "PULMONARY_VALVE_PROCEDURE": ("OTHER_CARDIAC_PROCS", "1. Yes", 0.03, "1. Replacement"),
    "AORTIC_ROOT_PROCEDURE": ("MAJOR_AORTIC", "1. Yes", 0.4, "1. Yes"),
    "ASCENDING_AORTA_PROCEDURE": ("MAJOR_AORTIC", "1. Yes", 0.8, "1. Yes"),
}


def hospital_effects(
    seed: int = 0, rows: int | None = None, hospital_sd: float = 0.3
) -> pd.DataFrame:
    """Return a NACSA export, as in Dong 2023. `hospital_sd=0` removes hospital effects."""
    rows = rows or NATIONAL_OPERATIONS
    excluded_count = round(rows * 5_516 / NATIONAL_OPERATIONS)
    export = simulate(
        seed=seed, operations=rows, excluded=excluded_count, hospital_sd=hospital_sd
    ).export
    sampler = VariableSampler(create_rng(seed, 24), len(export))
    for column, (parent_column, parent_label, share, label) in _STUDY_ONLY_COLUMNS.items():
        is_present = (export[parent_column] == parent_label) & sampler.sample_bernoulli(share)
        export[column] = encode_labels(
            is_present.to_numpy(), "0. No" if label == "1. Yes" else "", label
        )
    return export


def intraoperative(seed: int = 0, rows: int | None = None, signal: float = 1.0) -> pd.DataFrame:
    """Return an STS export of isolated CABG, as in Mori, plus its 0.04% of deaths in theatre.

    With `signal=0`, intraoperative variables carry no information about the outcomes.
    """
    rows = rows or 378_572
    theatre_death_count = round(rows * 160 / 378_572)
    export = simulate(
        "sts",
        seed=seed,
        operations=rows + theatre_death_count,
        hospitals=max(5, round(rows * 1_083 / 378_572)),
        start=date(2014, 7, 1),
        end=date(2016, 12, 31),
        mix=(1, 0, 0, 0, 0),
        theatre_signal=signal,
    ).export
    location_codes = (export["MtOpD"] == "Yes").to_numpy(int)
    death_rows = create_rng(seed, 25).permutation(np.flatnonzero(location_codes))
    location_codes[death_rows[:theatre_death_count]] = 2
    export["MtLocatn"] = encode_labels(location_codes, "", "Hospital", "OR During Initial Surgery")
    return export


def risk_groups(seed: int = 0, rows: int | None = None, missing: float = 0.02) -> pd.DataFrame:
    """Return the additive EuroSCORE factors, as in Kartal. The score sets the risk group."""
    sampler = VariableSampler(create_rng(seed, 20), rows or 1_482)
    patients = sample_patients(sampler, get_zero_offset, nacsa.PROFILE.procedure_shares)
    copied_variables = (
        "lung_disease",
        "arteriopathy",
        "neuro_dysfunction",
        "endocarditis",
        "recent_mi",
    )
    factors = {
        "creatinine_umol_l": patients["creatinine"],
        "lvef_percent": patients["lvef"],
        "pa_systolic_mmhg": np.where(
            np.isnan(patients["pa_systolic"]),
            sampler.sample_normal(26, 4).clip(12).round(),
            patients["pa_systolic"],
        ),
        **{name: patients[name] for name in copied_variables},
        "previous_surgery": patients["redo"],
        "critical_state": patients["critical"],
        "unstable_angina": patients["nitrates"],
        "emergency": patients["urgency"] >= EMERGENCY,
        "other_than_isolated_cabg": patients["procedure"] != Procedure.CABG,
        "thoracic_aorta": patients["aorta"],
        "septal_rupture": patients["septal_rupture"],
    }
    recorded_factors = {
        name: sampler.add_missing_values(values, missing) for name, values in factors.items()
    }
    return pd.DataFrame(
        {"age": patients["age"], "female": patients["female"], **recorded_factors}, dtype=float
    )
