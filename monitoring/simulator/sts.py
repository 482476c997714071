"""The export of the Society of Thoracic Surgeons' Adult Cardiac Surgery Database."""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit

from monitoring.simulator import risk
from monitoring.simulator.patients import HospitalOffsetSampler, Patients
from monitoring.simulator.population import (
    ExportColumns,
    OutcomeArrays,
    RegistryProfile,
    add_missing_markers,
)
from monitoring.simulator.risk import OutcomeDistribution
from monitoring.simulator.sampling import VariableSampler
from monitoring.simulator.schedule import Schedule
from monitoring.simulator.sts_variables import (
    NO_YES,
    STATUS_LABELS,
    build_intraoperative_columns,
    build_preoperative_columns,
)
from monitoring.simulator.text_columns import (
    TextColumn,
    encode_labels,
    format_age_bands,
    format_dates,
    format_events,
    format_numbers,
    generate_identifiers,
    overwrite_rows,
)

_DATE_FORMAT = "%m/%d/%Y"
_SHARED_QUANTILE_PROBABILITY = 0.44  # chosen to give the published rate of the composite outcome

# Outcome name -> (rate or mean, coefficient of the intraoperative score).
_OUTCOMES = {
    "death": (0.0188, 0.75),
    "stroke": (0.0131, 0.35),
    "renal_failure": (0.0211, 0.6),
    "prolonged_ventilation": (0.0805, 0.75),
    "reoperation": (0.0347, 0.6),
    "sternal_infection": (0.003, 0.2),
    "pneumonia": (0.026, 0.4),
    "atrial_fibrillation": (0.24, 0.12),
    "transfusion": (0.28, 0.7),
    "length_of_stay": (7.0, 0.1),
    "icu_stay": (72.0, 0.2),
}
_COMPOSITE_OUTCOMES = tuple(_OUTCOMES)[:6]
_PREDICTION_COLUMNS = ("PredMort", "PredStro", "PredRenF", "PredVent", "PredReop", "PredDeep")
_MISSING_VALUE_SPECS = {
    **dict.fromkeys(("HeightCm", "WeightKg", "CreatLst", "PerfusTm", "XClampTm"), (0.003, "")),
    **dict.fromkeys(("Hct", "LwstTemp", "LwstHct", "LwstIntraHemo", "HighIntraGlu"), (0.015, "")),
    **dict.fromkeys(("Hypertn", "PVD", "ImmSupp", "CHF", "ChrLungD"), (0.005, "Unknown")),
    **dict.fromkeys(("VDInsufM", "VDInsufT", "VDInsufA"), (0.08, "Not documented")),
    "HDEF": (0.03, ""),
}


def _build_outcomes(
    patients: Patients, sampler: VariableSampler, theatre_signal: float
) -> dict[str, OutcomeDistribution]:
    patients["race"] = np.where(
        (patients["ethnicity"] == 0) & sampler.sample_bernoulli(0.07), 2, patients["ethnicity"]
    )
    patients["immunosuppressed"] = sampler.sample_binary(0.035)
    # These and `overrun` are independent of preoperative variables; only intraoperative columns
    # reflect them.
    patients["bleeding"], patients["instability"] = sampler.sample_normal(), sampler.sample_normal()
    intraoperative_score = (
        0.4 * patients["overrun"] + 0.55 * patients["bleeding"] + 0.3 * patients["instability"]
    )
    patients["trouble"] = theatre_signal * (
        intraoperative_score + 0.9 * (patients["instability"] - 1).clip(0)
    )

    severity = 0.9 * risk.compute_severity(patients) + 0.3 * patients["immunosuppressed"]
    age_decades, obesity = (patients["age"] - 66) / 10, (patients["bmi"] - 28).clip(0)
    log_stay = risk.compute_log_stay(patients, severity)
    preoperative_predictors = risk.compute_complication_log_odds(patients, severity) | {
        "death": severity,
        "prolonged_ventilation": 0.7 * severity
        + 0.4 * patients["lung_disease"]
        + 0.03 * obesity
        + patients["ventilated"],
        "sternal_infection": 0.25 * severity + 0.09 * obesity + 0.25 * patients["diabetes"],
        "pneumonia": 0.4 * severity + 0.6 * patients["lung_disease"] + 0.3 * patients["smoking"],
        "atrial_fibrillation": np.where(
            patients["rhythm"] == 1,
            risk.IMPOSSIBLE_LOG_ODDS,
            0.1 * severity + 0.5 * age_decades + 0.3 * (patients["valves"] > 0),
        ),
        "transfusion": 0.3 * severity - 0.13 * patients["haematocrit"] - 0.012 * patients["weight"],
        "length_of_stay": log_stay,
        "icu_stay": 1.3 * log_stay + 0.3 * patients["critical"],
    }
    return {
        name: OutcomeDistribution(
            preoperative_predictors[name] + weight * patients["trouble"],
            "binary" if rate < 1 else "duration",
        )
        for name, (rate, weight) in _OUTCOMES.items()
    }


