"""The export of the UK National Adult Cardiac Surgery Audit."""

from collections.abc import Mapping

import numpy as np

from monitoring.simulator import risk
from monitoring.simulator.patients import EMERGENCY, URGENT, HospitalOffsetSampler, Patients
from monitoring.simulator.population import (
    ExportColumns,
    OutcomeArrays,
    RegistryProfile,
    add_missing_markers,
)
from monitoring.simulator.risk import OutcomeDistribution
from monitoring.simulator.sampling import VariableSampler
from monitoring.simulator.schedule import Schedule
from monitoring.simulator.text_columns import (
    TextColumn,
    encode_labels,
    format_age_bands,
    format_dates,
    format_datetimes,
    format_events,
    format_numbers,
    generate_identifiers,
    overwrite_rows,
)

_DATE_FORMAT = "%d/%m/%Y"
_NO_YES = ("0. No", "1. Yes")
_ETHNICITIES = ("White", "Other", "Black", "Asian")
_LIMITATION_LABELS = (
    "1. No limitation of physical activity",
    "2. Slight limitation of ordinary physical activity",
    "3. Marked limitation of ordinary physical activity",
    "4. Symptoms at rest or minimal activity",
)
_ENDOCARDITIS = "3. Active infective endocarditis"

# Column name -> (patient variable, label of grade 0, label of grade 1, ...).
_ORDINAL_COLUMNS: dict[str, tuple[str, ...]] = {
    "SEX": ("female", "1. Male", "2. Female"),
    "ETHNICITY": ("ethnicity", "1. White", "8. Other", "2. Black", "3. Asian"),
    "ANGINA_STATUS_PRE_SURGERY": (
        *(
            "angina",
            "0. No angina",
            _LIMITATION_LABELS[0],
            "2. Slight limitation of ordinary activity",
        ),
        *_LIMITATION_LABELS[2:],
    ),
    "DYSPNOEA_STATUS_PRE_SURGERY": ("nyha", *_LIMITATION_LABELS),
    "NUMBER_OF_PREVIOUS_MIS": ("infarcts", "0. None", "1. One", *["2. Two or more"] * 2),
    "INTERVAL_SURGERY_AND_LAST_MI": (
        *("mi_recency", "0. No previous MI", "5. MI > 90 days", "4. MI 31-90 days"),
        *("3. MI 1-30 days", "2. MI 6-24 hours", "1. MI < 6 hours"),
    ),
    "PREVIOUS_PCI": (
        *("pci", "0. No previous PCI", "3. PCI > 24 hours before surgery; previous admission"),
        *("2. PCI > 24 hours before surgery; same admission", "1. PCI < 24 hours before surgery"),
    ),
    "DIABETES_MANAGEMENT": (
        "diabetes",
        "0. Not Diabetic",
        "1. Diet",
        "2. Oral therapy",
        "3. Insulin",
    ),
    "CIGARETTE_SMOKING_HISTORY": (
        "smoking",
        "0. Never smoked",
        "1. Ex smoker",
        "2. Current smoker",
    ),
    "RENAL_FUNCTION_DIALYSIS": (
        "renal",
        "0. None",
        "3. No dialysis but Pre-operative acute renal failure (anuria or oliguria < 10ml/hour)",
        "1. Dialysis for acute renal failure: onset within 6 weeks of cardiac surgery",
        "2. Dialysis for chronic renal failure: onset more than 6 weeks prior to cardiac surgery",
    ),
    "HISTORY_OF_NEUROLOGICAL_DYSFN": ("neuro_dysfunction", *_NO_YES),
    "EXTRACARDIAC_ARTERIOPATHY": ("arteriopathy", *_NO_YES),
    "POOR_MOBILITY": ("poor_mobility", *_NO_YES),
    "PRE_OPERATIVE_HEART_RHYTHM": (
        *("rhythm", "0. Sinus rhythm", "1. Atrial fibrillation/flutter"),
        *(
            "2. Complete heart block/pacing",
            "3. Ventricular fibrillation or ventricular tachycardia",
        ),
    ),
    "EXTENT_OF_CORONARY_VESSEL_DIS": (
        "vessels",
        *(
            f"{count} with >50% diameter stenosis"
            for count in ("0. No vessel", "1. One vessel", "2. Two vessels", "3. Three vessels")
        ),
    ),
    "LEFT_MAIN_STEM_DISEASE": ("left_main", *_NO_YES),
    "IV_NITRATES": ("nitrates", *_NO_YES),
    "IV_INOTROPES_PRIOR_TO_ANAESTH": ("inotropes", *_NO_YES),
    "VENTILATED_PRE_OPERATION": ("ventilated", *_NO_YES),
    "CARDIOGENIC_SHOCK_PRE_OP": ("shock", *_NO_YES),
    "BALLOON_PUMP_PRE_OP": ("balloon_pump", *_NO_YES),
    "OPERATIVE_URGENCY": ("urgency", "1. Elective", "2. Urgent", "3. Emergency", "4. Salvage"),
    "CABG": ("cabg", *_NO_YES),
    "MAJOR_AORTIC": ("aorta", *_NO_YES),
    "AORTIC_ARCH_PROCEDURE": ("arch", *_NO_YES),
    "AORTIC_DISSECTION": ("dissection", *_NO_YES),
    "CARDIOPULMONARY_BYPASS": ("on_pump", *_NO_YES),
    "INTERNAL_MAMMARY_GRAFT": ("mammary", *_NO_YES),
    "INCISION": ("minimal_access", "1. Full sternotomy", "2. Minimal access"),
}
_NUMERIC_COLUMNS = {
    "AGE_AT_OP": "age",
    "HEIGHT": "height",
    "WEIGHT": "weight",
    "ACTUAL_CREATININE_AT_SURGERY": "creatinine",
    "LEFT_VENTRICULAR_FUNCTION": "lvef",
    "PA_SYSTOLIC": "pa_systolic",
    "VALVES_REPLACED_REPAIRED": "valves",
    "NUMBER_OF_GRAFTS": "grafts",
    "CUMULATIVE_BYPASS_TIME": "bypass_minutes",
    "CUMULATIVE_CROSS_CLAMP_TIME": "clamp_minutes",
    "CIRCULATORY_ARREST_TIME": "arrest_minutes",
}
_MISSING_VALUE_SPECS = {
    "ETHNICITY": (0.03, "9. Unknown"),
    "HEIGHT": (0.012, ""),
    "WEIGHT": (0.01, ""),
    "ANGINA_STATUS_PRE_SURGERY": (0.005, ""),
    "DYSPNOEA_STATUS_PRE_SURGERY": (0.005, ""),
    "NUMBER_OF_PREVIOUS_MIS": (0.008, "9. Unknown"),
    "PREVIOUS_PCI": (0.01, ""),
    "DIABETES_MANAGEMENT": (0.004, ""),
    "HISTORY_OF_HYPERTENSION": (0.006, "9. Unknown"),
    "CIGARETTE_SMOKING_HISTORY": (0.012, "9. Not known"),
    "ACTUAL_CREATININE_AT_SURGERY": (0.025, ""),
    "RENAL_FUNCTION_DIALYSIS": (0.008, ""),
    "HISTORY_OF_PULMONARY_DISEASE": (0.004, ""),
    "HISTORY_OF_NEUROLOGICAL_DIS": (0.015, ""),
    "EXTRACARDIAC_ARTERIOPATHY": (0.004, ""),
    "POOR_MOBILITY": (0.03, ""),
    "PRE_OPERATIVE_HEART_RHYTHM": (0.015, ""),
    "EXTENT_OF_CORONARY_VESSEL_DIS": (0.04, "9. Not investigated"),
    "LEFT_MAIN_STEM_DISEASE": (0.04, "9. Not investigated"),
    "LEFT_VENTRICULAR_FUNCTION": (0.3, ""),
    "EJECTION_FRACTION_CATEGORY": (0.012, "8. Not measured"),
    "CUMULATIVE_BYPASS_TIME": (0.02, ""),
    "CUMULATIVE_CROSS_CLAMP_TIME": (0.02, ""),
}


