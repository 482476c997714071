import numpy as np
import pandas as pd
import pytest

from monitoring.domain.errors import Refusal
from monitoring.scores import SCORES, euroscore_risk_group

TEST_VECTORS = [
    ("euroscore2", "euroscore2_vectors", "expected_risk"),
    ("euroscore2", "euroscore2_disputed", "expected_risk"),
    ("euroscore_additive", "euroscore1_vectors", "expected_additive"),
    ("euroscore_logistic", "euroscore1_vectors", "expected_logistic"),
    ("com_af", "af_score_vectors", "com_af_published"),
    ("charge_af", "af_score_vectors", "charge_af_5y"),
    *(
        (name, "af_score_vectors", name)
        for name in ("chads2", "cha2ds2_vasc", "hatch", "c2hest", "mc2hest", "afri", "havoc")
    ),
]


def compute_score(name, **inputs):
    return SCORES[name].compute(pd.DataFrame([inputs]))[0]


def test_every_score_has_test_vectors():
    assert {name for name, _, _ in TEST_VECTORS} == set(SCORES)


@pytest.mark.parametrize(("name", "file", "column"), TEST_VECTORS)
def test_a_score_matches_independent_implementations(shared_data, name, file, column):
    rows = pd.read_csv(shared_data / "vectors" / f"{file}.csv")
    score = SCORES[name]
    assert {entry.name for entry in score.inputs} <= set(rows)
    tolerance = 1e-9 if score.is_risk else 0
    np.testing.assert_allclose(score.compute(rows), rows[column], rtol=0, atol=tolerance)


def test_creatinine_clearance_of_50_is_moderate_impairment():
    risk = compute_score("euroscore2", age=68, weight_kg=50, creatinine_umol_l=88.4)
    assert risk == pytest.approx(0.0084565532, abs=1e-9)


@pytest.mark.parametrize("name", SCORES)
def test_missing_age_gives_nan_and_other_missing_inputs_are_imputed(name):
    score = SCORES[name]
    normal_inputs = {entry.name: entry.normal for entry in score.inputs} | {"age": 70}
    incomplete_frame = pd.DataFrame({"age": [70, None]}).reindex(columns=list(normal_inputs))
    expected = [compute_score(name, **normal_inputs), np.nan]
    assert np.isfinite(expected[0])
    np.testing.assert_array_equal(score.compute(incomplete_frame), expected)
    np.testing.assert_array_equal(score.compute(incomplete_frame[["age"]]), expected)
    assert score.compute(incomplete_frame[:0]).shape == (0,)


def test_missing_creatinine_adds_zero_and_missing_weight_is_imputed():
    patients = pd.DataFrame({"age": [90, 70], "creatinine_umol_l": [None, 400]})
    assert SCORES["euroscore2"].contributions(patients)["Renal impairment"].tolist() == [
        0,
        0.8592256,
    ]


def test_missing_height_and_weight_add_no_points():
    assert compute_score("afri", age=50, female=1) == 0


def test_fractional_age_is_assigned_to_an_age_band():
    assert compute_score("cha2ds2_vasc", age=74.5) == 1


def test_contributions_use_factor_labels_and_preserve_index():
    patient = pd.DataFrame({"age": [80], "stroke_tia": [True]}, index=[7])
    points = SCORES["chads2"].contributions(patient).loc[7]
    assert points[points > 0].to_dict() == {
        "Age": 1,
        "Previous stroke or transient ischaemic attack": 2,
    }


def test_nullable_and_categorical_dtypes_give_same_scores():
    typed_frame = pd.DataFrame(
        {
            "age": pd.array([70, 70], "Int64"),
            "female": pd.array([True, None], "boolean"),
            "nyha": [3.0, np.nan],
            "urgency": pd.Categorical(["Urgent", None]),
        }
    )
    assert SCORES["euroscore2"].compute(typed_frame).tolist() == [
        compute_score("euroscore2", age=70, female=1, nyha="3", urgency="urgent"),
        compute_score("euroscore2", age=70),
    ]


@pytest.mark.parametrize(
    ("name", "value", "expected_message"),
    [
        ("urgency", "whenever", "elective, urgent"),
        ("nyha", 5, "1, 2, 3, 4"),
        ("female", 2, "0 or 1"),
        ("age", "old", "years"),
        ("lvef_percent", 0.55, "from 1 to 100"),
        ("creatinine_umol_l", 1.1, "µmol/L"),
    ],
)
def test_invalid_value_raises_error_that_omits_the_value(name, value, expected_message):
    with pytest.raises(Refusal, match=f"{name} must be .*{expected_message}") as error_info:
        compute_score("euroscore2", **{"age": 70, name: value})
    assert str(value) not in str(error_info.value)


def test_additive_points_fall_into_three_risk_groups():
    groups = euroscore_risk_group([0, 2, 3, 5, 6, np.nan])
    assert groups.tolist() == ["low", "low", "medium", "medium", "high", None]
    assert euroscore_risk_group(4) == "medium"
