"""The contract of an outcome family, and of the metric specifications that it names."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from monitoring import metrics
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.errors import ConfigurationError
from monitoring.domain.metric_specs import METRIC_SPECS
from monitoring.domain.outcome_families import BINARY, DURATION, OUTCOME_FAMILIES, DurationFamily
from monitoring.models.learners import LEARNERS, fit_model
from monitoring.models.serialisation import deserialise_model, serialise_model
from tests.cohorts import DICTIONARY, make_cases, make_cohort
from tests.surveillance.factories import list_alarms, make_since_mask, run_assessment

DISTRIBUTIONS = {BINARY.kind: stats.bernoulli, DURATION.kind: stats.poisson}


class CountFamily(DurationFamily):
    kind = "count"
    is_overdispersed = False
    unit = "units"


def make_dictionary(kind):
    content = DICTIONARY.model_dump(exclude_defaults=True)
    content["fields"]["units"] = {"type": "number", "phase": "post"}
    content["outcomes"] = {"transfusion": {"field": "units", "kind": kind}}
    return Dictionary.from_dict(content, "dictionary.toml")


@pytest.mark.parametrize("kind", OUTCOME_FAMILIES)
def test_link_loss_and_variance_match_the_distribution(kind):
    family, mean = OUTCOME_FAMILIES[kind], np.linspace(0.01, 0.99, 50)
    distribution = DISTRIBUTIONS[kind](mean)
    outcome = distribution.rvs(random_state=0)
    assert family.apply_inverse_link(family.apply_link(mean)) == pytest.approx(mean)
    assert np.isfinite(family.apply_link(np.array([0.0, 1.0]))).all()
    assert family.compute_variances(mean) == pytest.approx(distribution.var())
    constant = family.compute_losses(outcome, mean) + distribution.logpmf(outcome)
    assert constant == pytest.approx(
        family.compute_losses(outcome, mean / 2) + DISTRIBUTIONS[kind].logpmf(outcome, mean / 2)
    )


@pytest.mark.parametrize("kind", OUTCOME_FAMILIES)
def test_every_metric_is_computed_within_its_specified_bounds(kind):
    family, mean = OUTCOME_FAMILIES[kind], np.linspace(0.01, 0.9, 500)
    estimates = metrics.evaluate(
        DISTRIBUTIONS[kind].rvs(mean, random_state=0), mean, bootstrap=20, kind=kind
    )
    assert tuple(estimates) == family.metrics
    for name, estimate in estimates.items():
        lower_bound, upper_bound = METRIC_SPECS[name].bounds
        assert lower_bound <= estimate.value <= upper_bound, name
    for attribute in dir(family):
        if attribute.endswith("_metrics"):
            assert set(getattr(family, attribute)) <= set(family.metrics), attribute


def test_unknown_kind_is_rejected_with_the_known_kinds():
    with pytest.raises(ConfigurationError, match=r"kind: must be 'binary' or 'duration'"):
        make_dictionary("count")


def test_new_family_is_configured_fitted_saved_and_monitored(monkeypatch):
    monkeypatch.setitem(OUTCOME_FAMILIES, "count", CountFamily())
    dictionary, cases, rng = make_dictionary("count"), make_cases(20_000), np.random.default_rng(0)
    true_mean = np.exp(0.02 * (cases["age"].to_numpy() - 66))
    cases["units"] = rng.poisson(true_mean).astype(float)

    # The default `outcome_kinds` was read at import, before the family was registered.
    learner = replace(LEARNERS["xgboost"], outcome_kinds=tuple(OUTCOME_FAMILIES))
    fitted_model = fit_model(
        learner, cases, "units", ["age"], dictionary, kind="count", params={"max_depth": 2}
    )
    model = deserialise_model(serialise_model(fitted_model))
    prediction = model.predict(cases)
    assert model.kind == "count"
    assert np.abs(prediction / true_mean - 1).mean() < 0.05

    def list_model_alarms(rate_ratio):
        mean = prediction * np.where(make_since_mask(cases), rate_ratio, 1)
        cohort = make_cohort(cases.assign(units=rng.poisson(mean).astype(float)))
        deployed_model = replace(
            cohort.models["risk"], outcome="transfusion", risk=prediction, benchmark=False
        )
        return list_alarms(
            run_assessment(replace(cohort, dictionary=dictionary, models={"risk": deployed_model}))
        )

    assert list_model_alarms(1) == []
    assert list_model_alarms(1.4) == [("model", "calibration level")]
