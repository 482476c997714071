import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypdf import PdfReader
from scipy.stats import chi2

from monitoring.domain.files import make_slug
from monitoring.domain.workspace import Workspace
from monitoring.reports import editions
from monitoring.reports.outcome_results import find_pool_starts
from monitoring.store.database import Store
from tests.commands import run_cli
from tests.reports.factories import (
    FORMULA_CODE,
    HIGH_MORTALITY_CODE,
    HOSPITAL_CODES,
    LOW_VOLUME_CODE,
    PATH_TRAVERSAL_CODE,
    TYPST_MARKUP_CODE,
    extract_page_text,
    load_latest_run,
)


def extract_pdf_pages(path):
    return [" ".join(page.extract_text().split()) for page in PdfReader(path).pages]


def extract_file_text(path):
    if path.suffix == ".pdf":
        return " ".join(extract_pdf_pages(path))
    if path.suffix == ".xlsx":
        workbook = openpyxl.load_workbook(path)
        return " ".join(str(cell) for sheet in workbook for row in sheet.values for cell in row)
    return path.read_text() + extract_page_text(path)


def test_first_page_shows_verdict_counts_and_next_steps(audit):
    hospital_cases = audit.cases.query("site == @HIGH_MORTALITY_CODE and day < '2017-12'")
    for text in (
        extract_page_text(audit.get_page_path(HIGH_MORTALITY_CODE)),
        extract_pdf_pages(audit.get_page_path(HIGH_MORTALITY_CODE).with_suffix(".pdf"))[0],
    ):
        assert "Alarm: more events than expected" in text
        assert "What to do next" in text
        assert (
            f"Observed events {hospital_cases['died'].sum()} in {len(hospital_cases):,} cases"
            in text
        )
        assert "funnel plot" in text
        assert "CUSUM" in text


def test_low_volume_report_warns_that_verdict_is_inconclusive(audit):
    text = extract_page_text(audit.get_page_path(LOW_VOLUME_CODE))
    assert "Too few cases to tell" in text
    assert "not an all-clear" in text


@pytest.mark.parametrize("code", HOSPITAL_CODES)
def test_hospital_files_name_no_other_hospital(audit, code):
    files = editions.list_editions(audit.store.workspace)[0].list_hospital_files(code)
    assert {path.suffix for path in files.values()} == {".html", ".pdf", ".xlsx", ".csv"}
    for path in files.values():
        text = extract_file_text(path)
        assert not [
            peer
            for peer in HOSPITAL_CODES
            if peer != code and (peer in text or make_slug(peer) in text)
        ], path.name


@pytest.mark.parametrize(
    "code", [HIGH_MORTALITY_CODE, FORMULA_CODE, PATH_TRAVERSAL_CODE, TYPST_MARKUP_CODE]
)
def test_hospital_code_is_escaped_in_every_format(audit, code):
    page_path = audit.get_page_path(code)
    assert page_path.resolve().is_relative_to(audit.first_edition)
    assert "<img" not in page_path.read_text()
    assert code in extract_page_text(page_path)
    assert code in extract_pdf_pages(page_path.with_suffix(".pdf"))[0]
    cell = openpyxl.load_workbook(page_path.with_suffix(".xlsx"))["results"]["B2"]
    assert (cell.value, cell.data_type) == (code, "s")
    assert audit.read_table(code, "results")["hospital"][0] == (
        "'" + code if code == FORMULA_CODE else code
    )


def test_month_without_events_has_zero_ratio_and_exact_interval(audit):
    month = audit.read_table(FORMULA_CODE, "months").set_index("month").loc["2017-03"]
    assert (month["observed"], month["oe"], month["oe_low"]) == (0, 0, 0)
    assert month["oe_high"] == pytest.approx(chi2.ppf(0.975, 2) / 2 / month["expected"], abs=1e-5)


