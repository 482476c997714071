"""The policy's settings, calendar and classification, on counts alone."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from monitoring.domain.errors import ConfigurationError
from monitoring.domain.settings import Settings
from monitoring.domain.settings.outliers import OutlierPolicy
from monitoring.outliers.classification import classify_hospitals

DEFAULT_COUNTS = {
    "n": 2000,
    "observed": 50,
    "expected": 50.0,
    "missing": 0,
    "missing_expected": 0.0,
    "absent": 0,
    "is_reference": True,
    "has_fault": False,
    "has_outcome_fault": False,
    "is_checked": False,
    "was_outlier": False,
}


def classify_rows(rows, **policy):
    counts = pd.DataFrame([DEFAULT_COUNTS | row for row in rows])
    return classify_hospitals(counts, OutlierPolicy(**policy), Settings().surveillance)


# For a Poisson mean of 50, the 0.1%, 97.5% and 99.9% quantiles are 30, 64 and 73.
@pytest.mark.parametrize(
    ("row", "policy", "expected_result", "is_reliable"),
    [
        ({"observed": 63}, {}, "not an outlier", True),
        ({"observed": 65}, {}, "alert level", True),
        ({"observed": 65, "was_outlier": True}, {}, "repeat alert level", True),
        ({"observed": 74}, {}, "alarm level", True),
        ({"observed": 74}, {"alarm_limit": 0.99999}, "alert level", True),
        ({"observed": 63}, {"alert_limit": 0.9}, "alert level", True),
        ({"observed": 74, "has_fault": True}, {}, "alarm level", False),
        ({"observed": 90, "absent": 900}, {}, "alarm level", False),
        ({"observed": 25}, {}, "positive outlier", True),
        ({"observed": 25, "has_fault": True}, {}, "data incomplete", False),
        ({"observed": 25, "missing": 12, "missing_expected": 0.3}, {}, "data incomplete", False),
        ({"observed": 25, "absent": 200}, {}, "data incomplete", False),
        ({"observed": 25}, {"positive_outliers": False}, "data incomplete", False),
        (
            {"observed": 25, "is_checked": True},
            {"positive_outliers": False},
            "not an outlier",
            True,
        ),
        ({"missing": 40, "missing_expected": 1.0}, {}, "data incomplete", False),
        ({"missing": 3, "missing_expected": 0.1}, {}, "not an outlier", True),
        ({"observed": 27}, {"alarm_limit": 0.99999}, "data incomplete", False),
        ({"absent": 600}, {}, "non-participation", False),
        ({"n": 0, "observed": 0, "expected": 0.0}, {}, "non-participation", False),
        ({"n": 2, "observed": 1, "expected": 0.01}, {}, "too few cases", True),
        ({"n": 90, "observed": 12, "expected": 2.0}, {}, "alarm level", True),
    ],
)
def test_hospital_is_classified_by_policy(row, policy, expected_result, is_reliable):
    results, _ = classify_rows([row, {}, {}], **policy)
    assert results.loc[0, ["result", "is_reliable"]].tolist() == [expected_result, is_reliable]


def test_chance_gives_outliers_at_the_policy_rates():
    observed = np.random.default_rng(0).poisson(50, 20_000)
    results, _ = classify_rows([{"observed": count} for count in observed])
    rates = results["result"].value_counts(normalize=True)
    assert 0.015 < rates["alert level"] < 0.032
    assert rates["alarm level"] < 0.002
    assert rates["positive outlier"] < 0.002


def test_incomplete_hospitals_do_not_widen_the_limits():
    incomplete_rows = [{"observed": count, "absent": 2000} for count in (5, 10, 15, 20, 25)]
    rows = [{"observed": 74}, *[{}] * 12, *incomplete_rows]
    results, tau2 = classify_rows(rows)
    assert tau2 == 0
    assert results.loc[0, "result"] == "alarm level"
    assert classify_rows([row | {"absent": 0} for row in rows])[1] > 0


def test_working_days_match_numpy():
    holidays = (date(2027, 3, 26), date(2027, 3, 29))
    policy = OutlierPolicy(holidays=holidays, weekend=("Fri", "Sat"))
    for offset in range(14):
        day = date(2027, 3, 18) + timedelta(days=offset)
        for day_count, roll in ((1, "backward"), (25, "backward"), (-3, "forward")):
            expected = np.busday_offset(day, day_count, roll, "1111001", holidays).item()
            assert policy.add_working_days(day, day_count) == expected


def test_stage_setting_keeps_the_other_defaults():
    content = {"outliers": {"stages": {"response": {"working_days": 15}}}}
    policy = Settings.from_dict(content, "test").outliers
    assert (policy.stages["response"].owner, policy.stages["response"].working_days) == ("lead", 15)
    assert policy.stages["data-check"].working_days == 25
    assert OutlierPolicy.model_validate(policy.model_dump(mode="json")) == policy


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"stages": {"appeal": {}}}, "there is no stage 'appeal'"),
        ({"stages": {"decision": {"owner": "lead"}}}, "cannot own its decision"),
        ({"alert_limit": 0.999}, "must be less than `alarm_limit`"),
        ({"alarm_limit": 99.8}, "outliers.alarm_limit"),
    ],
)
def test_invalid_policy_is_refused(policy, message):
    with pytest.raises(ConfigurationError, match=message):
        Settings.from_dict({"outliers": policy}, "test")
