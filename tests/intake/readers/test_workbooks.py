"""A workbook is read as its sheet shows it."""

from datetime import datetime

import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from monitoring.domain.cohort import CASE, DATE, HOSPITAL, QUARANTINED
from monitoring.domain.errors import InputError
from monitoring.intake.readers.file_reader import read_table
from monitoring.intake.validation.cleaning import clean_table
from tests.intake.harness import make_dictionary

HEADER = ["op", "site", "day", "risk", "died"]


def make_workbook(rows, header=HEADER):
    workbook = openpyxl.Workbook()
    for row in (header, *rows):
        workbook.active.append(row)
    return workbook


def make_rows(days):
    return [[op, "North", day, 0.1, 0] for op, day in enumerate(days, start=1)]


@pytest.fixture
def read_cases(tmp_path):
    def save_and_clean(workbook, **overrides):
        workbook.save(tmp_path / "cases.xlsx")
        result = clean_table(read_table(tmp_path / "cases.xlsx"), make_dictionary(**overrides))
        return result.cases.iloc[result.source_rows.argsort()]

    return save_and_clean


def test_merged_range_applies_to_each_of_its_rows(read_cases):
    sites = ["North", None, None, "South", None]
    workbook = make_workbook([[op, site, "2019-03-13", 0.1, 0] for op, site in enumerate(sites)])
    workbook.active.merge_cells("B2:B4")
    workbook.active.merge_cells("B5:B8")  # extends below the last case
    cases = read_cases(workbook)
    assert cases[HOSPITAL].tolist() == ["North"] * 3 + ["South"] * 2
    assert not cases[QUARANTINED].any()


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_cases_on_hidden_sheet_are_refused_by_name(read_cases, state):
    workbook = make_workbook(make_rows(["2019-03-13"]))
    sheet = workbook.create_sheet("April")
    sheet.sheet_state = state
    sheet.append(HEADER)
    assert len(read_cases(workbook)) == 1  # an empty template is harmless
    sheet.append([2, "North", "2019-04-13", 0.1, 1])
    with pytest.raises(InputError, match="hidden sheet 'April'"):
        read_cases(workbook)


def test_large_hidden_lookup_sheet_is_ignored(read_cases):
    workbook = make_workbook(make_rows(["2019-03-13"]))
    sheet = workbook.create_sheet("Lists")
    sheet.sheet_state = "hidden"
    for index in range(50):
        sheet.append([f"code {index}", f"label {index}"])
    assert len(read_cases(workbook)) == 1


@pytest.mark.parametrize("text_format", ["%d/%m/%Y", "%m/%d/%Y"])
@pytest.mark.parametrize("months", [[3, 4], range(1, 13)], ids=["two months", "a year"])
def test_partly_converted_dates_are_repaired(read_cases, text_format, months):
    days = [datetime(2019, month, day) for month in months for day in (1, 6, 11, 14, 28)]
    cells = [
        datetime(day.year, day.day, day.month) if day.day <= 12 else f"{day:{text_format}}"
        for day in days
    ]
    assert read_cases(make_workbook(make_rows(cells)))[DATE].tolist() == days


def test_correct_dates_beside_one_typed_as_text_are_unchanged(read_cases):
    days = [datetime(2019, 3, 5), datetime(2019, 3, 8), datetime(2019, 3, 14)]
    assert read_cases(make_workbook(make_rows([*days[:2], "14/03/2019"])))[DATE].tolist() == days


def test_partly_converted_dates_without_evidence_are_refused(read_cases):
    with pytest.raises(InputError, match=r"only some dates in day.*YYYY-MM-DD"):
        read_cases(make_workbook(make_rows([datetime(2019, 5, 6), "14/03/2019"])))


def test_padded_codes_and_percentages_are_read_as_shown(read_cases):
    workbook = make_workbook([[7, 3, "2019-03-13", 0.027, 0, 0.55]], [*HEADER, "ef"])
    for cell, number_format in {"A2": "000", "B2": '"H"00', "D2": "0%", "F2": "0.0%"}.items():
        workbook.active[cell].number_format = number_format
    fields = {"ef": {"type": "number"}, "risk": {"type": "risk", "percent": True}}
    cases = read_cases(workbook, fields=fields)
    assert cases[[CASE, HOSPITAL, "risk", "ef"]].to_numpy().tolist() == [["007", "H03", 0.027, 55]]


@pytest.mark.parametrize("cell", ["#REF!", "#DIV/0!", "=1-0"], ids=["ref", "div", "uncalculated"])
def test_error_or_uncalculated_outcome_is_quarantined(read_cases, cell):
    rows = make_rows(["2019-03-13"] * 2)
    rows[0][-1] = cell
    assert read_cases(make_workbook(rows))[QUARANTINED].tolist() == [True, False]


def test_serial_number_in_1904_workbook_uses_its_epoch(read_cases):
    day = datetime(2019, 3, 15)
    workbook = make_workbook(make_rows([(day - datetime(1904, 1, 1)).days, day]))
    workbook.epoch = CALENDAR_MAC_1904
    assert read_cases(workbook)[DATE].tolist() == [day, day]