def test_pending_cases_are_shown_as_pending_and_restated_later(audit):
    december_cases = audit.cases.query("site == @TYPST_MARKUP_CODE and day >= '2017-12'")
    # On 31 December, only the cases of 1 December have had 30 days of follow-up.
    pending_count = (december_cases["day"] >= "2017-12-02").sum()
    counts_text = f"{pending_count} pending, {len(december_cases) - pending_count} deferred"
    assert f"December 2017 Provisional: {counts_text} – – – –" in extract_page_text(
        audit.get_page_path(TYPST_MARKUP_CODE)
    )
    restated_row = (
        audit.read_table(TYPST_MARKUP_CODE, "months", audit.second_edition)
        .set_index("month")
        .loc["2017-12"]
    )
    assert (restated_row["n"], restated_row["observed"]) == (
        len(december_cases),
        december_cases["died"].sum(),
    )
    assert not restated_row["provisional"]


def test_a_correction_is_listed_as_restated(audit):
    assert "first edition" in extract_page_text(audit.get_page_path(FORMULA_CODE))
    restated_counts = audit.read_table(FORMULA_CODE, "restated", audit.second_edition)
    assert restated_counts[["month", "observed_before", "observed"]].values.tolist() == [
        ["2017-03", 0, 1]
    ]
    assert "0 → 1" in extract_page_text(audit.get_page_path(FORMULA_CODE, audit.second_edition))
    assert "No earlier month’s counts have changed" in extract_page_text(
        audit.get_page_path(TYPST_MARKUP_CODE, audit.second_edition)
    )


def test_old_missing_submission_is_named_beside_the_verdict(audit):
    text = extract_page_text(audit.get_page_path(PATH_TRAVERSAL_CODE))
    assert "too few to change the result" in text
    assert "February 2017 Submission missing" in text


def test_tables_and_charts_disclose_no_individual_case(audit):
    months = pd.read_csv(audit.first_edition / "national-months.csv").query("n > 0")
    assert months["n"].min() >= 10
    assert months["n"].sum() == (audit.cases["day"] < "2017-12").sum()
    cusum = re.search(
        r'aria-label="Evidence over time.*?</svg>',
        audit.get_page_path(HIGH_MORTALITY_CODE).read_text(),
    )[0]
    assert cusum.count("h.01") == 11  # January to November
    for path in audit.first_edition.rglob("*.*"):
        assert not re.search(r"\bop\d+\b", extract_file_text(path)), path.name


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 14)), max_size=30))
def test_pools_stay_within_series_and_reach_minimum_size(months):
    series, cases = np.array(sorted(months, key=lambda month: month[0]), int).reshape(-1, 2).T
    starts = find_pool_starts(cases, series)
    assert list(starts[:1]) == [0][: len(cases)]
    for rows in np.split(np.arange(len(cases)), starts)[1:]:
        (series_id,) = set(series[rows])
        assert cases[rows].sum() >= min(10, cases[series == series_id].sum())


def test_unresolved_alarm_appears_in_report_banner(shared_data, tmp_path):
    run_cli(
        *("audit", shared_data / "uk_cardiac_surgery.csv", "--workspace", tmp_path, "--no-reports"),
        *("--id", "operation", "--hospital", "surgeon", "--date", "date", "--outcome", "died"),
        *("--risk", "risk", "--monitor-from", "1994-01-01"),
    )
    edition_directory = editions.publish_edition(*load_latest_run(Store(Workspace.open(tmp_path))))
    banner_texts = {
        code: extract_pdf_pages(edition_directory / f"hospitals/{code}/{code}.pdf")[0].split(
            "What to do"
        )[0]
        for code in "234567"
    }
    assert "Surgeon 2" in banner_texts["2"]
    assert [surgeon for surgeon, text in banner_texts.items() if "Alarm" in text] == ["2"]


def test_every_page_of_simulated_audit_is_labelled_simulated(audit):
    for path in audit.second_edition.rglob("*.*"):
        for text in extract_pdf_pages(path) if path.suffix == ".pdf" else [extract_file_text(path)]:
            assert "simulated" in text.lower(), path.name