def _build_outcomes(
    patients: Patients, sampler: VariableSampler, theatre_signal: float
) -> dict[str, OutcomeDistribution]:
    severity = risk.compute_severity(patients)
    return {
        "death": OutcomeDistribution(severity),
        "length_of_stay": OutcomeDistribution(
            risk.compute_log_stay(patients, severity), "duration", log_sd=0.75
        ),
        **{
            name: OutcomeDistribution(log_odds)
            for name, log_odds in risk.compute_complication_log_odds(patients, severity).items()
        },
    }


def _build_patient_columns(
    patients: Patients,
    outcomes: Mapping[str, OutcomeDistribution],
    sampler: VariableSampler,
    hospital_offset: HospitalOffsetSampler,
) -> dict[str, TextColumn]:
    columns = {
        column: format_numbers(patients[name], int(name == "weight"))
        for column, name in _NUMERIC_COLUMNS.items()
    }
    columns |= {
        column: encode_labels(patients[name], *labels)
        for column, (name, *labels) in _ORDINAL_COLUMNS.items()
    }
    columns |= _build_history_columns(
        patients, sampler, hospital_offset
    ) | _build_operation_columns(patients, sampler)
    return add_missing_markers(columns, _MISSING_VALUE_SPECS, sampler, hospital_offset)


