"""Banners and summary rows are not cases, and no case is mistaken for one."""

import numpy as np
import pytest

from monitoring.domain.errors import InputError
from monitoring.intake.readers import delimited
from monitoring.intake.readers.file_reader import read_table

NORTH = "North,0.1,0\nNorth,0.3,1\n"
SOUTH = "South,0.1,0\nSouth,0.2,0\n"
DATED_CASES = "op,site,day,risk,died\n1,North,2019-03-13,0.1,0\n2,North,2019-03-14,0.3,1\n"


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text):
        (tmp_path / "cases.csv").write_text(text)
        return read_table(tmp_path / "cases.csv")

    return write_and_read


@pytest.mark.parametrize(
    "rows",
    [
        f"{NORTH}North Total,0.4,1\n{SOUTH}South Total,0.3,0\nGrand Total,0.7,1\n",
        f"Subtotal,0.4,1\n{NORTH}Subtotal,0.3,0\n{SOUTH}",
        f"All sites,0.7,1\n{NORTH}{SOUTH}",
        f"{NORTH}Yhteensä,0.4,1\n{SOUTH}Yhteensä,0.3,0\n",
        f"{NORTH},0.4,1\n{SOUTH},0.3,0\n",
        f"{NORTH}North Σ,0.4,1\n{SOUTH}",
        f"{NORTH}{SOUTH}Average,0.18,0.25\n",
        f"{NORTH}North Total,9,9\n{SOUTH}",
    ],
    ids=["below", "above", "first", "Finnish", "blank", "symbol", "mean", "stale"],
)
def test_summary_rows_are_skipped_whatever_their_label_or_position(read_text, rows):
    table = read_text(f"site,risk,died\n{rows}")
    assert table.frame.to_csv(index=False, header=False) == NORTH + SOUTH
    assert len(table.skipped_lines) == rows.count("\n") - 4


@pytest.mark.parametrize("row", [",North total,2019-03-31,0.4,1", "Total,,,5,5", ",,,0.4,1"])
def test_summary_row_among_dated_cases_is_skipped(read_text, row):
    assert read_text(f"{DATED_CASES}{row}\n3,South,2019-03-15,0.2,0\n").lines.tolist() == [2, 3, 5]


@pytest.mark.parametrize(
    "rows",
    [
        f"{NORTH}North,0.4,1\n",
        f"{NORTH}West,0.4,1\n",
        f"{NORTH}Total arch replacement,0.5,1\n{SOUTH}",
        f"Total,0.2,1\n{NORTH}{SOUTH}Total,0.5,1\n",
    ],
)
def test_cases_that_resemble_summaries_are_kept(read_text, rows):
    assert len(read_text(f"site,risk,died\n{rows}").lines) == rows.count("\n")


def test_random_tables_lose_their_subtotals_and_no_case(read_text):
    rng = np.random.default_rng(0)
    for _ in range(40):
        case_rows, all_rows = [], []
        for site in range(rng.integers(2, 8)):
            risks = rng.integers(1, 30, rng.integers(1, 9)) / 100
            deaths = rng.random(len(risks)) < risks
            rows = [f"H{site},{r:.2f},{d:d}\n" for r, d in zip(risks, deaths, strict=True)]
            case_rows += rows
            all_rows += [*rows, f"H{site} total,{risks.sum():.2f},{deaths.sum()}\n"]
        for rows in (case_rows, all_rows):
            table = read_text("site,risk,died\n" + "".join(rows))
            assert table.frame.to_csv(index=False, header=False) == "".join(case_rows)


@pytest.mark.parametrize(
    "banner",
    [
        "Cardiac audit,North region,March 2019,Final,\n",
        "Cardiac audit,North region,March 2019,Final,Confidential\n\n",
        "Audit,North,Exported:,Final,By: office,Page one\n",
    ],
)
def test_wide_banner_is_not_the_header(read_text, banner):
    table = read_text(banner + DATED_CASES)
    assert list(table.columns) == ["op", "site", "day", "risk", "died"]
    assert len(table.lines) == 2


def test_banner_indistinguishable_from_header_is_named_in_the_error(read_text):
    table = read_text(f"Audit,Region,Spring,Final,Confidential\n{DATED_CASES}")
    with pytest.raises(InputError, match="delete the rows above row 2"):
        table.require_header("died")


def test_chunked_reading_gives_the_same_table(read_text, monkeypatch):
    rows = [f"{op},H{op % 200},2019-03-{op % 28 + 1:02},0.1,{op % 2}\n" for op in range(3, 3000)]
    rows[1500] = "short,H1,2019-03-01,0.1\n"
    text = DATED_CASES + "".join(rows)
    expected = read_text(text)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 5000)
    actual = read_text(text)
    assert actual.frame.to_csv() == expected.frame.to_csv()
    assert actual.short_lines.tolist() == [1504]
