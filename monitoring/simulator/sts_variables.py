"""Preoperative and intraoperative columns of the STS export."""

import numpy as np

from monitoring.scores.euroscore import UMOL_L_PER_MG_DL
from monitoring.simulator.patients import HospitalOffsetSampler, Patients
from monitoring.simulator.sampling import VariableSampler
from monitoring.simulator.text_columns import TextColumn, encode_labels, format_numbers

NO_YES = ("No", "Yes")
STATUS_LABELS = ("Elective", "Urgent", "Emergent", "Emergent Salvage")
_REGURGITATION = ("None", "Trivial/Trace", "Mild", "Moderate", "Severe")


def _encode_flags(**columns: np.ndarray) -> dict[str, TextColumn]:
    return {name: encode_labels(values, *NO_YES) for name, values in columns.items()}


def build_preoperative_columns(
    patients: Patients, sampler: VariableSampler, hospital_offset: HospitalOffsetSampler
) -> dict[str, TextColumn]:
    def build_regurgitation_column(valve: str) -> TextColumn:
        grade = sampler.sample_ordinal(
            [0.3, 0.22, 0.08, 0.05], 2.5 * patients[valve] + 0.3 * patients["lv_grade"]
        )
        return encode_labels(grade, *_REGURGITATION)

    lung_disease_grade = patients["lung_disease"] * (1 + sampler.sample_ordinal([0.3, 0.2]))
    mi_recency = (
        patients["mi_recency"]
        - (patients["mi_recency"] == 2)
        - ((patients["mi_recency"] == 3) & sampler.sample_bernoulli(0.25))
    )
    had_valve_surgery = patients["redo"] & sampler.sample_bernoulli(
        0.2 + 0.5 * (patients["valves"] > 0)
    )
    return {
        "Age": format_numbers(patients["age"]),
        "Gender": encode_labels(patients["female"], "Male", "Female"),
        "HeightCm": format_numbers(patients["height"]),
        "WeightKg": format_numbers(patients["weight"], 1),
        **_encode_flags(
            RaceCaucasian=patients["race"] == 0,
            RaceBlack=patients["race"] == 2,
            RaceAsian=patients["race"] == 3,
            Ethnicity=sampler.sample_binary(0.075, hospital_offset(0.4)),
            Dialysis=patients["dialysis"],
            Hypertn=patients["hypertension"],
            Diabetes=patients["diabetes"] > 0,
            PVD=patients["arteriopathy"],
            CVD=(patients["stroke"] > 0)
            | (patients["arteriopathy"] & sampler.sample_bernoulli(0.4)),
            CVA=patients["stroke"] >= 2,
            CVDTIA=patients["stroke"] == 1,
            ImmSupp=patients["immunosuppressed"],
            CHF=patients["nyha"] >= 2,
            PrevMI=patients["infarcts"] > 0,
            MedInotr=patients["inotropes"],
            VDStenA=patients["aortic_valve"]
            & ~patients["endocarditis"]
            & sampler.sample_bernoulli(0.8),
            PrCAB=patients["redo"] & ~had_valve_surgery,
            PrValve=had_valve_surgery,
            POCPCI=patients["pci"] > 0,
            InfEndo=patients["endocarditis"],
            OpCAB=patients["cabg"],
            OpValve=patients["valves"] > 0,
            OCarCong=patients["exclusion"] == 2,
            OCarCrTx=patients["exclusion"] == 3,
            VADProc=patients["exclusion"] == 4,
        ),
        "CreatLst": format_numbers(patients["creatinine"] / UMOL_L_PER_MG_DL, 2),
        "Hct": format_numbers(patients["haematocrit"]),
        "HDEF": format_numbers(patients["lvef"]),
        "Status": encode_labels(patients["urgency"], *STATUS_LABELS),
        "DiabCtrl": encode_labels(patients["diabetes"], "", "Diet only", "Oral", "Insulin"),
        "ChrLungD": encode_labels(lung_disease_grade, "No", "Mild", "Moderate", "Severe"),
        "ClassNYH": encode_labels(patients["nyha"], "Class I", "Class II", "Class III", "Class IV"),
        "MIWhen": encode_labels(
            mi_recency,
            "",
            ">21 Days",
            "8 to 21 Days",
            "1 to 7 Days",
            ">6 Hrs but <24 Hrs",
            "<=6 Hrs",
        ),
        "POCPCIIn": encode_labels(patients["pci"], "", " > 6 Hours", " > 6 Hours", "<= 6 Hours"),
        "NumDisV": encode_labels(patients["vessels"], "None", "One", "Two", "Three"),
        "PctStenLMain": format_numbers(
            10 * (5 * patients["left_main"] + sampler.sample_ordinal([0.1, 0.15, 0.1, 0.05]))
        ),
        "CarShock": encode_labels(patients["shock"], "No", "Yes - At the time of the procedure"),
        "Resusc": encode_labels(
            patients["rhythm"] == 3, "No", "Yes - Within 1 hour of the start of the procedure"
        ),
        "ArrhythAFib": encode_labels(
            (patients["rhythm"] == 1) * (1 + sampler.sample_bernoulli(0.45)),
            "None",
            "Paroxysmal",
            "Continuous / persistent",
        ),
        "VDInsufA": build_regurgitation_column("aortic_valve"),
        "VDInsufM": build_regurgitation_column("mitral_valve"),
        "VDInsufT": build_regurgitation_column("tricuspid_valve"),
        "Incidenc": encode_labels(
            patients["redo"] * (1 + sampler.sample_bernoulli(0.1)),
            *(
                f"{incidence_label} cardiovascular surgery"
                for incidence_label in ("First", "First re-op", "Second re-op")
            ),
        ),
    }


