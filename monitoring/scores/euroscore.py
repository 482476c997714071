"""The EuroSCORE models of death after cardiac surgery."""

import numpy as np
from numpy.typing import ArrayLike

from monitoring.scores.inputs import INPUTS, TYPICAL_WEIGHT
from monitoring.scores.score import (
    Factor,
    Score,
    make_boolean_factors,
    make_category_factor,
    make_factor,
)

UMOL_L_PER_MG_DL = 88.4


def _compute_renal_term(
    age: np.ndarray,
    female: np.ndarray,
    weight_kg: np.ndarray,
    creatinine_umol_l: np.ndarray,
    dialysis: np.ndarray,
) -> np.ndarray:
    """Return the renal impairment coefficient for the Cockcroft-Gault clearance.

    In the published model, dialysis has a smaller coefficient than severe impairment.
    """
    clearance = (
        (140 - age)
        * weight_kg
        * np.where(female, 0.85, 1)
        / (72 * creatinine_umol_l / UMOL_L_PER_MG_DL)
    )
    clearance = clearance.round(9)  # so that rounding error cannot move 50 or 85 out of its band
    return np.select([dialysis, clearance < 50, clearance <= 85], [0.6421508, 0.8592256, 0.303553])


# No single creatinine value is normal at every age, so a missing one leaves the clearance NaN and
# adds 0. A missing weight is imputed, so that it cannot mask renal failure when creatinine is
# measured.
_RENAL_INPUTS = (
    INPUTS["age"],
    INPUTS["female"],
    TYPICAL_WEIGHT,
    INPUTS["creatinine_umol_l"],
    INPUTS["dialysis"],
)

_EUROSCORE_2 = Score(
    "euroscore2",
    "EuroSCORE II",
    "Nashef 2012",
    "death in hospital after cardiac surgery",
    (
        make_factor("age", lambda age: 0.0285181 * np.maximum(1, age - 59)),
        *make_boolean_factors(female=0.2196434),
        Factor("Renal impairment", _RENAL_INPUTS, _compute_renal_term),
        *make_boolean_factors(
            arteriopathy=0.5360268,
            poor_mobility=0.2407181,
            previous_surgery=1.118599,
            lung_disease=0.1886564,
            endocarditis=0.6194522,
            critical_state=1.086517,
            insulin_diabetes=0.3542749,
            ccs4=0.2226147,
            recent_mi=0.1528943,
        ),
        make_category_factor("nyha", 0.1070545, 0.2958358, 0.5597929),
        make_factor(
            "lvef_percent",
            lambda ejection_fraction: np.select(
                [ejection_fraction <= 20, ejection_fraction <= 30, ejection_fraction <= 50],
                [0.9346919, 0.8084096, 0.3150652],
            ),
        ),
        make_factor(
            "pa_systolic_mmhg",
            lambda pressure: np.select([pressure > 55, pressure > 30], [0.3491475, 0.1788899]),
        ),
        make_category_factor("urgency", 0.3174673, 0.7039121, 1.362947),
        make_category_factor("weight_of_intervention", 0.0062118, 0.5521478, 0.9724533),
        *make_boolean_factors(thoracic_aorta=0.6527205),
    ),
    link=lambda total: 1 / (1 + np.exp(5.324537 - total)),
)

# Input name: (additive points, logistic coefficient).
_EUROSCORE_1_WEIGHTS = {
    "female": (1, 0.3304052),
    "lung_disease": (1, 0.4931341),
    "arteriopathy": (2, 0.6558917),
    "neuro_dysfunction": (2, 0.841626),
    "previous_surgery": (3, 1.002625),
    "creatinine_over_200": (2, 0.6521653),
    "endocarditis": (3, 1.101265),
    "critical_state": (3, 0.9058132),
    "unstable_angina": (2, 0.5677075),
    "recent_mi": (2, 0.5460218),
    "pa_over_60": (2, 0.7676924),
    "emergency": (2, 0.7127953),
    "other_than_isolated_cabg": (2, 0.5420364),
    "thoracic_aorta": (3, 1.159787),
    "septal_rupture": (4, 1.462009),
}

_ADDITIVE_EUROSCORE = Score(
    "euroscore_additive",
    "Additive EuroSCORE",
    "Nashef 1999",
    "early death after cardiac surgery",
    (
        make_factor("age", lambda age: np.clip(np.floor((age - 55) / 5), 0, 8)),
        make_category_factor("lv_band", 1, 3),
        *make_boolean_factors(
            **{name: points for name, (points, _) in _EUROSCORE_1_WEIGHTS.items()}
        ),
    ),
)

_LOGISTIC_EUROSCORE = Score(
    "euroscore_logistic",
    "Logistic EuroSCORE",
    "Roques 2003",
    "early death after cardiac surgery",
    (
        make_factor("age", lambda age: 0.0666354 * np.maximum(1, age - 58)),
        make_category_factor("lv_band", 0.4191643, 1.094443),
        *make_boolean_factors(**{name: beta for name, (_, beta) in _EUROSCORE_1_WEIGHTS.items()}),
    ),
    link=lambda total: 1 / (1 + np.exp(4.789594 - total)),
)

SCORES = (_EUROSCORE_2, _ADDITIVE_EUROSCORE, _LOGISTIC_EUROSCORE)


def euroscore_risk_group(points: ArrayLike) -> np.ndarray:
    """Return the risk group for additive `points`: low (0 to 2), medium (3 to 5) or high.

    The group is None where `points` is missing.
    """
    total = np.asarray(points, dtype=float)
    groups = np.array(["low", "medium", "high", None])
    return groups[np.where(np.isnan(total), 3, np.digitize(total, [3, 6]))]
