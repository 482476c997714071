"""True risk models, and sampling of outcomes from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

from monitoring.domain.outcome_families import OutcomeKind, get_family
from monitoring.metrics.newton import NewtonStep, solve_newton
from monitoring.scores import SCORES
from monitoring.simulator.patients import ELECTIVE, EMERGENCY, Patients, Procedure

IMPOSSIBLE_LOG_ODDS = -30.0  # the log-odds of a complication that the patient already has


@dataclass(frozen=True)
class OutcomeDistribution:
    """Per-patient log-odds of a binary event, or log mean of a duration."""

    linear_predictor: np.ndarray
    kind: OutcomeKind = "binary"
    log_sd: float = 0.5  # SD of a duration's logarithm, given the linear predictor

    @property
    def is_event(self) -> bool:
        return get_family(self.kind).is_event

    def compute_mean(self, linear_predictor: np.ndarray) -> np.ndarray:
        return expit(linear_predictor) if self.is_event else np.exp(linear_predictor)

    def solve_offset(self, linear_predictor: np.ndarray, target: float) -> float:
        """Return the offset to `linear_predictor` that makes the mean outcome `target`."""
        if not self.is_event:
            return float(np.log(target / self.compute_mean(linear_predictor).mean()))
        inverse_odds = np.exp(-linear_predictor)

        def compute_step(offset: np.ndarray, _: np.ndarray) -> NewtonStep:
            risk = 1 / (1 + inverse_odds * np.exp(-offset))
            step = (target - risk.mean()) / (risk * (1 - risk)).mean()
            return NewtonStep(step, abs(step), abs(step) < 1e-7)

        initial_offset = np.array([logit(target) - np.median(linear_predictor)])
        return float(solve_newton(initial_offset, compute_step)[0][0])

    def calibrate_to_rate(self, target: float, mask: np.ndarray | slice = slice(None)) -> Self:
        linear_predictor = self.linear_predictor.astype(float)
        return replace(
            self,
            linear_predictor=linear_predictor + self.solve_offset(linear_predictor[mask], target),
        )

    def sample_outcomes(self, rng: np.random.Generator) -> np.ndarray:
        return self.sample_at_quantiles(
            self.compute_mean(self.linear_predictor), rng.random(len(self.linear_predictor)), rng
        )

    def sample_at_quantiles(
        self, mean: np.ndarray, quantile: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return outcomes whose expected values are exactly `mean`.

        `quantile` is uniform on [0, 1]; a low value gives an event or a long duration.
        """
        if self.is_event:
            return (quantile < mean).astype(float)
        lognormal_factor = np.exp(-self.log_sd * ndtri(quantile.clip(1e-9)) - self.log_sd**2 / 2)
        # The minimum stay is one day. Stochastic rounding preserves the mean.
        min_duration = np.minimum(mean, 1 + 0.3 * (mean - 1).clip(0))
        return np.floor(
            min_duration + (mean - min_duration) * lognormal_factor + rng.random(len(mean))
        )


def compute_composite_risk(
    risks: Sequence[np.ndarray], shared_quantile_probability: float
) -> np.ndarray:
    """Return the risk of at least one event.

    With `shared_quantile_probability`, a patient's outcomes use one uniform draw; otherwise they
    are independent.
    """
    risk_matrix = np.array(risks)
    return shared_quantile_probability * risk_matrix.max(axis=0) + (
        1 - shared_quantile_probability
    ) * (1 - (1 - risk_matrix).prod(axis=0))


def build_euroscore2_inputs(patients: Patients) -> pd.DataFrame:
    def to_categorical(codes: np.ndarray, *levels: str) -> pd.Categorical:
        return pd.Categorical.from_codes(codes, levels)

    copied_variables = (
        "age",
        "female",
        "dialysis",
        "arteriopathy",
        "poor_mobility",
        "lung_disease",
    )
    intervention_weight = np.where(
        patients["procedure"] == Procedure.CABG, 0, patients["procedures"].clip(1, 3)
    )
    inputs = {
        **{name: patients[name] for name in (*copied_variables, "endocarditis", "recent_mi")},
        "weight_kg": patients["weight"],
        "creatinine_umol_l": patients["creatinine"],
        "lvef_percent": patients["lvef"],
        "pa_systolic_mmhg": patients["pa_systolic"],
        "nyha": to_categorical(patients["nyha"], "1", "2", "3", "4"),
        "urgency": to_categorical(
            patients["urgency"], "elective", "urgent", "emergency", "salvage"
        ),
        "weight_of_intervention": to_categorical(
            intervention_weight, "isolated_cabg", "single_non_cabg", "two", "three_plus"
        ),
        "previous_surgery": patients["redo"],
        "critical_state": patients["critical"],
        "insulin_diabetes": patients["diabetes"] == 3,
        "ccs4": patients["angina"] == 4,
        "thoracic_aorta": patients["aorta"],
    }
    return pd.DataFrame(inputs, copy=False)


