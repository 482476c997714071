"""Compares each input's mean absolute SHAP value between the two periods."""

import numpy as np
import pandas as pd

from monitoring.domain.cohort import Cohort
from monitoring.domain.findings import Finding
from monitoring.domain.findings.evidence import CaseMixEvidence
from monitoring.surveillance.case_mix.shift import build_case_mix_finding, get_primary_model
from monitoring.surveillance.drift.periods import sample_periods

SHAP_SAMPLE_SIZE = 400  # cases per period
# A variable's importance has drifted if it moved by this many standard errors, and by this share
# of all the variables' importance together.
MIN_IMPORTANCE_Z, MIN_IMPORTANCE_SHARE = 4.5, 0.03
COLUMNS = ["importance", "reference_importance", "z"]


def compute_importance(
    cohort: Cohort, reference: pd.DataFrame, hospital: str = "", seed: int = 0
) -> pd.DataFrame:
    """Return `COLUMNS` by input of the primary model. It has no rows if SHAP is unsupported."""
    model, shap_by_period = get_primary_model(cohort), []
    for cases in sample_periods(cohort, reference, hospital, SHAP_SAMPLE_SIZE, seed):
        values = model.predictor.compute_contributions(cases) if model and len(cases) else None
        if values is None:
            return pd.DataFrame(columns=COLUMNS, dtype=float)
        shap_by_period.append(values.abs())
    reference_shap, current_shap = shap_by_period
    standard_error = np.hypot(reference_shap.sem(), current_shap.sem()).clip(lower=1e-12)
    z = (current_shap.mean() - reference_shap.mean()) / standard_error
    return pd.concat([current_shap.mean(), reference_shap.mean(), z], axis=1, keys=COLUMNS)


def detect_importance_shift(cohort: Cohort, importance: pd.DataFrame) -> Finding | None:
    current, reference, z = (importance[name] for name in COLUMNS)
    changes = (current - reference) / current.sum()
    changes = changes[(z.abs() >= MIN_IMPORTANCE_Z) & (changes.abs() >= MIN_IMPORTANCE_SHARE)]
    if changes.empty or not (model := get_primary_model(cohort)):
        return None
    change_by_label = {
        cohort.dictionary.get_label(name): round(change, 3) for name, change in changes.items()
    }
    changes_text = ", ".join(
        f"{'more' if change > 0 else 'less'} on {label}"
        for label, change in change_by_label.items()
    )
    return build_case_mix_finding(
        f"The predictions of {model.name} now rest {changes_text}.",
        CaseMixEvidence(importance_changes=change_by_label),
    )
