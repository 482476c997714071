"""Estimates each model's performance on the cases whose outcomes are still pending."""

import numpy as np

from monitoring.domain.cohort import Cohort
from monitoring.domain.drift import DECIMALS

MIN_PENDING_CASES = 10  # with fewer, the expected events would disclose a patient's risk


def estimate_pending_performance(cohort: Cohort) -> list[dict[str, np.ndarray]]:
    """Return, for each model, columns of the implied AUC and CEM by hospital and nationally."""
    from monitoring.metrics.implied import compute_implied_metrics

    hospitals = np.array([*cohort.hospitals, ""], object)
    tables = []
    for model in cohort.models.values():
        if not cohort.dictionary.outcomes[model.outcome].family.is_event:
            continue
        rows = np.flatnonzero(cohort.get_observed_outcome(model.outcome).is_pending)
        rows = rows[~np.isnan(model.risk[rows])]
        # Each case is counted twice: for its hospital, and for the country.
        group = np.r_[cohort.hospital_index[rows], np.full(len(rows), len(hospitals) - 1)]
        implied = compute_implied_metrics(
            np.tile(model.risk[rows], 2), group, len(hospitals), model.threshold
        )
        mask = implied.n >= MIN_PENDING_CASES
        columns = {
            "model": np.full(mask.sum(), model.name, object),
            "hospital": hospitals[mask],
            "n": implied.n[mask],
            "expected": implied.expected[mask].round(DECIMALS),
            "estimated_auc": implied.auc[mask].round(DECIMALS),
            "estimated_cem": implied.cem[mask].round(DECIMALS),
        }
        tables.append(columns)
    return tables