def build_intraoperative_columns(
    patients: Patients, sampler: VariableSampler, hospital_offset: HospitalOffsetSampler
) -> dict[str, TextColumn]:
    bleeding = patients["bleeding"]
    instability = patients["instability"]
    on_pump = patients["on_pump"]
    lowest_haematocrit = sampler.sample_normal(
        0.62 * patients["haematocrit"] + 4 - 2.0 * on_pump - 2.2 * bleeding, 1.8
    ).clip(11, 48)
    transfusion_score = (
        1.3 * bleeding + 0.4 * patients["urgency"] + 0.7 * patients["redo"] + hospital_offset(0.2)
    )
    blood_product_units = {
        "IBdRBCU": sampler.sample_ordinal(
            [0.06, 0.07, 0.025, 0.015, 0.005, 0.005],
            transfusion_score - 0.22 * patients["haematocrit"],
        ),
        "IBdFFPU": 2 * sampler.sample_ordinal([0.06, 0.02, 0.005], transfusion_score),
        "IBdPlatU": sampler.sample_ordinal([0.08, 0.04, 0.01], transfusion_score),
        "IBdCryoU": sampler.sample_ordinal([0.02, 0.015], transfusion_score),
    }
    needs_rescue = sampler.sample_binary(0.025, 2.2 * instability + 0.5 * patients["lv_grade"])
    balloon_pump_timing = np.select([patients["balloon_pump"], needs_rescue], [1, 2])
    received_aminocaproic_acid = sampler.sample_binary(0.6, hospital_offset(1.0))
    return {
        "CPBUtil": encode_labels(
            on_pump * (1 + (needs_rescue & sampler.sample_bernoulli(0.2))),
            "None",
            "Full",
            "Combination",
        ),
        "OPApp": encode_labels(
            patients["minimal_access"], "Full conventional sternotomy", "Partial sternotomy"
        ),
        "PerfusTm": format_numbers(patients["bypass_minutes"]),
        "XClampTm": format_numbers(patients["clamp_minutes"].clip(max=600)),
        "LwstTemp": format_numbers(
            sampler.sample_normal(35.4 - on_pump * (2 + 0.4 * patients["overrun"]), 0.9).clip(
                18, 38
            ),
            1,
        ),
        "LwstHct": format_numbers(lowest_haematocrit),
        "LwstIntraHemo": format_numbers(sampler.sample_normal(lowest_haematocrit / 3, 0.3), 1),
        "HighIntraGlu": format_numbers(
            165
            * np.exp(sampler.sample_normal(0.06 * patients["diabetes"] + 0.12 * instability, 0.15))
        ),
        "NumIMADA": format_numbers(patients["mammary"]),
        "DistVein": format_numbers(patients["grafts"] - patients["mammary"]),
        "CplegiaDeliv": encode_labels(
            on_pump * (1 + sampler.sample_ordinal([0.02, 0.42], hospital_offset(0.6))),
            "None",
            "Antegrade",
            "Retrograde",
            "Both",
        ),
        "CplegiaType": encode_labels(
            on_pump * (1 + sampler.sample_ordinal([0.08, 0.2], hospital_offset(0.6))),
            "",
            "Blood",
            "Crystalloid",
            "Both",
        ),
        "PPEF": encode_labels(
            sampler.sample_ordinal([0.7, 0.08], 1.2 * instability),
            "Increased",
            "Unchanged",
            "Decreased",
        ),
        **{name: format_numbers(count) for name, count in blood_product_units.items()},
        **_encode_flags(
            IBldProd=np.any(list(blood_product_units.values()), axis=0),
            IntraClotFact=sampler.sample_binary(0.015, transfusion_score),
            IMedEACA=received_aminocaproic_acid,
            IMedTran=~received_aminocaproic_acid & sampler.sample_bernoulli(0.6),
            InOpTEE=sampler.sample_binary(0.7, hospital_offset(0.6) + 2 * patients["valves"]),
            ApproachCon=sampler.sample_binary(0.005, 0.6 * instability),
            IABP=balloon_pump_timing > 0,
        ),
        "IABPWhen": encode_labels(balloon_pump_timing, "", "Preop", "Intraop"),
    }
