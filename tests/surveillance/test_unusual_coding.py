"""A risk factor that one hospital has always recorded far more often than the others."""

from dataclasses import replace
from datetime import date

import numpy as np
import pytest

from monitoring.domain.cohort import HOSPITAL
from monitoring.domain.dictionary import Field
from monitoring.domain.settings import Settings
from monitoring.surveillance.monitor import MonitorContext
from monitoring.surveillance.monitors.unusual_coding import UnusualCodingMonitor
from tests.cohorts import DICTIONARY, make_cases, make_cohort


@pytest.fixture(scope="module")
def cases():
    return make_cases(seed=1)


def find_watches(cases, seed, added_share, restarts=None, **field_options):
    """Hospitals' true odds of the factor differ with SD 0.25, and H03 adds `added_share`."""
    rng, codes = np.random.default_rng(seed), cases[HOSPITAL].cat.codes
    odds = 0.12 * rng.lognormal(0, 0.25, codes.max() + 1)[codes]
    is_present = rng.random(len(cases)) < odds / (1 + odds)
    is_present |= (cases[HOSPITAL] == "H03") & (rng.random(len(cases)) < added_share)
    fields = DICTIONARY.fields | {"smoker": Field(type="boolean", **field_options)}
    cohort = replace(
        make_cohort(cases.assign(smoker=is_present * 1.0)),
        dictionary=DICTIONARY.model_copy(update={"fields": fields}),
    )
    context = MonitorContext(cohort, Settings(), restarts or {})
    return list(UnusualCodingMonitor().detect_findings(context, 0))


def test_steady_over_coding_is_found_and_ordinary_differences_are_not(cases):
    codes = [watch.hospital for seed in range(20) for watch in find_watches(cases, seed, 0.35)]
    assert codes.count("H03") >= 17
    assert set(codes) == {"H03"}


def test_subgroup_is_not_compared(cases):
    assert find_watches(cases, 0, 0.6, subgroup=True) == []


@pytest.mark.parametrize(("checked_on", "count"), [(date(2018, 6, 1), 0), (date(2017, 6, 1), 1)])
def test_resolution_counts_for_a_year(cases, checked_on, count):
    [watch] = find_watches(cases, 0, 0.6)
    assert len(find_watches(cases, 0, 0.6, {watch.restart_key: checked_on})) == count
