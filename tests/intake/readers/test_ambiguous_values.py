"""Ambiguous values are rejected with the cause, and parsed once their format is declared."""

import pandas as pd
import pytest

from monitoring.domain.cohort import DATE
from monitoring.domain.errors import Refusal
from monitoring.intake.readers.table import Table
from monitoring.intake.readers.typed_columns import read_columns
from monitoring.intake.validation.cleaning import clean_table
from tests.intake.harness import make_case, make_dictionary


def parse_values(column, values, **overrides):
    rows = pd.DataFrame([make_case(str(n), **{column: value}) for n, value in enumerate(values)])
    result = clean_table(rows, make_dictionary(**overrides))
    cases = result.cases.iloc[result.source_rows.argsort()]
    return (cases[DATE].astype(str) if column == "day" else cases[column]).tolist()


def test_risk_with_percent_sign_is_converted_to_proportion():
    assert parse_values("risk", ["2.7%", "0,5 %", "0.1"]) == [0.027, 0.005, 0.1]


def test_percentages_without_sign_require_percent_setting():
    risks = ["2.7", "0.8", "12"]
    with pytest.raises(Refusal, match=r"percentages.*--risk-in-percent.*percent = true"):
        parse_values("risk", risks)
    fields = {"risk": {"type": "risk", "percent": True}}
    assert parse_values("risk", risks, fields=fields) == [0.027, 0.008, 0.12]


def test_proportions_are_rejected_when_percent_is_declared():
    with pytest.raises(Refusal, match="look like proportions"):
        parse_values("risk", ["0.027"] * 30, fields={"risk": {"type": "risk", "percent": True}})


@pytest.mark.parametrize("codes", [["1", "2", "2"], ["2", "2", "2"], ["1.0", "2.0", ""]])
def test_undeclared_outcome_coded_1_and_2_is_rejected(codes):
    with pytest.raises(Refusal, match=r"coded 1 and 2.*--event"):
        parse_values("died", codes)


@pytest.mark.parametrize(("yes", "no", "expected"), [("1", "2", [1, 0]), ("2", "1", [0, 1])])
def test_an_outcome_coded_1_and_2_is_read_as_declared(yes, no, expected):
    fields = {"died": {"type": "boolean", "yes": [yes], "no": [no]}}
    assert parse_values("died", ["1", "2"], fields=fields) == expected


def test_dates_with_no_day_above_12_are_read_as_declared():
    days = ["01/02/2017", "03/02/2017"]
    with pytest.raises(Refusal, match=r"ambiguous.*--date-order.*date_order"):
        parse_values("day", days)
    assert parse_values("day", days, date_order="dmy") == ["2017-02-01", "2017-02-03"]
    assert parse_values("day", days, date_order="mdy") == ["2017-01-02", "2017-03-02"]


def test_dates_contradicting_declared_order_are_rejected():
    with pytest.raises(Refusal, match="written month first, but day first is declared"):
        parse_values("day", ["03/04/2017", "03/14/2017", "03/25/2017"], date_order="dmy")


@pytest.mark.parametrize(
    ("written", "declared"),
    [
        ("2017-03-31T23:30:00Z", {}),
        ("2017-03-31 23:30:00+00:00", {}),
        ("2017-04-01T00:30:00+01:00", {}),
        ("2017-04-01 00:30", {}),
        ("2017-03-31 23:30", {"file_timezone": "UTC"}),
        (pd.Timestamp("2017-03-31 23:30", tz="UTC"), {}),
    ],
)
def test_timestamps_are_converted_to_registry_timezone_across_month_boundary(written, declared):
    assert parse_values("day", [written], timezone="Europe/London", **declared) == [
        "2017-04-01 00:30:00"
    ]


def test_smart_punctuation_matches_existing_level():
    fields = {"urgency": {"type": "category", "levels": {"Yes - can't wait": []}}}
    assert parse_values("urgency", ["Yes – can’t wait"], fields=fields) == ["Yes - can't wait"]


def test_a_comma_before_three_digits_needs_the_decimal_mark():
    def parse_heights(**overrides):
        rows = [{"op": "1", "site": "A", "day": "2019-03-15", "height": "1,725"}]
        field = {"height": {"type": "number"}}
        return (
            clean_table(pd.DataFrame(rows), make_dictionary(field, **overrides))
            .cases["height"]
            .tolist()
        )

    with pytest.raises(Refusal, match=r"decimals or thousands.*--decimal"):
        parse_heights()
    assert (parse_heights(decimal=","), parse_heights(decimal=".")) == ([1.725], [1725])


def test_read_columns_error_names_row_but_not_value():
    table = Table.from_frame(pd.DataFrame({"died": ["0", "1", "Smith"]}))
    with pytest.raises(Refusal, match="died in row 4") as error:
        read_columns(table, {"died": make_dictionary().fields["died"]})
    assert "Smith" not in str(error.value)
