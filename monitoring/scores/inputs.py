"""Definitions of the scores' inputs, and how they are read from a data frame."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from monitoring.domain.errors import InputError, Refusal

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Input:
    """One input of a score. `normal` is the value imputed for a missing value.

    If `normal` is None, a missing value adds no points, or makes the score NaN if `required` is
    true.
    """

    name: str
    label: str
    type: Literal["number", "boolean", "category"] = "boolean"
    unit: str = ""
    range: tuple[float, float] | None = None
    levels: tuple[str, ...] = ()
    normal: float | str | None = False
    required: bool = False

    def read_values(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the column as numbers, booleans or level names, with missing values imputed."""
        import pandas as pd

        column = frame[self.name] if self.name in frame else pd.Series(np.nan, frame.index)
        if self.type == "category":
            return self._read_levels(column)
        try:
            values = column.to_numpy(float, na_value=np.nan)
        except TypeError, ValueError:
            raise self._build_validation_error() from None
        observed_values = values[~np.isnan(values)]
        minimum, maximum = self.range or (0, 1)
        is_valid = (
            (observed_values >= minimum) & (observed_values <= maximum)
            if self.range
            else np.isin(observed_values, (0, 1))
        )
        if not is_valid.all():
            raise self._build_validation_error()
        imputed_values = (
            values if self.normal is None else np.where(np.isnan(values), self.normal, values)
        )
        return imputed_values == 1 if self.type == "boolean" else imputed_values

    def _read_levels(self, column: pd.Series) -> np.ndarray:
        codes, observed_levels = column.factorize()
        # A class such as NYHA 3 may arrive as the number 3.0.
        names = [str(level).strip().lower().removesuffix(".0") for level in observed_levels]
        if not set(names) <= set(self.levels):
            raise self._build_validation_error()
        return np.array([*names, self.normal])[codes]  # a missing value has the code -1

    def _build_validation_error(self) -> Refusal:
        if self.range:
            expected_description = (
                f"a number from {self.range[0]:g} to {self.range[1]:g} ({self.unit})"
            )
        else:
            expected_description = f"one of {', '.join(self.levels)}" if self.levels else "0 or 1"
        return InputError(
            f"Every value of {self.name} must be {expected_description}, or empty. "
            "Correct the others."
        )


def make_number_input(
    name: str, label: str, unit: str, minimum: float, maximum: float, normal: float | None
) -> Input:
    return Input(name, label, "number", unit, (minimum, maximum), normal=normal)


def make_category_input(name: str, label: str, *levels: str) -> Input:
    """Return a categorical input whose `normal` value is the first of `levels`."""
    return Input(name, label, "category", levels=levels, normal=levels[0])


_BOOLEAN_INPUT_LABELS = {
    "female": "Female",
    "white": "White ethnicity",
    "arteriopathy": "Extracardiac arteriopathy",
    "bmi_over_30": "Body mass index over 30",
    "bp_treated": "Treated for high blood pressure",
    "cad": "Coronary artery disease",
    "ccs4": "Angina at rest (CCS class 4)",
    "copd": "Chronic obstructive pulmonary disease",
    "creatinine_over_200": "Creatinine over 200 µmol/L",
    "critical_state": "Critical pre-operative state",
    "diabetes": "Diabetes",
    "dialysis": "On dialysis",
    "emergency": "Emergency operation",
    "endocarditis": "Active endocarditis",
    "heart_failure": "Heart failure",
    "hypertension": "Hypertension",
    "hyperthyroid": "Hyperthyroidism",
    "insulin_diabetes": "Diabetes on insulin",
    "lung_disease": "Chronic lung disease",
    "mi": "Previous myocardial infarction",
    "neuro_dysfunction": "Neurological dysfunction",
    "other_than_isolated_cabg": "Other than isolated CABG",
    "pa_over_60": "Pulmonary artery systolic pressure over 60 mmHg",
    "poor_mobility": "Poor mobility",
    "previous_surgery": "Previous cardiac surgery",
    "pvd": "Peripheral vascular disease",
    "recent_mi": "Myocardial infarction within 90 days",
    "septal_rupture": "Post-infarct septal rupture",
    "smoker": "Current smoker",
    "stroke_tia": "Previous stroke or transient ischaemic attack",
    "systolic_hf": "Systolic heart failure",
    "thoracic_aorta": "Surgery on the thoracic aorta",
    "unstable_angina": "Unstable angina, on intravenous nitrates",
    "valve_disease": "Valve disease",
    "vascular_disease": "Vascular disease",
}

# The ranges are wide: they catch a wrong unit, not an unusual patient.
INPUTS = {
    score_input.name: score_input
    for score_input in (
        Input("age", "Age", "number", "years", (0, 120), normal=None, required=True),
        make_number_input("height_cm", "Height", "cm", 20, 260, None),
        make_number_input("weight_kg", "Weight", "kg", 1, 500, None),
        make_number_input("sbp", "Systolic blood pressure", "mmHg", 30, 300, 120),
        make_number_input("dbp", "Diastolic blood pressure", "mmHg", 10, 200, 80),
        make_number_input("creatinine_umol_l", "Creatinine", "µmol/L", 8, 5000, None),
        make_number_input("lvef_percent", "Ejection fraction", "%", 1, 100, 60),
        make_number_input(
            "pa_systolic_mmhg", "Pulmonary artery systolic pressure", "mmHg", 0, 300, 25
        ),
        make_category_input("nyha", "NYHA class", "1", "2", "3", "4"),
        make_category_input("lv_band", "Left ventricular function", "good", "moderate", "poor"),
        make_category_input("urgency", "Urgency", "elective", "urgent", "emergency", "salvage"),
        make_category_input(
            "weight_of_intervention",
            "Weight of the intervention",
            *("isolated_cabg", "single_non_cabg", "two", "three_plus"),
        ),
        *(Input(name, label) for name, label in _BOOLEAN_INPUT_LABELS.items()),
    )
}

# For formulas that need a height or weight even if it is missing.
TYPICAL_HEIGHT = replace(INPUTS["height_cm"], normal=170)
TYPICAL_WEIGHT = replace(INPUTS["weight_kg"], normal=80)