def _build_patient_columns(
    patients: Patients,
    outcomes: Mapping[str, OutcomeDistribution],
    sampler: VariableSampler,
    hospital_offset: HospitalOffsetSampler,
) -> dict[str, TextColumn]:
    columns = (
        build_preoperative_columns(patients, sampler, hospital_offset)
        | build_intraoperative_columns(patients, sampler, hospital_offset)
        | _build_prediction_columns(patients, outcomes)
    )
    return add_missing_markers(columns, _MISSING_VALUE_SPECS, sampler, hospital_offset)


def _build_prediction_columns(
    patients: Patients, outcomes: Mapping[str, OutcomeDistribution]
) -> dict[str, TextColumn]:
    """Return the true preoperative risks, marginalised over the intraoperative score."""
    intraoperative_quantiles = np.quantile(patients["trouble"], np.linspace(0.0005, 0.9995, 1000))
    log_odds_grid = np.linspace(-14, 8, 441)
    risks = []
    for name in _COMPOSITE_OUTCOMES:
        weight = _OUTCOMES[name][1]
        marginal_risks = expit(log_odds_grid[:, None] + weight * intraoperative_quantiles).mean(
            axis=1
        )
        risks.append(
            np.interp(
                outcomes[name].linear_predictor - weight * patients["trouble"],
                log_odds_grid,
                marginal_risks,
            )
        )
    columns = {
        name: format_numbers(predicted_risk.clip(1e-4), 4)
        for name, predicted_risk in zip(_PREDICTION_COLUMNS, risks, strict=True)
    }
    columns["PredRenF"] = overwrite_rows(columns["PredRenF"], risk.has_renal_failure(patients), "")
    # The intraoperative score correlates the outcomes, so rescale to the true composite rate.
    true_composite_risk = risk.compute_composite_risk(
        [expit(outcomes[name].linear_predictor) for name in _COMPOSITE_OUTCOMES],
        _SHARED_QUANTILE_PROBABILITY,
    )
    predicted_composite_risk = risk.compute_composite_risk(risks, _SHARED_QUANTILE_PROBABILITY)
    return columns | {
        "PredMM": format_numbers(
            (
                predicted_composite_risk
                * true_composite_risk.mean()
                / predicted_composite_risk.mean()
            ).clip(1e-4, 0.9999),
            4,
        )
    }


def _build_identifier_columns(schedule: Schedule, patients: Patients, seed: int) -> ExportColumns:
    return {
        "ParticID": encode_labels(schedule.hospital, *schedule.codes),
        "RecordID": generate_identifiers("R", len(schedule.day), seed),
        "SurgDt": format_dates(schedule.day, _DATE_FORMAT),
        "SurgNPI": encode_labels(schedule.surgeon, *schedule.surgeon_codes),
    }


def _build_outcome_columns(
    schedule: Schedule, patients: Patients, reported_outcomes: OutcomeArrays
) -> ExportColumns:
    columns = {
        "MtOpD": "death",
        "CNStrokP": "stroke",
        "CRenFail": "renal_failure",
        "CPVntLng": "prolonged_ventilation",
        "DeepSternInf": "sternal_infection",
        "CPPneum": "pneumonia",
        "COtAFib": "atrial_fibrillation",
        "BldProd": "transfusion",
    }
    # Most returns to theatre are for bleeding.
    reoperation_columns = ("COpReBld", "COpReGft", "COpReVlv", "COpReOth", "COpReNon")
    reason_index = np.digitize(patients["number"] % 20, [10, 12, 13, 16])
    stay = reported_outcomes["length_of_stay"]
    return {
        **{
            column: format_events(reported_outcomes[name], *NO_YES)
            for column, name in columns.items()
        },
        **{
            column: format_events(
                reported_outcomes["reoperation"] * (reason_index == index), *NO_YES
            )
            for index, column in enumerate(reoperation_columns)
        },
        "ICUInHrs": format_numbers(reported_outcomes["icu_stay"]),
        "DischDt": format_dates(schedule.day + stay.astype("timedelta64[D]"), _DATE_FORMAT),
    }


def _build_subgroups(patients: Patients) -> dict[str, TextColumn]:
    procedure_labels = ("Isolated CABG", "CABG and valve", "Valve", "Other")
    return {
        "procedure_group": encode_labels(
            np.where(patients["valves"] > 0, 2 - patients["cabg"], 3 * ~patients["cabg"]),
            *procedure_labels,
        ),
        "Status": encode_labels(patients["urgency"], *STATUS_LABELS),
        "Gender": encode_labels(patients["female"], "Male", "Female"),
        "race": encode_labels(patients["race"], "White", "Other", "Black", "Asian"),
        "age_band": format_age_bands(patients["age"]),
        "redo": encode_labels(patients["redo"], "no", "yes"),
    }


PROFILE = RegistryProfile(
    "sts",
    id_column="RecordID",
    procedure_shares=(0.72, 0.1, 0.18, 0, 0),
    rates={name: rate for name, (rate, _) in _OUTCOMES.items()},
    build_outcomes=_build_outcomes,
    build_patient_columns=_build_patient_columns,
    build_identifier_columns=_build_identifier_columns,
    build_outcome_columns=_build_outcome_columns,
    build_subgroups=_build_subgroups,
    shared_quantile_probability=_SHARED_QUANTILE_PROBABILITY,
    complications=("stroke", "renal_failure", "prolonged_ventilation", "reoperation"),
    composite_outcomes=_COMPOSITE_OUTCOMES,
)