def compute_severity(patients: Patients) -> np.ndarray:
    """Return the log-odds of death up to a constant: EuroSCORE II plus omitted terms."""
    score = (
        SCORES["euroscore2"].contributions(build_euroscore2_inputs(patients)).to_numpy().sum(axis=1)
    )
    is_emergency = patients["urgency"] >= EMERGENCY
    age_decades = (patients["age"] - 66) / 10
    nonlinear_terms = (
        0.16 * (age_decades - 0.8).clip(0) ** 2
        + 0.12 * age_decades.clip(-2, 0)
        + 0.09 * (23 - patients["bmi"]).clip(0)
        + 0.05 * (patients["bmi"] - 34).clip(0)
        + 0.35 * np.log(patients["creatinine"] / 100).clip(0, 1)
        + 0.015 * (40 - patients["lvef"]).clip(0)
    )
    omitted_terms = (
        0.35 * (patients["rhythm"] == 1)
        + 0.25 * (patients["stroke"] >= 2)
        + 0.15 * patients["left_main"]
        + 0.4 * patients["arch"]
        + 1.0 * patients["septal_rupture"]
        + 0.35 * (patients["mitral_valve"] & ~patients["mitral_repair"])
        - 0.35 * patients["mitral_repair"]
    )
    interactions = (
        0.2 * is_emergency * age_decades.clip(-1, 2)
        + 0.25 * (patients["female"] & patients["cabg"])
        + 0.4 * (patients["lung_disease"] & (patients["smoking"] == 2))
        + 0.35 * ((patients["diabetes"] > 0) & (patients["lv_grade"] > 0))
        - 0.25 * (patients["redo"] & (patients["procedures"] > 1))
        - 0.3 * ((patients["urgency"] == ELECTIVE) & (patients["nyha"] < 2))
    )
    log_odds = 0.93 * score + 1.7 * (nonlinear_terms + omitted_terms + interactions)
    # Dampen high log-odds, so that the risk of death stays below 1 for the sickest patients.
    return log_odds - 0.3 * np.logaddexp(0, log_odds - 4.5)


def compute_log_stay(patients: Patients, severity: np.ndarray) -> np.ndarray:
    """Return the log of the expected postoperative stay in days, up to a constant."""
    return (
        0.17 * severity.clip(max=6)
        + 0.1 * ((patients["age"] - 70) / 10).clip(0)
        + 0.45 * patients["endocarditis"]
        + 0.2 * patients["poor_mobility"]
        + 0.12 * (patients["lung_disease"] | (patients["bmi"] > 35))
        + 0.08 * (patients["valves"] > 0)
    )


def has_renal_failure(patients: Patients) -> np.ndarray:
    return patients["dialysis"] | (patients["creatinine"] >= 354)  # 4 mg/dL


def compute_complication_log_odds(
    patients: Patients, severity: np.ndarray
) -> dict[str, np.ndarray]:
    """Return each complication's log-odds, up to a constant, from preoperative variables."""
    age_decades = (patients["age"] - 66) / 10
    log_creatinine_ratio = np.log(patients["creatinine"] / 88).clip(-0.3, 1.2)
    return {
        "stroke": 0.35 * severity
        + 0.2 * age_decades
        + 0.5 * (patients["stroke"] > 0)
        + 0.3 * patients["arteriopathy"],
        "renal_failure": np.where(
            has_renal_failure(patients),
            IMPOSSIBLE_LOG_ODDS,
            0.6 * severity + 1.5 * log_creatinine_ratio + 0.3 * (patients["diabetes"] > 0),
        ),
        "reoperation": 0.3 * severity + 0.25 * (patients["valves"] > 0) - 0.02 * patients["bmi"],
    }
