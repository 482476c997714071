from datetime import date

import numpy as np
import pytest
from scipy.special import logit

from monitoring.domain.errors import InputError
from monitoring.simulator import FlatRisk, HospitalOdds, simulate

START = date(2017, 1, 1)


def get_shifts(truth, outcome):
    return logit(truth[f"{outcome}_expected"]) - logit(truth[f"{outcome}_baseline"])


def test_flat_risk_equalises_risks_and_keeps_their_total():
    truth = simulate(
        operations=4000, hospitals=4, faults=[FlatRisk(hospital="H02", start=START)]
    ).truth
    is_affected = (truth["hospital"] == "H02") & (truth["date"] >= str(START))
    risk, baseline_risk = truth["risk"], truth["baseline_risk"]
    assert np.allclose(risk[is_affected], baseline_risk[is_affected].mean())
    assert np.allclose(risk[~is_affected], baseline_risk[~is_affected])


def test_negative_slope_is_refused():
    with pytest.raises(InputError, match="slope must be from 0 to 2"):
        FlatRisk(start=START, slope=-1)


@pytest.mark.parametrize("profile", ["nacsa", "sts"])
def test_complication_fault_adds_to_steady_effects_and_leaves_death_unchanged(profile):
    fault = HospitalOdds(hospital="H02", start=START, outcome="complications")
    registry = simulate(profile, operations=4000, hospitals=20, complication_sd=0.3, faults=[fault])
    truth, effects = registry.truth, registry.population.complication_effects
    is_affected = (truth["hospital"] == "H02") & (truth["date"] >= str(START))
    expected_shifts = effects[truth["hospital"].cat.codes] + np.log(2) * is_affected
    assert 0.15 < effects.std() < 0.45
    for outcome in ("stroke", "reoperation"):
        assert np.allclose(get_shifts(truth, outcome), expected_shifts)
    assert np.allclose(get_shifts(truth, "death"), 0)
