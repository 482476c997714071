"""Atrial fibrillation scores, including those repurposed for post-operative prediction."""

import numpy as np

from monitoring.scores.inputs import INPUTS, TYPICAL_HEIGHT, TYPICAL_WEIGHT, Input
from monitoring.scores.score import Factor, Score, make_boolean_factors, make_factor


def _make_age_factor(points_from_75: int, points_from_65: int = 0) -> Factor:
    return make_factor(
        "age", lambda age: np.select([age >= 75, age >= 65], [points_from_75, points_from_65])
    )


def _make_threshold_factor(name: str, male_threshold: float, female_threshold: float) -> Factor:
    return Factor(
        INPUTS[name].label,
        (INPUTS[name], INPUTS["female"]),
        lambda value, female: value > np.where(female, female_threshold, male_threshold),
    )


def _make_linear_factor(score_input: Input, coefficient: float, unit_size: float) -> Factor:
    return Factor(score_input.label, (score_input,), lambda value: coefficient * value / unit_size)


_C2HEST_CONDITIONS = make_boolean_factors(
    cad=1, copd=1, hypertension=1, systolic_hf=2, hyperthyroid=1
)

SCORES = (
    Score(
        "chads2",
        "CHADS2",
        "Gage 2001",
        "stroke in atrial fibrillation",
        (
            _make_age_factor(points_from_75=1),
            *make_boolean_factors(heart_failure=1, hypertension=1, diabetes=1, stroke_tia=2),
        ),
    ),
    Score(
        "cha2ds2_vasc",
        "CHA2DS2-VASc",
        "Lip 2010",
        "stroke or embolism in atrial fibrillation",
        (
            _make_age_factor(points_from_75=2, points_from_65=1),
            *make_boolean_factors(female=1, heart_failure=1, hypertension=1, diabetes=1),
            *make_boolean_factors(stroke_tia=2, vascular_disease=1),
        ),
    ),
    Score(
        "hatch",
        "HATCH",
        "de Vos 2010",
        "progression to persistent atrial fibrillation",
        (
            make_factor("age", lambda age: age > 75),
            *make_boolean_factors(hypertension=1, stroke_tia=2, copd=1, heart_failure=2),
        ),
    ),
    Score(
        "com_af",
        "COM-AF",
        "Burgos 2021",
        "atrial fibrillation after cardiac surgery",
        (
            _make_age_factor(points_from_75=2, points_from_65=1),
            *make_boolean_factors(
                female=1, heart_failure=2, hypertension=1, diabetes=1, stroke_tia=2
            ),
        ),
    ),
    Score(
        "c2hest",
        "C2HEST",
        "Li 2019",
        "new atrial fibrillation",
        (_make_age_factor(points_from_75=2), *_C2HEST_CONDITIONS),
    ),
    Score(
        "mc2hest",
        "mC2HEST",
        "Li 2021",
        "new atrial fibrillation",
        (_make_age_factor(points_from_75=2, points_from_65=1), *_C2HEST_CONDITIONS),
    ),
    Score(
        "afri",
        "Atrial Fibrillation Risk Index",
        "El-Chami 2012",
        "atrial fibrillation after coronary bypass",
        (
            _make_threshold_factor("age", male_threshold=60, female_threshold=66),
            _make_threshold_factor("weight_kg", male_threshold=76, female_threshold=64),
            _make_threshold_factor("height_cm", male_threshold=176, female_threshold=168),
            *make_boolean_factors(pvd=1),
        ),
    ),
    Score(
        "havoc",
        "HAVOC",
        "Kwong 2017",
        "atrial fibrillation after a stroke of unknown cause",
        (
            _make_age_factor(points_from_75=2),
            *make_boolean_factors(
                hypertension=2, valve_disease=2, pvd=1, bmi_over_30=1, heart_failure=4, cad=2
            ),
        ),
    ),
    Score(
        "charge_af",
        "CHARGE-AF",
        "Alonso 2013",
        "new atrial fibrillation within five years, in the community",
        (
            _make_linear_factor(INPUTS["age"], 0.508, unit_size=5),
            _make_linear_factor(TYPICAL_HEIGHT, 0.248, unit_size=10),
            _make_linear_factor(TYPICAL_WEIGHT, 0.115, unit_size=15),
            _make_linear_factor(INPUTS["sbp"], 0.197, unit_size=20),
            _make_linear_factor(INPUTS["dbp"], -0.101, unit_size=10),
            *make_boolean_factors(white=0.465, smoker=0.359, bp_treated=0.349, diabetes=0.237),
            *make_boolean_factors(heart_failure=0.701, mi=0.496),
        ),
        link=lambda total: 1 - 0.9718412736 ** np.exp(total - 12.58156),
    ),
)