def _build_history_columns(
    patients: Patients, sampler: VariableSampler, hospital_offset: HospitalOffsetSampler
) -> dict[str, TextColumn]:
    # Hospitals differ in the labels that they use, and in how often they record a condition.
    uses_new_labels = hospital_offset(1.0) > 0
    hypertension = patients["hypertension"] & ~sampler.sample_bernoulli(
        np.abs(hospital_offset(0.05))
    )
    has_lung_disease = patients["lung_disease"] | sampler.sample_bernoulli(
        np.abs(hospital_offset(0.015))
    )
    previous_surgery_codes = patients["redo"] * (
        1 + sampler.sample_ordinal([0.55, 0.12], patients["valves"])
    )
    return {
        "PREVIOUS_CARDIAC_SURGERY": encode_labels(
            previous_surgery_codes + 4 * uses_new_labels,
            *("0. No previous cardiac surgery", "1. CABG", "2. Valve", "1. CABG;2. Valve"),
            *("0. No previous surgery", "1. CABG", "2. Valve", "1. CABG;2. Valve"),
        ),
        "HISTORY_OF_HYPERTENSION": encode_labels(hypertension, *_NO_YES),
        "HISTORY_OF_PULMONARY_DISEASE": encode_labels(
            has_lung_disease + 2 * uses_new_labels,
            *("0. No pulmonary disease", "1. COAD/emphysema or Asthma"),
            "0. No chronic pulmonary disease",
            "1. Chronic pulmonary disease requiring use of long-term medication ",
        ),
        "HISTORY_OF_NEUROLOGICAL_DIS": encode_labels(
            patients["stroke"] + 2 * ((patients["stroke"] >= 2) & sampler.sample_bernoulli(0.1)),
            *("0. No history of neurological disease", "1. TIA", "2. CVA with full recovery"),
            *("3. CVA with residual deficit", "1. TIA;2. CVA with full recovery"),
            "1. TIA;3. CVA with residual deficit",
        ),
        "EJECTION_FRACTION_CATEGORY": encode_labels(
            patients["lv_grade"] + 4 * uses_new_labels,
            *("1. Good (LVEF > 50%)", "2. Fair (LVEF 30 - 50%)", "3. Poor (LVEF < 30%)"),
            *("4. Very Poor (LVEF <21%)", "1. Good (LVEF > 50%)", "2. Moderate (LVEF 31 - 50%)"),
            *("3. Poor (LVEF 21 - 30%)", "4. Very Poor (LVEF <21%)"),
        ),
    }


def _build_operation_columns(patients: Patients, sampler: VariableSampler) -> dict[str, TextColumn]:
    def build_pathology_column(
        valve: np.ndarray, is_infected: np.ndarray, default_label: str
    ) -> TextColumn:
        pathology_codes = np.where(is_infected, 3, 1 + sampler.sample_bernoulli(0.08)) * valve
        return encode_labels(pathology_codes, "", default_label, "5. Rheumatic", _ENDOCARDITIS)

    aortic = patients["aortic_valve"]
    mitral = patients["mitral_valve"]
    tricuspid = patients["tricuspid_valve"]
    other_procedure_codes = np.select(
        [
            patients["exclusion"] >= 2,
            patients["septal_rupture"],
            patients["other"] & (patients["valves"] > 0),
            patients["other"],
        ],
        [patients["exclusion"] + 4, 1, 2, 3 + sampler.sample_ordinal([0.2, 0.55])],
    )
    return {
        "VALVE": encode_labels(patients["valves"] > 0, *_NO_YES),
        "NAT_AORTIC_VALVE_PATH": build_pathology_column(
            aortic, patients["endocarditis"], "2. Degenerative"
        ),
        "NAT_MITRAL_VALVE_PATH": build_pathology_column(
            mitral, patients["endocarditis"] & ~aortic, "2. Degenerative"
        ),
        "NAT_TRICUSPID_VALVE_PATH": build_pathology_column(
            tricuspid,
            patients["endocarditis"] & sampler.sample_bernoulli(0.3),
            "9. Functional regurgitation",
        ),
        "AORTIC_VALVE_PROCEDURE": encode_labels(aortic, "", "1. Replacement"),
        "MITRAL_VALVE_PROCEDURE": encode_labels(
            1 * mitral + patients["mitral_repair"], "", "1. Replacement", "2. Repair"
        ),
        "TRICUSPID_VALVE_PROCEDURE": encode_labels(tricuspid, "", "2. Repair"),
        "AORTIC_VALVE_TYPE": encode_labels(
            1 * aortic + patients["mechanical_valve"], "", "2. Biological", "1. Mechanical"
        ),
        "OTHER_CARDIAC_PROCS": encode_labels(other_procedure_codes > 0, *_NO_YES),
        "OTHER_ACTUAL_CARDIAC_PROCS": encode_labels(
            other_procedure_codes,
            *("0. None", "2. Acquired VSD", "Atrial ablation", "3. Atrial myxoma"),
            *("9. Pericardiectomy", "19. Other procedure not listed above"),
            *(
                "11. Other procedure for congenital condition",
                "5. Cardiac transplant",
                "Primary VAD",
            ),
        ),
    }


