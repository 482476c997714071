import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitoring.reports.disclosure import apply_disclosure_control
from tests.reports.factories import (
    HIGH_MORTALITY_CODE,
    LOW_VOLUME_CODE,
    PATH_TRAVERSAL_CODE,
    extract_page_text,
)


def make_standings(observed, case_count=400):
    codes = [f"H{index}" for index in range(len(observed))]
    columns = {"n": case_count, "observed": observed, "expected": 14.3, "funnel_band": "within"}
    columns["is_reliable"] = True
    return pd.DataFrame({"hospital": codes, **columns})


@settings(max_examples=30)
@given(st.lists(st.integers(0, 400), max_size=5), st.integers(0, 9), st.integers(391, 400))
def test_published_table_is_independent_of_suppressed_counts(others, few_events, few_survivors):
    few_events_table, few_survivors_table = (
        make_standings([count, *others]) for count in (few_events, few_survivors)
    )
    few_events_table.loc[0, ["expected", "funnel_band"]] = 80, "below 99.8%"
    few_events_table.loc[0, "is_reliable"] = False
    pd.testing.assert_frame_equal(
        apply_disclosure_control(few_events_table, 10),
        apply_disclosure_control(few_survivors_table, 10),
    )


def test_rounding_hides_single_event_differences():
    table = apply_disclosure_control(make_standings([13, 14, 15, 16, 17]), 10)
    assert table["observed"].tolist() == [15] * 5
    assert len(table.drop(columns="hospital").drop_duplicates()) == 1


@pytest.mark.parametrize("smallest", range(5, 16))
def test_no_published_value_identifies_an_exact_count(smallest):
    table = apply_disclosure_control(make_standings(range(33)), smallest)
    inputs_per_published_value = table["observed"].value_counts()
    assert inputs_per_published_value.min() > 1
    assert table["observed"].min() >= smallest


@pytest.mark.parametrize(
    ("observed", "funnel_band", "expected_result"),
    [
        (120, "within", "within the expected range"),
        (183, "within", "higher than chance explains, but within hospitals’ usual spread"),
        (183, "above 95%", "higher than chance explains, but within hospitals’ usual spread"),
        (183, "above 99.8%", "higher than expected"),
        (60, "within", "lower than chance explains, but within hospitals’ usual spread"),
    ],
)
def test_result_beyond_exact_limit_is_never_within_range(observed, funnel_band, expected_result):
    standings = make_standings([observed]).assign(expected=100.0, funnel_band=funnel_band)
    assert apply_disclosure_control(standings, 10)["result"].item() == expected_result


def test_totals_equal_sum_of_published_rows(audit):
    table = pd.read_csv(audit.first_edition / "public/public-hospitals.csv").set_index("hospital")
    assert table["result"][
        [HIGH_MORTALITY_CODE, PATH_TRAVERSAL_CODE, LOW_VOLUME_CODE]
    ].tolist() == [
        "higher than expected",
        "within the expected range",  # its absent month could not change that
        "too few to publish",
    ]
    assert table.loc[LOW_VOLUME_CODE, "cases":"oe_high"].isna().all()
    text = extract_page_text(audit.first_edition / "public/public.html")
    assert f"Their events {table['observed'].sum():,.0f} " in text
    assert f"Their cases {table['cases'].sum():,.0f} " in text
    assert "alarm" not in text.lower()