def _build_identifier_columns(schedule: Schedule, patients: Patients, seed: int) -> ExportColumns:
    # Times and waits are hashed from the patient number, so they look random and survive a shuffle.
    patient_hash = patients["number"] * 7919
    minutes = np.where(
        patients["urgency"] >= EMERGENCY, patient_hash % 1200 + 180, patient_hash % 480 + 480
    )
    wait_days = np.select(
        [patients["urgency"] >= EMERGENCY, patients["urgency"] == URGENT],
        [0, 1 + patient_hash % 9],
        patient_hash % 3 > 0,
    )
    return {
        "HOSPITAL_IDENTIFIER": encode_labels(schedule.hospital, *schedule.codes),
        "LOCAL_PATIENT_IDENTIFIER": generate_identifiers("P", len(schedule.day), seed),
        "RESPONSIBLE_CONSULTANT_SURGEON": encode_labels(schedule.surgeon, *schedule.surgeon_codes),
        "ADMISSION_DATE": format_dates(
            schedule.day - wait_days.astype("timedelta64[D]"), _DATE_FORMAT
        ),
        "DATE_AND_TIME_OF_OPERATION": format_datetimes(
            format_dates(schedule.day, _DATE_FORMAT), minutes
        ),
    }


def _build_outcome_columns(
    schedule: Schedule, patients: Patients, reported_outcomes: OutcomeArrays
) -> ExportColumns:
    discharge_dates = format_dates(
        schedule.day + reported_outcomes["length_of_stay"].astype("timedelta64[D]"), _DATE_FORMAT
    )
    return {
        "RETURN_TO_THEATRE": format_events(reported_outcomes["reoperation"], *_NO_YES),
        "NEW_POST_OP_STROKE": format_events(reported_outcomes["stroke"], *_NO_YES),
        "NEW_POST_OP_DIALYSIS": format_events(reported_outcomes["renal_failure"], *_NO_YES),
        "PATIENT_STATUS_AT_DISCHARGE": format_events(
            reported_outcomes["death"], "0. Alive", "1. Dead"
        ),
        "DATE_DISCHARGE_OR_HOSP_DEATH": overwrite_rows(
            discharge_dates, np.isnan(reported_outcomes["death"]), ""
        ),
    }


def _build_subgroups(patients: Patients) -> dict[str, TextColumn]:
    procedure_labels = ("Isolated CABG", "CABG and valve", "Valve", "Other", "Aortic")
    return {
        "procedure_group": encode_labels(patients["procedure"], *procedure_labels),
        "OPERATIVE_URGENCY": encode_labels(
            patients["urgency"], "Elective", "Urgent", "Emergency", "Salvage"
        ),
        "SEX": encode_labels(patients["female"], "Male", "Female"),
        "ETHNICITY": encode_labels(patients["ethnicity"], *_ETHNICITIES),
        "age_band": format_age_bands(patients["age"]),
        "redo": encode_labels(patients["redo"], "no", "yes"),
    }


PROFILE = RegistryProfile(
    "nacsa",
    id_column="LOCAL_PATIENT_IDENTIFIER",
    procedure_shares=(0.5, 0.11, 0.275, 0.035, 0.08),
    rates={
        "death": 0.0276,
        "length_of_stay": 9.5,
        "stroke": 0.012,
        "renal_failure": 0.028,
        "reoperation": 0.045,
    },
    build_outcomes=_build_outcomes,
    build_patient_columns=_build_patient_columns,
    build_identifier_columns=_build_identifier_columns,
    build_outcome_columns=_build_outcome_columns,
    build_subgroups=_build_subgroups,
    shared_quantile_probability=0.3,
    complications=("stroke", "renal_failure", "reoperation"),
)
